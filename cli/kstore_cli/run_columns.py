"""Run rows as the columns of a table."""

from kstore.model.digests import short
from kstore.model.errors import abridge
from kstore.queries.rows import RunRow
from kstore_cli.listing import Columns, Listing

_WIDEST_NAME = 60


def evidence_text(row: RunRow) -> str:
    return f"{row.evidence or ''}{', disputed' if row.disputed else ''}"


RUN_COLUMNS: Columns[RunRow] = {
    "digest": lambda row: short(row.digest),
    "observed": lambda row: (row.observed_at or "")[:10],
    "value": lambda row: row.quantity,
    "rank": lambda row: str(row.rank or ""),
    "evidence": evidence_text,
    "group": lambda row: row.short_group,
    "kind": lambda row: "" if row.status else row.kind,
    "name": lambda row: abridge(row.name, _WIDEST_NAME),
    "not ranked": lambda row: " ".join(row.ineligible),
}


def show_runs(listing: Listing, rows: list[RunRow], empty: str) -> None:
    listing.show(RunRow, rows, RUN_COLUMNS, right=("value", "rank"), empty=empty)
