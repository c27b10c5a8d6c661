"""Finds which terms keep a query from finding anything."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kstore.rules.query import Term, parse_query, word_by_word
from kstore.storage.index.search import wants_runs
from kstore.storage.snapshot import Snapshot

_MOST_TERMS = 12
"""Each term costs a query of its own."""


class TermToDrop(NamedTuple):
    terms: tuple[str, ...]
    """This is one term, unless no single term is in the way."""
    matches: int
    """This says how many runs, or exact fits, the query finds without them."""


def terms_to_drop(view: Snapshot, given: Iterable[str], best: bool) -> list[TermToDrop]:
    """The smallest change comes first: the term without which the fewest match."""
    terms = word_by_word(parse_query(given))
    if not wants_runs(terms) or not 1 < len(terms) <= _MOST_TERMS:
        return []

    def count(kept: Sequence[Term]) -> int:
        if not best:
            return view.search.count_runs(kept)
        from kstore.queries.best import count_exact_fits

        return count_exact_fits(view, kept)

    each = [
        TermToDrop((term.spelling,), count([*terms[:at], *terms[at + 1 :]]))
        for at, term in enumerate(terms)
    ]
    if found := [drop for drop in each if drop.matches]:
        return sorted(found, key=lambda drop: drop.matches)
    # People put what matters most first, so each term is kept if those before it allow.
    kept, dropped, matches = list[Term](), [], 0
    for term in terms:
        if narrowed := count([*kept, term]):
            kept, matches = [*kept, term], narrowed
        else:
            dropped.append(term.spelling)
    return [TermToDrop(tuple(dropped), matches)] if kept else []
