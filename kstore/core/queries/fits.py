"""Judges how well a workload fits the sizes asked for, and which near fits to show."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import chain
from math import inf, log
from typing import NamedTuple

from kstore.core.model.terms import Term, is_within
from kstore.core.model.workloads import (
    AxisValue,
    InputCase,
    Shape,
    comparable,
    parse_shape,
    spell_shape,
)

SIZE_FILTERS = ("axis", "shape", "size")
"""`size` is a plain number, which any axis may have."""


class _Miss(NamedTuple):
    """One axis on which a case is not what a term asked for."""

    term: Term
    axis: str
    asked: AxisValue
    found: AxisValue
    shape: Shape = ()
    """The tensor that has the axis, if the term asked for a shape."""

    @property
    def distance(self) -> float:
        return _distance(self.asked, self.found)

    @property
    def text(self) -> str:
        if self.shape:
            return f"shape {spell_shape(self.shape)}, not {self.term.value}"
        return f"{self.axis}={self.found}, not {self.asked}"


class SizeFit(NamedTuple):
    """How well a workload's cases fit the sizes that were asked for."""

    misses: tuple[_Miss, ...] = ()
    """The misses of the closest case."""
    cases: int = 1
    fitting_cases: int = 1

    @property
    def is_exact(self) -> bool:
        return self.fitting_cases == self.cases

    @property
    def differences(self) -> list[str]:
        found = list(dict.fromkeys(miss.text for miss in self.misses))
        if self.cases == 1 or self.is_exact:
            return found
        suite = f"a suite of {self.cases:,} cases"
        if not found:
            return [
                f"{suite}, of which {self.fitting_cases:,} fit{'s' * (self.fitting_cases == 1)}"
            ]
        return [f"{suite}, whose closest has {found[0]}", *found[1:]]


class GroupFit(NamedTuple):
    """How well a group fits a question."""

    group_id: int
    operation: Hashable
    hardware: str
    fixed: Collection[str]
    """The axes that are constant in the operation."""
    unmet: tuple[Term, ...]
    """The terms about dtype and hardware that the group does not match."""
    sizes: SizeFit

    @property
    def is_exact(self) -> bool:
        return not self.unmet and self.sizes.is_exact

    @property
    def gaps(self) -> int:
        return len(self.unmet) + len(self.sizes.misses)

    @property
    def unmet_terms(self) -> tuple[str, ...]:
        terms = (*self.unmet, *(miss.term for miss in self.sizes.misses))
        return tuple(dict.fromkeys(term.spelling for term in terms))

    def line(self, is_constant: bool) -> Hashable:
        """Returns what neighbours on an axis share. On a constant axis, their operations differ."""
        return self.unmet, self.hardware, None if is_constant else self.operation


def size_fit(
    cases: Sequence[InputCase], terms: Sequence[Term], fixed: Collection[str]
) -> SizeFit | None:
    """Judges cases by terms about sizes, or gives None if no case has such an axis or tensor.

    A case outside a bound is no fit at all. `fixed` names the operation's constant axes.
    """
    each = [found for case in cases if (found := _misses(case, terms, fixed)) is not None]
    if not each:
        return None
    closest = min(each, key=_gap) if each[1:] else each[0]
    closest.sort(key=lambda miss: (miss.axis not in fixed, miss.axis))
    return SizeFit(tuple(closest), len(cases), each.count([]))


def _misses(case: InputCase, terms: Sequence[Term], fixed: Collection[str]) -> list[_Miss] | None:
    misses, named, sizes = [], set(), []
    for term in terms:
        if term.filter == "size":
            sizes.append(term)
        elif term.filter == "axis":
            name, _, asked = str(term.value).partition("=")
            axis = case.axis_named(name)
            if axis is None:
                return None
            named.add(axis)
            if not case.has_axis(axis, asked):
                misses.append(_Miss(term, axis, comparable(asked), comparable(case.axes[axis])))
        elif term.filter == "bound":
            if not is_within(term, case):
                return None
        elif (of_shape := _shape_misses(case, term)) is not None:
            misses += of_shape
        else:
            return None
    of_sizes = _size_misses(case, sizes, named, fixed) if sizes else []
    return None if of_sizes is None else misses + of_sizes


