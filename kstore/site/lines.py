"""Makes the lines that listings show of a group and its records, and what search finds them by."""

from collections.abc import Iterator
from typing import NamedTuple

from kstore.model.digests import digest_text
from kstore.model.errors import abridge
from kstore.model.text import terminal_text
from kstore.rules import spellings
from kstore.rules.contenders import language_of, license_of, project_of, revision_fields
from kstore.rules.levels import LEVELS
from kstore.rules.spellings import words_in
from kstore.rules.workloads import comparable, dtypes_in, spell_shape
from kstore.site import paths
from kstore.site.board import Board
from kstore.site.captions import Contender
from kstore.site.rendering import sort_key

MOST_RECORDS = 12
_SEARCHABLE_RUNS = 300
_MOST_WORDS = 1000
_MOST_SIZES = 200
_LONGEST_TEXT = 160


class GroupLine(NamedTuple):
    """It is all text that is ready to show: the template and the script copy it into one row."""

    href: str = ""
    title: str = ""
    detail: str = ""
    hardware: str = ""
    source: str = ""
    measure: str = ""
    best: str = ""
    leader: str = ""
    evidence: str = ""
    disputed: str = ""
    runs: str = ""
    value: str = ""
    """This is the best result as a number to sort by."""
    operation: str = ""
    product: str = ""
    """This and `operation` are the filters' choices, in which one thing has one name."""
    reached: str = ""
    """These are the levels that some ranked run reaches."""
    dtypes: str = ""
    architectures: str = ""
    axes: str = ""
    """This has each axis with all its values, as in `m=1,2 n=8`."""
    shapes: str = ""
    languages: str = ""
    licenses: str = ""
    words: str = ""
    """These are further words to find it by."""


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
    """These are the digests of the group, and of the manifests that its runs refer to."""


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
        disputed="disputed" if leader and leader.disputed else "",
        runs=f"{len(members):,}",
        value=sort_key(leader.value, leader.unit) if leader else "",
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
            *(row.observed_at or "").split("T"),
        )
        for row, contender, gain in board.latest_records(MOST_RECORDS)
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
