import click

from kstore.core.model.text import count
from kstore_cli import options, output, transfers
from kstore_cli.session import store


@click.command("push")
@transfers.remote_argument
@transfers.dry_run_flag
@options.json_flag
def command(remote: str | None, dry_run: bool, as_json: bool) -> None:
    """Give a mirror what it lacks, or make a new mirror.

    REMOTE is a name (by default origin), a folder, s3://bucket/prefix, git+URL, or the URL of
    `kstore serve`, for which KSTORE_TOKEN holds TOKEN@HOST[:PORT]. Any number of pushes can run at
    once. A push also removes from the mirror what this store's roots have purged.

    \b
    Example:
      kstore push ../mirror
    """
    pushed = store().push(remote, dry_run=dry_run)
    if as_json:
        output.print_json(pushed)
    elif pushed.objects or pushed.created:
        verb = "Would push" if dry_run else "Pushed"
        target = f"a new mirror at {pushed.remote}" if pushed.created else pushed.remote
        output.say(f"{verb} {transfers.amount(pushed.objects, pushed.bytes)} to {target}")
    else:
        output.say(f"{pushed.remote} has everything already")
    if pushed.purged and not as_json:
        output.say(f"Removed {count(pushed.purged, 'purged object')} from it")
    for warning in pushed.warnings:
        output.note(f"warning: {pushed.remote}: {warning}")
