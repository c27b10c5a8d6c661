"""The front page's search index: scripts, because a page on file:// may not fetch data."""

import json
from collections.abc import Iterable, Iterator, Sequence

from kstore.site.lines import GroupLine, GroupSummary, RecordLine

_PART_BYTES = 880_000
"""With the front page, its stylesheet and its script, one part stays under 1 MB."""


def search_parts(summaries: Iterable[GroupSummary]) -> Iterator[str]:
    part = _Part()
    for summary in summaries:
        part.add([summary.line, *summary.records])
        if part.size > _PART_BYTES:
            yield part.script()
            part = _Part()
    if part.size:
        yield part.script()


class _Part:
    """A line is a list of positions in `texts`, so that a text is sent once."""

    def __init__(self) -> None:
        self.size = 0
        self._texts: dict[str, int] = {}
        self._groups: list[str] = []

    def add(self, lines: Sequence[tuple[str, ...]]) -> None:
        self._groups.append(_json([[self._position(text) for text in line] for line in lines]))
        self.size += len(self._groups[-1]) + 1

    def script(self) -> str:
        return (
            f"kstoreSearchPart = {{groupFields: {_json(GroupLine._fields)},"
            f" recordFields: {_json(RecordLine._fields)},\n"
            f"groups: [{','.join(self._groups)}],\ntexts: {_json(list(self._texts))}}};\n"
        )

    def _position(self, text: str) -> int:
        if text not in self._texts:
            self._texts[text] = len(self._texts)
            self.size += len(_json(text)) + 1
        return self._texts[text]


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
