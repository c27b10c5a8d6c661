import click

from kstore_cli import options, output, transfers
from kstore_cli.session import store


@click.command("pull")
@transfers.remote_argument
@transfers.sealed_flag
@transfers.recent_option
@transfers.project_option
@transfers.dry_run_flag
@options.json_flag
def command(
    remote: str | None,
    sealed: bool,
    recent: int | None,
    project: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Add what a mirror has and this store lacks.

    REMOTE is a name (by default origin), a store's folder, http(s)://..., s3://bucket/prefix,
    git+URL or a bundle file. Every object is checked. If some are refused, the rest are kept, and
    the exit code is 3.

    \b
    Example:
      kstore pull ../mirror
    """
    pulled = store().pull(remote, sealed=sealed, dry_run=dry_run, recent=recent, project=project)
    if as_json:
        output.print_json(pulled)
    elif pulled.objects:
        verb = "Would pull" if dry_run else "Pulled"
        output.say(f"{verb} {transfers.amount(pulled.objects, pulled.bytes)} from {pulled.remote}")
    elif pulled.partial:
        output.say(f"Already has the recent results of {pulled.remote}")
    else:
        output.say(f"Already up to date with {pulled.remote}")
    transfers.note_left_out(pulled)
