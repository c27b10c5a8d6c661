import click

import kstore
from kstore.core.storage.repository import STORE_FOLDER
from kstore_cli import options, output
from kstore_cli.session import session


@click.command("init")
@click.argument("directory", metavar="[DIR]", required=False, type=options.LOCATION)
@options.json_flag
def command(directory: str | None, as_json: bool) -> None:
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
