"""Commands that move objects between stores and mirrors."""

from collections.abc import Iterator, Sequence

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count, shell_line
from kstore_cli import options, output, transfers
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import session, store

_REMOTE_COLUMNS: Columns["kstore.Remote"] = {
    "name": lambda remote: remote.name,
    "url": lambda remote: remote.url,
    "pulls": lambda remote: "sealed" if remote.sealed else "",
}


@click.group("remote")
def remote_command() -> None:
    """Name the mirrors that you pull from and push to.

    URL is a store's folder, http(s)://..., s3://bucket/prefix or a bundle file.
    """


@remote_command.command()
@click.argument("name")
@click.argument("url", type=options.LOCATION)
@click.option("--sealed", is_flag=True, help="Demand a seal at every pull.")
@options.json_flag
def add(name: str, url: str, sealed: bool, as_json: bool) -> None:
    """Give a mirror a name. `origin` is the default for pull and push.

    \b
    Example:
      kstore remote add backup ../backup
    """
    _report_remote(store().remote_add(name, url, sealed=sealed), "Added", as_json)


@remote_command.command("list")
@options.listing_options
def list_remotes(listing: Listing) -> None:
    """List the remotes.

    \b
    Example:
      kstore remote list
    """
    empty = "There is no remote. Add one with `kstore remote add NAME URL`."
    listing.show(kstore.Remote, store().remote_list(), _REMOTE_COLUMNS, empty=empty)


@remote_command.command()
@click.argument("name")
@options.json_flag
def remove(name: str, as_json: bool) -> None:
    """Forget a remote, its newest head and its demand for seals.

    A mirror without a name is given by its URL, or by a path with a slash. No object is removed.

    \b
    Example:
      kstore remote remove backup
    """
    _report_remote(store().remote_remove(name), "Removed", as_json)


def _report_remote(remote: "kstore.Remote", verb: str, as_json: bool) -> None:
    if as_json:
        output.print_json(remote)
    else:
        output.say(f"{verb} the remote {remote.name}: {remote.url}")


_MOST_KEYS_LISTED = 10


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
def clone_command(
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
        checkout=".",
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
    for key in keys[:_MOST_KEYS_LISTED]:
        signed = ", ".join(count(number, name) for name, number in key.signed.items())
        yield f"  {key.fingerprint} signed {signed}"
        pinning = ["kstore", "--store", directory, "trust", "root", key.public_key]
        yield f"    {shell_line(pinning)}"
    if len(keys) > _MOST_KEYS_LISTED:
        yield f"  and {len(keys) - _MOST_KEYS_LISTED:,} more"


@click.command("pull")
@transfers.remote_argument
@transfers.sealed_flag
@transfers.recent_option
@transfers.project_option
@transfers.dry_run_flag
@options.json_flag
def pull_command(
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
    pulled = store().pull(
        remote, sealed=sealed, dry_run=dry_run, recent=recent, project=project, checkout="."
    )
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


@click.command("push")
@transfers.remote_argument
@click.option("--all", "to_all", is_flag=True, help="Push to every remote, even if one fails.")
@transfers.dry_run_flag
@options.json_flag
def push_command(remote: str | None, to_all: bool, dry_run: bool, as_json: bool) -> None:
    """Give a mirror what it lacks, or make a new mirror.

    REMOTE is a name (by default origin), a folder, s3://bucket/prefix, git+URL, or the URL of
    `kstore serve`, for which KSTORE_TOKEN holds TOKEN@HOST[:PORT]. Any number of pushes can run at
    once. A push also removes from the mirror what this store's roots have purged.

    \b
    Example:
      kstore push ../mirror
    """
    if to_all and remote is not None:
        raise click.UsageError("give either REMOTE or --all")
    if not to_all:
        pushed = store().push(remote, dry_run=dry_run)
        _report_pushes([pushed], pushed if as_json else None)
        return
    try:
        pushes = store().push_all(dry_run=dry_run)
    except kstore.IncompletePushError as error:
        _report_pushes(error.pushed, error.pushed if as_json else None)
        raise
    _report_pushes(pushes, pushes if as_json else None)


def _report_pushes(pushes: "Sequence[kstore.Pushed]", json: object) -> None:
    if json is not None:
        output.print_json(json)
    for pushed in pushes:
        if json is None:
            output.say_all(_pushed_lines(pushed))
        for warning in pushed.warnings:
            output.note(f"warning: {pushed.remote}: {warning}")


def _pushed_lines(pushed: "kstore.Pushed") -> Iterator[str]:
    if pushed.objects or pushed.created:
        verb = "Would push" if pushed.dry_run else "Pushed"
        target = f"a new mirror at {pushed.remote}" if pushed.created else pushed.remote
        yield f"{verb} {transfers.amount(pushed.objects, pushed.bytes)} to {target}"
    else:
        yield f"{pushed.remote} has everything already"
    if pushed.purged:
        yield f"Removed {count(pushed.purged, 'purged object')} from it"


@click.command("bundle")
@click.argument("file", type=options.LOCATION)
@click.argument("terms", metavar="[TERM...]", nargs=-1)
@options.json_flag
def bundle_command(file: str, terms: tuple[str, ...], as_json: bool) -> None:
    """Write one file to clone or pull from, for an air gap.

    With TERMs, as for `kstore query`, it holds the matching runs and all that they need to verify:
    what they refer to, their blobs, statements and reruns, and all grants and revocations.

    \b
    Example:
      kstore bundle passed.bundle status:passed
    """
    bundled = store().bundle(file, terms)
    if as_json:
        output.print_json(bundled)
    else:
        output.say(f"Bundled {transfers.amount(bundled.objects, bundled.bytes)} in {file}")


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
def seal_command(expires: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root or a sealer, sign for all that the store holds.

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
