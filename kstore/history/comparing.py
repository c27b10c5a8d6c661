"""Compares two revisions: pairs their series, has them judged, and makes the rows."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from os import PathLike
from typing import NamedTuple, TypedDict, Unpack

import attrs

from kstore.history.comparison import Comparison, ComparisonRow, SuiteShift, geometric_mean
from kstore.history.lineage import Lineage
from kstore.history.mismatch import why_nothing_in_common
from kstore.history.revisions import Revision, RevisionFinder
from kstore.history.series import Cell, Line, SeriesReader, Subject, subjects
from kstore.model.errors import InputError, abridge
from kstore.rules.estimates import estimate
from kstore.rules.name_patterns import ByName, Setting, names_of, parse_direction, parse_threshold
from kstore.rules.verdicts import HISTORY_WINDOW, Estimate, Shift, Track, Verdict, judge
from kstore.storage.index.observations import Observation
from kstore.storage.snapshot import Snapshot
from kstore.system.checkout import Checkout

_FARTHEST_BACK = 10 * HISTORY_WINDOW


class CompareOptions(TypedDict, total=False):
    threshold: Setting
    """The least change that matters: `5%`, 0.05, or `PATTERN=20%`."""
    better: Setting
    """A pattern overrides a benchmark's direction; a bare value fills in those that are unknown."""
    base_branch: str | None
    project: str | None
    testbed: str | None
    checkout: str | PathLike[str] | None
    """A folder of the project's git checkout. By default, the current one."""


class _Pair(NamedTuple):
    """One row's series, and its runs on each side."""

    line: Line
    base: Cell | None
    head: Cell | None


def compare(
    view: Snapshot, base: str | None, head: str, **options: Unpack[CompareOptions]
) -> Comparison:
    checkout, reader = Checkout(options.get("checkout")), SeriesReader(view)
    finder = RevisionFinder(view, checkout, options.get("project"))

    def lineage(of: Revision) -> Lineage:
        same_project = [revision for revision in finder.all if revision.project == of.project]
        return Lineage(same_project, checkout, options.get("base_branch"))

    if base is None:
        new = finder.one(head)
        old, choice = lineage(new).base_for(new, reader.overlap_with(new, options.get("testbed")))
    else:
        (old, new), choice = finder.pair(base, head), None
    earlier = lineage(old).earlier(old, new)
    comparison = compare_revisions(view, old, new, earlier, reader, **options)
    return attrs.evolve(comparison, base_choice=choice)


