"""Surveys a store for the search page: its groups in order, the filters and the latest records."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from kstore.model.instants import microseconds
from kstore.model.text import terminal_text
from kstore.rules.levels import LEVELS
from kstore.rules.spellings import OPERATIONS, words_in
from kstore.site import paths
from kstore.site.lines import MOST_RECORDS, GroupLine, GroupSummary, RecordLine
from kstore.site.paging import Pager
from kstore.site.search_index import SearchIndex

_GROUPS_A_PAGE = 500
_MOST_CHOICES = 150
_FACETS = {"product": "Hardware", "operation": "Operation", "source": "Source"}


class Overview:
    """It holds no snapshot, so it can outlive the read that made it."""

    most_groups, most_records = 20, MOST_RECORDS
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
        """These are the suites' names, by the terms that find their runs."""
        self.latest_records = heapq.nlargest(
            MOST_RECORDS,
            (record for summary in found for record in summary.records),
            lambda record: microseconds(f"{record.date}T{record.time}"),
        )
        self.search_index = SearchIndex(found)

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
