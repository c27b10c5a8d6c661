"""Makes one project's index and files, from the series table and what an earlier build left."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cache, partial
from typing import Any, NamedTuple

from kstore.bench.series.lineage import Lineage
from kstore.bench.series.recent import summarised_lineage
from kstore.bench.series.revisions import Revision
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import Verdict
from kstore.web.site.files import as_table, from_table
from kstore.web.site.projects.index import (
    ChangeLine,
    Project,
    ProjectIndex,
    RevisionLine,
    SeriesLine,
    StaleHistoryError,
    Value,
    VerdictLine,
)
from kstore.web.site.projects.present import commit_url, linked, present_first
from kstore.web.site.projects.published import HistoryFiles
from kstore.web.site.projects.revisions import RECENT_REVISIONS, RevisionList
from kstore.web.site.projects.series import SeriesList
from kstore.web.site.projects.verdicts import JudgedPair, RevisionPair, VerdictRow
from kstore.web.site.rendering import is_web_address

_MOST_RUNS_READ_AGAIN = 50_000
"""A whole store's history of up to this many runs is read anew at every build."""
_JUDGED_RUNS = 5_000
"""A lean build judges the newest revisions until they hold this many runs."""
_BASES_OF_THE_NEWEST = 8
_UNCONFIRMED = 2
"""A change point needs three values, so only verdicts tell of the newest two revisions."""
_NOTABLE = (Verdict.REGRESSED, Verdict.FAILED, Verdict.ACCEPTED, Verdict.IMPROVED)


class Judging(Enum):
    """Which revisions are judged against their bases ahead of a visit."""

    ALL = auto()
    RECENT = auto()
    NEWEST = auto()


