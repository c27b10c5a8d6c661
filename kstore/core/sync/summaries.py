"""A pack's summary says which stretches of its blocks concern which revisions.

A summary is a hint. It can only point into the pack, and what is read there is checked as ever.
`summarising.py` works one out, and `spec/sync.md` has its layout.
"""

from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

import msgpack
import zstandard

from kstore.core.model.digests import digest_bytes, digest_text
from kstore.core.model.errors import DamagedError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import REVISION_KINDS
from kstore.core.model.limits import MIB
from kstore.core.model.revisions import PROJECT_LABEL
from kstore.core.model.times import microseconds
from kstore.core.storage.packs import HEADER_BYTES, TRAILER_BYTES, Block, PackRef, decode_table
from kstore.core.sync.mirror import Mirror, joined_spans
from kstore.core.sync.results import BadPackError
from kstore.core.sync.transports.base import SUMMARIES

_MAGIC = b"KSTSUMM\n" + (1).to_bytes(4)
_MAX_BYTES = 64 * MIB
_INSTANTS = range(
    microseconds("0001-01-01T00:00Z"), microseconds("9999-12-31T23:59:59.999999Z") + 1
)
MALFORMED = (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError)


class UnusableSummaryError(Exception):
    """A pack's summary is missing, or does not describe the pack."""

    def __init__(self, pack: PackRef) -> None:
        super().__init__(pack.path)
        self.pack = pack


class BlockStretch(NamedTuple):
    """A stretch is a row of neighbouring blocks that concern the same revisions."""

    contenders: frozenset[str]
    """The digests of what its runs measured, and of the revisions in it."""
    is_shared: bool
    """Whether it holds what any revision may need, such as a workload or a retraction."""
    offset: int
    size: int
    rows_offset: int
    rows_size: int
    """With `rows_offset`, the place in the pack of the table's rows for its blocks."""
    rows: int
    trailer: bytes
    """The trailer that a table of those rows alone would have, which checks them."""


class Summary(NamedTuple):
    pack: PackRef
    revisions: list[bytes]
    """The manifests of the pack's revisions, as they are stored."""
    first_observed: dict[tuple[str, str], int]
    """When each contender first ran in each environment."""
    stretches: list[BlockStretch]


def is_revision(manifest: JsonObject) -> bool:
    """Tells whether a valid manifest has a place in a project's history."""
    kind, labels = manifest["kind"], manifest["metadata"].get("labels", {})
    return kind == "SourceRevision" or (kind in REVISION_KINDS and PROJECT_LABEL in labels)


def summary_path(pack_name: str) -> str:
    return f"{SUMMARIES}/{pack_name}"


def read_summaries(mirror: Mirror, packs: Sequence[PackRef]) -> list[Summary]:
    """Raises UnusableSummaryError."""
    mirror.transport.prefetch([summary_path(pack.name) for pack in packs])
    return [decode_summary(pack, summary_file(mirror, pack) or b"") for pack in packs]


def summary_file(mirror: Mirror, pack: PackRef) -> bytes | None:
    return mirror.transport.read_file(summary_path(pack.name), _MAX_BYTES)


def blocks_concerning(
    mirror: Mirror, summaries: Iterable[Summary], contenders: Set[str]
) -> list[Block]:
    """Reads the parts of the tables that these contenders need. Raises UnusableSummaryError."""
    needed = {
        summary.pack: [
            s for s in summary.stretches if s.is_shared or not s.contenders.isdisjoint(contenders)
        ]
        for summary in summaries
    }
    mirror.transport.prefetch([pack.path for pack in needed if needed[pack]])
    blocks = []
    for pack, stretches in needed.items():
        try:
            blocks += _read_rows(mirror, pack, stretches)
        except (BadPackError, DamagedError):
            raise UnusableSummaryError(pack) from None
    return blocks


def _read_rows(mirror: Mirror, pack: PackRef, stretches: Sequence[BlockStretch]) -> list[Block]:
    spans = joined_spans([(stretch.rows_offset, stretch.rows_size) for stretch in stretches])
    rows, blocks = BytesIO(b"".join(mirror.read(pack, *span) for span in spans)), []
    for stretch in stretches:
        table = array_header(stretch.rows) + rows.read(stretch.rows_size) + stretch.trailer
        found = decode_table(pack.name, HEADER_BYTES + stretch.size + len(table), table)
        blocks += [b._replace(offset=b.offset - HEADER_BYTES + stretch.offset) for b in found]
    return blocks


def array_header(length: int) -> bytes:
    header: bytes = msgpack.Packer().pack_array_header(length)
    return header


def encode_summary(summary: Summary) -> bytes:
    digests = {digest for pair in summary.first_observed for digest in pair}
    digests.update(*(stretch.contenders for stretch in summary.stretches))
    numbers = {digest: number for number, digest in enumerate(sorted(digests))}
    body = [
        list(map(digest_bytes, numbers)),
        summary.revisions,
        [[numbers[c], numbers[e], time] for (c, e), time in summary.first_observed.items()],
        [[sorted(numbers[c] for c in found.contenders), *found[1:]] for found in summary.stretches],
    ]
    return _MAGIC + zstandard.ZstdCompressor(write_checksum=True).compress(msgpack.packb(body))


def decode_summary(pack: PackRef, data: bytes) -> Summary:
    """Raises UnusableSummaryError."""
    with suppress(zstandard.ZstdError, *MALFORMED):
        frame = data.removeprefix(_MAGIC)
        if data.startswith(_MAGIC) and 0 < zstandard.frame_content_size(frame) <= _MAX_BYTES:
            raw_digests, revisions, runs, rows = msgpack.unpackb(zstandard.decompress(frame))
            digests = list(map(digest_text, raw_digests))
            stretches = [
                BlockStretch(frozenset(digests[n] for n in numbers), *rest)
                for numbers, *rest in rows
            ]
            first_observed = {(digests[c], digests[e]): time for c, e, time in runs}
            summary = Summary(pack, list(revisions), first_observed, stretches)
            if _is_plausible(summary):
                return summary
    raise UnusableSummaryError(pack)


def _is_plausible(summary: Summary) -> bool:
    """The stretches must fill the pack and its table exactly, so none can be left out."""
    pack, offset = summary.pack, HEADER_BYTES
    table_offset = pack.size - pack.table_size
    rows_offset = table_offset + len(array_header(sum(s.rows for s in summary.stretches)))
    for stretch in summary.stretches:
        if tuple(map(type, stretch[1:])) != (bool, int, int, int, int, int, bytes):
            return False
        if (stretch.offset, stretch.rows_offset) != (offset, rows_offset) or min(stretch[2:7]) < 1:
            return False
        offset, rows_offset = offset + stretch.size, rows_offset + stretch.rows_size
    return (
        (offset, rows_offset) == (table_offset, pack.size - TRAILER_BYTES)
        and all(type(data) is bytes for data in summary.revisions)
        and all(type(time) is int and time in _INSTANTS for time in summary.first_observed.values())
    )
