"""How well a workload fits the sizes that were asked for, and which near fits are worth showing."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from math import inf, log
from typing import NamedTuple

from kstore.rules.query import Term
from kstore.rules.workloads import AxisValue, Case, Shape, comparable, parse_shape, spell_shape

SIZE_FILTERS = ("axis", "shape", "size")
"""`size` is a plain number, which any axis may have."""


class Miss(NamedTuple):
    """One axis on which a case is not what was asked for."""

    axis: str
    asked: AxisValue
    found: AxisValue
    text: str

    @property
    def distance(self) -> float:
        if isinstance(self.asked, str) or isinstance(self.found, str):
            return inf
        return abs(log(abs(self.found) + 1) - log(abs(self.asked) + 1))


class SizeFit(NamedTuple):
    misses: tuple[Miss, ...] = ()
    """Those of the closest case."""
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


def size_fit(
    cases: Sequence[Case], terms: Sequence[Term], fixed: Collection[str]
) -> SizeFit | None:
    """None if the workload has no such axis or tensor. `fixed` names the constant axes."""
    each = [found for case in cases if (found := _misses(case, terms, fixed)) is not None]
    if not each:
        return None
    closest = min(each, key=lambda misses: (len(misses), sum(m.distance for m in misses)))
    closest.sort(key=lambda miss: (miss.axis not in fixed, miss.axis))
    return SizeFit(tuple(closest), len(cases), each.count([]))


def _misses(case: Case, terms: Sequence[Term], fixed: Collection[str]) -> list[Miss] | None:
    misses, named = [], set()
    for term in terms:
        if term.filter == "axis":
            name, _, asked = str(term.value).partition("=")
            axis = case.axis_named(name)
            if axis is None:
                return None
            named.add(axis)
            if not case.has_axis(axis, asked):
                found = case.axes[axis]
                text = f"{axis}={found}, not {asked}"
                misses.append(Miss(axis, comparable(asked), comparable(found), text))
        elif term.filter == "shape":
            of_shape = _shape_misses(case, parse_shape(str(term.value)) or ())
            if of_shape is None:
                return None
            misses += of_shape
    sizes = [int(term.value) for term in terms if term.filter == "size"]
    of_sizes = _size_misses(case, sizes, named, fixed) if sizes else []
    return None if of_sizes is None else misses + of_sizes


def _shape_misses(case: Case, asked: Shape) -> list[Miss] | None:
    each = [
        [
            Miss(
                f"dimension {at}",
                want,
                size,
                f"shape {spell_shape(shape)}, not {spell_shape(asked)}",
            )
            for at, (want, size) in enumerate(zip(asked, shape, strict=True))
            if want != size
        ]
        for shape in case.shapes.values()
        if len(shape) == len(asked)
    ]
    return min(each, key=lambda m: (len(m), sum(miss.distance for miss in m)), default=None)


def _size_misses(
    case: Case, sizes: list[int], named: set[str], fixed: Collection[str]
) -> list[Miss] | None:
    """Each plain number takes an axis of its own, so that `gemm 4096 4096` needs two."""
    values = {name: comparable(value) for name, value in case.axes.items()}
    others = {size for shape in case.shapes.values() for size in shape} - set(values.values())
    free = {
        name: value
        for name, value in values.items()
        if isinstance(value, int) and name not in named and name != "seed"
    }
    unmet = []
    for size in sizes:
        axis = next((name for name, value in free.items() if value == size), None)
        if axis is not None:
            del free[axis]
        elif size not in others:
            unmet.append(size)
    misses = []
    for size in unmet:
        if not free:
            return None
        # A number without a name most often means the size that the operation is named for.
        miss = min(
            (
                Miss(name, size, value, f"{name}={value}, not {size}")
                for name, value in free.items()
            ),
            key=lambda miss: (miss.axis not in fixed, miss.distance),
        )
        del free[miss.axis]
        misses.append(miss)
    return misses


class GroupFit(NamedTuple):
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

    def line(self, axis: str | None) -> Hashable:
        """What the neighbours on an axis share. On a constant axis they are other operations."""
        return self.unmet, self.hardware, None if axis in self.fixed else self.operation


def worth_showing(fits: Sequence[GroupFit]) -> list[GroupFit]:
    """The exact fits, the suites that contain the case, and those that differ in the least.

    Of the groups that differ in a size, only the nearest below and above it are kept, and only
    where nobody measured that size itself.
    """
    whole = [fit for fit in fits if not fit.gaps]
    fewest = 1 if whole else min((fit.gaps for fit in fits), default=0)
    measured = {fit.line(axis) for fit in fits if fit.sizes.is_exact for axis in (None, *fit.fixed)}
    near = [
        fit
        for fit in fits
        if fit.gaps == fewest
        and not (fit.sizes.misses and fit.line(fit.sizes.misses[0].axis) in measured)
    ]
    for position in range(fewest):
        near = list(_neighbours(near, position))
    return whole + near


def _neighbours(fits: list[GroupFit], position: int) -> Iterator[GroupFit]:
    sides: dict[Hashable, list[GroupFit]] = {}
    for fit in fits:
        misses = fit.sizes.misses
        if position >= len(misses) or misses[position].distance == inf:
            yield fit
            continue
        miss = misses[position]
        is_below = float(miss.found) < float(miss.asked)
        side = (miss.axis, is_below, fit.line(miss.axis), misses[:position], fit.sizes.cases > 1)
        sides.setdefault(side, []).append(fit)
    for same_side in sides.values():
        gaps = [
            abs(float(m.found) - float(m.asked))
            for m in (f.sizes.misses[position] for f in same_side)
        ]
        nearest = min(gaps)
        yield from (fit for fit, gap in zip(same_side, gaps, strict=True) if gap == nearest)
