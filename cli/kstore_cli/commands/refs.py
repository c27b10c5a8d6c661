import click

import kstore
from kstore.core.model.digests import short
from kstore_cli import options
from kstore_cli.listing import Listing
from kstore_cli.session import store


@click.command("refs")
@click.argument("prefix", default="")
@options.listing_options
def command(prefix: str, listing: Listing) -> None:
    """List named refs and groups' refs.

    A group's ref resolves to a hash of its members, so two stores see at a glance whether the
    group agrees.

    \b
    Example:
      kstore refs groups/
    """
    columns = {"target": _target, "name": lambda ref: ref.name}
    listing.show(kstore.Ref, store().refs(prefix), columns, empty="No refs.")


def _target(ref: "kstore.Ref") -> str:
    if ref.target is not None:
        return short(ref.target)
    return "diverged: " + " or ".join(short(target or "deleted") for target in ref.candidates)
