"""Makes the listings of groups and records, and the index that the search page loads.

`summarise` turns one group into lines of text, and an `Overview` gathers those of the whole store.
"""

import heapq
import json
import zlib
from base64 import b64encode
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kstore.core.evidence.policy import LEVELS
from kstore.core.model import spellings
from kstore.core.model.digests import digest_text, short
from kstore.core.model.errors import abridge
from kstore.core.model.spellings import OPERATIONS, words_in
from kstore.core.model.text import terminal_text
from kstore.core.model.times import microseconds
from kstore.core.model.units import NANOSECONDS_IN
from kstore.core.queries.best import plainness
from kstore.core.ranking.rows import RunRow
from kstore.web.site import paths
from kstore.web.site.board import Board
from kstore.web.site.files import Page, data_file
from kstore.web.site.findable import axes_of, group_bags, run_bags
from kstore.web.site.paths import Pager
from kstore.web.site.rendering import sort_key

_MOST_RECORDS = 12
_LONGEST_TEXT = 160
_PART_BYTES = 2_000_000
"""A part's size before it is compressed to about a quarter."""
_GROUPS_A_PAGE = 500
_MOST_CHOICES = 150
_FACETS = {"product": "Hardware", "operation": "Operation", "source": "Source"}


class GroupLine(NamedTuple):
    """A group as text that is ready to show. The template and the script copy it into one row."""

    href: str = ""
    title: str = ""
    detail: str = ""
    hardware: str = ""
    source: str = ""
    measure: str = ""
    best: str = ""
    leader: str = ""
    evidence: str = ""
    runs: str = ""
    value: str = ""
    """The best result as a number to sort by."""
    operation: str = ""
    product: str = ""
    """Like `operation`, a choice of the filters, in which one thing has one name."""


class RunLine(NamedTuple):
    """A run as the search shows it, if it is the best of its group that matches."""

    href: str
    name: str
    leader: str
    best: str
    value: str
    evidence: str
    unit: str
    observed: str
    ineligible: str
    """The codes of the reasons why it has no rank."""


class Findable(NamedTuple):
    """What a static page needs to answer as `best` does. A server's page asks the server."""

    axes: str = ""
    bags: Sequence[str] = ()
    runs: Sequence[tuple[str, ...]] = ()
    """Each run's line and then its bags, in the order of the leaderboard."""
    plainness: tuple[Any, ...] = ()


class RecordLine(NamedTuple):
    href: str = ""
    title: str = ""
    hardware: str = ""
    holder: str = ""
    value: str = ""
    gain: str = ""
    date: str = ""
    time: str = ""


class GroupSummary(NamedTuple):
    line: GroupLine
    records: list[RecordLine]
    record_count: int
    suite: tuple[str, str] | None
    run_count: int
    referred: set[str]
    """The digests of the group, and of the manifests that its runs refer to."""
    findable: Findable


def summarise(board: Board, is_live: bool = False) -> GroupSummary:
    caption, facts, leader, group = board.caption, board.caption.facts, board.leader, board.group
    title, hardware = _brief(facts.title), _brief(facts.hardware)
    members = list(board.view.runs.in_group(group.id))
    line = GroupLine(
        href=paths.group(group.ref),
        title=title,
        detail=_brief(caption.detail),
        hardware=hardware,
        source=_brief(caption.source),
        measure=facts.measure,
        best=leader.quantity if leader else "",
        leader=_brief(board.contender(leader).who) if leader else "",
        evidence=str(leader.evidence) if leader else "",
        runs=f"{len(members):,}",
        value=sort_key(leader.ranked_value, leader.unit) if leader else "",
        operation=_brief(facts.operation),
        product=_brief(_product(facts.gpu or "")),
    )
    records = [
        RecordLine(
            paths.run(row.digest),
            title,
            hardware,
            _brief(contender.who),
            row.quantity,
            gain,
            *row.dated_at.split("T"),
        )
        for row, contender, gain in board.latest_records(_MOST_RECORDS)
    ]
    referred = {group.key, group.basis.workload, *(digest_text(run.contender) for run in members)}
    return GroupSummary(
        line=line,
        records=records,
        record_count=len(board.record_rows),
        suite=caption.suite,
        run_count=len(members),
        referred=set(filter(None, referred)),
        findable=Findable() if is_live else _findable(board),
    )


def _product(gpu: str) -> str:
    """`NVIDIA B200-SXM-180GB` is a `B200`. A mixed system is under each of its products."""
    known = sorted({word.upper() for word in words_in(gpu) if spellings.is_known_product(word)})
    return " + ".join(known) or gpu


def _findable(board: Board) -> Findable:
    runs = [_findable_run(board, row) for row in board.members]
    axes = axes_of(board.reader.inputs(board.group).cases)
    return Findable(axes, group_bags(board), runs, plainness(board.caption.facts))


def _findable_run(board: Board, row: RunRow) -> tuple[str, ...]:
    run, contender = board.view.manifest(row.digest), board.contender(row)
    assert run is not None
    served = board.reader.manifest(run["spec"].get("configurationDigest"), "ServingConfiguration")
    line = RunLine(
        href=paths.run(row.digest),
        name=_brief(row.name),
        leader=_brief(row.configuration or contender.who),
        best=row.quantity,
        value=sort_key(row.ranked_value, row.unit),
        evidence=str(row.evidence),
        unit=row.unit or "",
        observed=row.observed_at or "",
        ineligible=" ".join(row.ineligible),
    )
    return *line, *run_bags(run, row, contender, served)


def _brief(text: str) -> str:
    return abridge(terminal_text(text), _LONGEST_TEXT)


