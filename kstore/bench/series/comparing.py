"""Compares two revisions: pairs their series, has them judged, and makes the rows."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike
from typing import NamedTuple, TypedDict, Unpack

import attrs

from kstore.bench.project import Workspace
from kstore.bench.series.comparison import (
    Comparison,
    ComparisonRow,
    SuiteShift,
    assemble,
    ratio_of,
)
from kstore.bench.series.naming import RevisionFinder
from kstore.bench.series.noise import MAD_TO_DEVIATION, Z_95, deviation, middle
from kstore.bench.series.notes import Note, NoteCode
from kstore.bench.series.revisions import Revision
from kstore.bench.series.setups import Setup, SetupReader
from kstore.bench.series.subjects import Subject, SubjectSettings, subjects
from kstore.bench.series.table import Cell, SeriesRow, SeriesTable
from kstore.bench.series.verdicts import (
    HISTORY_WINDOW,
    CohortShift,
    Estimate,
    MetricValues,
    Verdict,
    judge,
)
from kstore.bench.settings import BenchmarkSettings, Setting
from kstore.core.model.errors import NothingInCommonError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.revisions import UNSTATED_STATISTIC, stem
from kstore.core.model.units import format_quantity, format_ratio
from kstore.core.queries.diff import differences
from kstore.core.storage.index.observations import Observation

_FARTHEST_BACK = 10 * HISTORY_WINDOW

_Manifests = Mapping[int, tuple[str, JsonObject]]


class CompareOptions(TypedDict, total=False):
    threshold: Setting
    """This is the least change that matters: `5%`, 0.05, or `PATTERN=20%`."""
    better: Setting
    """A pattern overrides a benchmark's direction; a bare value fills in those that are unknown."""
    base_branch: str | None
    project: str | None
    testbed: str | None
    checkout: str | PathLike[str] | Workspace | None
    """This is a folder of the project's git checkout, by default the current one."""


class _Pair(NamedTuple):
    """A pair is one series, with its runs on each side."""

    series: SeriesRow
    base: Cell | None
    head: Cell | None


def compare(
    table: SeriesTable, base: str | None, head: str, **options: Unpack[CompareOptions]
) -> Comparison:
    """Compares the revisions that a user names."""
    finder = RevisionFinder(table, options.get("project"))
    old, new = (None, finder.head(head)) if base is None else finder.pair(base, head)
    comparison = compare_revisions(table, old, new, **options)
    return attrs.evolve(comparison, notes=(*finder.notes, *comparison.notes))


def compare_revisions(
    table: SeriesTable, base: Revision | None, head: Revision, **options: Unpack[CompareOptions]
) -> Comparison:
    """Without a base, it takes the one that the head's lineage chooses."""
    branch, choice, notes = options.get("base_branch"), None, []
    if base is None:
        lineage, suits = (
            table.lineage(head.project),
            table.overlap_with(head, options.get("testbed")),
        )
        base, choice, is_ancestor = lineage.base_for(head, suits, branch)
        if not is_ancestor and head.parents and base.branches:
            notes.append(Note(NoteCode.BASE_IS_NO_ANCESTOR))
        if future := [r for r in lineage.followed(branch) if r.is_future and r != head]:
            notes.append(
                Note(
                    NoteCode.DATED_IN_FUTURE,
                    revision=future[-1].short_id,
                    date=future[-1].time[:10],
                )
            )
    earlier = table.lineage(base.project).earlier(base, head.id, branch)
    comparison = _judged(table, _evidence(table, base, earlier), base, head, options)
    return attrs.evolve(comparison, base_choice=choice, notes=(*notes, *comparison.notes))


