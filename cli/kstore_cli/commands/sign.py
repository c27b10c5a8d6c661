import click

import kstore
from kstore.core.model.text import count
from kstore_cli import options
from kstore_cli.session import store
from kstore_cli.signed import report_signed


@click.command("sign")
@options.rev_argument("runs", metavar="RUN...", nargs=-1, required=True)
@options.key_option
@options.json_flag
def command(runs: tuple[str, ...], key: "kstore.PrivateKey", as_json: bool) -> None:
    """Say "I executed these runs".

    A granted runner's key makes them verified.

    \b
    Example:
      kstore sign rmsnorm-eager --key keys/runner
    """
    signed = store().sign(runs, key=key)
    report_signed(signed, f"Signed {count(len(signed.subjects), 'run')}", as_json)
