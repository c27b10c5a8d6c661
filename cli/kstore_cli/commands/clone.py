from collections.abc import Iterator

import click

import kstore
from kstore.core.model.text import count, shell_line
from kstore_cli import options, output, transfers
from kstore_cli.session import session

_MOST_LISTED = 10


@click.command("clone")
@click.argument("remote", type=options.LOCATION)
@click.argument("directory", metavar="DIR", type=options.LOCATION)
@click.option(
    "--trust",
    metavar="PUBKEY",
    multiple=True,
    type=options.PATH,
    help="Pin this key as a root. May be repeated.",
)
@transfers.sealed_flag
@transfers.recent_option
@transfers.project_option
@options.json_flag
def command(
    remote: str,
    directory: str,
    trust: tuple[str, ...],
    sealed: bool,
    recent: int | None,
    project: str | None,
    as_json: bool,
) -> None:
    """Make DIR a store that holds all of a mirror.

    REMOTE is a store's folder, http(s)://..., s3://bucket/prefix, git+URL or a bundle file, and
    becomes `origin`. If a clone is cut off, `kstore --store DIR pull` finishes it.

    \b
    Example:
      kstore clone .kstore ../copy
    """
    workers, progress = session().workers, session().progress
    with kstore.Store.clone(
        remote,
        directory,
        trust=trust,
        sealed=sealed,
        recent=recent,
        project=project,
        workers=workers,
        progress=progress,
    ) as store:
        pulled, keys = store.cloned, store.untrusted_keys()
    assert pulled is not None
    if as_json:
        output.print_json({**kstore.as_json(pulled), "path": store.path, "untrustedKeys": keys})
    else:
        output.say(f"Cloned {transfers.amount(pulled.objects, pulled.bytes)} into {directory}")
        output.say_all(_untrusted_lines(keys, directory))
    transfers.note_left_out(pulled)


def _untrusted_lines(keys: "list[kstore.UntrustedKey]", directory: str) -> Iterator[str]:
    if keys:
        yield "These keys are untrusted here, so what they signed has no effect."
        yield "Check a fingerprint with its owner, not with the mirror, before you pin it."
    for key in keys[:_MOST_LISTED]:
        signed = ", ".join(count(number, name) for name, number in key.signed.items())
        yield f"  {key.fingerprint} signed {signed}"
        pinning = ["kstore", "--store", directory, "trust", "root", key.public_key]
        yield f"    {shell_line(pinning)}"
    if len(keys) > _MOST_LISTED:
        yield f"  and {len(keys) - _MOST_LISTED:,} more"
