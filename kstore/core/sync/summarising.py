"""Reads a pack, and works out its summary.

Only a writer does so. It needs to parse manifests, which a reader of `summaries.py` does not load.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import orjson

from kstore.core.model.digests import ObjectType, digest_bytes, digest_text
from kstore.core.model.errors import FaultyValueError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import REVISION_KINDS, RUN_KINDS
from kstore.core.model.manifest import check_manifest
from kstore.core.ranking.groups import run_facts
from kstore.core.storage.packs import (
    TRAILER_BYTES,
    Block,
    PackReader,
    PackRef,
    encode_table,
    split_block,
)
from kstore.core.sync.summaries import (
    MALFORMED,
    BlockStretch,
    Summary,
    array_header,
    encode_summary,
    is_revision,
)


def summary_of(reader: PackReader, pack: PackRef) -> bytes:
    """Reads a pack and encodes its summary. Raises DamagedError."""
    summary, blocks = Summary(pack, [], {}, []), reader.table(pack)
    concerns = _spread_to_blobs([_concern_of(block, reader, summary) for block in blocks])
    rows_offset = pack.size - pack.table_size + len(array_header(len(blocks)))
    for concern, pairs in groupby(zip(concerns, blocks, strict=True), lambda pair: pair[0]):
        members = [block for _, block in pairs]
        table = encode_table(members)
        rows_size = len(table) - len(array_header(len(members))) - TRAILER_BYTES
        place = members[0].offset, sum(block.size for block in members), rows_offset, rows_size
        summary.stretches.append(
            BlockStretch(
                concern.contenders, concern.is_shared, *place, len(members), table[-TRAILER_BYTES:]
            )
        )
        rows_offset += rows_size
    return encode_summary(summary)


class _Concern(NamedTuple):
    contenders: frozenset[str]
    is_shared: bool


def _concern_of(block: Block, reader: PackReader, summary: Summary) -> _Concern | None:
    """Also notes the block's revisions and runs in `summary`. A blob says nothing of itself."""
    if block.type == ObjectType.BLOB:
        return None
    objects = split_block(block, reader.stored(block))
    if block.type == ObjectType.STATEMENT:
        return _Concern(frozenset(), True)
    contenders, is_shared = set(), False
    for data in objects:
        try:
            contender = _note(orjson.loads(data), data, summary)
        except (*MALFORMED, FaultyValueError):
            # A pull that fetches this block will name the invalid object.
            contender = None
        if contender is None:
            is_shared = True
        else:
            contenders.add(contender)
    return _Concern(frozenset(contenders), is_shared)


def _note(manifest: JsonObject, data: bytes, summary: Summary) -> str | None:
    """Returns the contender that a manifest is or measures, if any."""
    kind = manifest["kind"]
    if kind in RUN_KINDS:
        run = run_facts(manifest)
        pair = (_checked(run.contender), _checked(run.basis.environment or run.contender))
        summary.first_observed[pair] = min(
            run.observed, summary.first_observed.get(pair, run.observed)
        )
        return run.contender
    if kind not in REVISION_KINDS:
        return None
    digest = digest_text(check_manifest(manifest)[1])
    if is_revision(manifest):
        summary.revisions.append(data)
    return digest


def _checked(digest: str) -> str:
    """Raises ValueError for what is no digest, since the manifest has not been validated."""
    digest_bytes(digest)
    return digest


def _spread_to_blobs(concerns: list[_Concern | None]) -> list[_Concern]:
    """An import writes its blobs beside its runs, so a blob takes its neighbours' contenders."""

    def last_contenders(ordered: Iterable[_Concern | None]) -> Iterator[frozenset[str]]:
        last: frozenset[str] = frozenset()
        for concern in ordered:
            last = (concern and concern.contenders) or last
            yield last

    after = list(last_contenders(reversed(concerns)))[::-1]
    return [
        concern or _Concern(earlier | later, not (earlier or later))
        for concern, earlier, later in zip(concerns, last_contenders(concerns), after, strict=True)
    ]