class ProjectMaker(NamedTuple):
    """What the projects of one build are made from."""

    table: SeriesTable
    files: HistoryFiles
    judging: Judging
    judge: Callable[[Sequence[RevisionPair]], Iterable[JudgedPair]]
    is_whole: bool
    """Whether the store has all the revisions that the earlier build had."""

    def make(self, name: str, earlier_path: str | None) -> Project:
        """Continues the project whose index is at `earlier_path`, or else makes it anew.

        Raises StaleHistoryError if that would drop revisions that the store does not hold.
        """
        try:
            earlier = self._read(earlier_path) if earlier_path else None
            is_absent = name not in self.table.projects
            return earlier if earlier and is_absent else self._continue(name, earlier)
        except StaleHistoryError:
            if not self.is_whole:
                raise
            return self._continue(name, None)

    def _read(self, path: str) -> Project:
        index = self.files.read(path, ProjectIndex.of_data)
        if not self.files.present.issuperset(index.paths):
            raise StaleHistoryError("some of the charts' files are missing")
        self.files.prefetch([index.series, index.changes, index.bookmarks])
        return Project(path, index, self.files.read(index.series, partial(from_table, SeriesLine)))

    def _continue(self, name: str, earlier: Project | None) -> Project:
        old = earlier.index if earlier else None
        revisions = RevisionList(self.table, name, old.revisions if old else (), self.is_whole)
        if earlier and not revisions.changed:
            return earlier
        lines = revisions.lines()
        if self.is_whole and sum(line.runs for line in lines) <= _MOST_RUNS_READ_AGAIN:
            earlier = None
        series = self._series(name, revisions, lines, earlier)
        lines, chunks = series.values.write(lines, series.lines)
        listed = sorted(series.lines.values(), key=lambda line: (line[1:8], line.keys))
        changes = [change for line in listed for change in series.changes.get(line.keys[0], ())]
        verdicts = self._verdicts(name, revisions, lines, old, series)
        newest, repository = (
            revisions.lineage.revisions[-1],
            _repository(revisions.lineage.revisions),
        )
        recent = self._recent(revisions.lineage, lines, changes, verdicts, series)
        index = ProjectIndex(
            name=name,
            branch=revisions.lineage.default_branch,
            commit_url=commit_url(repository),
            is_source=bool(self.table.view.manifest(min(newest.variants), "SourceRevision")),
            revisions=lines,
            verdicts=verdicts,
            recent=list(linked(recent, repository)),
            noise=[series.noise.get(line.keys[0]) for line in listed],
            series=self.files.add(as_table(SeriesLine, listed)),
            changes=self.files.add(as_table(ChangeLine, linked(changes, repository))),
            chunks=chunks,
            bookmarks=self.files.add(
                {key: own for key, own in sorted(series.bookmarks.items()) if own}
            ),
        )
        return Project(self.files.add(index.as_data()), index, listed)

    def _series(
        self, name: str, revisions: RevisionList, lines: list[RevisionLine], earlier: Project | None
    ) -> SeriesList:
        @cache
        def lineage() -> Lineage:
            if self.is_whole:
                return revisions.lineage
            return summarised_lineage(self.files.summaries, name, self.table.workspace)

        followed = revisions.lineage.followed()
        charted = [line.id for line in lines if line.followed]
        series = SeriesList(self.table, self.files, earlier, charted, lineage)
        series.read_followed(followed, revisions.changed if earlier else None)
        unread = (revisions.changed if earlier else set(revisions.held)).difference(charted)
        series.read_others([r for r in revisions.held.values() if r.id in unread], followed[-1:])
        return series

    def _verdicts(
        self,
        name: str,
        revisions: RevisionList,
        lines: list[RevisionLine],
        old: ProjectIndex | None,
        series: SeriesList,
    ) -> list[VerdictLine]:
        bases = {line.id: line.base for line in lines}
        found = {
            (line.base, line.head): line
            for line in (old.verdicts if old else ())
            if bases[line.head] == line.base and revisions.affected.isdisjoint(line[:2])
        }
        wanted = [
            RevisionPair(name, base, head, base == bases[head])
            for base, head in dict.fromkeys(self._pairs(lines))
            if (base, head) not in found and base in revisions.held and head in revisions.held
            # A store that is not whole lacks the evidence for what it has not just measured.
            if self.is_whole or not revisions.changed.isdisjoint((base, head))
        ]
        for judged in self.judge(wanted):
            path, pair = self.files.add(judged.as_data(series.first_keys)), judged.pair[1:3]
            found[pair] = VerdictLine(*pair, path, judged.summary, judged.tone)
        return sorted(found.values())

    def _pairs(self, lines: list[RevisionLine]) -> Iterator[tuple[str, str]]:
        newest = [line for line in lines if line.followed][-_UNCONFIRMED:]
        room = {Judging.ALL: float("inf"), Judging.RECENT: _JUDGED_RUNS}.get(self.judging, 0)
        for at, line in reversed(list(enumerate(lines))):
            if line.base and (room > 0 or line in newest):
                yield line.base, line.id
            elif at and self.judging is Judging.ALL:
                yield lines[at - 1].id, line.id
            room -= line.runs
        if self.judging is Judging.ALL:
            yield from ((base.id, lines[-1].id) for base in lines[:-1][-_BASES_OF_THE_NEWEST:])

    def _recent(
        self,
        lineage: Lineage,
        lines: list[RevisionLine],
        changes: list[ChangeLine],
        verdicts: list[VerdictLine],
        series: SeriesList,
    ) -> list[ChangeLine]:
        followed = [line for line in lines if line.followed]
        recent = [line.id for line in followed[-RECENT_REVISIONS:]]
        path_of = {(line.base, line.head): line.path for line in verdicts}
        fresh, lasting = list[ChangeLine](), list[ChangeLine]()
        for line in followed[-_UNCONFIRMED:]:
            if line.base and (path := path_of.get((line.base, line.id))):
                rows, lasting = self.files.read(path, _rows_and_lasting)
                fresh += _notable(rows, line.base, line.id, lineage)

        def keyed(found: list[ChangeLine]) -> list[ChangeLine]:
            keys = series.first_keys
            return [change._replace(key=keys[change.key]) for change in found if change.key in keys]

        def newest_value(key: str) -> Value:
            values = (series.values.value(revision, key) for revision in reversed(recent))
            return next((value for value in values if value is not None), None)

        change_points = [change for change in changes if change.revision in recent]
        positions = {line.id: at for at, line in enumerate(followed)}
        return present_first(keyed(fresh), keyed(lasting), change_points, newest_value, positions)


def _rows_and_lasting(data: dict[str, Any]) -> tuple[list[VerdictRow], list[ChangeLine]]:
    lasting = from_table(ChangeLine, data["lasting"]) if "lasting" in data else []
    return from_table(VerdictRow, data["rows"]), lasting


def _notable(
    rows: Iterable[VerdictRow], base: str, head: str, lineage: Lineage
) -> Iterator[ChangeLine]:
    commits, note = lineage.commits_between(base, head), "too new to know if it lasts"
    for row in rows:
        if row.verdict in _NOTABLE and not isinstance(row.base, str):
            change = ChangeLine(row.key, base, head, row.base, row.head, row.verdict, note)
            yield change.placed(commits, is_range=False)


def _repository(revisions: Sequence[Revision]) -> str:
    stated = (revision.repository or "" for revision in reversed(revisions))
    return next(filter(is_web_address, stated), "").rstrip("/").removesuffix(".git")
