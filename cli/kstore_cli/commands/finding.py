"""Commands that list, rank and export runs."""

import sys
from collections.abc import Callable
from typing import Any

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.errors import abridge
from kstore.core.model.text import count
from kstore.core.model.units import format_quantity, format_ratio
from kstore_cli import options, output
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import store


@click.command("log")
@options.rev_argument("group", required=False)
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@options.of_question("log")
@options.listing_options
def log_command(group: str | None, terms: tuple[str, ...], records: bool, listing: Listing) -> None:
    """List runs or records, newest first.

    GROUP is a comparison key or its start, a ref, or any run in the group. A TERM is one of
    `query`. A record is listed with the value that it beat.

    \b
    Example:
      kstore log --records op:rmsnorm since:2026-05-01
    """
    from kstore_cli.run_columns import show_records, show_runs

    rows = store().log(group, terms, records=records, limit=listing.rows_wanted)
    empty = (
        "Nothing matches." if group else "No runs. Add some with `kstore add` or `kstore import`."
    )
    (show_records if records else show_runs)(listing, rows, empty)


@click.command("query")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@options.listing_options
def query_command(terms: tuple[str, ...], listing: Listing) -> None:
    """List the runs that match all terms, newest first.

    \b
    A term is a plain word, or one of:
      gpu:B200  op:rmsnorm  source:sol-execbench  label:worker=x
      status:passed  status:failed  evidence:verified  disputed:true
      since:2026-07-01  until:2026-07-31  latency:<1ms  metric:latency
      dtype:bf16  shape:2048x4096  tokens=2048  arch:sm_100  lang:triton
      license:mit  model:llama2-70b  project:codec  revision:ID  not:TERM
      tokens>=1024  ttft_ms:p99<=500 (bounds on an axis or a serving metric)
      kind:ExecutionEnvironment (for manifests that are not runs)

    Values match whole words, in any case.

    \b
    Example:
      kstore query op:rmsnorm 'latency:<1ms'
    """
    from kstore_cli.run_columns import note_terms_to_drop, show_runs

    rows = store().query(terms, limit=listing.rows_wanted)
    show_runs(listing, rows, "Nothing matches.", total=lambda: store().count(terms))
    if not rows and listing.limit != 0 and listing.format == "table":
        note_terms_to_drop(store().terms_to_drop(terms), "run")


@click.command("rank")
@options.rev_argument("group")
@options.of_question("rank")
@options.listing_options
def rank_command(group: str, listing: Listing, **asked: Any) -> None:
    """Show a group's leaderboard, then the runs that cannot rank.

    GROUP is a comparison key or its start, a ref, or any run in the group. A BOUND such as
    'ttft_ms:p99<=500' is met by a measured value, or else by a limit that the workload enforces.

    \b
    Example:
      kstore rank rmsnorm-triton --require verified
    """
    rows = store().rank(group, limit=listing.rows_wanted, **asked)
    if listing.format == "table" and rows:
        output.say(_group_heading(store().describe(group), rows[0]), "")
    right = ("rank", "value", "claimed", "vs best", *(rows[0].metrics if rows else ()))
    empty = "No run can rank. Without --pareto, each is listed with its reason."
    listing.show(kstore.RunRow, rows, _rank_columns(rows), right=right, empty=empty)
    if asked["pareto"] and rows:
        _note_metrics_left_out(rows[0])


def _group_heading(facts: "kstore.GroupFacts", first: "kstore.RunRow") -> str:
    measure = first.metric and f"{first.statistic} {first.metric}"
    direction = first.better and f"{first.better} is better"
    parts = (facts.heading, facts.harness, measure, direction, f"group {first.short_group}")
    return " · ".join(filter(None, parts))


def _note_metrics_left_out(row: "kstore.RunRow") -> None:
    from kstore.core.model.direction import direction

    metrics = row.metrics.items()
    if names := [name for name, (_, unit) in metrics if not direction(name.split(":")[0], unit)]:
        output.note(f"The frontier leaves out what has no known direction: {', '.join(names)}.")


def _rank_columns(rows: list["kstore.RunRow"]) -> Columns["kstore.RunRow"]:
    from kstore_cli.run_columns import RUN_COLUMNS

    # A tie is ordered by evidence first, so the first row need not have the best value.
    first = [row for row in rows if row.rank == 1]
    first.sort(key=lambda row: (row.ranked_value or 0) * (1 if row.better == "higher" else -1))
    best = {row.unit: row.ranked_value for row in first}

    def against_best(row: "kstore.RunRow") -> str:
        value, leading = row.ranked_value, best.get(row.unit)
        return format_ratio(value / leading) if row.rank and value and leading else ""

    def measured(name: str) -> Callable[["kstore.RunRow"], str]:
        return lambda row: format_quantity(*row.metrics[name])

    others = [n for row in rows[:1] for n in row.metrics if n != f"{row.metric}:{row.statistic}"]
    return {
        "rank": lambda row: str(row.rank or "-"),
        **{title: RUN_COLUMNS[title] for title in ("value", "claimed")},
        "vs best": against_best,
        **{name: measured(name) for name in others},
        "name": RUN_COLUMNS["name"],
        "digest": lambda row: short(row.digest),
        **{title: RUN_COLUMNS[title] for title in ("evidence", "observed", "not ranked")},
        "measured by": lambda row: row.witnessed,
        "configuration": lambda row: row.configuration or "",
    }


