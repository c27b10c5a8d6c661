"""Tells other tools' kinds of manifest from kstore's own. Their `spec` is stored as it is."""

import re
from collections.abc import Iterator

from kstore.core.model.json_values import Json, JsonObject
from kstore.core.model.kinds import API_VERSIONS, BLOB, STATEMENT

KIND_PATTERN = "[A-Z][A-Za-z0-9]{0,62}"
API_VERSION_PATTERN = r"[a-z0-9-]+(\.[a-z0-9-]+)+/v[0-9][a-z0-9]*"

_OWN_KINDS = frozenset(kind.casefold() for kind in (*API_VERSIONS, STATEMENT, BLOB, "Group"))
_OWN_DOMAINS = r"(.*\.)?(kernelindex\.dev|kstore(\.[^./]*)?)/.*"


def is_other_kind(kind: str) -> bool:
    """Tells whether a name is none of kstore's own, in upper or lower case."""
    return kind.casefold() not in _OWN_KINDS


def is_other_api(api_version: Json) -> bool:
    """Tells whether an `apiVersion` is in neither KernelIndex's domain nor kstore's."""
    return isinstance(api_version, str) and not re.fullmatch(_OWN_DOMAINS, api_version[:500])


def mentioned_digests(manifest: JsonObject) -> set[str]:
    """Returns the digests in the `spec` of another tool's manifest. They may be of any object."""
    return set(_digests_in(manifest["spec"])) if is_other_kind(manifest["kind"]) else set()


def _digests_in(value: Json) -> Iterator[str]:
    if isinstance(value, str) and re.fullmatch("sha256:[0-9a-f]{64}", value):
        yield value
    elif isinstance(value, dict | list):
        for part in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _digests_in(part)
