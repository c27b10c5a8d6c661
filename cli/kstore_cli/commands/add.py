from collections.abc import Iterator

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store

_MOST_NAMED = 5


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
    added = (store().add_blob if blob else store().add)(*options.sources(paths), dry_run=dry_run)
    if blob and as_json:
        counts = {"added": added.added, "existing": added.existing, "purged": added.purged}
        first = next(iter(added.digests), None)
        output.print_json({**counts, "digest": first, "digests": added.digests})
    elif as_json:
        output.print_json(added)
    else:
        output.say_all(added.digests if blob else _summary(added, dry_run))
    if added.purged:
        output.note(f"Left out {count(added.purged, 'object')} that a maintainer has purged.")
    _note_ignored(added.ignored_retractions, "retracted", "retract")
    _note_ignored(added.ignored_supersessions, "superseding another", "supersede")


def _note_ignored(runs: tuple[str, ...], marked: str, remedy: str) -> None:
    if runs:
        more = " and more, which --json lists" if len(runs) > _MOST_NAMED else ""
        output.note(
            f"The export marks {count(len(runs), 'run')} as {marked}: "
            f"{', '.join(map(short, runs[:_MOST_NAMED]))}{more}. That is ignored in ranks, since "
            f"an export is not signed. A maintainer makes it count with `kstore {remedy}`."
        )


def _summary(added: "kstore.Added", dry_run: bool) -> Iterator[str]:
    from kstore_cli.run_columns import placement_lines

    notices = f", and {count(added.sources, 'credit notice')}" if added.sources else ""
    verb = "Would add" if dry_run else "Added"
    yield f"{verb} {added.added:,}{notices}; {added.existing:,} already stored."
    if added.variants:
        yield (
            f"{count(added.variants, 'manifest')} had a known digest with other metadata. Each "
            "variant is kept, and the first is shown unless `kstore relabel` prefers another."
        )
    for placement in added.placements:
        yield from placement_lines(placement)
