"""Commands that make a store and put manifests in it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore.core.storage.repository import STORE_FOLDER
from kstore_cli import options, output
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import session, store


@click.command("init")
@click.argument("directory", metavar="[DIR]", required=False, type=options.LOCATION)
@options.json_flag
def init_command(directory: str | None, as_json: bool) -> None:
    """Make a store.

    It goes in DIR, else where --store or KSTORE_DIR says, else in ./.kstore. A store that is
    already there is left as it is.

    \b
    Example:
      kstore init
    """
    with kstore.Store.init(directory or session().path or STORE_FOLDER) as store:
        if as_json:
            output.print_json({"path": store.path})
        else:
            output.say(f"The store is ready at {store.path}")


_MOST_NAMED = 5


@click.command("add")
@options.paths_argument
@click.option("--blob", is_flag=True, help="Store the files as raw samples or logs.")
@click.option("--submission", is_flag=True, help="Take only what `kstore submit` writes.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and store nothing.")
@options.json_flag
def add_command(
    paths: tuple[str, ...], blob: bool, submission: bool, dry_run: bool, as_json: bool
) -> None:
    """Store manifests, signed statements or blobs.

    A PATH is a file, a folder or - for standard input: JSON, JSON Lines or YAML, plain, .gz or
    .zst. It may hold manifests, {run, protocol, environment} records, a KernelIndex submission or
    catalog export, or a saved run page. If anything is refused, nothing is stored.

    Add a stranger's file with --submission, which takes nothing else and runs nothing.

    \b
    Example:
      kstore add fixtures/leaderboard
    """
    if blob and submission:
        raise click.UsageError("--blob and --submission contradict each other")
    add = store().add_blob if blob else partial(store().add, submission=submission)
    added = add(*options.sources(paths), dry_run=dry_run)
    if blob and as_json:
        counts = {"added": added.added, "existing": added.existing, "purged": added.purged}
        first = next(iter(added.digests), None)
        output.print_json({**counts, "digest": first, "digests": added.digests})
    elif as_json:
        output.print_json(added)
    else:
        output.say_all(added.digests if blob else _added_lines(added, dry_run))
    if added.purged:
        output.note(f"Left out {count(added.purged, 'object')} that a maintainer has purged.")
    _note_ignored(added.ignored_retractions, "withdrawn that a runner has measured", "retract")
    _note_ignored(added.ignored_supersessions, "superseding one that it lacks", "supersede")


def _note_ignored(runs: tuple[str, ...], marked: str, remedy: str) -> None:
    if runs:
        more = " and more, which --json lists" if len(runs) > _MOST_NAMED else ""
        output.note(
            f"The export marks {count(len(runs), 'run')} as {marked}: "
            f"{', '.join(map(short, runs[:_MOST_NAMED]))}{more}. That is ignored in ranks. "
            f"A maintainer makes it count with `kstore {remedy}`."
        )


def _added_lines(added: "kstore.Added", dry_run: bool) -> Iterator[str]:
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


@click.command("submit")
@click.argument("source", type=options.LOCATION)
@click.option("--like", required=True, metavar="RUN", help="Any run of the group to enter.")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    type=options.LOCATION,
    help="The file to write.",
)
@click.option("--name", help="The run's name. By default it is that of the source's file.")
@click.option("--author", help="Who gets the credit.")
@click.option("--license", help="The source's licence, such as MIT.")
@click.option("--language", help="The source's language, such as triton.")
@click.option("--config", multiple=True, metavar="KEY=VALUE", help="A setting. May be repeated.")
@options.json_flag
def submit_command(source: str, config: tuple[str, ...], as_json: bool, **stated: Any) -> None:
    """Write a file that asks for a source to be measured.

    It claims no value and needs no key. Send it to the leaderboard's maintainer, who takes it with
    `kstore add --submission`.

    \b
    Example:
      kstore submit fixtures/rmsnorm/kernels/quick.py --like rmsnorm-triton -o quick.json
    """
    from kstore.core.model.candidates import config_value

    settings = {}
    for key, has_value, text in (setting.partition("=") for setting in config):
        if not has_value or key in settings:
            raise click.UsageError(f"give {key} once, as --config {key}=VALUE")
        settings[key] = config_value(text)
    done = store().submit(source, config=settings, **stated)
    if as_json:
        output.print_json(done)
    else:
        output.say(f"Wrote {done.path}, which submits {done.name}. Send it to the maintainer.")


@click.command("template")
@options.rev_argument("run")
@click.option("--json", is_flag=True, expose_value=False, help="A template is always JSON.")
def template_command(run: str) -> None:
    """Print a run to fill in that will join RUN's group.

    Replace each FILL IN, then add the file. Until then `add` refuses it.

    \b
    Example:
      kstore template rmsnorm-triton > mine.json
    """
    output.print_json(store().template(run))


@click.command("validate")
@options.paths_argument
@options.json_flag
def validate_command(paths: tuple[str, ...], as_json: bool) -> None:
    """Check files as `add` would, without a store.

    Lists every error with its file, line and field, and exits 1 if there is one.

    \b
    Example:
      kstore validate fixtures/leaderboard
    """
    found = kstore.Store.validate(*options.sources(paths), workers=session().workers)
    if as_json:
        output.print_json(found)
    else:
        output.say_all(map(str, found.errors))
        output.say(f"{found.valid:,} valid, {count(len(found.errors), 'error')}.")
    if not found.ok:
        output.check_said_no()


_COLUMNS: Columns["kstore.Digested"] = {
    "digest": lambda row: row.digest,
    "kind": lambda row: row.kind,
    "name": lambda row: row.name or "",
}


@click.command("digest")
@options.paths_argument
@options.listing_options
def digest_command(paths: tuple[str, ...], listing: Listing) -> None:
    """Print the digests of manifests, without a store.

    \b
    Example:
      kstore digest fixtures/leaderboard
    """
    rows = kstore.Store.digest(*options.sources(paths), workers=session().workers)
    if listing.format == "table":
        # No header, as with sha256sum, so that a script can take the first word.
        output.say_all(
            "  ".join(cell(row) for cell in _COLUMNS.values()) for row in rows[: listing.limit]
        )
    else:
        listing.show(kstore.Digested, rows, _COLUMNS, empty="")


@click.command("canon")
@click.argument("path", type=options.PATH)
def canon_command(path: str) -> None:
    """Print any JSON as its RFC 8785 bytes, without a newline.

    \b
    Example:
      echo '{"b": 1.0, "a": 1e3}' | kstore canon -
    """
    output.write_bytes([kstore.Store.canon(options.source(path))])
