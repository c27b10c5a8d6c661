"""Reads a group as its pages show it: the leaderboard, the records and the charts."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

from kstore.bench.series.revisions import Revision
from kstore.core.model.json_values import JsonObject
from kstore.core.model.manifest_text import authors_of, title_of
from kstore.core.model.spellings import words_in
from kstore.core.model.times import microseconds
from kstore.core.model.units import format_change
from kstore.core.queries.dossier import related_manifests
from kstore.core.ranking.group_facts import FactsReader, GroupFacts
from kstore.core.ranking.leaderboard import leaderboard, ranks_at_least, record_holders
from kstore.core.ranking.ranks import beaten
from kstore.core.ranking.rows import RunRow
from kstore.core.storage.index.runs import Group
from kstore.core.storage.snapshot import Snapshot
from kstore.web.site import paths
from kstore.web.site.chart import Bar, Chart, bars, history_chart, serving_chart
from kstore.web.site.paths import Pager
from kstore.web.site.projects.index import series_key

ROWS_A_PAGE = 300
_LEADERS = 20
_LARGE_FROM = 500
_MOST_WORDS_OF_A_SUITE = 10


class GroupCaption(NamedTuple):
    facts: GroupFacts
    detail: str
    """What tells it from other groups of its title, such as the sizes."""
    description: str
    source: str
    credit: str
    suite: tuple[str, str] | None
    """The query term that finds its suite's runs, and the suite's name."""


class Contender(NamedTuple):
    title: str
    authors: str
    manifest: JsonObject
    digest: str

    @property
    def who(self) -> str:
        """A name for places that show the benchmark already, which a title often repeats."""
        return self.authors or self.title


class RankedRun(NamedTuple):
    row: RunRow
    contender: Contender
    leader: RunRow
    bar: Bar
    tied: bool


class Record(NamedTuple):
    row: RunRow
    contender: Contender
    gain: str
    """The change from the record that it broke."""


class Board:
    """A group's leaderboard, or with `only_leaders` its first rows, for its page and for search."""

    def __init__(
        self,
        view: Snapshot,
        reader: FactsReader,
        group: Group,
        revision_of: Callable[[str], Revision | None],
        only_leaders: bool = False,
    ) -> None:
        """`revision_of` finds the revision that a manifest's digest belongs to."""
        self._revision_of = revision_of
        self.view, self.reader, self.group, self.only_leaders = view, reader, group, only_leaders
        # One more row tells whether the last of the leaders is in a tie.
        rows = leaderboard(view, group, limit=_LEADERS + 1 if only_leaders else None)
        self.rows = rows[:_LEADERS] if only_leaders else rows
        self.members = [row for row in self.rows if row.group == group.ref]
        """The group's own runs, without the failed ones that are listed beside them."""
        self.ranked = [row for row in self.rows if row.rank is not None]
        self.caption = _group_caption(view, reader, group)
        self._sharing = Counter((row.unit, row.rank) for row in rows)
        self._leaders = {row.unit: row for row in reversed(self.ranked)}

    @property
    def leader(self) -> RunRow | None:
        return self.ranked[0] if self.ranked else None

    def contender(self, row: RunRow) -> Contender:
        return contender_of(self.view, row)

    def pager(self, number: int) -> Pager:
        return Pager(number, ROWS_A_PAGE, len(self.rows), partial(paths.group, self.group.ref))

    @property
    def first_ineligible_path(self) -> str:
        return self.pager(len(self.ranked) // ROWS_A_PAGE + 1).path

    def entries(self, pager: Pager) -> list[RankedRun]:
        """Lists the ranked runs of one page."""
        found = []
        for unit, same_unit in groupby(pager.cut(self.ranked), lambda row: row.unit):
            rows, leader = list(same_unit), self._leaders[unit]
            found += [
                RankedRun(row, self.contender(row), leader, bar, self._sharing[unit, row.rank] > 1)
                for row, bar in zip(rows, bars(rows), strict=True)
            ]
        return found

    def ineligible(self, pager: Pager) -> list[RunRow]:
        return [row for row in pager.cut(self.rows) if row.rank is None]

    @cached_property
    def history(self) -> list[RunRow]:
        """Lists the ranked runs of the first unit, oldest first, since a chart has one axis."""
        rows = (row for row in self.ranked if row.unit == self.ranked[0].unit)
        return sorted(rows, key=lambda row: (microseconds(row.dated_at), row.digest))

    @cached_property
    def record_rows(self) -> list[RunRow]:
        """The runs that set a record, oldest first."""
        holders = {run.digest for run in record_holders(self.view, self.group)}
        return [row for row in self.history if row.digest in holders]

    def latest_records(self, most: int) -> list[Record]:
        rows = self.record_rows
        paired = list(zip(rows, beaten(rows, rows[0].better if rows else None), strict=True))
        return [
            Record(row, self.contender(row), _gain(row, before, is_oldest=row is rows[0]))
            for row, before in reversed(paired[-most:])
        ]

    @cached_property
    def series_paths(self) -> dict[str, str]:
        """Gives the charts of a group of revisions, by project and variant."""
        found = {}
        for row in self.members[:_LEADERS]:
            contender = self.contender(row)
            is_source = contender.manifest["kind"] == "SourceRevision"
            # The series may know the project and the variant by other names than the stored ones.
            if is_source and (revision := self._revision_of(contender.digest)):
                project, variant = revision.project, revision.variants[contender.digest]
                name = " ".join(filter(None, (project, variant)))
                found[name] = paths.series(project, series=series_key(self.group.ref, variant))
        return found

    def chart(self) -> Chart | None:
        """Revisions have an order of their own, so only their series' chart may draw them."""
        if self.only_leaders or self.series_paths or len(self.history) < 2:
            return None
        return history_chart(self.history, self.record_rows)

    def plot(self) -> Chart | None:
        return None if self.only_leaders else serving_chart(self.ranked)


def is_large(view: Snapshot, group: Group) -> bool:
    """Tells whether the group ranks many runs, in a time that does not grow with it."""
    return ranks_at_least(view, group, _LARGE_FROM)


def _group_caption(view: Snapshot, reader: FactsReader, group: Group) -> GroupCaption:
    """Any member will do: all of them share the workload, the protocol and the environment."""
    run, facts = view.manifest(view.runs.any_in_group(group.id).digest), reader.facts(group)
    assert run is not None
    related = dict(related_manifests(view, run))
    slug = run["spec"].get("sourceNative", {}).get("source", "")
    notice, workload = (related.get(role, {}).get("spec", {}) for role in ("source", "workload"))
    described = related.get("operation") or related.get("workload") or {"metadata": {}}
    details = (workload.get("suite"), facts.sizes, " ".join(facts.dtypes))
    source = notice.get("name") or slug
    return GroupCaption(
        facts=facts,
        detail=" · ".join(filter(None, details))
        if workload
        else "the workload is not in this store",
        description=described["metadata"].get("description", ""),
        source=source,
        credit=" · ".join(filter(None, map(notice.get, ("attribution", "license")))),
        suite=_suite("op", workload["suite"], workload["suite"])
        if "suite" in workload
        else _suite("source", slug, source),
    )


def contender_of(view: Snapshot, row: RunRow) -> Contender:
    run = view.manifest(row.digest)
    assert run is not None
    digest = run["spec"].get("implementationDigest", row.digest)
    named = view.manifest(digest) or run
    return Contender(title_of(named), authors_of(named), named, digest)


def _suite(filter_name: str, value: str, name: str) -> tuple[str, str] | None:
    """Takes only the words, so that the term is one term and no shell needs it quoted."""
    words = words_in(value)[:_MOST_WORDS_OF_A_SUITE]
    return (f"{filter_name}:{'-'.join(words)}", name) if words else None


def _gain(record: RunRow, before: float | None, is_oldest: bool) -> str:
    if before is None:
        return "first" if is_oldest else "first verified"
    return format_change(before, record.ranked_value or 0.0)
