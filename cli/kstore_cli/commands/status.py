import click

from kstore.core.model.text import count
from kstore.core.model.units import format_quantity
from kstore_cli import options, output
from kstore_cli.session import store


@click.command("status")
@options.json_flag
def command(as_json: bool) -> None:
    """Count what the store holds.

    The fingerprint is equal exactly when two stores hold the same objects.

    \b
    Example:
      kstore status
    """
    found = store().status()
    if as_json:
        output.print_json(found)
        return
    variants = f" (and {count(found.variants, 'further variant')})" if found.variants else ""
    output.say(
        f"store        {store().path}",
        f"manifests    {found.manifests:,}{variants}",
        f"runs         {found.runs:,} in {count(found.groups, 'group')}",
        f"statements   {found.statements:,}",
        f"blobs        {found.blobs:,}",
        f"roots        {found.roots:,}",
        f"size         {format_quantity(found.bytes, 'bytes')} in {count(found.packs, 'pack')}",
        f"fingerprint  {found.fingerprint}",
    )
    if found.partial:
        output.say("partial      only recent results are here; a plain `kstore pull` gets the rest")
