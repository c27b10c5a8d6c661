from collections.abc import Iterator

import click

import kstore
from kstore.core.model.digests import short
from kstore_cli import options, output
from kstore_cli.session import store


@click.command("diff")
@options.rev_argument("left", metavar="REV")
@options.rev_argument("right", metavar="REV")
@options.json_flag
def command(left: str, right: str, as_json: bool) -> None:
    """Show how two manifests differ.

    For two runs it gives the ratio of the second to the first, or why they cannot be compared.

    \b
    Example:
      kstore diff rmsnorm-eager rmsnorm-triton
    """
    found = store().diff(left, right)
    if as_json:
        output.print_json(found)
    else:
        output.say_all(_lines(found))


def _lines(found: "kstore.Diff") -> Iterator[str]:
    for sign, row in (("-", found.left), ("+", found.right)):
        yield f"{sign} {short(row.digest)}  {row.name}  {row.quantity}".rstrip()
    yield ""
    if found.comparable:
        ratio = "" if found.ratio is None else f": the second is {found.ratio:.4g}× the first"
        direction = f" ({found.left.better} is better)" if found.left.better else ""
        yield output.styled(f"Comparable{ratio}{direction}", bold=True)
    elif found.left.status or found.right.status:
        yield output.styled("Not comparable", bold=True)
        yield from (f"  {reason}" for reason in found.reasons)
    yield output.styled(
        "Fields that differ" if found.differences else "No field differs", bold=True
    )
    yield from (f"  {difference}" for difference in found.differences)
