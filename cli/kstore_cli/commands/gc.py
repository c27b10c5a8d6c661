import click

from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store


@click.command("gc")
@click.option(
    "--remote", metavar="REMOTE", type=options.PATH, help="Clear a mirror's old unlisted packs."
)
@options.json_flag
def command(remote: str | None, as_json: bool) -> None:
    """Merge packs, and remove what crashes left behind.

    No object is ever dropped. Small packs also merge by themselves.

    \b
    Example:
      kstore gc
    """
    if remote is not None:
        _collect_remote(remote, as_json)
        return
    done = store().gc()
    if as_json:
        output.print_json(done)
        return
    removed = f"; removed {count(len(done.removed), 'leftover file')}" if done.removed else ""
    output.say(f"{count(done.packs_before, 'pack')} before, {done.packs_after:,} now{removed}.")
    output.say_all(
        f"Kept {path}, which is new or holds objects that the store lacks." for path in done.kept
    )


def _collect_remote(remote: str, as_json: bool) -> None:
    from kstore_cli.transfers import remote_collected_lines

    done = store().gc_remote(remote)
    if as_json:
        output.print_json(done)
    else:
        output.say_all(remote_collected_lines(done))