def _judged(
    table: SeriesTable,
    earlier: list[Revision],
    base: Revision,
    head: Revision,
    options: CompareOptions,
) -> Comparison:
    settings = SubjectSettings(
        table.workspace.settings, options.get("threshold"), options.get("better")
    )
    aligned_head, notes = _aligned_variants(base, head)
    pairs = _pairs(table, [*earlier, base, aligned_head], options.get("testbed"))
    if not any(pair.base and pair.head for pair in pairs):
        sides = ([p.series for p in pairs if p.base], [p.series for p in pairs if p.head])
        raise NothingInCommonError(why_nothing_in_common(table.reader, base, head, *sides))
    pairs, not_run = _of_jobs_that_ran(table, pairs, [base, aligned_head])
    runs = table.manifests(cell.newest for _, *cells in pairs for cell in cells if cell)
    named = subjects([pair.series for pair in pairs])
    own = [_with_exactness(settings.of(s), p, runs) for s, p in zip(named, pairs, strict=True)]
    rows = [_row(*parts, runs) for parts in zip(pairs, named, own, strict=True)]
    measured = [at for at, row in enumerate(rows) if row.verdict is Verdict.UNCHANGED]
    cohorts = {at: _cohort(pairs[at].series, rows[at], own[at]) for at in measured}
    windows = _windows(pairs, cohorts, len(earlier))
    judgements, shifts = judge(
        [_values(pairs[at], own[at], runs, cohorts[at], windows[at]) for at in measured]
    )
    for at, judgement in zip(measured, judgements, strict=True):
        rows[at] = attrs.evolve(rows[at], **attrs.asdict(judgement))
    placings = table.placings([base, aligned_head])
    newest = [(p.base.newest, p.head.newest) for p in pairs if p.base and p.head]
    notes += statistics_note([placings[run.group_id].setup for run in side] for side in newest)
    notes += (
        Note(NoteCode.UNUSED_RENAME, name=name) for name in sorted(table.reader.unused_renames)
    )
    example = {cohort: rows[at] for at, cohort in cohorts.items()}
    return assemble(
        base,
        head,
        rows,
        table.workspace.settings,
        earlier=len(set().union(*windows.values())),
        shifts=tuple(_shift(s, example[s.cohort]) for s in sorted(shifts, key=_shift_order)),
        notes=(*notes, *not_run, *settings.notes(rows)),
    )


def _aligned_variants(base: Revision, head: Revision) -> tuple[Revision, list[Note]]:
    """If each side has one variant, those two are what the user wants compared."""
    old, new = base.variant_names, head.variant_names
    if len(old) != 1 or len(new) != 1 or old == new:
        return head, []
    (ours,), (theirs,) = old, new
    note = Note(NoteCode.VARIANTS_DIFFER, base=ours or "(none)", head=theirs or "(none)")
    return attrs.evolve(head, variants=dict.fromkeys(head.variants, ours)), [note]


def _evidence(table: SeriesTable, base: Revision, earlier: Sequence[Revision]) -> list[Revision]:
    """Goes back until each of the base's testbeds has a full window, and lists oldest first."""
    scopes: dict[frozenset[int], set[Hashable]] = {}

    def testbeds(revision: Revision) -> set[Hashable]:
        groups = table.groups_of(revision)
        if groups not in scopes:
            scopes[groups] = {setup.scope for setup in table.reader.setups(groups)}
        return scopes[groups]

    lacking = Counter(dict.fromkeys(testbeds(base), HISTORY_WINDOW))
    found = []
    for revision in earlier[:_FARTHEST_BACK]:
        if lacking and (useful := testbeds(revision) & lacking.keys()):
            found.append(revision)
            lacking -= Counter(useful)
    return found[::-1]


def _pairs(table: SeriesTable, revisions: list[Revision], testbed: str | None) -> list[_Pair]:
    """The last two revisions are the base and the head."""
    placings, head = table.placings(revisions), len(revisions) - 1
    wanted = {group for group, p in placings.items() if testbed in (None, p.setup.testbed)}

    def runs_of(revision: Revision) -> Iterator[Observation]:
        return (run for run in table.runs_of(revision) if run.group_id in wanted)

    rows = table.rows(revisions, runs_of)
    pairs = (_Pair(row, row.cells.get(head - 1), row.cells.get(head)) for row in rows)
    return [pair for pair in pairs if pair.base or pair.head]


def _of_jobs_that_ran(
    table: SeriesTable, pairs: list[_Pair], sides: list[Revision]
) -> tuple[list[_Pair], list[Note]]:
    """A suite or a testbed that the head did not run at all has not lost its benchmarks."""
    placings = table.placings(sides)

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
        Note(
            NoteCode.JOB_NOT_RUN,
            job=" ".join(filter(None, suite)),
            testbed=testbed or "",
            results=number,
        )
        for (testbed, *suite), number in absent.items()
    ]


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
    _, old, new = pair
    base, head = old.value if old else None, new.value if new else None
    verdict = Verdict.ADDED if head is not None else Verdict.FAILED if new else Verdict.REMOVED
    reason = None
    if old and new and None not in (base, head):
        reason = why_incomparable(runs[old.newest.seq][1], runs[new.newest.seq][1])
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
        group=pair.series.setup.group.ref,
    )


def _against_last_pass(pair: _Pair, head: float, unit: str) -> str | None:
    """A base that failed gives no ratio, so a slowdown would otherwise pass without a word."""
    earlier = (cell.value for cell in reversed(pair.series.cells.values()) if cell is not pair.head)
    last = next((value for value in earlier if value is not None), None)
    if last is None or (ratio := ratio_of(last, head)) is None:
        return None
    return f"the base failed; {format_ratio(ratio)} the last result, {format_quantity(last, unit)}"


