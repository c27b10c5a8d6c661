"""Keeps a set of object ids in a third of the memory of a `set`, once it is large."""

from collections import defaultdict
from collections.abc import Sequence

_MOST_IN_A_SET = 1 << 18


class IdSet:
    """The first ids are in a plain set, which is faster.

    Of the later ones, those with the same first two bytes lie end to end in one bytearray. Ids are
    hashes, so one does not match across the boundary of two others.
    """

    def __init__(self) -> None:
        self._first: set[bytes] = set()
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)

    def add_all(self, ids: Sequence[bytes]) -> list[bool]:
        """Returns for each id whether it is new."""
        distinct = set(ids)
        has_room = len(self._first) + len(ids) <= _MOST_IN_A_SET and not self._buckets
        if has_room and len(distinct) == len(ids) and self._first.isdisjoint(distinct):
            self._first |= distinct
            return [True] * len(ids)
        return [self._add(object_id, has_room) for object_id in ids]

    def _add(self, object_id: bytes, has_room: bool) -> bool:
        if object_id in self._first:
            return False
        if has_room:
            self._first.add(object_id)
            return True
        bucket = self._buckets[object_id[:2]]
        if bucket.find(object_id) >= 0:
            return False
        bucket += object_id
        return True
