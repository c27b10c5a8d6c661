"""Lists runs for `log` and `query`."""

from collections.abc import Iterable

from kstore.queries.leaderboard import record_holders
from kstore.queries.rows import RowMaker, RunRow, sql_limit
from kstore.rules.query import parse_query
from kstore.storage.index import search
from kstore.storage.index.groups import Group
from kstore.storage.snapshot import Snapshot


def newest_runs(view: Snapshot, group: Group | None, limit: int | None) -> list[RunRow]:
    group_ids = None
    if group is not None:
        failed = view.groups.unmeasured_beside(group)
        group_ids = [group.id] if failed is None else [group.id, failed.id]
    return RowMaker(view).rows(view.runs.newest(group_ids, sql_limit(limit)))


def newest_records(view: Snapshot, group: Group | None, limit: int | None) -> list[RunRow]:
    maker, holders = RowMaker(view), {}
    found: list[RunRow] = []
    # Newest first, so that a limit reads only the groups that it needs.
    for run in view.runs.newest(group and [group.id], -1):
        if len(found) == limit:
            break
        if run.group_id not in holders:
            holders[run.group_id] = {r.seq for r in record_holders(view, maker.group(run.group_id))}
        if run.seq in holders[run.group_id]:
            found.append(maker.row(run))
    return found


def matching_rows(view: Snapshot, terms: Iterable[str], limit: int | None) -> list[RunRow]:
    query = parse_query(terms)
    if search.wants_runs(query):
        return RowMaker(view).rows(view.search.matching_runs(query, sql_limit(limit)))
    found = view.search.matching_manifests(query, sql_limit(limit))
    shown = (view.objects.shown_variant(stored.digest) or stored for stored in found)
    return [RunRow(digest=o.digest, kind=o.kind, name=o.name or "") for o in shown]
