"""A group and its records as the lines that listings show."""

import re
from typing import NamedTuple

from kstore.model.errors import abridge
from kstore.model.text import terminal_text
from kstore.rules.levels import LEVELS
from kstore.site import paths
from kstore.site.board import Board

MOST_RECORDS = 12
_SEARCHABLE_RUNS = 300
_MOST_WORDS = 600
_LONGEST_TEXT = 160
_WORD = re.compile(r"[^\W_]+")


class GroupLine(NamedTuple):
    """All text, ready to show: the template and the script both copy it into the same row."""

    href: str = ""
    title: str = ""
    detail: str = ""
    operation: str = ""
    hardware: str = ""
    source: str = ""
    measure: str = ""
    best: str = ""
    leader: str = ""
    evidence: str = ""
    disputed: str = ""
    reached: str = ""
    """The levels that some ranked run reaches."""
    runs: str = ""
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
    runs: int
    record_count: int


def summarise(board: Board) -> GroupSummary:
    caption, leader = board.caption, board.leader
    title, hardware = _brief(caption.title), _brief(caption.hardware)
    strongest = max((row.evidence.strength for row in board.ranked if row.evidence), default=0)
    line = GroupLine(
        href=paths.group(board.group.ref),
        title=title,
        detail=_brief(caption.detail),
        operation=_brief(caption.operation),
        hardware=hardware,
        source=_brief(caption.source),
        measure=caption.measure,
        best=leader.quantity if leader else "",
        leader=_brief(board.contender(leader).who) if leader else "",
        evidence=str(leader.evidence) if leader else "",
        disputed="disputed" if leader and leader.disputed else "",
        reached=" ".join(LEVELS[: strongest + 1]),
        runs=f"{len(board.members):,}",
        words=_words(board, besides=title),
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
    return GroupSummary(line, records, len(board.members), len(board.record_rows))


def _words(board: Board, besides: str) -> str:
    """Of the workload's name, and the names and authors of the first runs."""
    rows = board.rows[:_SEARCHABLE_RUNS]
    names = [rows[0].benchmark or "", *(f"{r.name} {board.contender(r).authors}" for r in rows)]
    known = set(_WORD.findall(besides.lower()))
    words = dict.fromkeys(_WORD.findall(" ".join(names).lower()))
    return " ".join([word for word in words if word not in known][:_MOST_WORDS])


def _brief(text: str) -> str:
    return abridge(terminal_text(text), _LONGEST_TEXT)
