import click

import kstore
from kstore.core.model.text import count
from kstore_cli import options
from kstore_cli.session import store
from kstore_cli.signed import report_signed


@click.command("relabel")
@click.argument("path", type=options.PATH)
@options.key_option
@options.json_flag
def command(path: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, choose the metadata that is shown for a digest.

    PATH holds manifests that the store has, with their spec unchanged and new metadata.

    \b
    Example:
      kstore export kind:BenchmarkProtocol | sed s/Illustrative/Example/ | \\
        kstore relabel - --key keys/root
    """
    signed = store().relabel(options.source(path), key=key)
    report_signed(signed, f"Relabelled {count(len(signed.subjects), 'manifest')}", as_json)