class Overview:
    """All groups in order, with the filters and latest records. No snapshot is kept alive."""

    most_groups, most_records = 20, _MOST_RECORDS
    blank_group, blank_record = GroupLine(), RecordLine()

    def __init__(self, summaries: Iterable[GroupSummary], distinctions: Mapping[str, str]) -> None:
        """`distinctions` tells groups that look alike apart, by the paths of their pages."""
        found = sorted(summaries, key=lambda s: (-s.run_count, s.line[1:], s.line.href))
        operations = _operation_names({summary.line.operation for summary in found})

        def completed(line: GroupLine) -> GroupLine:
            details = filter(None, (line.detail, terminal_text(distinctions[line.href])))
            return line._replace(
                detail=" · ".join(details),
                operation=operations[line.operation],
            )

        found = [summary._replace(line=completed(summary.line)) for summary in found]
        self.groups = [summary.line for summary in found]
        self.run_count = sum(summary.run_count for summary in found)
        self.record_count = sum(summary.record_count for summary in found)
        self.suites = dict(sorted(summary.suite for summary in found if summary.suite))
        """The suites' names, by the terms that find their runs."""
        self.latest_records = heapq.nlargest(
            _MOST_RECORDS,
            (record for summary in found for record in summary.records),
            lambda record: microseconds(f"{record.date}T{record.time}"),
        )
        self.search_index = _SearchIndex(found)

    def facets(self) -> list[tuple[str, str, list[str]]]:
        """Gives each filter's field, label and choices. The search box finds the rarest values."""
        found = []
        for field, label in _FACETS.items():
            values = (getattr(line, field) for line in self.groups)
            counts = Counter(part for value in values for part in value.split(" + ") if part)
            if choices := [value for value, _ in counts.most_common(_MOST_CHOICES)]:
                found.append((field, label, sorted(choices, key=str.casefold)))
        return [*found, ("evidence", "Evidence", list(LEVELS[1:]))]

    def pager(self, number: int) -> Pager:
        return Pager(number, _GROUPS_A_PAGE, len(self.groups), paths.group_list)


def _operation_names(stated: Collection[str]) -> dict[str, str]:
    """Gives all spellings of an operation one name: `gqa-paged-attention` is `gqa-paged`."""
    usual = {spelling.replace(" ", ""): row[0] for row in OPERATIONS for spelling in row}
    keys = {}
    for name in stated:
        joined = "".join(words_in(name.lower()))
        keys[name] = usual.get(joined, joined.removesuffix("attention") or joined)
    shortest = {
        keys[name]: name for name in sorted(stated, key=lambda n: (len(n), n), reverse=True)
    }
    return {name: key if key in usual.values() else shortest[key] for name, key in keys.items()}


class _SearchIndex:
    """The files that the search page loads: the groups in parts, and the digests."""

    def __init__(self, summaries: Sequence[GroupSummary]) -> None:
        self.files: dict[str, Page] = {}
        parts = [self._add(part) for part in _parts(summaries)]
        digests = {start: self._add(own) for start, own in _digests(summaries).items()}
        self.path = self._add({"parts": parts, "digests": digests, **_spellings()})
        """The file that names the others, and has the spellings that `best` knows."""

    def _add(self, value: object) -> str:
        page = data_file(paths.SEARCH_DATA, value)
        self.files[page.path] = page
        return page.path


def _parts(summaries: Sequence[GroupSummary]) -> Iterator[object]:
    """A line is a list of positions in `texts`, so that a text is sent once."""
    plainest_first = sorted(summaries, key=lambda s: (s.findable.plainness, s.line.href))
    places = {summary.line.href: at for at, summary in enumerate(plainest_first)}
    remaining = iter(summaries)
    while True:
        texts: dict[str, int] = {}
        groups, size = [], 0
        for summary in remaining:
            axes, bags, runs, _ = summary.findable
            kinds: list[Sequence[Sequence[str]]] = [
                [(*summary.line, axes, *bags)],
                summary.records,
                runs,
            ]
            each = (text for lines in kinds for line in lines for text in line)
            size += sum(5 + (text not in texts) * len(text) for text in each)
            numbered = (
                [[texts.setdefault(text, len(texts)) for text in line] for line in lines]
                for lines in kinds
            )
            groups.append([places[summary.line.href], *numbered])
            if size > _PART_BYTES:
                break
        if not groups:
            return
        fields = [(*GroupLine._fields, "axes"), RecordLine._fields, RunLine._fields]
        part = {"fields": fields, "groups": groups, "texts": list(texts)}
        data = zlib.compress(json.dumps(part, separators=(",", ":")).encode())
        yield {"deflated": b64encode(data).decode()}


def _digests(summaries: Sequence[GroupSummary]) -> dict[str, list[tuple[str, int]]]:
    """Lists the start of each digest that a group refers to with its position, by first digit."""
    found: dict[str, list[tuple[str, int]]] = {}
    for position, summary in enumerate(summaries):
        for digits in sorted(map(short, summary.referred)):
            found.setdefault(digits[0], []).append((digits, position))
    return dict(sorted(found.items()))


def _spellings() -> dict[str, object]:
    return {
        "dtypes": spellings.DTYPES,
        "languages": spellings.LANGUAGES,
        "products": [name for names in spellings.ARCHITECTURES.values() for name in names],
        "architectureFamilies": list(spellings.ARCHITECTURE_FAMILIES),
        "operations": spellings.OPERATIONS,
        "levels": LEVELS,
        "nanosecondsIn": NANOSECONDS_IN,
    }
