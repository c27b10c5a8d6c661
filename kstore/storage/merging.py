"""Decides which packs to merge, and copies them. Stores and mirrors both use this."""

from collections.abc import Iterable, Sequence

from kstore.model.limits import MIB
from kstore.storage.pack import MAX_PACK_BYTES, PackRef
from kstore.storage.pack_reader import PackReader, checked_objects
from kstore.storage.pack_writer import PackWriter

_FEWEST_TO_MERGE = 4
_MOST_MERGED_BYTES = MAX_PACK_BYTES - MIB


def due_merge(packs: Sequence[PackRef]) -> Sequence[PackRef]:
    """Returns the newest packs, back to the oldest one that the packs after it together outweigh.

    What stays unmerged at least halves in size from pack to pack, so the number of packs is
    logarithmic, and so is the number of times that an object is copied.
    """
    start, total = len(packs), 0
    for position in reversed(range(len(packs))):
        size = packs[position].size
        if total + size > _MOST_MERGED_BYTES:
            break
        if size <= total:
            start = position
        total += size
    return packs[start:] if len(packs) - start >= _FEWEST_TO_MERGE else ()


def all_merges(packs: Sequence[PackRef]) -> list[list[PackRef]]:
    """Returns every stretch of neighbouring packs that fits in one pack."""
    stretches: list[list[PackRef]] = [[]]
    for pack in packs:
        if sum(member.size for member in stretches[-1]) + pack.size > _MOST_MERGED_BYTES:
            stretches.append([])
        stretches[-1].append(pack)
    return [stretch for stretch in stretches if len(stretch) > 1]


def copy_packs(
    packs: Sequence[PackRef], reader: PackReader, writer: PackWriter, without: Iterable[bytes] = ()
) -> None:
    """Copies each object once, in order, but for the ids in `without`.

    Raises DamagedError rather than spread damage.
    """
    seen = set(without)
    for pack in packs:
        for block in reader.table(pack):
            ids = block.ids
            if block.is_full and seen.isdisjoint(ids):
                writer.copy_block(block, reader.stored_chunks(block))
                seen.update(ids)
            elif not seen.issuperset(ids):
                objects = checked_objects(block, reader.stored(block))
                for object_id, data in zip(ids, objects, strict=True):
                    if object_id not in seen:
                        writer.add(block.type, object_id, data)
                        seen.add(object_id)
