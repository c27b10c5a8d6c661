"""Makes the listings of groups and records, and the index that the search page loads.

`summarise` turns one group into lines of text, and an `Overview` gathers those of the whole store.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kstore.core.evidence.policy import LEVELS
from kstore.core.model import spellings
from kstore.core.model.digests import DIGEST_PREFIX, digest_text
from kstore.core.model.errors import abridge
from kstore.core.model.spellings import OPERATIONS, words_in
from kstore.core.model.text import terminal_text
from kstore.core.model.times import microseconds
from kstore.core.model.workloads import (
    comparable,
    dtypes_in,
    language_of,
    license_of,
    project_of,
    revision_fields,
    spell_shape,
)
from kstore.web.site import paths
from kstore.web.site.board import Board, Contender
from kstore.web.site.files import Page, data_file
from kstore.web.site.paths import Pager
from kstore.web.site.rendering import sort_key

_MOST_RECORDS = 12
_SEARCHABLE_RUNS = 300
_MOST_WORDS = 1000
_MOST_SIZES = 200
_LONGEST_TEXT = 160
_PART_BYTES = 700_000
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
    reached: str = ""
    """The levels that some ranked run reaches."""
    dtypes: str = ""
    architectures: str = ""
    axes: str = ""
    """Each axis with all its values, as in `m=1,2 n=8`."""
    shapes: str = ""
    languages: str = ""
    licenses: str = ""
    words: str = ""
    """Further words to find it by."""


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
    runs: list[str]
    referred: set[str]
    """The digests of the group, and of the manifests that its runs refer to."""


def summarise(board: Board) -> GroupSummary:
    caption, facts, leader, group = board.caption, board.caption.facts, board.leader, board.group
    title, hardware = _brief(facts.title), _brief(facts.hardware)
    strongest = max((row.evidence.strength for row in board.ranked if row.evidence), default=0)
    members = list(board.view.runs.in_group(group.id))
    contenders = [board.contender(row) for row in board.rows[:_SEARCHABLE_RUNS]]
    licenses = (spellings.license_names(license_of(own.manifest)) for own in contenders)
    served = (board.reader.spec(digest_text(run.contender)) for run in members if group.basis.model)
    dtypes = {*facts.dtypes, *(dtype for spec in served for dtype in dtypes_in(spec))}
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
        reached=" ".join(LEVELS[: strongest + 1]),
        dtypes=" ".join(spellings.dtype_names(sorted(dtypes))),
        architectures=" ".join(spellings.architecture_names(board.reader.hardware(group))),
        axes=" ".join(_axes(board)),
        shapes=" ".join(_shapes(board)),
        languages=" ".join(sorted({language_of(own.manifest) or "unknown" for own in contenders})),
        licenses=" ".join(sorted({name for names in licenses for name in names})),
        words=_words(board, contenders, besides=f"{title} {hardware}"),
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
        runs=[run.digest for run in members],
        referred=set(filter(None, referred)),
    )


def _product(gpu: str) -> str:
    """`NVIDIA B200-SXM-180GB` is a `B200`. A mixed system is under each of its products."""
    known = sorted({word.upper() for word in words_in(gpu) if spellings.is_known_product(word)})
    return " + ".join(known) or gpu


def _axes(board: Board) -> Iterator[str]:
    values: dict[str, dict[str, None]] = {}
    for case in board.reader.inputs(board.group).cases[:_MOST_SIZES]:
        for name, value in case.axes.items():
            values.setdefault(name, {})[str(comparable(value))] = None
    return (f"{name}={','.join(own)}".lower().replace(" ", "_") for name, own in values.items())


def _shapes(board: Board) -> list[str]:
    cases = board.reader.inputs(board.group).cases
    shapes = (spell_shape(shape) for case in cases for shape in case.shapes.values() if shape)
    return list(dict.fromkeys(shapes))[:_MOST_SIZES]


def _words(board: Board, contenders: list[Contender], besides: str) -> str:
    """Takes the words of the workload, the protocol, and the first runs and their contenders."""
    names = [board.group.benchmark or "", board.caption.facts.harness]
    names += board.caption.suite or ()
    for row, contender in zip(board.rows, contenders, strict=False):
        revision = revision_fields(contender.manifest)
        names += (row.name, row.configuration or "", contender.title, contender.authors)
        names += (contender.manifest["metadata"]["name"], project_of(contender.manifest) or "")
        names += (revision.get("commit", "")[:12], revision.get("version", ""))
    known = set(words_in(besides.lower()))
    words = dict.fromkeys(words_in(" ".join(names).lower()))
    return " ".join([word for word in words if word not in known][:_MOST_WORDS])


def _brief(text: str) -> str:
    return abridge(terminal_text(text), _LONGEST_TEXT)


class Overview:
    """All groups in order, with the filters and latest records. No snapshot is kept alive."""

    most_groups, most_records = 20, _MOST_RECORDS
    blank_group, blank_record = GroupLine(), RecordLine()

    def __init__(self, summaries: Iterable[GroupSummary], distinctions: Mapping[str, str]) -> None:
        """`distinctions` tells groups that look alike apart, by the paths of their pages."""
        found = sorted(summaries, key=lambda s: (-len(s.runs), s.line[1:], s.line.href))
        operations = _operation_names({summary.line.operation for summary in found})

        def completed(line: GroupLine) -> GroupLine:
            details = filter(None, (line.detail, terminal_text(distinctions[line.href])))
            return line._replace(
                detail=" · ".join(details),
                operation=operations[line.operation],
                words=" ".join([line.words, *words_in(line.operation.lower())]),
            )

        found = [summary._replace(line=completed(summary.line)) for summary in found]
        self.groups = [summary.line for summary in found]
        self.run_count = sum(len(summary.runs) for summary in found)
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
    remaining = iter(summaries)
    while True:
        texts: dict[str, int] = {}
        groups, size = [], 0
        for summary in remaining:
            lines: list[tuple[str, ...]] = [summary.line, *summary.records]
            size += sum(5 + (text not in texts) * len(text) for line in lines for text in line)
            groups.append([[texts.setdefault(text, len(texts)) for text in line] for line in lines])
            if size > _PART_BYTES:
                break
        if not groups:
            return
        fields = {"groupFields": GroupLine._fields, "recordFields": RecordLine._fields}
        yield {**fields, "groups": groups, "texts": list(texts)}


def _digests(summaries: Sequence[GroupSummary]) -> dict[str, list[tuple[str, int, bool]]]:
    """Lists each digest with its group's position and whether it is a run's, by its first digit."""
    found: dict[str, list[tuple[str, int, bool]]] = {}
    for position, summary in enumerate(summaries):
        for digest in (*sorted(summary.runs), *sorted(summary.referred)):
            digits = digest.removeprefix(DIGEST_PREFIX)
            found.setdefault(digits[0], []).append(
                (digits, position, digest not in summary.referred)
            )
    return dict(sorted(found.items()))


def _spellings() -> dict[str, object]:
    return {
        "dtypes": spellings.DTYPES,
        "languages": spellings.LANGUAGES,
        "architectures": spellings.ARCHITECTURES,
        "architectureFamilies": list(spellings.ARCHITECTURE_FAMILIES),
        "operations": spellings.OPERATIONS,
    }
