"""Makes the rows of the list of revisions."""

from collections.abc import Iterable, Iterator
from heapq import merge
from typing import NamedTuple

from kstore.model.instants import microseconds
from kstore.site import paths
from kstore.site.projects.index import ProjectIndex


class ListedRevision(NamedTuple):
    """It is all text that is ready to show. The list's script makes the same of what it finds."""

    short: str = ""
    subject: str = ""
    place: str = ""
    href: str = ""
    comparison: str = ""
    choice: str = ""
    outcome: str = ""
    tone: str = ""
    date: str = ""


def listed_revisions(indexes: Iterable[ProjectIndex]) -> list[ListedRevision]:
    """Lists the newest first. Each project keeps its own order, whatever its dates say."""
    merged = merge(*map(_rows, indexes), key=lambda found: found[0], reverse=True)
    return [row for _, row in merged]


def _rows(index: ProjectIndex) -> Iterator[tuple[int, ListedRevision]]:
    shorts, verdicts = index.short_names, {(own.base, own.head): own for own in index.verdicts}
    for line in reversed(index.revisions):
        base = {"base": line.base} if line.base else {}
        verdict = verdicts.get((line.base or "", line.id))
        row = ListedRevision(
            short=line.short,
            subject=line.subject,
            place=" · ".join(filter(None, (index.name, line.branches))),
            href=paths.comparison(index.name, **base, head=line.id),
            comparison=f"{shorts[line.base]} → {line.short}" if line.base else "Choose a base",
            choice=line.choice,
            outcome=verdict.summary.partition(":")[0] if verdict else "",
            tone=verdict.tone if verdict else "",
            date=line.time[:10],
        )
        yield microseconds(line.time), row
