"""The front page's view of a store: its groups in order, the filters and the latest records."""

import heapq
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from kstore.model.instants import microseconds
from kstore.rules.levels import LEVELS
from kstore.site import paths
from kstore.site.lines import MOST_RECORDS, GroupLine, GroupSummary, RecordLine
from kstore.site.paging import Pager
from kstore.site.search_index import search_parts

_GROUPS_A_PAGE = 500
_MOST_CHOICES = 150
_FACETS = ("hardware", "operation", "source")


class Overview:
    """Holds no snapshot, so it can outlive the read that made it."""

    most_groups, most_records = 20, MOST_RECORDS
    blank_group, blank_record = GroupLine(), RecordLine()

    def __init__(self, summaries: Iterable[GroupSummary]) -> None:
        self._summaries = sorted(summaries, key=lambda s: (-s.runs, s.line[1:], s.line.href))
        self.groups = [summary.line for summary in self._summaries]
        self.run_count = sum(summary.runs for summary in self._summaries)
        self.record_count = sum(summary.record_count for summary in self._summaries)

    def latest_records(self) -> list[RecordLine]:
        records = (record for summary in self._summaries for record in summary.records)
        return heapq.nlargest(MOST_RECORDS, records, lambda r: microseconds(f"{r.date}T{r.time}"))

    def facets(self) -> dict[str, list[str]]:
        """The choices of each filter that has any. The search box finds the rarest values."""
        found = {}
        for facet in _FACETS:
            counts = Counter(getattr(line, facet) for line in self.groups)
            choices = [value for value, _ in counts.most_common(_MOST_CHOICES) if value]
            if choices:
                found[facet] = sorted(choices, key=str.casefold)
        return {**found, "evidence": list(LEVELS[1:])}

    def pager(self, number: int) -> Pager:
        return Pager(number, _GROUPS_A_PAGE, len(self.groups), paths.group_list)

    @cached_property
    def search_parts(self) -> list[str]:
        return list(search_parts(self._summaries))
