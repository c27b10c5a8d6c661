"""States the limits past which input is refused."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

MAX_OBJECT_BYTES = MIB
"""The largest manifest or statement, in canonical form."""

MAX_BLOB_BYTES = GIB

MAX_SOURCE_BYTES = 64 * MIB
"""The largest source of a candidate, which is read whole."""

MAX_SUBMISSION_BYTES = MIB
"""The largest file that a stranger may submit, with its source."""

MAX_TEXT = 200
"""The most characters of a title, a label's value, or a config's key and value together."""

MAX_NESTING = 64

MAX_JSON_BYTES = 64 * MIB
"""The largest JSON document, which is parsed whole: a file, or one line of JSON Lines."""

MAX_YAML_BYTES = 4 * MIB
"""A YAML file's limit is lower than JSON's, because YAML parses a thousand times slower."""

MAX_EXPANSION = 1000
"""A compressed input may become this many times its own size."""

MAX_SAFE_INTEGER = 2**53 - 1
