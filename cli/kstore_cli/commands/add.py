from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

import kstore
from kstore.model.digests import short
from kstore.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store

if TYPE_CHECKING:
    from kstore.queries.placement import Placement

_MOST_DIFFERENCES = 8


@click.command("add")
@options.paths_argument
@click.option("--blob", is_flag=True, help="Store the files as raw samples or logs.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and store nothing.")
@options.json_flag
def command(paths: tuple[str, ...], blob: bool, dry_run: bool, as_json: bool) -> None:
    """Store manifests, signed statements or blobs.

    A PATH is a file, a folder or - for standard input: JSON, JSON Lines or YAML, plain, .gz or
    .zst. It may hold manifests, {run, protocol, environment} records, a KernelIndex submission or
    catalog export, or a saved run page. If anything is refused, nothing is stored.

    \b
    Example:
      kstore add fixtures/leaderboard
    """
    if blob:
        added = store().add_blob(*options.sources(paths), dry_run=dry_run)
        counts = {"added": added.added, "existing": added.existing}
        if as_json:
            output.print_json({**counts, "digest": added.digests[0], "digests": added.digests})
        else:
            output.say_all(added.digests)
        return
    added = store().add(*options.sources(paths), dry_run=dry_run)
    if as_json:
        output.print_json(added)
    else:
        output.say_all(_summary(added, dry_run))


def _summary(added: "kstore.Added", dry_run: bool) -> Iterator[str]:
    notices = f", and {count(added.sources, 'credit notice')}" if added.sources else ""
    verb = "Would add" if dry_run else "Added"
    yield f"{verb} {added.added:,}{notices}; {added.existing:,} already stored."
    if added.variants:
        yield (
            f"{count(added.variants, 'manifest')} had a known digest with other metadata. Each "
            "variant is kept, and the first is shown unless `kstore relabel` prefers another."
        )
    for placement in added.placements:
        yield from _placement(placement)


def _placement(placement: "Placement") -> Iterator[str]:
    from kstore.queries.standing_text import distance_to, reason_text

    run, leader = placement.run, placement.leader
    if run.rank is None:
        place = "not ranked: " + ", and ".join(map(reason_text, run.ineligible))
    else:
        group = f"{'the new ' if placement.opens_group else ''}group {run.short_group}"
        place = f"{run.quantity}, rank {run.rank} of {placement.ranked} in {group}"
        place += f", {distance_to(run, leader)}" if leader and run.rank > 1 else ""
    yield f"  {short(run.digest)}  {run.name}: {place}"
    if placement.nearest_group:
        nearest = short(placement.nearest_group.rpartition("/")[2])
        yield f"    The nearest group, {nearest}, differs in:"
        yield from (f"      {line}" for line in placement.differences[:_MOST_DIFFERENCES])
        if len(placement.differences) > _MOST_DIFFERENCES:
            yield f"      and {len(placement.differences) - _MOST_DIFFERENCES} more"