def _shape_misses(case: InputCase, term: Term) -> list[_Miss] | None:
    asked = parse_shape(str(term.value)) or ()
    each = [
        [
            _Miss(term, f"dimension {at}", wanted, size, shape)
            for at, (wanted, size) in enumerate(zip(asked, shape, strict=True))
            if wanted != size
        ]
        for shape in case.shapes.values()
        if len(shape) == len(asked)
    ]
    return min(each, key=_gap, default=None)


def _size_misses(
    case: InputCase, terms: list[Term], named: set[str], fixed: Collection[str]
) -> list[_Miss] | None:
    """Gives each plain number an axis of its own, so that `gemm 4096 4096` needs two."""
    values = {name: comparable(value) for name, value in case.axes.items()}
    free = {name: size for name, size in values.items() if type(size) is int and name not in named}
    unmet = []
    for term in terms:
        size = int(term.value)
        if size in free.values():
            del free[next(name for name, value in free.items() if value == size)]
        elif size in values.values() or size not in chain(*case.shapes.values()):
            unmet.append((term, size))
    free.pop("seed", None)
    if len(unmet) > len(free):
        return None
    misses = []
    for term, size in unmet:
        # A number without a name most often means the size that the operation is named for.
        *_, axis = min([(name not in fixed, _distance(size, free[name]), name) for name in free])
        misses.append(_Miss(term, axis, size, free.pop(axis)))
    return misses


def _gap(misses: list[_Miss]) -> tuple[int, float]:
    return len(misses), sum([miss.distance for miss in misses])


def _distance(asked: AxisValue, found: AxisValue) -> float:
    if isinstance(asked, str) or isinstance(found, str):
        return inf
    return abs(log((abs(found) + 1) / (abs(asked) + 1)))


def worth_showing(fits: Sequence[GroupFit]) -> list[GroupFit]:
    """Returns the exact fits, the suites that contain the case, and those that differ in the least.

    Of the groups that differ in a size, only the nearest below and above it are kept, and only
    where nobody measured that size itself.
    """
    whole = [fit for fit in fits if not fit.gaps]
    fewest = 1 if whole else min((fit.gaps for fit in fits), default=0)
    measured = {fit.line(fixed) for fit in fits if fit.sizes.is_exact for fixed in (False, True)}
    near = [
        fit
        for fit in fits
        if fit.gaps == fewest
        and not (fit.sizes.misses and fit.line(fit.sizes.misses[0].axis in fit.fixed) in measured)
    ]
    for position in range(fewest):
        near = list(_neighbours(near, position))
    return whole + near


def _neighbours(fits: list[GroupFit], position: int) -> Iterator[GroupFit]:
    """Keeps the fits that are nearest below and above the size of their miss at `position`."""
    sides: dict[Hashable, list[GroupFit]] = {}
    for fit in fits:
        misses = fit.sizes.misses
        if position >= len(misses) or misses[position].distance == inf:
            yield fit
            continue
        miss = misses[position]
        is_below = float(miss.found) < float(miss.asked)
        side = (
            miss.axis,
            is_below,
            fit.line(miss.axis in fit.fixed),
            misses[:position],
            fit.sizes.cases > 1,
        )
        sides.setdefault(side, []).append(fit)
    for same_side in sides.values():
        gaps = [
            abs(float(m.found) - float(m.asked))
            for m in (f.sizes.misses[position] for f in same_side)
        ]
        nearest = min(gaps)
        yield from (fit for fit, gap in zip(same_side, gaps, strict=True) if gap == nearest)
