"""Entries in bulk, in the form in which workers hand them to the one process that writes."""

import marshal
from collections.abc import Iterator
from itertools import accumulate, repeat
from typing import Any, NamedTuple

from kstore.model.digests import ObjectType
from kstore.rules.groups import WorkloadFacts
from kstore.rules.runs import GroupBasis, RunFacts
from kstore.storage.entry import Entry
from kstore.storage.pack import TARGET_BLOCK_BYTES, Block
from kstore.storage.pack_writer import compressed_block

_TYPE, _DATA, _RUN, _WORKLOAD = map(Entry._fields.index, ("type", "data", "run", "workload"))


class BlockEntries(list[Entry]):
    """Holds the entries of a block. Manifests arrive in another process without their `data`.

    The block has that, and marshal passes plain columns several times faster than pickle passes
    named tuples.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        if not self or self[0].type != ObjectType.MANIFEST:
            return list, (list(self),)
        columns: list[Any] = list(zip(*self, strict=True))
        columns[_TYPE] = columns[_DATA] = None
        columns[_RUN] = [run and (run.basis[:], run[1:]) for run in columns[_RUN]]
        columns[_WORKLOAD] = [workload and workload[:] for workload in columns[_WORKLOAD]]
        return _from_columns, (marshal.dumps(columns, 2),)


def _from_columns(marshalled: bytes) -> list[Entry]:
    new: Any = tuple.__new__
    columns = marshal.loads(marshalled)
    columns[_TYPE], columns[_DATA] = repeat(ObjectType.MANIFEST), repeat(b"")
    columns[_RUN] = [
        run and new(RunFacts, (new(GroupBasis, run[0]), *run[1])) for run in columns[_RUN]
    ]
    columns[_WORKLOAD] = [facts and new(WorkloadFacts, facts) for facts in columns[_WORKLOAD]]
    return list(map(new, repeat(Entry), zip(*columns, strict=False)))


class Batch(NamedTuple):
    entries: list[Entry]
    block: Block | None = None
    """This block, in `stored`, holds exactly the entries. If it is None, they have `data`."""
    stored: bytes = b""


def in_blocks(entries: list[Entry]) -> Iterator[Batch]:
    """Compresses the entries, in order, if they are of one type and fill a block."""
    entries = list({entry.id: entry for entry in entries}.values())
    ends = list(accumulate([len(entry.data) + 1 for entry in entries]))
    if not ends or ends[-1] < TARGET_BLOCK_BYTES or len({entry.type for entry in entries}) > 1:
        yield Batch(entries)
        return
    start = taken = 0
    for position, end in enumerate(ends, 1):
        # The last block takes the remainder, so that none is small.
        if position == len(ends) or min(end - taken, ends[-1] - end) >= TARGET_BLOCK_BYTES:
            members = BlockEntries(entries[start:position])
            ids, objects = [entry.id for entry in members], [entry.data for entry in members]
            yield Batch(members, *compressed_block(members[0].type, ids, objects))
            start, taken = position, end
