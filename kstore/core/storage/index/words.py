"""Indexes the words that a manifest can be found by, and makes the expressions that find them.

A bulk load leaves its words to the first search, since most stores are never searched.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from kstore.core.model import spellings
from kstore.core.model.candidates import config_of, config_value, value_text
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import REVISION_KINDS, RUN_KINDS, artifacts
from kstore.core.model.progress import Progress, no_progress
from kstore.core.model.source_notes import parse_note_name
from kstore.core.model.spellings import words_in
from kstore.core.model.workloads import (
    cases_of,
    dtypes_in,
    language_of,
    license_of,
    project_of,
    revision_fields,
    sizes_in,
)
from kstore.core.storage.index.schema import is_manifest
from kstore.core.storage.packs import Block, split_block
from kstore.core.system.workers import ordered_map

if TYPE_CHECKING:
    from kstore.core.storage.snapshot import Snapshot


_WORD_COLUMNS: tuple[str, ...] = ("text", "gpu", "op", "source", "label")

# Private-use characters are letters to the tokeniser, so they can tie a key to its value.
_KEY_END = "\ue000"
_PUNCTUATION = "\ue001"
_TAG_END = "\ue002"
_CONFIG = "config."
"""Keeps a config's keys apart from labels', which have no full stop."""

_BLOB = "blob."
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_WITH_SIZES = ("OperationSpec", "WorkloadCase", "WorkloadSuite", "NamedWorkload")

_COLUMNS = ", ".join(_WORD_COLUMNS)
_CREATE = f"""
CREATE VIRTUAL TABLE words USING fts5({_COLUMNS}, content='', detail=column, columnsize=0)
"""
_INSERT = f"INSERT INTO words (rowid, {_COLUMNS}) VALUES (?{', ?' * len(_WORD_COLUMNS)})"
_BLOCKS_A_TASK = 16

_Task = list[tuple[Block, bytes, list[tuple[int, int]]]]
"""Blocks as they are stored, each with the `seq` and the slot of its wanted manifests."""


def index_words(view: "Snapshot", workers: int = 0, progress: Progress = no_progress) -> None:
    """Adds the words of the manifests that have none yet, inside the caller's transaction."""
    db, done, last = view.db, view.words_indexed(), view.objects.last_seq()
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'words'").fetchone():
        db.execute(_CREATE)
        db.execute("INSERT INTO words (words, rank) VALUES ('hashsize', 16777216)")
    for rows in ordered_map(_word_rows, _tasks(view, done), workers):
        db.executemany(_INSERT, rows)
        progress("Indexing words", int(rows[-1][0]) - done, last - done)
    db.execute("UPDATE reflects SET words_through = ?", [last])


def _tasks(view: "Snapshot", after: int) -> Iterator[_Task]:
    query = (
        f"SELECT block, seq, slot FROM objects o WHERE seq > ? AND {is_manifest('o')} ORDER BY seq"
    )
    rows = view.db.execute(query, [after])
    task: _Task = []
    for number, members in groupby(rows, itemgetter(0)):
        block = view.objects.block(number)
        task.append((block, view.reader.stored(block), [row[1:] for row in members]))
        if len(task) == _BLOCKS_A_TASK:
            yield task
            task = []
    if task:
        yield task


def _word_rows(task: _Task) -> list[tuple[int | str, ...]]:
    # A search of a complete index does not need the fast parser, which is slow to load.
    import orjson

    rows: list[tuple[int | str, ...]] = []
    for block, stored, members in task:
        lines = split_block(block, stored)
        rows += [(seq, *words_of(orjson.loads(lines[slot]))) for seq, slot in members]
    return rows


