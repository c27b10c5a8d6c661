"""Cuts a long listing into pages."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Pager(NamedTuple):
    number: int
    """Pages are counted from 1."""
    size: int
    total: int
    path_of: Callable[[int], str]

    @property
    def path(self) -> str:
        return self.path_of(self.number)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def exists(self) -> bool:
        return 1 <= self.number <= self.last

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)

    def cut(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.start : self.end]

    def steps(self) -> list[int]:
        """Lists the pages to link to. Leaps of 10 and 100 put any page a few clicks away."""
        near = {self.number + side * leap for side in (-1, 1) for leap in (0, 1, 2, 10, 100)}
        return sorted(number for number in near | {1, self.last} if 1 <= number <= self.last)


def all_pagers(pager_of: Callable[[int], Pager]) -> Iterator[Pager]:
    return map(pager_of, range(1, pager_of(1).last + 1))
