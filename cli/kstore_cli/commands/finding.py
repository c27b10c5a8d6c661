"""Commands that list, rank and export runs."""

import sys
from collections.abc import Callable, Iterator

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
@click.option("--records", is_flag=True, help="Only runs that were their group's best.")
@options.listing_options
def log_command(group: str | None, records: bool, listing: Listing) -> None:
    """List runs, newest first.

    GROUP is a comparison key or its start, a ref, or any run in the group.

    \b
    Example:
      kstore log rmsnorm-triton --records
    """
    from kstore_cli.run_columns import show_runs

    rows = store().log(group, records=records, limit=listing.rows_wanted)
    show_runs(listing, rows, empty="No runs. Add some with `kstore add` or `kstore import`.")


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
      kind:ExecutionEnvironment (for manifests that are not runs)

    Values match whole words, in any case.

    \b
    Example:
      kstore query op:rmsnorm 'latency:<1ms'
    """
    from kstore_cli.run_columns import note_terms_to_drop, show_runs

    rows = store().query(terms, limit=listing.rows_wanted)
    show_runs(listing, rows, empty="Nothing matches.")
    if not rows and listing.limit != 0 and listing.format == "table":
        note_terms_to_drop(store().terms_to_drop(terms), "run")


@click.command("rank")
@options.rev_argument("group")
@click.option("--require", type=options.LEVEL, help="Rank only runs of at least this level.")
@click.option("--metric", metavar="NAME[:STATISTIC]", help="Which metric ranks a serving group.")
@click.option(
    "--where", metavar="BOUND", multiple=True, help="Rank only serving runs within this bound."
)
@click.option("--pareto", is_flag=True, help="Only the serving runs that no other run beats.")
@options.listing_options
def rank_command(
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
        output.say(_group_heading(store().describe(group), rows[0]), "")
    right = ("rank", "value", "claimed", "vs best", *(rows[0].metrics if rows else ()))
    empty = "No run can rank. Without --pareto, each is listed with its reason."
    listing.show(kstore.RunRow, rows, _rank_columns(rows), right=right, empty=empty)
    if pareto and rows:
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


_WIDEST = 44
_OFTEN_SHARED = ("dtypes", "gpu", "licence", "evidence", "measured by")


@click.command("best")
@click.argument("terms", metavar="TERM...", nargs=-1, required=True)
@options.listing_options
def best_command(terms: tuple[str, ...], listing: Listing) -> None:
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
    columns = dict(_best_columns())
    if listing.format == "table" and len(rows) > 1:
        # What all rows share is said once, which keeps the table narrow.
        shared = [title for title in _OFTEN_SHARED if len(set(map(columns[title], rows))) == 1]
        told = [f"{title} {text}" for title in shared if (text := columns.pop(title)(rows[0]))]
        output.say_all([f"In all rows: {' · '.join(told)}", ""] if told else [])
    listing.show(
        BestRow, rows, columns, right=("value", "claimed", "lead"), empty="Nothing matches."
    )
    if rows and listing.format == "table":
        output.say_all(_first_fit(rows[0]))
    if not rows and listing.limit != 0:
        note_terms_to_drop(store().terms_to_drop(terms, best=True), "exact fit")
    elif rows and rows[0].match == "near":
        in_the_way = dict.fromkeys(" and ".join(row.unmet_terms) for row in rows if row.unmet_terms)
        advice = f" Drop or change {', or '.join(in_the_way)}." if in_the_way else ""
        output.note(f"No group fits exactly.{advice}")


def _best_columns() -> Columns["kstore.BestRow"]:
    from kstore_cli.run_columns import evidence_text

    return {
        "fit": lambda row: row.match,
        "value": lambda row: row.quantity,
        "claimed": lambda row: row.claimed_quantity,
        "lead": lambda row: "tied" if row.tied else format_ratio(row.lead) if row.lead else "",
        "digest": lambda row: short(row.digest),
        "operation": lambda row: abridge(row.title, _WIDEST),
        "sizes": lambda row: row.sizes,
        "dtypes": lambda row: " ".join(row.dtypes),
        "gpu": lambda row: row.hardware,
        "by": lambda row: abridge(_who(row), _WIDEST),
        "licence": lambda row: row.license or "unknown",
        "evidence": evidence_text,
        "measured by": lambda row: row.witnessed,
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


@click.command("score")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@click.option("--baseline", metavar="REV", help="A revision or a contender to measure against.")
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
