"""Lists a project's series with their values and changes, or continues those of an earlier build.

`history` decides the changes. Its search of a series is taken up again at a bookmark that the
earlier build left, so the changes are those of the whole series, however little the store holds.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from functools import partial

from kstore.bench.series.change_points import WINDOW
from kstore.bench.series.history import Change, Series, Trace, find_changes, traces_of
from kstore.bench.series.lineage import Lineage
from kstore.bench.series.revisions import Revision
from kstore.bench.series.subjects import Subject, SubjectSettings, subjects
from kstore.bench.series.table import SeriesTable, benchmark_version
from kstore.core.model.revisions import without_count
from kstore.core.model.text import terminal_text
from kstore.core.storage.index.observations import Observation
from kstore.web.site.files import from_table
from kstore.web.site.projects.index import (
    ChangeLine,
    Project,
    SeriesLine,
    StaleHistoryError,
    series_key,
    short_hash,
    shown_value,
)
from kstore.web.site.projects.published import ChartValues, HistoryFiles
from kstore.web.site.projects.revisions import RECENT_REVISIONS

_BOOKMARKS = 2
"""A late result can spoil the newest bookmark, but is too recent to spoil the one before."""


class SeriesList:
    """A project's series. Their lines, noise, changes and bookmarks are by each one's first key."""

    def __init__(
        self,
        table: SeriesTable,
        files: HistoryFiles,
        earlier: Project | None,
        followed: Sequence[str],
        lineage: Callable[[], Lineage],
    ) -> None:
        """`followed` and `lineage` have all revisions, also those that the store does not hold."""
        self._table, self._followed, self._lineage = table, followed, lineage
        self._positions = {name: at for at, name in enumerate(followed)}
        self._claimed: set[str] = set()
        self.values = ChartValues(files, earlier.index if earlier else None)
        self.lines: dict[str, SeriesLine] = {}
        self.first_keys: dict[str, str] = {}
        self.noise: dict[str, float | None] = {}
        self.changes: dict[str, list[ChangeLine]] = {}
        self.bookmarks: dict[str, list[tuple[int, int]]] = {}
        """The `start` and `opened_by` of the newest stretches, as positions in `followed`."""
        if earlier:
            self._start_from(files, earlier)

    def _start_from(self, files: HistoryFiles, earlier: Project) -> None:
        index = earlier.index
        moved = [self._positions.get(line.id, -1) for line in index.followed]
        if -1 in moved or moved != sorted(moved):
            raise StaleHistoryError("the order of the revisions has changed")
        for line, noise in zip(earlier.series, index.noise, strict=True):
            self._keep(line)
            self.noise[line.keys[0]] = noise
        for change in files.read(index.changes, partial(from_table, ChangeLine)):
            self.changes.setdefault(change.key, []).append(change)
        self.bookmarks = files.read(
            index.bookmarks,
            lambda data: {key: [(moved[a], moved[b]) for a, b in data[key]] for key in data},
        )
        self.values.prefetch(self._followed[-WINDOW:])

    def read_followed(self, revisions: Sequence[Revision], changed: Set[str] | None) -> None:
        """Reads only recent revisions, if told which have `changed` since an earlier build."""
        table, only_recent = self._table, changed is not None
        window = _recent_groups(table, revisions) if only_recent else {}

        def runs_of(revision: Revision) -> Iterator[Observation]:
            return (run for run in table.runs_of(revision) if run.group_id in window[revision.id])

        wanted = [r for r in revisions if r.id in window or not only_recent]
        placings = table.placings(wanted).values() if wanted else ()
        failing = {placing.setup.group.ref for placing in placings if placing.measure is None}
        for trace in traces_of(table, wanted, runs_of if only_recent else None):
            series = trace.series
            refs = [ref for ref in series.groups if ref not in failing or not series.metric]
            failed = {series_key(ref, series.variant) for ref in series.groups if ref not in refs}
            keys = [series_key(ref, series.variant) for ref in refs]
            is_known = not failed and self.first_keys.keys() >= set(keys)
            for key in failed:
                self._forget(key)
            key = self._add_followed(series, keys)
            is_read_anew = changed is None or not is_known
            new = [p for p in series.points if is_read_anew or p.revision in (changed or ())]
            for point in new:
                own = self.values.new.setdefault(point.revision, {})
                own[key] = shown_value(point.value, point.status)
            if new:
                self._search(key, trace, new[0].revision if only_recent else None)

    def read_others(self, revisions: Sequence[Revision], newest: Sequence[Revision]) -> None:
        """Reads revisions of other branches. The `newest` followed one lends failures a metric."""
        if not revisions:
            return
        together, table = [*newest, *revisions], self._table
        refs: dict[Hashable, list[str]] = {}
        for placing in table.placings(together).values():
            refs.setdefault(placing[1:], []).append(placing.setup.group.ref)
        rows, settings = table.rows(together), SubjectSettings(table.workspace.settings)
        for row, subject in zip(rows, subjects(rows), strict=True):
            keys = [series_key(ref, subject.variant) for ref in refs[row.benchmark[0], row.measure]]
            known = next((self.first_keys[key] for key in keys if key in self.first_keys), None)
            line = self.lines[known] if known else _line(subject, keys)
            line = line if known else line._replace(better=settings.of(subject).better or "unknown")
            more = [key for key in keys if key not in self.first_keys and key not in line.keys]
            self._keep(line._replace(keys=[*line.keys, *more]))
            for position, cell in row.cells.items():
                if position >= len(newest):
                    own = self.values.new.setdefault(together[position].id, {})
                    own[line.keys[0]] = shown_value(cell.value, cell.newest.status)

    def _add_followed(self, series: Series, keys: list[str]) -> str:
        """Gives the key that the series' values are under."""
        continued = {self.first_keys[key] for key in keys if key in self.first_keys}
        if len(continued) > 1 or continued & self._claimed:
            raise StaleHistoryError("series have been joined or parted")
        old = self.lines[continued.pop()] if continued else None
        line = _line(series, list(dict.fromkeys([*(old.keys if old else ()), *keys])))
        first = short_hash(series.points[0].revision)
        self._keep(line._replace(began=(old and old.began) or first))
        key = line.keys[0]
        self._claimed.add(key)
        self.noise[key] = series.noise and round(series.noise, 4)
        return key

    def _search(self, key: str, trace: Trace, first_new: str | None) -> None:
        """Searches from the last bookmark that does not depend on a new value, or else from 0."""
        at, values = self._positions, trace.values
        old = self.changes.get(key, [])
        bookmarks = [b for b in self.bookmarks.get(key, ()) if first_new and b[1] < at[first_new]]
        start = bookmarks[-1][0] if bookmarks else 0
        if first_new:
            values = {
                name: None if isinstance(value, str) else value
                for name in self._followed[start:]
                if (value := values.get(name, self.values.published(name).get(key))) is not None
            }
        reason_between = partial(_reason_between, trace, old)
        stretches = list(find_changes(trace, values, at, self._lineage, reason_between, start > 0))
        self.changes[key] = [line for line in old if at[line.revision] <= start]
        self.changes[key] += (_change_line(key, c) for own in stretches for c in own.changes)
        bookmarks += ((at[own.start], at[own.opened_by]) for own in stretches[1:])
        self.bookmarks[key] = bookmarks[-_BOOKMARKS:]

    def _keep(self, line: SeriesLine) -> None:
        self.lines[line.keys[0]] = line
        self.first_keys.update(dict.fromkeys(line.keys, line.keys[0]))

    def _forget(self, key: str) -> None:
        """Drops the series of a benchmark that had only failed, once it has a metric."""
        if key in self.first_keys:
            for own in self.lines.pop(self.first_keys[key]).keys:
                del self.first_keys[own]