def words_of(manifest: JsonObject) -> tuple[str, ...]:
    """Returns a manifest's searchable text, by column: text, gpu, op, source and label."""
    kind, metadata, spec = manifest["kind"], manifest["metadata"], manifest["spec"]
    if kind == "DataSource" and parse_note_name(metadata["name"]):
        return ("",) * len(_WORD_COLUMNS)
    title = f"{metadata['name']} {metadata.get('title', '')}"
    more = gpu = op = source = ""
    if kind in RUN_KINDS and "sourceNative" in spec:
        source, more = spec["sourceNative"]["source"], spec["sourceNative"].get("benchmark", "")
    if kind == "ExecutionEnvironment":
        hardware = spec["hardware"]
        more = gpu = f"{hardware['vendor']} {hardware['product']} {hardware['architecture']}"
    elif kind == "ServingRun":
        topology = spec["topology"]
        gpu = f"{topology.get('acceleratorVendor', '')} {topology['acceleratorModel']}"
        more = f"{more} {gpu}"
    elif kind == "OperationSpec":
        more, op = spec["family"], f"{spec['family']} {title}"
    elif kind == "NamedWorkload":
        op = f"{spec.get('suite', '')} {spec['name']}"
        more = " ".join([op, *(f"{k} {v}" for k, v in spec.get("parameters", {}).items())])
    elif kind == "ImplementationRevision":
        revision = revision_fields(manifest)
        more = f"{revision.get('commit', '')} {revision.get('version', '')}"
    elif kind in ("SourceRevision", "DataSource"):
        more = " ".join(value for value in spec.values() if isinstance(value, str))
        source = spec.get("slug", "")
    elif kind in ("ModelRevision", "SoftwareProject"):
        more = spec.get("model") or spec.get("name", "")
    authors = (name for author in metadata.get("authors", ()) for name in author.values())
    sizes = map(str, sorted(_sizes(kind, spec))) if kind in _WITH_SIZES else ()
    labels = (word for pair in metadata.get("labels", {}).items() for word in _exact(*pair))
    blobs = (_exact(_BLOB, digest)[1] for digest in artifacts(manifest).values())
    text = " ".join([title, metadata.get("description", ""), more, *sizes, *authors])
    return text, gpu, op, source, " ".join([*_tags_of(manifest), *labels, *blobs])


def _sizes(kind: str, spec: JsonObject) -> set[int]:
    if kind != "OperationSpec":
        return sizes_in(cases_of(spec, None))
    shapes = (given["tensor"]["shape"] for given in spec["inputs"] if "tensor" in given)
    fixed = {size for shape in shapes for size in shape if isinstance(size, int)}
    return fixed | sizes_in(cases_of(None, spec))


def _tags_of(manifest: JsonObject) -> list[str]:
    kind, spec = manifest["kind"], manifest["spec"]
    if kind in REVISION_KINDS:
        tags = _code_tags(language_of(manifest), license_of(manifest), project_of(manifest))
        settings = (_exact(_CONFIG + key, value_text(v)) for key, v in config_of(manifest).items())
        return [*tags, *chain.from_iterable(settings)]
    if kind == "ExecutionEnvironment":
        return _tags("arch", spellings.architecture_names(spec["hardware"]))
    if kind == "ServingRun":
        hardware = {"product": spec["topology"]["acceleratorModel"]}
        return _tags("arch", spellings.architecture_names(hardware))
    dtypes = dtypes_in(spec) if kind in (*_WITH_SIZES, "ServingConfiguration") else []
    return _tags("dtype", ["", *spellings.dtype_names(dtypes)]) if dtypes else []


@lru_cache(maxsize=256)
def _code_tags(language: str | None, license: str | None, project: str | None) -> tuple[str, ...]:
    return (
        *_tags("lang", ["", spellings.language_named(language or spellings.UNKNOWN)]),
        *_tags("license", ["", *spellings.license_names(license)]),
        *_tags("project", [(project or "").casefold()]),
    )


def match_expression(column: str, value: str) -> str | None:
    """Finds the manifests that have every word of `value`. None if it has no word.

    For `label` and `config`, the value is a `KEY` or exactly one `KEY=VALUE`.
    """
    if column not in ("label", "config"):
        # A word has only letters and digits, so nothing in it can be syntax.
        return " AND ".join(f'{column} : "{w}"' for w in dict.fromkeys(words_in(value))) or None
    key, has_value, text = (part.strip() for part in value.partition("="))
    texts = {text, text.strip("\"'")}
    if column == "config":
        key = _CONFIG + key
        texts |= {value_text(config_value(own)) for own in (text, _CONSTANTS.get(text, text))}
    else:
        key = key.lower()
    words = {_exact(key, own)[bool(has_value)] for own in texts}
    return " OR ".join(f'label : "{word}"' for word in sorted(words))


def blob_expression(digest: str) -> str:
    """Finds the manifests that refer to a blob."""
    return f'label : "{_exact(_BLOB, digest)[1]}"'


def tag_expression(tag: str, value: str = "") -> str:
    """Finds the manifests whose `dtype`, `lang`, `license` or `arch` has this usual name.

    Without a value, it finds those that have the tag at all.
    """
    return f'label : "{_tags(tag, [value])[0]}"'


def _tags(tag: str, values: Iterable[str]) -> list[str]:
    return [tag + _TAG_END + _unpunctuated(value) for value in values]


@lru_cache(maxsize=256)
def _unpunctuated(value: str) -> str:
    return re.sub("[^a-z0-9]", _PUNCTUATION, value)


def _exact(key: str, value: str) -> tuple[str, str]:
    """Makes a word for a key, and one for it with its value. Hashes keep case and punctuation."""
    return _hashed_word(key), _hashed_word(f"{key}={value}")


@lru_cache(maxsize=1024)
def _hashed_word(text: str) -> str:
    return _KEY_END + blake2b(text.encode(), digest_size=8).hexdigest()
