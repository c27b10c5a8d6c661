import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store


@click.command("seal")
@click.option(
    "--expires",
    default="30d",
    show_default=True,
    metavar="DURATION",
    help="How long the seal lasts: a number and s, m, h, d, w or y.",
)
@options.key_option
@options.json_flag
def command(expires: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, sign for all that the store holds.

    Readers who use --sealed get exactly these objects from any mirror. Seal again after changes,
    and before the seal expires; then push.

    \b
    Example:
      kstore seal --key keys/root --expires 7d
    """
    sealed = store().seal(key, expires=expires)
    if as_json:
        output.print_json(sealed)
    else:
        covered = count(sealed.objects, "more object" if sealed.previous else "object")
        output.say(f"Sealed {covered} until {sealed.expires_at} (statement {short(sealed.digest)})")
