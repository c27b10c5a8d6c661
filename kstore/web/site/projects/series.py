"""Reads a project's series from the table, and continues those that an earlier build listed."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from itertools import dropwhile

from kstore.bench.series.history import Change, Series, series_of
from kstore.bench.series.revisions import Revision
from kstore.bench.series.subjects import Subject, SubjectSettings, subjects
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import HISTORY_WINDOW
from kstore.core.model.errors import NoBaseError
from kstore.core.model.revisions import without_count
from kstore.core.model.text import count, terminal_text
from kstore.core.storage.index.observations import Observation
from kstore.web.site.projects.index import (
    ChangeLine,
    RevisionLine,
    SeriesLine,
    StaleHistoryError,
    Value,
    series_key,
    short_hash,
    shown_value,
)

_SETTLED_POINTS = 8
"""A change among the first points of a window was judged better when more came before it."""
_SAME_CHANGE = 3
"""Changes that are fewer revisions apart than this are one."""


class SeriesList:
    """Lines, noise and changes are by each series' first key."""

    def __init__(self, table: SeriesTable, positions: Mapping[str, int]) -> None:
        """`positions` has the place of each followed revision, also of those that are not held."""
        self._table, self._positions = table, positions
        self.lines: dict[str, SeriesLine] = {}
        self.noise: dict[str, float | None] = {}
        self.changes: dict[str, list[ChangeLine]] = {}
        self.values: dict[str, dict[str, Value]] = {}
        """These are the values that were read from the table, by revision and key."""
        self.first_keys: dict[str, str] = {}
        self._claimed: set[str] = set()

    def start_from(
        self,
        lines: Sequence[SeriesLine],
        noise: Sequence[float | None],
        changes: Sequence[ChangeLine],
    ) -> None:
        for line, own_noise in zip(lines, noise, strict=True):
            self._keep(line)
            self.noise[line.keys[0]] = own_noise
        for change in changes:
            self.changes.setdefault(change.key, []).append(change)

    def read_followed(self, revisions: Sequence[Revision], changed: Set[str] | None) -> None:
        """Given the revisions that `changed` since an earlier build, it reads only recent ones."""
        table, only_recent = self._table, changed is not None
        window = _recent_groups(table, revisions) if only_recent else {}

        def runs_of(revision: Revision) -> Iterator[Observation]:
            return (run for run in table.runs_of(revision) if run.group_id in window[revision.id])

        wanted = [r for r in revisions if r.id in window or not only_recent]
        placings = table.placings(wanted).values() if wanted else ()
        failing = {placing.setup.group.ref for placing in placings if placing.measure is None}
        for series in series_of(table, wanted, runs_of=runs_of if only_recent else None):
            refs = [ref for ref in series.groups if ref not in failing or not series.metric]
            failed = {series_key(ref, series.variant) for ref in series.groups if ref not in refs}
            keys = [series_key(ref, series.variant) for ref in refs]
            is_known = not failed and self.first_keys.keys() >= set(keys)
            for key in failed:
                self._forget(key)
            key = self._add_followed(series, keys)
            for point in series.points:
                if changed is None or not is_known or point.revision in changed:
                    own = self.values.setdefault(point.revision, {})
                    own[key] = shown_value(point.value, point.status)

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
                    own = self.values.setdefault(together[position].id, {})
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
        found = [_change_line(key, change) for change in series.changes]
        is_all = self.lines[key].began == first
        self.changes[key] = found if is_all else self._with_older(key, series, found)
        return key

    def _with_older(self, key: str, series: Series, found: list[ChangeLine]) -> list[ChangeLine]:
        at = self._positions
        boundary = at[series.points[:_SETTLED_POINTS][-1].revision]
        kept = [change for change in self.changes.get(key, ()) if at[change.revision] < boundary]
        start = max([boundary - _SAME_CHANGE, *(at[c.revision] + _SAME_CHANGE for c in kept)])
        return kept + [change for change in found if at[change.revision] >= start]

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
    commits = f"in one of {count(change.commits, 'commit')}" if change.commits else ""
    return ChangeLine(
        key=key,
        revision=change.revision,
        place=terminal_text(change.place),
        before=shown_value(change.before),
        after=shown_value(change.after),
        verdict=change.verdict.value,
        note=terminal_text(change.reason or (commits if change.is_range else "")),
    )


# Lists a project's revisions with their bases, as its lineage orders and chooses them.


RECENT_REVISIONS = HISTORY_WINDOW + 2
"""A CI job pulls this many revisions of each testbed."""


class RevisionList:
    """This joins the store's revisions with those that an earlier build listed."""

    def __init__(
        self, table: SeriesTable, project: str, earlier: Sequence[RevisionLine], is_whole: bool
    ) -> None:
        """A store that is not whole lacks older revisions, whose lines then stay as they are."""
        self._table, self._is_whole = table, is_whole
        self.lineage = table.lineage(project)
        self.held = {revision.id: revision for revision in self.lineage.revisions}
        self._earlier = {line.id: line for line in earlier}
        followed = {revision.id for revision in self.lineage.followed()}
        self._own = {name: _revision_line(r, name in followed) for name, r in self.held.items()}
        self.changed = {
            name
            for name, line in self._own.items()
            if name not in self._earlier or self._earlier[name].stamp != line.stamp
        }
        """These revisions are new, or have other results than the earlier build saw."""
        if earlier:
            self._require_only_recent_changes()
        later = dropwhile(lambda name: not (name in self.changed and name in followed), self._own)
        self.affected = self.changed.union(later) if is_whole else self.changed
        """The verdicts of these revisions may have changed."""

    def lines(self) -> list[RevisionLine]:
        order = list(self._own) if self._is_whole else self._merged_order()
        return [
            self._with_base(name) if name in self._own else self._earlier[name] for name in order
        ]

    def _require_only_recent_changes(self) -> None:
        recent = {revision.id for revision in self.lineage.followed()[-RECENT_REVISIONS:]}
        for name in self.changed - recent:
            if self._own[name].followed or self._earlier.get(name, self._own[name]).followed:
                raise StaleHistoryError(f"the older revision {self._own[name].short} has changed")
        if self._is_whole and not self._earlier.keys() <= self._own.keys():
            raise StaleHistoryError("the pages have revisions that the store lacks")

    def _merged_order(self) -> list[str]:
        """The store knows the order of the recent revisions, and the earlier build of the rest."""
        order, following = list(self._earlier), None
        for name in reversed(self._own):
            if name not in self._earlier:
                order.insert(len(order) if following is None else order.index(following), name)
            following = name
        return order

    def _with_base(self, name: str) -> RevisionLine:
        line, old, head = self._own[name], self._earlier.get(name), self.held[name]
        kept = old and line._replace(base=old.base, choice=old.choice)
        if kept and self._is_whole and line.followed and name not in self.affected:
            return kept
        try:
            base = self._table.base_for(head)
        except NoBaseError:
            return line if self._is_whole else kept or line
        # A store that lacks an older revision's base would choose another.
        if kept and not self._is_whole and self.changed.isdisjoint((name, base.revision.id)):
            return kept
        return line._replace(base=base.revision.id, choice=terminal_text(base.choice))


def _revision_line(revision: Revision, followed: bool) -> RevisionLine:
    return RevisionLine(
        id=revision.id,
        short=terminal_text(revision.short_id),
        subject=terminal_text(revision.subject or ""),
        time=revision.time,
        branches=terminal_text(", ".join(revision.branches)),
        runs=revision.runs,
        followed=followed,
        stamp=short_hash(sorted(revision.variants), revision.runs, revision.time, followed),
    )
