"""Lists runs and records, for `log` and `query`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby, islice

import attrs

from kstore.core.model.digests import HASH_BYTES, digest_text
from kstore.core.model.errors import AmbiguousError, InputError
from kstore.core.model.terms import Term, parse_query, wants_runs
from kstore.core.queries.names import resolve_group
from kstore.core.ranking import ranks
from kstore.core.ranking.leaderboard import record_holders
from kstore.core.ranking.rows import RankTables, RowMaker, RunRow, sql_limit
from kstore.core.storage.index.runs import Group
from kstore.core.storage.repository import Repository
from kstore.core.storage.snapshot import Snapshot

_PAGE_BYTES = 2000 * HASH_BYTES


@attrs.frozen(kw_only=True)
class RecordRow(RunRow):
    """A run that was better than every earlier run of its group."""

    previous: float | None
    """The value that it beat, or None if it was the first of its kind to rank."""


def log(view: Snapshot, words: Sequence[str], records: bool, limit: int | None) -> list[RunRow]:
    """Lists runs or records, newest first. The first word may name a group, and the rest are terms.

    A group's runs include the failures beside it.
    """
    group = _group_named(view, words)
    query = parse_query(words[group is not None :])
    if not wants_runs(query):
        raise InputError("log lists runs; `kstore query` lists manifests of other kinds")
    if records:
        rows = _records(view, group, query)
        return list(islice(rows, None if limit is None else sql_limit(limit)))
    groups = group and [g.id for g in (group, view.groups.unmeasured_beside(group)) if g]
    if query:
        runs = view.search.matching_runs(query, sql_limit(limit), groups)
    else:
        runs = view.runs.newest(groups, sql_limit(limit))
    return list(map(RowMaker(view).row, runs))


def _group_named(view: Snapshot, words: Sequence[str]) -> Group | None:
    """Finds the group that the first word names. If it names none, it is a term."""
    try:
        return resolve_group(view, words[0]) if words else None
    except AmbiguousError:
        raise
    except InputError:
        query = parse_query(words[:1])
        is_plain = all(term.filter == "text" for term in query)
        if is_plain and not view.search.finds_runs(query):
            raise
        return None


def _records(view: Snapshot, group: Group | None, query: list[Term]) -> Iterator[RecordRow]:
    """Reads a group only when one of its runs comes up, so that a limit saves the work."""
    maker = RowMaker(view)
    # A record dates from when runners measured it, which may be long after it was claimed.
    query = [t._replace(filter="dated") if t.filter == "observed" else t for t in query]
    members = view.search.matching_members(query) if query else None

    @cache
    def beaten_in(group_id: int) -> dict[int, float | None]:
        group, found = maker.group(group_id), dict[int, float | None]()
        for unit, same_unit in groupby(record_holders(view, group), lambda run: run.unit):
            holders = list(same_unit)
            values = ranks.beaten(holders, group.better(unit))
            found.update(zip((run.seq for run in holders), values, strict=True))
        return found

    for run in view.runs.latest_dated(group.id if group else None):
        matches = members is None or run.seq in members.get(run.group_id, ())
        if matches and run.seq in (beaten := beaten_in(run.group_id)):
            yield RecordRow(**attrs.asdict(maker.row(run), recurse=False), previous=beaten[run.seq])


def count_matches(view: Snapshot, terms: Iterable[str]) -> int:
    """Counts the rows that `matching_rows` has without a limit."""
    query = parse_query(terms)
    if wants_runs(query):
        return view.search.count_runs(query)
    return len(view.search.matching_manifests(query, -1))


def matching_rows(view: Snapshot, terms: Iterable[str], limit: int | None) -> list[RunRow]:
    """Lists the runs, or other manifests, that match a query's terms."""
    query = parse_query(terms)
    if wants_runs(query):
        return list(map(RowMaker(view).row, view.search.matching_runs(query, sql_limit(limit))))
    found = view.search.matching_manifests(query, sql_limit(limit))
    shown = (view.objects.shown_edition(stored.digest) or stored for stored in found)
    return [RunRow(digest=o.digest, kind=o.kind, name=o.name or "") for o in shown]


def paged_rows(repository: Repository, terms: Sequence[str]) -> Iterator[RunRow]:
    """Gives `matching_rows` a page at a time, so that memory stays small.

    The runs are those that match now. Each rank is that of the moment when its page is made.
    """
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
        rows = [maker.row(run) for run in map(view.runs.with_digest, wanted) if run]
        maker.limit_memory()
        return rows

    for start in range(0, len(digests), _PAGE_BYTES):
        yield from repository.read(partial(page, start))
