"""Makes each kind of page, by giving its template what `core` and `bench` say of the store."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

import orjson

from kstore.bench.project import Workspace
from kstore.bench.series.revisions import Revision
from kstore.bench.series.table import SeriesTable
from kstore.bench.settings import Settings
from kstore.core.evidence.trust import TrustedKey, trusted_keys
from kstore.core.model.limits import KIB
from kstore.core.model.statement import StatementType
from kstore.core.model.text import terminal_text
from kstore.core.queries.dossier import Dossier, dossier
from kstore.core.queries.dossier_text import RunText
from kstore.core.ranking.group_facts import FactsReader
from kstore.core.ranking.rows import RowMaker, RunRow, reason_text
from kstore.core.ranking.standings import standings
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.queue import stored_source
from kstore.core.storage.index.runs import Group
from kstore.core.storage.page_views import CachedView
from kstore.core.storage.snapshot import Snapshot
from kstore.web.site import paths
from kstore.web.site.board import Board, Contender, contender_of
from kstore.web.site.chart import Bar, bars
from kstore.web.site.files import Page
from kstore.web.site.paths import Pager
from kstore.web.site.projects.histories import Histories, make_histories, source_revisions
from kstore.web.site.projects.index import Project
from kstore.web.site.projects.project import Judging
from kstore.web.site.projects.published import HistoryFiles
from kstore.web.site.projects.revisions import ListedRevision, listed_revisions
from kstore.web.site.projects.verdicts import JudgedPair, RevisionPair, judge_pair
from kstore.web.site.rendering import render
from kstore.web.site.search import GroupSummary, Overview, summarise

_DEFAULT_TITLE = "Benchmark results"
_REVISIONS_A_PAGE = 200
_REVISIONS_WHEN_LEAN = 50
_OTHER_ALERTS = {
    "RETRACTED_BY_SOURCE": "Retracted",
    "SUPERSEDED_BY_SOURCE": "Superseded",
    "DISPUTED": "Disputed",
    "FOUND_WRONG": "Found wrong",
}
_LONGEST_CODE = 256 * KIB
_CORRECTIONS = {StatementType.RETRACTION: "Retracted", StatementType.SUPERSESSION: "Superseded"}


class SiteOptions(NamedTuple):
    title: str | None = None
    settings: Settings = Settings()
    lean: bool = False
    """A lean site has no pages for the runs and groups of a project's revisions."""
    partial: bool = False
    """Whether the store holds only recent results."""
    live: bool = False
    """Whether a server makes the pages, one at a time."""


class Surveys:
    """What takes a reading of the whole store. A server keeps it until the store changes."""

    overview: Overview | None = None
    histories: Histories | None = None
    has_revisions: bool | None = None
    revisions: dict[str, Revision] | None = None
    """The projects' revisions, by the digests of their manifests."""


