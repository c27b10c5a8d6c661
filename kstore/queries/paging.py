"""Makes a query's rows a page at a time, so that memory stays small."""

from collections.abc import Iterator, Sequence
from functools import partial

from kstore.model.digests import HASH_BYTES, digest_text
from kstore.queries.listings import matching_rows
from kstore.queries.rows import RankTables, RowMaker, RunRow
from kstore.rules.query import parse_query
from kstore.storage.index.search import wants_runs
from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot

_PAGE_BYTES = 2000 * HASH_BYTES


def paged_rows(repository: Repository, terms: Sequence[str]) -> Iterator[RunRow]:
    """The runs are those that match now. Each rank is that of the moment when its page is made."""
    query = parse_query(terms)
    if not wants_runs(query):
        return iter(repository.read(lambda view: matching_rows(view, terms, None)))

    def find(view: Snapshot) -> bytearray:
        # Pages go by digest, since an index that is rebuilt meanwhile has other numbers.
        digests = bytearray()
        for digest in view.search.matching_digests(query):
            digests += digest
        return digests

    return _pages(repository, repository.read(find))


def _pages(repository: Repository, digests: bytearray) -> Iterator[RunRow]:
    ranks_at: dict[object, RankTables] = {}

    def page(start: int, view: Snapshot) -> list[RunRow]:
        state = (view.head, view.roots)
        if state not in ranks_at:
            ranks_at.clear()
        maker = RowMaker(view, tables=ranks_at.setdefault(state, {}))
        starts = range(start, min(start + _PAGE_BYTES, len(digests)), HASH_BYTES)
        wanted = (digest_text(bytes(digests[at : at + HASH_BYTES])) for at in starts)
        rows = maker.rows(filter(None, map(view.runs.with_digest, wanted)))
        maker.limit_memory()
        return rows

    for start in range(0, len(digests), _PAGE_BYTES):
        yield from repository.read(partial(page, start))
