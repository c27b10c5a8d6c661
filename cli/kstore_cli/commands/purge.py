import sys
from collections.abc import Iterator, Sequence

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store

_MOST_LISTED = 20
_BEYOND_REACH = (
    "Push to each mirror, and build each site again, to remove them there too.\n"
    "A purge cannot reach other people's copies, bundles and backups, or the history of a git\n"
    "branch. A secret that was ever pushed has leaked: replace it."
)


@click.command("purge")
@options.rev_argument("revs", metavar="[REV]...", nargs=-1)
@click.option(
    "--matching", multiple=True, metavar="TERM", help="Purge the runs that match every TERM."
)
@click.option(
    "--containing", metavar="TEXT", help="Purge all that holds TEXT; - reads it from stdin."
)
@click.option(
    "--variant", "variants", multiple=True, metavar="ID", help="Purge one variant of a manifest."
)
@click.option("--keep-files", is_flag=True, help="Keep the logs and samples of purged runs.")
@click.option("--reason", metavar="TEXT", help="Why, for readers. It can never be purged.")
@click.option("--dry-run", is_flag=True, help="List what would go. Needs no key or reason.")
@options.optional_key_option
@options.json_flag
def command(
    revs: tuple[str, ...],
    matching: tuple[str, ...],
    containing: str | None,
    variants: tuple[str, ...],
    keep_files: bool,
    reason: str | None,
    dry_run: bool,
    key: "kstore.PrivateKey | None",
    as_json: bool,
) -> None:
    """As a root, remove objects for good.

    A manifest goes with all its variants, and with the files that no other manifest names. Every
    store that trusts the root removes them too, and none takes them back. To correct a result,
    use `kstore retract`, which keeps it readable.

    \b
    Example:
      kstore purge rmsnorm-fused --reason 'its log holds a token' --key keys/root
    """
    done = store().purge(
        revs,
        matching=matching,
        containing=sys.stdin.read().strip() if containing == "-" else containing,
        variants=variants,
        keep_files=keep_files,
        reason=reason,
        key=key,
        dry_run=dry_run,
    )
    if as_json:
        output.print_json(done)
    else:
        output.say_all(_lines(done))
    if done.statements:
        output.note(_BEYOND_REACH)
    if done.needs_seal:
        output.note("This store is sealed. Run `kstore seal` again before you push.")


def _lines(done: "kstore.Purge") -> Iterator[str]:
    signed = ", ".join(map(short, done.statements))
    total = count(len(done.objects), "object")
    if not done.objects:
        yield "There is nothing to purge" + ("." if done.kept else ": the store has none of that.")
    elif done.dry_run:
        yield f"Would purge {total}:"
    else:
        yield f"Purged {total} (statement {signed}):"
    yield from map(_item_line, done.objects)
    if done.kept:
        yield "These stay. If they hold what must go, purge them by digest:"
        yield from _first_few(list(map(_item_line, done.kept)))
    if done.effects:
        yield "This also changes what stays:"
        yield from _first_few([f"  {effect}" for effect in done.effects])


def _first_few(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:_MOST_LISTED]
    if len(lines) > _MOST_LISTED:
        yield f"  and {len(lines) - _MOST_LISTED:,} more, which --json lists"


def _item_line(item: "kstore.PurgeItem") -> str:
    variant = item.name and f"variant {short(item.id)}"
    cells = (short(item.digest), item.kind, item.name, item.why or variant)
    return "  " + "  ".join(filter(None, cells))