class Site:
    """The pages of one snapshot. They depend on the objects, roots and options, never the time."""

    def __init__(
        self, view: Snapshot, options: SiteOptions, surveys: Surveys | None = None
    ) -> None:
        self.view, self.options, self._surveys = CachedView(view), options, surveys or Surveys()
        self.table = SeriesTable(self.view, Workspace.of_settings(options.settings))
        self._maker, self._reader = RowMaker(self.view), FactsReader(self.view)
        self.board = lru_cache(1)(self._board)

    @cached_property
    def group_ids(self) -> list[int]:
        """The groups that have pages."""
        every, observations = (
            [number for number, _ in self.view.groups.names()],
            self.view.observations,
        )
        if not self.options.lean:
            return every
        sources = source_revisions(self.view)
        revisions = [r for r in self.table.revisions if sources.issuperset(r.variants)]
        imported = set().union(*set(map(self.table.groups_of, revisions)))
        imported.update(
            *map(observations.groups_of, sources.difference(*(r.variants for r in revisions)))
        )
        imported.difference_update(
            *map(observations.groups_of, set(observations.contenders()) - sources)
        )
        return [number for number in every if number not in imported]

    def overview(self, summaries: Iterable[GroupSummary] | None = None) -> Overview:
        """A build gives the summaries that it made along with the groups' pages."""
        if self._surveys.overview is None:
            groups = self.view.groups.with_ids(self.group_ids)
            told_apart = zip(groups, self._reader.distinctions(groups), strict=True)
            distinctions = {paths.group(group.ref): words for group, words in told_apart}
            made = (summarise(self.board(group), self.options.live) for group in groups)
            self._surveys.overview = Overview(
                made if summaries is None else summaries, distinctions
            )
        return self._surveys.overview

    def histories(
        self,
        files: HistoryFiles | None = None,
        judge: Callable[[Sequence[RevisionPair]], Iterable[JudgedPair]] | None = None,
    ) -> Histories:
        """A build gives the files of the one before, and a way to share the judging."""
        if self._surveys.histories is None:
            options = self.options
            built = Judging.RECENT if options.lean else Judging.ALL
            self._surveys.histories = make_histories(
                self.table,
                files or HistoryFiles(),
                Judging.NEWEST if options.live else built,
                judge or (lambda pairs: map(self.judged, pairs)),
                options.partial,
            )
        return self._surveys.histories

    def judged(self, pair: RevisionPair) -> JudgedPair:
        return judge_pair(self.table, pair, links_runs=not self.options.lean)

    @property
    def has_revisions(self) -> bool:
        if self._surveys.has_revisions is None:
            self._surveys.has_revisions = bool(self.view.objects.revision_manifests())
        return self._surveys.has_revisions

    def front(self) -> Page:
        """Makes a dashboard where the store holds a project's history, and else the search."""
        least = 1 if self.options.lean and not self.group_ids else 2
        projects = self.histories().projects if self.has_revisions else []
        tracked = [p for p in projects if p.index.is_source and len(p.index.revisions) >= least]
        tracked.sort(key=lambda project: project.index.name != self.options.settings.project)
        return (
            self.of_project(paths.FRONT, "dashboard", tracked[0])
            if tracked
            else self.search(paths.FRONT)
        )

    def search(self, path: str = paths.SEARCH) -> Page:
        return self._html(path, "search", overview=self.overview())

    def of_project(
        self, path: str, template: str, project: Project, pair: RevisionPair | None = None
    ) -> Page:
        return self._html(path, template, project=project, histories=self.histories(), pair=pair)

    def revision_pager(self, number: int) -> Pager:
        """A lean site lists only the newest, as its search finds the others."""
        total = sum(len(project.index.revisions) for project in self.histories().projects)
        total = min(total, _REVISIONS_WHEN_LEAN) if self.options.lean else total
        return Pager(number, _REVISIONS_A_PAGE, total, paths.revision_list)

    def revision_list(self, pager: Pager) -> Page:
        histories = self.histories()
        listed = listed_revisions(project.index for project in histories.projects)
        values = {"histories": histories, "listed": listed, "blank": ListedRevision()}
        return self._html(pager.path, "revision_list", pager=pager, **values)

    def group_list(self, pager: Pager) -> Page:
        lines = pager.cut(self.overview().groups)
        return self._html(pager.path, "group_list", lines=lines, pager=pager)

    def group(self, path: str, board: Board, pager: Pager) -> Page:
        return self._html(path, "group", board=board, pager=pager)

    def suite(self, term: str, name: str) -> Page:
        found = standings(self.view, [term])
        return self._html(paths.suite(term), "suite", name=name, term=term, standings=found)

    def run(self, stored: StoredObject) -> Page:
        found = dossier(self.view, stored, self._maker, self._reader)
        return self._html(
            paths.run(found.digest),
            "run",
            dossier=found,
            row=found.row,
            text=RunText(found),
            alerts=_alerts(self.view, found),
            sides=_beside_leader(self.view, found),
            record=_record_json(found),
            code=_shown_code(self.view, found),
        )

    def keys(self) -> Page:
        policy = self.view.authority.policy
        return self._html(paths.KEYS, "keys", keys=trusted_keys(self.view), policy=policy)

    def not_found(self) -> Page:
        return self._html(paths.NOT_FOUND, "not_found")

    def _board(self, group: Group, only_leaders: bool = False) -> Board:
        return Board(self.view, self._reader, group, self._revision_of, only_leaders)

    def _revision_of(self, digest: str) -> Revision | None:
        if self._surveys.revisions is None:
            revisions = self.table.revisions
            self._surveys.revisions = {own: r for r in revisions for own in r.variants}
        return self._surveys.revisions.get(digest)

    @cached_property
    def _roots(self) -> list[TrustedKey]:
        return [key for key in trusted_keys(self.view) if key.role == "root"]

    def _html(self, path: str, template: str, **values: object) -> Page:
        values.update(
            root=paths.root_from(path),
            site_title=self.options.title or _DEFAULT_TITLE,
            options=self.options,
            roots=self._roots,
            has_revisions=self.has_revisions,
            has_groups=not self.options.lean or bool(self.group_ids),
        )
        return Page.of(path, render(template, values))


