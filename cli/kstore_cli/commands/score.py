from collections.abc import Callable

import click

import kstore
from kstore.core.model.errors import abridge
from kstore.core.model.text import count
from kstore.core.model.units import format_ratio
from kstore_cli import options, output
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import store


@click.command("score")
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@click.option("--baseline", metavar="REV", help="A revision or a contender to measure against.")
@options.listing_options
def command(terms: tuple[str, ...], baseline: str | None, listing: Listing) -> None:
    """Show each contender's standing over the matching groups.

    With a baseline, it adds the geometric mean of the speed-ups, and KernelBench's fast_p: the
    share of all attempted groups in which a contender is correct and more than p times faster.

    \b
    Example:
      kstore score op:rmsnorm --baseline rmsnorm-eager
    """
    from kstore.core.ranking.standings import Standing
    from kstore_cli.run_columns import note_terms_to_drop

    rows, columns = store().score(terms, baseline=baseline), _columns()
    listing.show(Standing, rows, columns, right=list(columns)[1:], empty="Nothing matches.")
    if not rows:
        note_terms_to_drop(store().terms_to_drop(terms), "run")
    if unmet := sum(row.passed - row.compared for row in rows if row.compared is not None):
        output.note(
            f"The baseline has no value for {count(unmet, 'result')}. They count as correct but "
            "not as faster, and a contender that never meets the baseline has no fast_p."
        )


def _columns() -> Columns["kstore.Standing"]:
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
