"""Finds the runs that `--matching` picks for a retraction or a purge."""

from collections.abc import Sequence

from kstore.model.errors import InputError, NotFoundError, abridge
from kstore.rules.query import parse_query
from kstore.storage.index.runs import IndexedRun
from kstore.storage.index.search import wants_runs
from kstore.storage.snapshot import Snapshot


def matching_runs(view: Snapshot, terms: Sequence[str]) -> list[IndexedRun]:
    """Gives the runs that match all terms, newest first. There is at least one."""
    # An unset shell variable leaves an empty term, which would widen the choice without a word.
    if not terms or not all(term.removeprefix("not:").strip() for term in terms):
        raise InputError("a term to match is empty; give one such as label:team=spam")
    query = parse_query(terms)
    if not wants_runs(query):
        raise InputError("only runs can be matched; leave out kind:")
    found = list(view.search.matching_runs(query, -1))
    if not found:
        raise NotFoundError(
            f"no run matches {abridge(' '.join(terms))!r}; try the terms with `kstore query`"
        )
    return found
