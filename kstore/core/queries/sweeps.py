"""Arranges the leaders of `best --over AXIS` into sweeps, which follow one axis as it grows.

Leaders of different groups are not rivals. A sweep therefore keeps everything else the same, so
that a change of its leader is due to the size.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from kstore.core.model.workloads import InputCase, comparable
from kstore.core.ranking.group_facts import GroupFacts


class Leader(NamedTuple):
    """What a sweep needs to know of a group and its best run."""

    facts: GroupFacts
    setup: Hashable
    """Is equal for groups that were measured in the same way on the same hardware."""
    is_constant: bool
    """Whether the axis is constant in the operation, so that each size is another operation."""
    contender: Hashable


class Step(NamedTuple):
    """A leader's place in a sweep."""

    position: int
    """The leader's position among those that were given."""
    sweep: int
    size: int | float | str
    takes_over: bool


def size_on(axis: str, facts: GroupFacts) -> int | float | str | None:
    """Gives a group's one value of the axis, or None if it has none or several."""
    name = InputCase(facts.axes, {}).axis_named(axis)
    return None if name is None else comparable(facts.axes[name])


def sweep(axis: str, leaders: Sequence[Leader]) -> list[Step]:
    """Orders the leaders by size. Sweeps are numbered from 1, starting with the longest."""
    each = (size_on(axis, leader.facts) for leader in leaders)
    sizes = {at: size for at, size in enumerate(each) if size is not None}

    def other_axes(at: int) -> Hashable:
        axes = leaders[at].facts.axes.items()
        return frozenset(item for item in axes if item[0].lower() != axis.lower())

    def by_size(at: int) -> tuple[bool, int | float | str]:
        return isinstance(sizes[at], str), sizes[at]

    sweeps: list[list[int]] = []
    for alike in _parted(sizes, lambda at: _subject(axis, leaders[at])):
        # Axes that grow with this one, as a page count does with a length, would leave lone points.
        parts = _parted(alike, other_axes)
        sweeps += parts if 2 * len(parts) <= len(alike) else [alike]
    steps = []
    for number, members in enumerate(sorted(sweeps, key=len, reverse=True), 1):
        members.sort(key=by_size)
        for before, at in zip([members[0], *members], members, strict=False):
            is_new = leaders[at].contender != leaders[before].contender
            steps.append(Step(at, number, sizes[at], is_new))
    return sorted(steps, key=lambda step: by_size(step.position))


def _subject(axis: str, leader: Leader) -> Hashable:
    """Returns what the groups of a sweep share. A title may spell the size, which is left out."""
    facts = leader.facts
    title = re.sub(rf"(?i)(?<!\w){re.escape(axis)}=[^\s/,;()\[\]]+", "", facts.title)
    if leader.is_constant:
        title = re.sub("[0-9]+", "", title)
    return title, facts.operation, facts.dtypes, leader.setup


def _parted(positions: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    parts: dict[Hashable, list[int]] = {}
    for position in positions:
        parts.setdefault(key(position), []).append(position)
    return list(parts.values())