@click.command("best")
@click.argument("terms", metavar="TERM...", nargs=-1, required=True)
@options.of_question("best")
@options.listing_options
def best_command(terms: tuple[str, ...], listing: Listing, **asked: Any) -> None:
    """Find the best run for an operation, size, dtype and GPU.

    It shows the leader of each group that fits exactly, or else the near fits with what differs.
    Values of different groups are not ranked against each other. A TERM is a plain word or number,
    or any term of `query`. A BOUND is one like 'ttft_ms:p99<=500'.

    \b
    Example:
      kstore best rmsnorm 4096 bf16 H100
    """
    from kstore_cli.leaders import FIRST_ROWS, show_leaders, show_sweeps
    from kstore_cli.run_columns import note_terms_to_drop

    is_cut = listing == Listing("table", None) and asked["over"] is None
    rows = store().best(terms, limit=FIRST_ROWS if is_cut else listing.limit, **asked)
    if asked["over"] is None:
        show_leaders(listing, rows)
    else:
        show_sweeps(listing, rows, asked["over"])
    if not rows and listing.limit != 0:
        note_terms_to_drop(store().terms_to_drop(terms, asked["where"], best=True), "exact fit")
    elif rows and all(row.match == "near" for row in rows):
        in_the_way = dict.fromkeys(" and ".join(row.unmet_terms) for row in rows if row.unmet_terms)
        advice = f" Drop or change {', or '.join(in_the_way)}." if in_the_way else ""
        output.note(f"No group fits exactly.{advice}")


@click.command("score")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@options.of_question("score")
@options.listing_options
def score_command(terms: tuple[str, ...], baseline: str | None, listing: Listing) -> None:
    """Show each contender's standing over the matching groups.

    With a baseline, it adds the geometric mean of the speed-ups, and KernelBench's fast_p: the
    share of all attempted groups in which a contender is correct and more than p times faster.

    \b
    Example:
      kstore score op:rmsnorm --baseline rmsnorm-eager
    """
    from kstore.core.ranking.standings import Standing
    from kstore_cli.run_columns import note_terms_to_drop

    rows, columns = store().score(terms, baseline=baseline, checkout="."), _score_columns()
    listing.show(Standing, rows, columns, right=list(columns)[1:], empty="Nothing matches.")
    if not rows:
        note_terms_to_drop(store().terms_to_drop(terms), "run")
    if unmet := sum(row.passed - row.compared for row in rows if row.compared is not None):
        output.note(
            f"The baseline has no value for {count(unmet, 'result')}. They count as correct but "
            "not as faster, and a contender that never meets the baseline has no fast_p."
        )


def _score_columns() -> Columns["kstore.Standing"]:
    from kstore.core.ranking.standings import SPEED_UPS

    def share(p: int) -> Callable[["kstore.Standing"], str]:
        return lambda row: f"{row.fast_p[str(p)]:.1%}" if row.fast_p else ""

    return {
        "contender": lambda row: abridge(row.contender, 60),
        "groups": lambda row: f"{row.groups:,}",
        "passed": lambda row: f"{row.passed:,}",
        "wins": lambda row: f"{row.wins:,}",
        "unopposed": lambda row: f"{row.unopposed:,}" if row.unopposed else "",
        "geomean": lambda row: format_ratio(row.geomean) if row.geomean else "",
        **{f"fast_{p}": share(p) for p in SPEED_UPS},
    }


@click.command("export")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@click.option(
    "--format",
    "layout",
    type=click.Choice(("jsonl", "parquet", "csv")),
    help="By default it follows the name of the FILE, and is otherwise jsonl.",
)
@click.option("-o", "--output", "path", metavar="FILE", type=options.PATH, default="-")
def export_command(terms: tuple[str, ...], layout: str | None, path: str) -> None:
    """Write manifests that `add` reads back, or a table of runs.

    With the terms of `query`, it takes only the matching runs. JSON Lines has them with all that
    they refer to, while Parquet and CSV have one flat row a run. Signed statements and blobs
    travel with `bundle`.

    \b
    Example:
      kstore export op:rmsnorm > rmsnorm.jsonl
      kstore export --format csv --output runs.csv
    """
    if path != "-":
        layout = store().export_to(path, terms, format=layout, checkout=".")
    elif layout == "parquet" and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal; name a file with --output")
    else:
        write = output.write_bytes if layout == "parquet" else output.write_lines
        write(store().export(terms, format=layout or "jsonl", checkout="."))
    if terms and not store().query(terms, limit=1):
        from kstore_cli.run_columns import note_terms_to_drop

        output.note("Nothing matches.")
        note_terms_to_drop(store().terms_to_drop(terms), "run")
    if layout in (None, "jsonl") and store().has_statements_or_blobs():
        output.note(
            "Signed statements and blobs are not exported. `kstore bundle` carries them too."
        )