def compare_revisions(
    view: Snapshot,
    base: Revision,
    head: Revision,
    earlier: Sequence[Revision] = (),
    reader: SeriesReader | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison:
    """`earlier` is nearest first. A `reader` that is shared between calls saves reading again."""
    reader = reader or SeriesReader(view)
    thresholds = ByName(options.get("threshold"), parse_threshold)
    directions = ByName(options.get("better"), parse_direction)
    aligned_head, notes = _aligned_variants(base, head)
    revisions = [*_evidence(reader, base, earlier), base, aligned_head]
    columns = [(r, _runs_on(reader, r, options.get("testbed"))) for r in revisions]
    pairs = list(_pairs(reader.lines(columns), len(revisions) - 2, len(revisions) - 1))
    if not any(pair.base and pair.head for pair in pairs):
        sides = ([p.line for p in pairs if p.base], [p.line for p in pairs if p.head])
        raise InputError(why_nothing_in_common(reader, base, head, *sides))

    runs = _NewestRuns(view, pairs)
    rows = [
        _row(pair, subject, runs, thresholds, directions)
        for pair, subject in zip(pairs, subjects([pair.line for pair in pairs]), strict=True)
    ]
    measured = [at for at, row in enumerate(rows) if None not in (row.base, row.head)]
    cohorts = {at: _cohort(pairs[at].line, rows[at]) for at in measured}
    windows = _windows(pairs, cohorts, len(revisions) - 2)
    judgements, shifts = judge(
        [_track(pairs[at], rows[at], runs, cohorts[at], windows[at]) for at in measured]
    )
    for at, judgement in zip(measured, judgements, strict=True):
        rows[at] = attrs.evolve(rows[at], **attrs.asdict(judgement))

    names = {name for row in rows for name in _names(row)}
    unused = [*thresholds.unused(names), *directions.unused(names)]
    notes += [f"the pattern {abridge(pattern)!r} matches no benchmark" for pattern in unused]
    example = {cohort: rows[at] for at, cohort in cohorts.items()}
    return Comparison(
        base=base,
        head=head,
        earlier=len(set().union(*windows.values())),
        geomean=geometric_mean(rows[at] for at in measured if cohorts[at]) or geometric_mean(rows),
        shifts=tuple(_shift(s, example[s.cohort]) for s in sorted(shifts, key=_shift_order)),
        notes=tuple(notes),
        rows=tuple(sorted(rows, key=_row_order)),
    )


class _NewestRuns:
    """The manifest of each cell's newest run."""

    def __init__(self, view: Snapshot, pairs: Sequence[_Pair]) -> None:
        seqs = [cell.runs[-1].seq for _, *cells in pairs for cell in cells if cell]
        self._runs = {
            stored.seq: (stored.digest, view.parsed(stored)["spec"])
            for stored in view.observations.run_objects(seqs)
        }

    def digest(self, cell: Cell) -> str:
        return self._runs[cell.runs[-1].seq][0]

    def estimate(self, cell: Cell) -> Estimate:
        return estimate(cell.values, self._runs[cell.runs[-1].seq][1])


def _aligned_variants(base: Revision, head: Revision) -> tuple[Revision, list[str]]:
    """If each side has one variant, those two are what the user wants compared."""
    old, new = base.variant_names, head.variant_names
    if len(old) != 1 or len(new) != 1 or old == new:
        return head, []
    (ours,), (theirs,) = old, new
    note = f"the variants differ: {abridge(ours or '(none)')} → {abridge(theirs or '(none)')}"
    return attrs.evolve(head, variants=dict.fromkeys(head.variants, ours)), [note]


def _evidence(reader: SeriesReader, base: Revision, earlier: Sequence[Revision]) -> list[Revision]:
    """Oldest first, going back until each of the base's testbeds has a full window."""
    lacking = Counter(dict.fromkeys(reader.environments(base), HISTORY_WINDOW))
    found = []
    for revision in earlier[:_FARTHEST_BACK]:
        if lacking and (useful := reader.environments(revision) & lacking.keys()):
            found.append(revision)
            lacking -= Counter(useful)
    return found[::-1]


def _runs_on(reader: SeriesReader, revision: Revision, testbed: str | None) -> list[Observation]:
    runs = reader.runs_of(revision)
    if testbed is None:
        return runs
    wanted = {number for number, setup in reader.setups(runs).items() if setup.testbed == testbed}
    return [run for run in runs if run.group_id in wanted]


def _pairs(lines: Sequence[Line], base: int, head: int) -> Iterator[_Pair]:
    """A failure stands in for each metric of its benchmark, unless a later run passed."""
    failures = {line.benchmark: line for line in lines if line.measure is None}

    def cell(line: Line, position: int) -> Cell | None:
        own = line.cells.get(position)
        failure = (
            failures[line.benchmark].cells.get(position) if line.benchmark in failures else None
        )
        return failure if failure and (own is None or failure.runs[-1] > own.runs[-1]) else own

    current = [line for line in lines if base in line.cells or head in line.cells]
    measured = {line.benchmark for line in current if line.measure}
    for line in current:
        if line.measure or line.benchmark not in measured:
            yield _Pair(line, cell(line, base), cell(line, head))


def _row(
    pair: _Pair,
    subject: Subject,
    runs: _NewestRuns,
    thresholds: ByName[float],
    directions: ByName[str],
) -> ComparisonRow:
    """With the verdict that it keeps unless both sides have a value."""
    _, old, new = pair
    base, head = old.value if old else None, new.value if new else None
    known = None if subject.better == "unknown" else subject.better
    better = directions.specific(*_names(subject)) or known or directions.default or "unknown"
    return ComparisonRow(
        **attrs.asdict(attrs.evolve(subject, better=better), recurse=False),
        base=base,
        head=head,
        ratio=_ratio(base, head),
        verdict=Verdict.ADDED if head is not None else Verdict.FAILED if new else Verdict.REMOVED,
        threshold=thresholds.get(*_names(subject)),
        base_status=old.runs[-1].status if old else None,
        head_status=new.runs[-1].status if new else None,
        base_run=runs.digest(old) if old else None,
        head_run=runs.digest(new) if new else None,
    )


def _names(subject: Subject) -> tuple[str, ...]:
    return (subject.label, *names_of(subject.benchmark, subject.metric, subject.unit))


def _ratio(base: float | None, head: float | None) -> float | None:
    if base is None or head is None:
        return None
    ratio = 1.0 if base == head else head / base if base else math.inf
    return ratio if math.isfinite(ratio) else None


def _cohort(line: Line, row: ComparisonRow) -> Hashable | None:
    """Timings that one job measured. A benchmark's own second metric is no witness to its host."""
    if row.better == "unknown" or not row.is_timing:
        return None
    return line.setup.group.basis.environment, line.setup.tool, row.suite, row.variant, row.metric


def _windows(
    pairs: Sequence[_Pair], cohorts: dict[int, Hashable | None], base: int
) -> dict[int, list[int]]:
    """For each row, the positions of the last revisions in which its cohort ran."""
    ran: dict[Hashable, set[int]] = {}
    for at, cohort in cohorts.items():
        ran.setdefault(cohort or at, set()).update(pairs[at].line.cells)
    windows = {
        key: sorted(position for position in positions if position < base)[-HISTORY_WINDOW:]
        for key, positions in ran.items()
    }
    return {at: windows[cohort or at] for at, cohort in cohorts.items()}


def _track(
    pair: _Pair, row: ComparisonRow, runs: _NewestRuns, cohort: Hashable | None, window: list[int]
) -> Track:
    line, base, head = pair
    assert base is not None
    assert head is not None
    earlier = [line.cells[at].value if at in line.cells else None for at in window]
    return Track(
        runs.estimate(base), runs.estimate(head), row.better, earlier, row.threshold, cohort
    )


def _shift(shift: Shift, member: ComparisonRow) -> SuiteShift:
    return SuiteShift(
        suite=member.suite,
        testbed=member.testbed,
        metric=member.metric,
        factor=shift.factor,
        moved=shift.moved,
        total=shift.total,
        verdict=shift.verdict,
    )


def _shift_order(shift: Shift) -> tuple[bool, float]:
    return shift.verdict is not Verdict.REGRESSED, -shift.factor


def _row_order(row: ComparisonRow) -> tuple[int, float, str, str]:
    size = abs(math.log(row.ratio)) if row.ratio and row.ratio > 0 else math.inf
    return list(Verdict).index(row.verdict), -size, row.label, row.metric or ""
