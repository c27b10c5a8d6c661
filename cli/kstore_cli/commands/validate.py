import click

import kstore
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import session


@click.command("validate")
@options.paths_argument
@options.json_flag
def command(paths: tuple[str, ...], as_json: bool) -> None:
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
