"""Commands that show one object, or the store as a whole."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore.core.model.units import format_quantity
from kstore.core.system.disk import reading
from kstore_cli import options, output
from kstore_cli.listing import Listing
from kstore_cli.session import store


@click.command("show")
@options.rev_argument("rev")
@options.json_flag
def show_command(rev: str, as_json: bool) -> None:
    """Show a run, or any other object.

    REV is a ref, a digest or its start, or a name. Where a run shares its name, the run wins, and
    Kind/name picks another.

    \b
    Example:
      kstore show rmsnorm-triton
    """
    dossier = store().show(rev)
    if as_json:
        output.print_json(dossier)
    else:
        from kstore_cli.dossier_lines import dossier_lines

        output.say_all(dossier_lines(dossier))


@click.command("cat")
@options.rev_argument("rev")
def cat_command(rev: str) -> None:
    """Print the exact bytes that were hashed.

    For a manifest they leave out the metadata, which `show --json` has.

    \b
    Example:
      kstore cat rmsnorm-triton | sha256sum
    """
    output.write_bytes(store().cat_chunks(rev))


@click.command("source")
@options.rev_argument("run")
@click.option(
    "-o", "--output", "path", metavar="FILE", type=options.LOCATION, help="Write to FILE."
)
def source_command(run: str, path: str | None) -> None:
    """Print the source that a run measured.

    If the store lacks it, the command gives the run's link to it, and exits 2.

    \b
    Example:
      kstore submit fixtures/rmsnorm/kernels/quick.py --like rmsnorm-triton -o quick.json
      kstore add --submission quick.json
      kstore source quick
    """
    code = store().source(run)
    if path is not None:
        with reading(path):
            Path(path).write_bytes(code)
    elif sys.stdout.isatty():
        output.say_all(_shown_lines(code.decode(errors="backslashreplace")))
    else:
        output.write_bytes([code])


def _shown_lines(code: str) -> list[str]:
    """Splits code for `say`, which keeps a stranger's control characters from the terminal."""
    return code.replace("\r\n", "\n").expandtabs().removesuffix("\n").split("\n") if code else []


@click.command("diff")
@options.rev_argument("left", metavar="REV")
@options.rev_argument("right", metavar="REV")
@options.of_question("diff")
@options.json_flag
def diff_command(left: str, right: str, source: bool, as_json: bool) -> None:
    """Show how two manifests differ.

    For two runs it gives the ratio of the second to the first, or why they cannot be compared.

    \b
    Example:
      kstore diff rmsnorm-eager rmsnorm-triton
    """
    if source:
        patch = store().diff(left, right, source=True)
        if as_json:
            output.print_json({"diff": patch})
        elif sys.stdout.isatty():
            output.say_all(_shown_lines(patch))
        else:
            output.write_bytes([patch.encode()])
        return
    found = store().diff(left, right)
    if as_json:
        output.print_json(found)
    else:
        output.say_all(_lines(found))


def _lines(found: "kstore.Diff") -> Iterator[str]:
    for sign, row in (("-", found.left), ("+", found.right)):
        yield f"{sign} {short(row.digest)}  {row.name}  {row.quantity}".rstrip()
    yield ""
    if found.comparable:
        ratio = "" if found.ratio is None else f": the second is {found.ratio:.4g}× the first"
        direction = f" ({found.left.better} is better)" if found.left.better else ""
        yield output.styled(f"Comparable{ratio}{direction}", bold=True)
    elif found.left.status or found.right.status:
        yield output.styled("Not comparable", bold=True)
        yield from (f"  {reason}" for reason in found.reasons)
    yield output.styled(
        "Fields that differ" if found.differences else "No field differs", bold=True
    )
    yield from (f"  {difference}" for difference in found.differences)


@click.command("status")
@options.json_flag
def status_command(as_json: bool) -> None:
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


@click.command("refs")
@click.argument("prefix", default="")
@options.listing_options
def refs_command(prefix: str, listing: Listing) -> None:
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


@click.command("completion")
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish")))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, names and digests.

    \b
    Example:
      kstore completion bash > kstore.bash    # source this in ~/.bashrc
    """
    from click import shell_completion as shells

    completer = {
        "bash": shells.BashComplete,
        "zsh": shells.ZshComplete,
        "fish": shells.FishComplete,
    }
    script = completer[shell](
        context.find_root().command, {}, "kstore", "_KSTORE_COMPLETE"
    ).source()
    output.write_bytes([script.encode()])
