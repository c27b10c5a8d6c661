"""Turns the series of two revisions into judged rows.

The runs of the two sides are paired, each pair gets its settings and its history, and `verdicts`
decides.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import attrs

from kstore.bench.series.comparison import (
    ComparisonRow,
    SuiteShift,
    ratio_of,
)
from kstore.bench.series.lasting import LastingSlowdown, lasting_among
from kstore.bench.series.likeness import Platforms, by_medians
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.revisions import Revision
from kstore.bench.series.setups import Placing, SetupReader
from kstore.bench.series.subjects import Subject, SubjectSettings, cohort_of, subjects
from kstore.bench.series.table import Cell, SeriesRow, SeriesTable, why_incomparable
from kstore.bench.series.verdicts import (
    HISTORY_WINDOW,
    CohortShift,
    MetricValues,
    Verdict,
    estimate,
    judge,
)
from kstore.bench.settings import BenchmarkSettings
from kstore.core.model.errors import NothingInCommonError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.revisions import UNSTATED_STATISTIC, stem
from kstore.core.model.units import format_quantity, format_ratio
from kstore.core.queries.diff import differences

_STALE = 1.1
"""An older result cannot stand in for a base that has moved by this factor since."""
_MOST_LISTED = 4

_Manifests = Mapping[int, tuple[str, JsonObject]]
"""The digest and the manifest of runs, by their `seq`."""


class Judged(NamedTuple):
    rows: list[ComparisonRow]
    shifts: list[SuiteShift]
    notes: list[ComparisonNote]
    earlier: int
    """The number of revisions before the base that gave evidence of noise."""
    lasting: list[LastingSlowdown]


class _Pair(NamedTuple):
    """One series, with its runs on each side."""

    series: SeriesRow
    base: Cell | None
    head: Cell | None
    unlike: tuple[str, str] | None = None
    """What each side ran on, if they differ and no older result can stand in for the base."""


def judge_revisions(
    table: SeriesTable,
    base: Revision,
    head: Revision,
    past: Sequence[Revision],
    settings: SubjectSettings,
    testbed: str | None,
) -> Judged:
    """Judges each series of either side. `past` has the revisions before the base, nearest first.

    Raises NothingInCommonError if no series has both sides.
    """
    # 1. Pair the sides.
    earlier = table.recent(past, [base], HISTORY_WINDOW)
    aligned_head, notes = _aligned_variants(base, head)
    revisions = [*earlier, base, aligned_head]
    series = by_medians(table, table.rows(revisions, testbed=testbed))
    pairs = [_Pair(s, s.cells.get(len(earlier)), s.cells.get(len(earlier) + 1)) for s in series]
    pairs = [pair for pair in pairs if pair.base or pair.head]
    if not any(pair.base and pair.head for pair in pairs):
        raise NothingInCommonError(_why_nothing_in_common(table.reader, base, head, pairs))
    placings = table.placings([base, aligned_head])
    pairs, not_run = _of_jobs_that_ran(pairs, placings)
    notes += _unstated_statistics(pairs, placings)
    platforms = Platforms(table, [pair.series for pair in pairs])
    alike = [platforms.alike(pair.series) for pair in pairs]
    pairs, on_platforms = _on_one_platform(pairs, alike, platforms, revisions)

    # 2. Make a row of each pair. One that lacks a value on a side has its verdict now.
    runs = table.manifests(cell.newest for p in pairs for cell in (p.base, p.head) if cell)
    named = subjects([pair.series for pair in pairs])
    own = [_with_exactness(settings.of(s), p, runs) for s, p in zip(named, pairs, strict=True)]
    rows = [_row(*parts, runs) for parts in zip(pairs, named, own, strict=True)]

    # 3. Judge the others, each with its history and its cohort.
    measured = [at for at, row in enumerate(rows) if row.verdict is Verdict.UNCHANGED]
    cohorts = {at: cohort_of(pairs[at].series, rows[at], own[at]) for at in measured}
    windows = _windows(pairs, cohorts, len(earlier))
    judgements, shifts = judge(
        [_values(pairs[at], own[at], runs, cohorts[at], windows[at]) for at in measured]
    )
    for at, judgement in zip(measured, judgements, strict=True):
        rows[at] = attrs.evolve(rows[at], **attrs.asdict(judgement))
    shifts.sort(key=lambda shift: (shift.verdict is not Verdict.REGRESSED, -shift.factor))
    member = {cohort: rows[at] for at, cohort in cohorts.items()}

    # 4. Find what has lasted up to the head.
    current = [(alike[at], named[at], own[at]) for at, pair in enumerate(pairs) if pair.head]
    slowdowns = lasting_among(table, revisions, current)

    notes += (
        ComparisonNote(NoteCode.UNUSED_RENAME, name=n) for n in sorted(table.reader.unused_renames)
    )
    return Judged(
        rows,
        [_shift(shift, member[shift.cohort]) for shift in shifts],
        [*on_platforms, *notes, *not_run, *settings.notes(rows)],
        earlier=len(set().union(*windows.values())),
        lasting=slowdowns,
    )


def _aligned_variants(base: Revision, head: Revision) -> tuple[Revision, list[ComparisonNote]]:
    """If each side has one variant, those two are what the user wants compared."""
    old, new = base.variant_names, head.variant_names
    if len(old) != 1 or len(new) != 1 or old == new:
        return head, []
    (ours,), (theirs,) = old, new
    note = ComparisonNote(NoteCode.VARIANTS_DIFFER, base=ours or "(none)", head=theirs or "(none)")
    return attrs.evolve(head, variants=dict.fromkeys(head.variants, ours)), [note]


def _of_jobs_that_ran(
    pairs: list[_Pair], placings: Mapping[int, Placing]
) -> tuple[list[_Pair], list[ComparisonNote]]:
    """A suite or a testbed that the head did not run at all has not lost its benchmarks."""

    def job(pair: _Pair, cell: Cell) -> tuple[str | None, ...]:
        setup = placings[cell.newest.group_id].setup
        return setup.testbed, setup.stated.suite or setup.stated.tool, pair.series.benchmark[1]

    ran = {job(p, cell) for p in pairs if p.head for cell in (p.base, p.head) if cell}
    kept, absent = [], Counter[tuple[str | None, ...]]()
    for pair in pairs:
        if pair.base and job(pair, pair.base) not in ran:
            absent[job(pair, pair.base)] += 1
        else:
            kept.append(pair)
    return kept, [
        ComparisonNote(
            NoteCode.JOB_NOT_RUN,
            job=" ".join(filter(None, suite)),
            testbed=testbed or "",
            results=number,
        )
        for (testbed, *suite), number in absent.items()
    ]


def _on_one_platform(
    pairs: list[_Pair], alike: list[SeriesRow], platforms: Platforms, revisions: Sequence[Revision]
) -> tuple[list[_Pair], list[ComparisonNote]]:
    """Gives each head the history of its own hardware and runtime, and a base from that history."""
    found, counts = [], Counter[tuple[str, str, int | None]]()
    for (whole, base, head, _), series in zip(pairs, alike, strict=True):
        pair = _Pair(series, base, head)
        if base and head and (unlike := platforms.differences(whole, base, head)):
            older = _stand_in(series, platforms.alike(whole, base))
            counts[*unlike, older] += 1
            if older is None:
                pair = pair._replace(unlike=unlike)
            else:
                before = {at: cell for at, cell in series.cells.items() if at < older}
                pair = _Pair(series._replace(cells=before), series.cells[older], head)
        found.append(pair)
    return found, [
        ComparisonNote(NoteCode.OTHER_PLATFORM, base=old, head=new, results=number)
        if at is None
        else ComparisonNote(
            NoteCode.OLDER_BASE, base=old, head=new, results=number, revision=revisions[at].short_id
        )
        for (old, new, at), number in counts.items()
    ]


def _stand_in(like_head: SeriesRow, like_base: SeriesRow) -> int | None:
    """Finds the position of the last result before the head on its platform, if it is up to date.

    Otherwise the head would answer for what the base's branch has done since.
    """
    ours, theirs = (
        {at: cell.value for at, cell in row.cells.items() if cell.value is not None}
        for row in (like_head, like_base)
    )
    if len(ours) < 2:
        return None
    older = sorted(ours)[-2]
    then = max((at for at in theirs if at < older), default=min(theirs))
    drift = ratio_of(theirs[then], theirs[max(theirs)]) or 0
    return older if 1 / _STALE < drift < _STALE else None


def _with_exactness(
    settings: BenchmarkSettings, pair: _Pair, runs: _Manifests
) -> BenchmarkSettings:
    """A tool that counts instructions says that its results are exact."""
    labels = runs[pair.head.newest.seq][1]["metadata"].get("labels", {}) if pair.head else {}
    is_stated = settings.exact is None and labels.get("exact") == "true"
    return settings._replace(exact=True) if is_stated else settings


def _row(
    pair: _Pair, subject: Subject, settings: BenchmarkSettings, runs: _Manifests
) -> ComparisonRow:
    """A row that has yet to be judged is `unchanged`."""
    _, old, new, unlike = pair
    base, head = old.value if old else None, new.value if new else None
    verdict = Verdict.ADDED if head is not None else Verdict.FAILED if new else Verdict.REMOVED
    reason = None
    if old and new and None not in (base, head):
        reason = why_incomparable(runs[old.newest.seq][1], runs[new.newest.seq][1])
        if unlike:
            reason = "not comparable: {} → {}".format(*map(abridge, unlike))
        verdict = Verdict.INCONCLUSIVE if reason else Verdict.UNCHANGED
    elif old and head is not None:
        reason = _against_last_pass(pair, head, subject.unit or "")
    return ComparisonRow(
        **{**attrs.asdict(subject, recurse=False), "better": settings.better},
        base=base,
        head=head,
        ratio=None if reason else ratio_of(base, head),
        verdict=verdict,
        threshold=settings.threshold,
        base_status=old.newest.status if old else None,
        head_status=new.newest.status if new else None,
        base_run=runs[old.newest.seq][0] if old else None,
        head_run=runs[new.newest.seq][0] if new else None,
        reason=reason,
        suspect=bool(unlike) and settings.better != "unknown",
        group=pair.series.setup.group.ref,
    )


def _against_last_pass(pair: _Pair, head: float, unit: str) -> str | None:
    """A base that failed gives no ratio, so a slowdown would otherwise pass without a word."""
    earlier = (cell.value for cell in reversed(pair.series.cells.values()) if cell is not pair.head)
    last = next((value for value in earlier if value is not None), None)
    if last is None or (ratio := ratio_of(last, head)) is None:
        return None
    return f"the base failed; {format_ratio(ratio)} the last result, {format_quantity(last, unit)}"


def _windows(
    pairs: Sequence[_Pair], cohorts: dict[int, Hashable | None], base: int
) -> dict[int, list[int]]:
    """Finds, for each row, the positions of the last revisions in which its cohort ran."""
    ran: dict[Hashable, set[int]] = {}
    for at, cohort in cohorts.items():
        ran.setdefault(cohort or at, set()).update(pairs[at].series.cells)
    windows = {
        key: sorted(position for position in positions if position < base)[-HISTORY_WINDOW:]
        for key, positions in ran.items()
    }
    return {at: windows[cohort or at] for at, cohort in cohorts.items()}


def _values(
    pair: _Pair,
    settings: BenchmarkSettings,
    runs: _Manifests,
    cohort: Hashable | None,
    window: list[int],
) -> MetricValues:
    series, statistic = pair.series, pair.series.measure[1] if pair.series.measure else None
    base, head = (
        estimate(cell.values, runs[cell.newest.seq][1]["spec"], statistic)
        for cell in filter(None, (pair.base, pair.head))
    )
    earlier = [series.cells[at].value if at in series.cells else None for at in window]
    better = settings.better or "unknown"
    return MetricValues(base, head, better, earlier, settings.threshold, cohort, settings.exact)


def _shift(shift: CohortShift, member: ComparisonRow) -> SuiteShift:
    return SuiteShift(
        suite=member.suite,
        testbed=member.testbed,
        metric=member.metric,
        factor=shift.factor,
        moved=shift.moved,
        total=shift.total,
        verdict=shift.verdict,
    )


def _unstated_statistics(
    pairs: Iterable[_Pair], placings: Mapping[int, Placing]
) -> list[ComparisonNote]:
    """Warns where one side of a series says which statistic it has, and the other does not."""
    stated: set[str] = set()
    for cells in ((pair.base, pair.head) for pair in pairs):
        measures = [placings[cell.newest.group_id].setup.stated.measure for cell in cells if cell]
        statistics = {part for measure in measures for part in measure.split(":")[1:2]}
        if UNSTATED_STATISTIC in statistics:
            stated |= statistics - {UNSTATED_STATISTIC}
    names = " or ".join(sorted(stated))
    return [ComparisonNote(NoteCode.STATISTICS_MAY_DIFFER, stated=names)] if stated else []


def _why_nothing_in_common(
    reader: SetupReader, base: Revision, head: Revision, pairs: Sequence[_Pair]
) -> str:
    old, new = [p.series for p in pairs if p.base], [p.series for p in pairs if p.head]
    names = [abridge(revision.short_id) for revision in (base, head)]
    opening = f"{names[0]} and {names[1]} have nothing in common"
    for name, rows in zip(names, (old, new), strict=True):
        if not rows:
            return f"{opening}: {name} has no results to compare; check --testbed, if you gave it"
    namesakes = {stem(row.setup.title): row for row in old}
    for row in new:
        if other := namesakes.get(stem(row.setup.title)):
            return f"{opening}: {_difference(reader, other, row)}"
    examples = (abridge(rows[0].setup.title) for rows in (old, new))
    return "{}: no benchmark has the same name in both, as in {!r} and {!r}".format(
        opening, *examples
    )


def _difference(reader: SetupReader, old: SeriesRow, new: SeriesRow) -> str:
    """Finds the first thing that parts two benchmarks of one name."""
    left, right = old.setup.group.basis, new.setup.group.basis
    name = repr(abridge(new.setup.title))
    if old.setup.scope != new.setup.scope:
        fields = _fields(reader, left.environment, right.environment)
        return (
            f"their environments differ ({fields}); "
            "if the hosts are alike, give both the same --testbed"
        )
    if old.benchmark[1] != new.benchmark[1]:
        variants = " → ".join(abridge(row.benchmark[1] or "(none)") for row in (old, new))
        return f"their variants differ ({variants}); name one of each as REVISION:VARIANT"
    if old.benchmark == new.benchmark:
        return f"{name} has another metric or unit ({left.measure} → {right.measure})"
    if left.workload != right.workload:
        return f"the workloads of {name} differ ({_fields(reader, left.workload, right.workload)})"
    return f"their protocols differ ({_fields(reader, left.protocol, right.protocol)})"


def _fields(reader: SetupReader, left: str | None, right: str | None) -> str:
    old, new = reader.manifest(left), reader.manifest(right)
    if old is None or new is None:
        return "one of them is not in this store"
    return "; ".join(map(str, islice(differences(old["spec"], new["spec"]), _MOST_LISTED)))
