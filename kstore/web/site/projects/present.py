"""Chooses and orders a dashboard's changes, so that it leads with what is worse now."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from kstore.bench.series.verdicts import Verdict
from kstore.core.model.revisions import is_whole_commit
from kstore.web.site.projects.index import ChangeLine, Value

_MOST_CHANGES = 300
_WORSE = (Verdict.REGRESSED, Verdict.FAILED)
_LINKED_DIGITS = 12


def present_first(
    fresh: Sequence[ChangeLine],
    lasting: Sequence[ChangeLine],
    change_points: Sequence[ChangeLine],
    newest_value: Callable[[str], Value],
    positions: Mapping[str, int],
) -> list[ChangeLine]:
    """Lists what is worse now, then what else has lasted, and last what is past.

    `fresh` changes are too new to have lasted, and are left out once a later result undoes them.
    Each series' `change_points` are oldest first. Only its last one can still be current.
    A `lasting` slowdown stands for the change points in its range, by the revisions' `positions`.
    """

    def current(changes: Iterable[ChangeLine]) -> list[ChangeLine]:
        return [c._replace(is_current=True) for c in changes if c.holds_at(newest_value(c.key))]

    fresh, lasting = current(fresh), current(lasting)
    told = {
        c.key: range(positions.get(c.previous, 0) + 1, positions.get(c.revision, 0) + 1)
        for c in lasting
    }
    change_points = [c for c in change_points if positions[c.revision] not in told.get(c.key, ())]
    lasted = [*lasting, *current({change.key: change for change in change_points}.values())]
    sections = (
        [change for change in fresh if change.verdict in _WORSE],
        [change for change in lasted if change.verdict in _WORSE],
        [change for change in lasted if change.verdict not in _WORSE],
        [change for change in fresh if change.verdict not in _WORSE],
        change_points,
    )
    found: dict[tuple[str, str], ChangeLine] = {}
    for section in sections:
        for change in sorted(section, key=lambda change: -change.size):
            found.setdefault((change.key, change.revision), change)
    return list(found.values())[:_MOST_CHANGES]


def linked(changes: Iterable[ChangeLine], repository: str) -> Iterator[ChangeLine]:
    """Gives each change the address of its commit, or of its range of commits."""
    for change in changes:
        old, new = change.previous[:_LINKED_DIGITS], change.revision[:_LINKED_DIGITS]
        if not (repository and all(map(is_whole_commit, (change.previous, change.revision)))):
            link = ""
        elif ".." not in change.place:
            link = commit_url(repository) + new
        elif _is_bitbucket(repository):
            link = f"{repository}/branches/compare/{new}%0D{old}"
        else:
            link = f"{repository}/compare/{old}...{new}"
        yield change._replace(link=link)


def commit_url(repository: str) -> str:
    """Gives the address that a commit's id completes."""
    return repository and f"{repository}/{'commits' if _is_bitbucket(repository) else 'commit'}/"


def _is_bitbucket(repository: str) -> bool:
    return "//bitbucket.org/" in repository
