from collections.abc import Callable

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.units import format_quantity, format_ratio
from kstore_cli import options, output
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import store


@click.command("rank")
@options.rev_argument("group")
@click.option("--require", type=options.LEVEL, help="Rank only runs of at least this level.")
@click.option("--metric", metavar="NAME[:STATISTIC]", help="Which metric ranks a serving group.")
@click.option(
    "--where", metavar="BOUND", multiple=True, help="Rank only serving runs within this bound."
)
@click.option("--pareto", is_flag=True, help="Only the serving runs that no other run beats.")
@options.listing_options
def command(
    group: str,
    require: str | None,
    metric: str | None,
    where: tuple[str, ...],
    pareto: bool,
    listing: Listing,
) -> None:
    """Show a group's leaderboard, then the runs that cannot rank.

    GROUP is a comparison key or its start, a ref, or any run in the group. A BOUND such as
    'ttft_ms:p99<=500' is met by a measured value, or else by a limit that the workload enforces.

    \b
    Example:
      kstore rank rmsnorm-triton --require verified
    """
    rows = store().rank(
        group, require=require, metric=metric, where=where, pareto=pareto, limit=listing.rows_wanted
    )
    if listing.format == "table" and rows:
        output.say(_heading(store().describe(group), rows[0]), "")
    right = ("rank", "value", "vs best", *(rows[0].metrics if rows else ()))
    empty = "No run can rank. Without --pareto, each is listed with its reason."
    listing.show(kstore.RunRow, rows, _columns(rows), right=right, empty=empty)
    if pareto and rows:
        _note_metrics_left_out(rows[0])


def _heading(facts: "kstore.GroupFacts", first: "kstore.RunRow") -> str:
    measure = first.metric and f"{first.statistic} {first.metric}"
    direction = first.better and f"{first.better} is better"
    parts = (facts.heading, facts.harness, measure, direction, f"group {first.short_group}")
    return " · ".join(filter(None, parts))


def _note_metrics_left_out(row: "kstore.RunRow") -> None:
    from kstore.core.model.direction import direction

    metrics = row.metrics.items()
    if names := [name for name, (_, unit) in metrics if not direction(name.split(":")[0], unit)]:
        output.note(f"The frontier leaves out what has no known direction: {', '.join(names)}.")


def _columns(rows: list["kstore.RunRow"]) -> Columns["kstore.RunRow"]:
    from kstore_cli.run_columns import RUN_COLUMNS

    # A tie is ordered by evidence and age, so the first row need not have the best value.
    first = [row for row in rows if row.rank == 1]
    first.sort(key=lambda row: (row.value or 0) * (1 if row.better == "higher" else -1))
    best = {row.unit: row.value for row in first}

    def against_best(row: "kstore.RunRow") -> str:
        leading = best.get(row.unit)
        return format_ratio(row.value / leading) if row.rank and row.value and leading else ""

    def measured(name: str) -> Callable[["kstore.RunRow"], str]:
        return lambda row: format_quantity(*row.metrics[name])

    others = [n for row in rows[:1] for n in row.metrics if n != f"{row.metric}:{row.statistic}"]
    return {
        "rank": lambda row: str(row.rank or "-"),
        "value": RUN_COLUMNS["value"],
        "vs best": against_best,
        **{name: measured(name) for name in others},
        "name": RUN_COLUMNS["name"],
        "digest": lambda row: short(row.digest),
        **{title: RUN_COLUMNS[title] for title in ("evidence", "observed", "not ranked")},
        "configuration": lambda row: row.configuration or "",
    }
