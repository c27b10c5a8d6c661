"""Finds the slowdowns that a branch's latest results confirm, for reports and for the dashboard.

One result cannot be told from a spike, and a small step not from noise. A few results later, both
a step and many small ones show.
"""

import math
from collections.abc import Hashable, Iterator, Sequence

import attrs

from kstore.bench.noise import bounded_exp
from kstore.bench.series.departures import Rise, lasting_rises
from kstore.bench.series.likeness import Platforms, by_medians
from kstore.bench.series.revisions import Revision
from kstore.bench.series.subjects import Subject, SubjectSettings, cohort_of, subjects
from kstore.bench.series.table import SeriesRow, SeriesTable, why_incomparable
from kstore.bench.series.verdicts import DEFAULT_THRESHOLD, HISTORY_WINDOW
from kstore.bench.settings import BenchmarkSettings
from kstore.core.model.errors import abridge
from kstore.core.model.revisions import short_revision
from kstore.core.model.units import format_quantity, format_ratio

LEAST_LASTING = 0.12
"""Without a threshold, a timing's lasting slowdown is reported from this size on."""

_WINDOW = HISTORY_WINDOW + 2


@attrs.frozen(kw_only=True)
class LastingSlowdown(Subject):
    """A metric that became worse, at once or little by little, and has stayed so."""

    before: float
    """The old level, in `unit`."""
    after: float
    """The new level, in `unit`."""
    ratio: float
    """`after` ÷ `before`."""
    previous: str
    """The last revision whose result is at the old level."""
    first: str
    """The first commit that may have brought it: the one after `previous`."""
    last: str
    """The last commit that may have brought it: the first whose result is at the new level."""
    is_creep: bool
    """Whether it came in several steps."""
    group: str
    """The ref of the comparison group of the series' last run."""

    @property
    def worsening(self) -> float:
        """The ratio, turned so that above 1 is worse."""
        return max(self.ratio, 1 / self.ratio)

    def __str__(self) -> str:
        first, last = (abridge(short_revision(name)) for name in (self.first, self.last))
        commits = f"at {last}" if self.first == self.last else f"between {first} and {last}"
        levels = " → ".join(format_quantity(v, self.unit or "") for v in (self.before, self.after))
        return (
            f"{abridge(self.label, 200)} ({abridge(self.metric or '')}) "
            f"{'gradually became' if self.is_creep else 'became'} {format_ratio(self.worsening)} "
            f"{'slower' if self.is_timing else 'worse'} {commits}: {abridge(levels)}"
        )


def lasting(
    table: SeriesTable,
    revisions: Sequence[Revision],
    settings: SubjectSettings | None = None,
    testbed: str | None = None,
) -> list[LastingSlowdown]:
    """Lists the slowdowns that the newest of a branch's revisions confirm, worst first.

    `revisions` are oldest first, as `Lineage.followed` gives them. Only the recent ones are read.
    """
    recent = table.recent(revisions[::-1], revisions[-_WINDOW:], _WINDOW)
    rows = by_medians(table, table.rows(recent, testbed=testbed) if recent else [])
    rows = list(map(Platforms(table, rows).alike, rows))
    named = subjects(rows)
    own = map((settings or SubjectSettings(table.workspace.settings)).of, named)
    return lasting_among(table, recent, list(zip(rows, named, own, strict=True)))


def lasting_among(
    table: SeriesTable,
    revisions: Sequence[Revision],
    series: Sequence[tuple[SeriesRow, Subject, BenchmarkSettings]],
) -> list[LastingSlowdown]:
    """Does what `lasting` does, for series that have been read from these revisions already."""
    cohorts: dict[Hashable, list[tuple[SeriesRow, Subject, float]]] = {}
    for row, subject, own in series:
        if own.better in ("lower", "higher"):
            cohort = cohort_of(row, subject, own)
            least = DEFAULT_THRESHOLD if cohort is None else LEAST_LASTING
            least = least if own.threshold is None else own.threshold
            member = row, attrs.evolve(subject, better=own.better), math.log1p(least)
            cohorts.setdefault(cohort or len(cohorts), []).append(member)
    found = (one for own in cohorts.values() for one in _of_cohort(table, revisions, own))
    return sorted(found, key=lambda slowdown: (-slowdown.worsening, slowdown.label))


def _of_cohort(
    table: SeriesTable,
    revisions: Sequence[Revision],
    cohort: Sequence[tuple[SeriesRow, Subject, float]],
) -> Iterator[LastingSlowdown]:
    window = sorted({at for row, _, _ in cohort for at in row.cells})[-_WINDOW:]
    suite = [_costs(row, subject, window) for row, subject, _ in cohort]
    # A benchmark that has been removed, or that fails now, is not slow.
    suite = [costs if costs[-1] is not None else [] for costs in suite]
    rises = lasting_rises(suite, [least for _, _, least in cohort])
    for (row, subject, _), rise in zip(cohort, rises, strict=True):
        if rise:
            placed = rise._replace(previous=window[rise.previous], reached=window[rise.reached])
            ends = [row.cells[at].newest for at in (placed.previous, window[-1])]
            if not why_incomparable(*(run for _, run in table.manifests(ends).values())):
                yield _slowdown(table, revisions, row, subject, placed)


def _costs(row: SeriesRow, subject: Subject, window: Sequence[int]) -> list[float | None]:
    values = (row.cells[at].value if at in row.cells else None for at in window)
    return [_sign(subject) * math.log(v) if v is not None and v > 0 else None for v in values]


def _sign(subject: Subject) -> int:
    return -1 if subject.better == "higher" else 1


def _slowdown(
    table: SeriesTable, revisions: Sequence[Revision], row: SeriesRow, subject: Subject, rise: Rise
) -> LastingSlowdown:
    previous, following = revisions[rise.previous : rise.previous + 2]
    return LastingSlowdown(
        **attrs.asdict(subject, recurse=False),
        before=bounded_exp(_sign(subject) * rise.before),
        after=bounded_exp(_sign(subject) * rise.after),
        ratio=bounded_exp(_sign(subject) * (rise.after - rise.before)),
        previous=previous.id,
        first=table.lineage(previous.project).commit_after(previous.id, following.id),
        last=revisions[rise.reached].id,
        is_creep=any(rise.previous < at < rise.reached for at in row.cells),
        group=row.setup.group.ref,
    )
