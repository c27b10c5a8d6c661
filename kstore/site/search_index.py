"""Makes the files that the search page loads: the groups in parts, and the digests."""

from collections.abc import Iterator, Sequence

from kstore.model.digests import DIGEST_PREFIX
from kstore.rules import spellings
from kstore.site import paths
from kstore.site.files import Page, data_file
from kstore.site.lines import GroupLine, GroupSummary, RecordLine

_PART_BYTES = 700_000


class SearchIndex:
    def __init__(self, summaries: Sequence[GroupSummary]) -> None:
        self.files: dict[str, Page] = {}
        parts = [self._add(part) for part in _parts(summaries)]
        digests = {start: self._add(own) for start, own in _digests(summaries).items()}
        self.path = self._add({"parts": parts, "digests": digests, **_spellings()})
        """This file names the others, and has the spellings that `best` knows."""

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
