from typing import Any

import click

import kstore
from kstore_cli import output
from kstore_cli.comparisons import Report, judging_options, report_options
from kstore_cli.measuring import MeasuringCommand, measuring_options, measuring_store


@click.command("bench", cls=MeasuringCommand)
@click.argument("sides", metavar="[BASE [HEAD]]", nargs=-1)
@measuring_options
@click.option("--base-branch", metavar="NAME", help="The branch whose merge base is BASE.")
@judging_options
@report_options
def command(
    sides: tuple[str, ...], gates: tuple[str, ...], no_keep: bool, report: Report, **settings: Any
) -> None:
    """Measure two git revisions in pairs, and judge HEAD.

    HEAD is the working tree by default, and BASE its merge base. Each is checked out elsewhere
    and built once. COMMAND then runs in both, in random order, until every benchmark is decided.
    It prints any format that `import` reads, or writes it to {out}.

    \b
    Example:
      kstore bench --together -- go test -run '^$' -bench .
      kstore bench v1.2 --build make --time -- ./codec big.bin
    """
    if len(sides) > 2:
        raise click.UsageError("give at most two revisions, and the command after `--`")
    with measuring_store() as (store, is_users):
        try:
            comparison = store.bench(*sides, keep=is_users and not no_keep, **settings)
        except kstore.BenchInterrupted as interrupted:
            report.show(interrupted.comparison)
            raise
    report.show(comparison)
    if gates and comparison.fails(*gates):
        output.check_said_no()