def _cohort(series: SeriesRow, row: ComparisonRow, settings: BenchmarkSettings) -> Hashable | None:
    """A cohort is the timings of one job. A benchmark's second metric is no witness to its host."""
    if row.better == "unknown" or not row.is_timing or settings.exact:
        return None
    return series.setup.scope, series.setup.stated.tool, row.suite, row.variant, row.metric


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
    series, *sides = pair
    base, head = (estimate(c.values, runs[c.newest.seq][1]["spec"]) for c in filter(None, sides))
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


def _shift_order(shift: CohortShift) -> tuple[bool, float]:
    return shift.verdict is not Verdict.REGRESSED, -shift.factor


# Explains why two revisions, or two runs of one series, cannot be compared.


_MOST_LISTED = 4
_VERSION_LABEL = "benchmark_version"


def why_incomparable(base: JsonObject, head: JsonObject) -> str | None:
    """Says why two runs of one series measured different things, if they did."""
    versions = {run["metadata"].get("labels", {}).get(_VERSION_LABEL) for run in (base, head)}
    if len(versions - {None}) > 1:
        return "not comparable: the benchmark's own code changed"
    return None


def statistics_note(sides: Iterable[Sequence[Setup]]) -> list[Note]:
    """Warns where one side of a series says which statistic it has, and the other does not."""
    stated: set[str] = set()
    for setups in sides:
        statistics = {part for setup in setups for part in setup.stated.measure.split(":")[1:2]}
        if UNSTATED_STATISTIC in statistics:
            stated |= statistics - {UNSTATED_STATISTIC}
    if not stated:
        return []
    return [Note(NoteCode.STATISTICS_MAY_DIFFER, stated=" or ".join(sorted(stated)))]


def why_nothing_in_common(
    reader: SetupReader,
    base: Revision,
    head: Revision,
    old: Sequence[SeriesRow],
    new: Sequence[SeriesRow],
) -> str:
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


# Estimates how precisely a run, or several runs of one revision, pin a value down.


_LEAST_REPEATS = 3
_MEDIAN_INEFFICIENCY = math.sqrt(math.pi / 2)
_DEVIATIONS_BETWEEN = {("p25", "p75"): 1.349, ("p20", "p80"): 1.683, ("p05", "p95"): 3.29}
"""Two percentiles of a bell curve are this many deviations apart."""


def estimate(values: Sequence[float], newest_spec: JsonObject) -> Estimate:
    """Repeated runs show their noise best. With fewer, the newest one's own spread has to do."""
    value = middle(values)
    if len(values) >= _LEAST_REPEATS:
        return Estimate(value, deviation(values) / math.sqrt(len(values)), len(values))
    statistic, count, figures = _figures(newest_spec)
    spread = _deviation(figures)
    if count == 1:
        return Estimate(value)
    if spread is not None:
        inefficiency = _MEDIAN_INEFFICIENCY if statistic == "median" else 1
        return Estimate(value, inefficiency * abs(spread) / math.sqrt(count or 1), count)
    if "ci95_low" in figures and "ci95_high" in figures:
        return Estimate(value, abs(figures["ci95_high"] - figures["ci95_low"]) / (2 * Z_95), count)
    if "range" in figures:
        # Tools mean different things by `±`. Each is at least a 95% margin.
        return Estimate(value, abs(figures["range"]) / Z_95, count)
    return Estimate(value)


def _figures(spec: JsonObject) -> tuple[str, int | None, dict[str, float]]:
    """Finds the primary statistic, its count of samples, and the other statistics by name."""
    measurements, timing = spec.get("measurements", []), spec.get("timing")
    figures = {}
    if timing is None:
        primary = measurements[0]
        statistic, count = primary["statistic"], primary.get("sampleCount")
        measured = (primary["metric"], primary["unit"])
    else:
        statistic, count = timing["primaryStatistic"], timing.get("samples")
        measured, figures = ("latency", "ns"), dict(timing["latencyNs"])
        figures |= zip(("ci95_low", "ci95_high"), figures.pop("confidence95", ()), strict=False)
    for other in measurements:
        if (other["metric"], other["unit"]) == measured:
            figures.setdefault(other["statistic"], other["value"])
    return statistic, count, figures


def _deviation(figures: Mapping[str, float]) -> float | None:
    if "std" in figures:
        return figures["std"]
    if "mad" in figures:
        return figures["mad"] * MAD_TO_DEVIATION
    for (low, high), deviations in _DEVIATIONS_BETWEEN.items():
        if low in figures and high in figures:
            return (figures[high] - figures[low]) / deviations
    return None
