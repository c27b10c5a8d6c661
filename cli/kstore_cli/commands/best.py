from collections.abc import Iterator

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.errors import abridge
from kstore.core.model.units import format_ratio
from kstore_cli import options, output
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import store

_WIDEST = 44
_OFTEN_SHARED = ("dtypes", "gpu", "licence", "evidence")


@click.command("best")
@click.argument("terms", metavar="TERM...", nargs=-1, required=True)
@options.listing_options
def command(terms: tuple[str, ...], listing: Listing) -> None:
    """Find the best run for an operation, size, dtype and GPU.

    It shows the leader of each group that fits: exact fits first, then near ones with what
    differs. Values of different groups are not ranked against each other. A TERM is a plain word
    or number, or any term of `query`.

    \b
    Example:
      kstore best rmsnorm 4096 bf16 H100
    """
    from kstore.core.queries.best import BestRow
    from kstore_cli.run_columns import note_terms_to_drop

    rows = store().best(terms, limit=listing.rows_wanted)
    columns = dict(_columns())
    if listing.format == "table" and len(rows) > 1:
        # What all rows share is said once, which keeps the table narrow.
        shared = [title for title in _OFTEN_SHARED if len(set(map(columns[title], rows))) == 1]
        told = [f"{title} {text}" for title in shared if (text := columns.pop(title)(rows[0]))]
        output.say_all([f"In all rows: {' · '.join(told)}", ""] if told else [])
    listing.show(BestRow, rows, columns, right=("value", "lead"), empty="Nothing matches.")
    if rows and listing.format == "table":
        output.say_all(_first_fit(rows[0]))
    if not rows and listing.limit != 0:
        note_terms_to_drop(store().terms_to_drop(terms, best=True), "exact fit")
    elif rows and rows[0].match == "near":
        in_the_way = dict.fromkeys(" and ".join(row.unmet_terms) for row in rows if row.unmet_terms)
        advice = f" Drop or change {', or '.join(in_the_way)}." if in_the_way else ""
        output.note(f"No group fits exactly.{advice}")


def _columns() -> Columns["kstore.BestRow"]:
    from kstore_cli.run_columns import evidence_text

    return {
        "fit": lambda row: row.match,
        "value": lambda row: row.quantity,
        "lead": lambda row: "tied" if row.tied else format_ratio(row.lead) if row.lead else "",
        "digest": lambda row: short(row.digest),
        "operation": lambda row: abridge(row.title, _WIDEST),
        "sizes": lambda row: row.sizes,
        "dtypes": lambda row: " ".join(row.dtypes),
        "gpu": lambda row: row.hardware,
        "by": lambda row: abridge(_who(row), _WIDEST),
        "licence": lambda row: row.license or "unknown",
        "evidence": evidence_text,
        "group": lambda row: row.distinction,
        "differs": lambda row: "; ".join(row.differences),
    }


def _who(row: "kstore.BestRow") -> str:
    """A title often repeats the operation, which has a column of its own."""
    repeats = row.authors and row.authors in row.contender
    return row.authors if repeats else " · ".join(filter(None, (row.authors, row.contender)))


def _first_fit(row: "kstore.BestRow") -> Iterator[str]:
    yield ""
    yield f"{short(row.digest)} is {row.contender}."
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in row.shapes.items())
    facts = [("shapes", shapes), *(("install", recipe) for recipe in row.install)]
    for label, text in (*facts, ("link", row.url), ("data", row.data_license)):
        if text:
            yield f"  {label:7}  {text}"
    yield "`kstore show DIGEST` tells all about a run, and `kstore rank DIGEST` lists its rivals."