def _recent_groups(table: SeriesTable, revisions: Sequence[Revision]) -> dict[str, set[int]]:
    """Finds, by revision, the groups of the testbeds for which that revision is a recent one."""
    by_testbed: dict[frozenset[int], dict[Hashable, set[int]]] = {}
    counts, found = Counter[Hashable](), {}
    for revision in reversed(revisions):
        groups = table.groups_of(revision)
        if groups not in by_testbed:
            by_testbed[groups] = {}
            for setup in table.reader.setups(groups):
                by_testbed[groups].setdefault(setup.scope, set()).add(setup.group.id)
        counts.update(by_testbed[groups].keys())
        own = [
            ids for scope, ids in by_testbed[groups].items() if counts[scope] <= RECENT_REVISIONS
        ]
        if own:
            found[revision.id] = set().union(*own)
    return found


def _reason_between(
    trace: Trace, published: Sequence[ChangeLine], previous: str, revision: str
) -> str | None:
    """Says why two runs cannot be compared, also where they are older than those that were read."""
    if previous in trace.runs and revision in trace.runs:
        return trace.why_incomparable(previous, revision)
    for line in published:
        if line.revision == revision:
            return None if line.is_comparable else line.note
    if benchmark_version(trace.manifest(trace.series.points[0].revision)):
        raise StaleHistoryError("an older change may be one of the benchmark's own code")
    return None


def _line(subject: Subject, keys: list[str]) -> SeriesLine:
    """The pages show the suite, the testbed and the variant apart from the name."""
    name, parameters = subject.label, subject.parameters
    if name.startswith(f"{subject.benchmark} ["):
        traits = (f"{key}={value}" for key, value in parameters.items())
        telling = ", ".join(trait for trait in traits if trait in name[len(subject.benchmark) :])
        name = f"{subject.benchmark} [{telling}]" if telling else subject.benchmark
    stated = sorted((key, value) for key, value in parameters.items() if key != "procs")
    stem = without_count(subject.benchmark, parameters)
    texts = (name, subject.suite, subject.testbed, subject.variant, subject.metric)
    name, suite, testbed, variant, metric = (terminal_text(text or "") for text in texts)
    kin = short_hash(stem, stated, subject.metric, subject.statistic, subject.unit)
    measure = metric, subject.statistic or "", subject.unit or ""
    return SeriesLine(keys, name, suite, testbed, variant, *measure, subject.better, kin[:8])


def _change_line(key: str, change: Change) -> ChangeLine:
    levels = shown_value(change.before), shown_value(change.after)
    doubt = terminal_text(change.reason or ""), not change.reason
    line = ChangeLine(key, change.previous, change.revision, *levels, change.verdict.value, *doubt)
    return line.placed(change.commits, change.is_range)