class _RunBar(NamedTuple):
    row: RunRow
    contender: Contender
    bar: Bar


class _Alert(NamedTuple):
    word: str
    text: str
    run: str | None = None
    """The digest of the run to look at, if the store has it."""


def _alerts(view: Snapshot, dossier: Dossier) -> list[_Alert]:
    """Lists what a reader must know before relying on the run."""
    found = []
    for statement in dossier.statements:
        is_about_it = statement.subject == dossier.digest
        if statement.type in _CORRECTIONS and statement.trusted and is_about_it:
            reason = statement.predicate.get("reason") or "no reason was given"
            successor = statement.predicate.get("by")
            run = successor if successor and view.runs.with_digest(successor) else None
            found.append(_Alert(_CORRECTIONS[statement.type], reason, run))
    held = (code for code in dossier.ineligible if code in _OTHER_ALERTS)
    found += (_Alert(_OTHER_ALERTS[code], reason_text(code)) for code in held)
    return found


def _beside_leader(view: Snapshot, dossier: Dossier) -> list[_RunBar]:
    """Gives the leader and then this run, unless this run leads or has no rank."""
    row, leader = dossier.row, dossier.leader
    if row is None or row.rank is None or leader is None or leader.digest == row.digest:
        return []
    rows = [leader, row]
    return [_RunBar(r, contender_of(view, r), bar) for r, bar in zip(rows, bars(rows), strict=True)]


class _Code(NamedTuple):
    text: str | None
    """None for a source that is too long for a page, or is no text."""
    size: int


def _shown_code(view: Snapshot, dossier: Dossier) -> _Code | None:
    """Spells out direction and control characters, with which code could pose as other code."""
    digest = dossier.manifest and dossier.manifest["spec"].get("implementationDigest")
    blob = stored_source(view, digest) if digest else None
    if blob is None or not view.is_intact(blob):
        return None
    size = view.objects.block(blob.block).raw_size
    if size > _LONGEST_CODE or b"\0" in (data := b"".join(view.blob_chunks(blob))):
        return _Code(None, size)
    text = data.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n")
    return _Code(re.sub(r"[^\t\n]+", lambda part: terminal_text(part[0]), text), size)


def _record_json(dossier: Dossier) -> str:
    """Spells the run with its protocol and environment, in a shape that `kstore add` reads."""
    setup = {role: dossier.related.get(role) for role in ("protocol", "environment")}
    record = {"run": dossier.manifest, **setup} if all(setup.values()) else dossier.manifest
    # orjson is much faster, but it stops at integers of 64 bits and keeps invisible characters.
    with suppress(orjson.JSONEncodeError):
        text = orjson.dumps(record, option=orjson.OPT_INDENT_2).decode()
        if text.isascii() or text.replace("\n", "").isprintable():
            return text
    return json.dumps(record, indent=2)
