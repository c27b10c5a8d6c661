"""Makes one project's index and files, from the series table and what an earlier build left."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from heapq import merge
from typing import NamedTuple

import attrs

from kstore.bench.series.revisions import Revision
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import Verdict
from kstore.core.model.times import microseconds
from kstore.web.site import files as paths
from kstore.web.site.files import as_table, from_table
from kstore.web.site.projects.index import (
    ChangeLine,
    HistoryFiles,
    ProjectIndex,
    RevisionLine,
    SeriesLine,
    StaleHistoryError,
    VerdictLine,
    write_chunks,
)
from kstore.web.site.projects.series import RECENT_REVISIONS, RevisionList, SeriesList
from kstore.web.site.projects.verdicts import JudgedPair, RevisionPair, VerdictRow
from kstore.web.site.rendering import is_web_address

_MOST_RUNS_READ_AGAIN = 50_000
"""A history of up to this many runs is searched for changes anew at every build."""
_JUDGED_RUNS = 5_000
"""A lean build judges the newest revisions until they hold this many runs."""
_BASES_OF_THE_NEWEST = 8
_UNCONFIRMED = 2
"""A change point needs three values, so only verdicts tell of the newest two revisions."""
_NOTABLE = (Verdict.REGRESSED, Verdict.FAILED, Verdict.ACCEPTED, Verdict.IMPROVED)
_MOST_RECENT_CHANGES = 300


class Judging(Enum):
    """This says which revisions are judged against their bases ahead of a visit."""

    ALL = auto()
    RECENT = auto()
    NEWEST = auto()


@attrs.frozen
class Project:
    path: str
    index: ProjectIndex
    series: list[SeriesLine]

    @classmethod
    def read(cls, files: HistoryFiles, path: str) -> "Project":
        index = files.read(path, ProjectIndex.of_data)
        if not files.present.issuperset(index.paths):
            raise StaleHistoryError("some of the charts' files are missing")
        files.prefetch([index.series, index.changes])
        return cls(path, index, files.read(index.series, partial(from_table, SeriesLine)))

    @property
    def by_key(self) -> dict[str, SeriesLine]:
        return {key: line for line in self.series for key in line.keys}


class ProjectMaker(NamedTuple):
    table: SeriesTable
    files: HistoryFiles
    judging: Judging
    judge: Callable[[Sequence[RevisionPair]], Iterable[JudgedPair]]
    is_whole: bool
    """This is false if the store lacks revisions that the earlier build had."""

    def make(self, name: str, earlier: Project | None) -> Project:
        """Raises StaleHistoryError if the earlier project cannot be continued."""
        old = earlier.index if earlier else None
        revisions = RevisionList(self.table, name, old.revisions if old else (), self.is_whole)
        if earlier and not revisions.changed:
            return earlier
        lines = revisions.lines()
        if self.is_whole and sum(line.runs for line in lines) <= _MOST_RUNS_READ_AGAIN:
            earlier = None
        series = self._series(revisions, lines, earlier)
        lines, chunks = write_chunks(
            self.files, lines, series.values, series.lines, old if earlier else None
        )
        listed = sorted(series.lines.values(), key=lambda line: (line[1:8], line.keys))
        changes = [change for line in listed for change in series.changes.get(line.keys[0], ())]
        verdicts = self._verdicts(name, revisions, lines, old, series)
        newest = revisions.lineage.revisions[-1]
        index = ProjectIndex(
            name=name,
            branch=revisions.lineage.default_branch,
            commit_url=_commit_url(revisions.lineage.revisions),
            is_source=bool(self.table.view.manifest(min(newest.variants), "SourceRevision")),
            revisions=lines,
            verdicts=verdicts,
            recent=self._recent(lines, changes, verdicts, series),
            noise=[series.noise.get(line.keys[0]) for line in listed],
            series=self.files.add(as_table(SeriesLine, listed)),
            changes=self.files.add(as_table(ChangeLine, changes)),
            chunks=chunks,
        )
        return Project(self.files.add(index.as_data()), index, listed)

    def _series(
        self, revisions: RevisionList, lines: list[RevisionLine], earlier: Project | None
    ) -> SeriesList:
        positions = {line.id: at for at, line in enumerate(own for own in lines if own.followed)}
        series, followed = SeriesList(self.table, positions), revisions.lineage.followed()
        if earlier:
            changes = self.files.read(earlier.index.changes, partial(from_table, ChangeLine))
            series.start_from(earlier.series, earlier.index.noise, changes)
        series.read_followed(followed, revisions.changed if earlier else None)
        others = [
            revision
            for name, revision in revisions.held.items()
            if name not in positions and (name in revisions.changed or not earlier)
        ]
        series.read_others(others, followed[-1:])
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
        lines: list[RevisionLine],
        changes: list[ChangeLine],
        verdicts: list[VerdictLine],
        series: SeriesList,
    ) -> list[ChangeLine]:
        followed = [line for line in lines if line.followed]
        recent = {line.id for line in followed[-RECENT_REVISIONS:]}
        found = [change for change in changes if change.revision in recent]
        path_of = {(line.base, line.head): line.path for line in verdicts}
        for line in followed[-_UNCONFIRMED:]:
            if line.base and (path := path_of.get((line.base, line.id))):
                rows = self.files.read(path, lambda data: from_table(VerdictRow, data["rows"]))
                note = "too new to know if it lasts"
                found += (
                    ChangeLine(key, line.id, line.short, row.base, row.head, row.verdict, note)
                    for row in rows
                    if row.verdict in _NOTABLE and (key := series.first_keys.get(row.key))
                    if not isinstance(row.base, str)
                )
        return sorted(found, key=lambda change: -change.size)[:_MOST_RECENT_CHANGES]


def _commit_url(revisions: Sequence[Revision]) -> str:
    stated = (revision.repository or "" for revision in reversed(revisions))
    url = next(filter(is_web_address, stated), "").rstrip("/").removesuffix(".git")
    return url and f"{url}/{'commits' if '//bitbucket.org/' in url else 'commit'}/"


# Makes the rows of the list of revisions.


class ListedRevision(NamedTuple):
    """It is all text that is ready to show. The list's script makes the same of what it finds."""

    short: str = ""
    subject: str = ""
    place: str = ""
    href: str = ""
    comparison: str = ""
    choice: str = ""
    outcome: str = ""
    tone: str = ""
    date: str = ""


def listed_revisions(indexes: Iterable[ProjectIndex]) -> list[ListedRevision]:
    """Lists the newest first. Each project keeps its own order, whatever its dates say."""
    merged = merge(*map(_rows, indexes), key=lambda found: found[0], reverse=True)
    return [row for _, row in merged]


def _rows(index: ProjectIndex) -> Iterator[tuple[int, ListedRevision]]:
    shorts, verdicts = index.short_names, {(own.base, own.head): own for own in index.verdicts}
    for line in reversed(index.revisions):
        base = {"base": line.base} if line.base else {}
        verdict = verdicts.get((line.base or "", line.id))
        row = ListedRevision(
            short=line.short,
            subject=line.subject,
            place=" · ".join(filter(None, (index.name, line.branches))),
            href=paths.comparison(index.name, **base, head=line.id),
            comparison=f"{shorts[line.base]} → {line.short}" if line.base else "Choose a base",
            choice=line.choice,
            outcome=verdict.summary.partition(":")[0] if verdict else "",
            tone=verdict.tone if verdict else "",
            date=line.time[:10],
        )
        yield microseconds(line.time), row
