"""Commands that check, repair, tidy and purge a store."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store

_MOST_ABSENT_LISTED = 5
_BEFORE_REPAIR = "Restore from a mirror with `kstore verify --repair --from REMOTE`."
_AFTER_REPAIR = "Repair --from a mirror that has the objects, or give them up with --accept-loss."


@click.command("verify")
@options.rev_argument("run", required=False)
@click.option("--quick", is_flag=True, help="Check only the hashes.")
@options.of_question("verify")
@click.option("--repair", is_flag=True, help="Replace damaged packs, and rebuild a lost head.")
@click.option(
    "--from", "remote", metavar="REMOTE", type=options.PATH, help="Where a repair gets objects."
)
@click.option(
    "--accept-loss", is_flag=True, help="Let a repair give up the objects that it cannot recover."
)
@click.option(
    "--remote",
    "mirror",
    metavar="REMOTE",
    type=options.PATH,
    help="Check this mirror instead. With --repair, mend it from this store.",
)
@options.json_flag
def verify_command(
    run: str | None,
    quick: bool,
    require: str | None,
    repair: bool,
    remote: str | None,
    accept_loss: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Check the store, a mirror, or one run's chain of evidence.

    Checks checksums, digests, canonical form, schemas, signatures and the index, and exits 1 if
    anything is damaged. A reference to an absent manifest is incomplete, which is not damage.

    \b
    Example:
      kstore verify
    """
    found: kstore.Verification | kstore.RunVerification | kstore.RemoteVerification
    lines: Iterable[str]
    if run is None and require:
        raise click.UsageError("--require applies to one run; name the run")
    if not repair and (remote is not None or accept_loss):
        raise click.UsageError("--from and --accept-loss belong to a repair; add --repair")
    if mirror is not None:
        from kstore_cli.transfers import remote_verification_lines

        if run is not None or quick or remote is not None:
            raise click.UsageError("--remote checks a whole mirror: no RUN, --quick or --from")
        found = store().verify_remote(mirror, repair=repair, accept_loss=accept_loss)
        lines = remote_verification_lines(found)
    elif repair:
        if run is not None or quick:
            raise click.UsageError("--repair checks the whole store in full: no RUN, no --quick")
        found = store().verify(repair=True, remote=remote, accept_loss=accept_loss)
        lines = chain(_repair_lines(found.repaired), _store_lines(found, _AFTER_REPAIR))
    elif run is None:
        found = store().verify(quick=quick)
        lines = _store_lines(found, _BEFORE_REPAIR, with_roots=not quick)
    else:
        from kstore_cli.dossier_lines import run_lines

        found = store().verify(run, require=require)
        lines = run_lines(found)
    if as_json:
        output.print_json(found)
    else:
        output.say_all(lines)
    if not found.ok:
        output.check_said_no()


def _repair_lines(repaired: "kstore.Repaired") -> Iterator[str]:
    if repaired.head_rebuilt:
        yield "Rebuilt the head from the packs."
    if repaired.packs:
        yield f"Replaced {count(repaired.packs, 'damaged pack')}."
    if repaired.fetched:
        yield f"Fetched {count(repaired.fetched, 'object')}."
    if repaired.adopted:
        yield f"Adopted {count(repaired.adopted, 'object')} from packs that the head did not list."
    yield from repaired.unrecovered
    yield from (f"Kept the damaged file as {place}." for place in repaired.set_aside)


def _store_lines(
    found: "kstore.Verification", advice: str, with_roots: bool = True
) -> Iterator[str]:
    yield from found.problems
    if found.index_rebuilt:
        yield "The index disagreed with the packs, and was rebuilt."
    if found.incomplete:
        absent_manifests = count(len(found.incomplete), "absent manifest")
        yield f"Incomplete, not damaged: runs refer to {absent_manifests}."
        for absent in found.incomplete[:_MOST_ABSENT_LISTED]:
            yield f"  {short(absent.digest)}  {absent.field} of {count(absent.runs, 'run')}"
        if len(found.incomplete) > _MOST_ABSENT_LISTED:
            yield "  --json lists them all."
    if found.ok:
        if with_roots:
            from kstore_cli.signed import chain_lines

            yield from chain_lines(store().trust_list())
        yield output.styled(
            f"OK: {count(found.objects, 'object')} in {count(found.packs, 'pack')}.", fg="green"
        )
    else:
        if len(found.unlisted) == len(found.problems):
            advice = "`kstore verify --repair` adopts those objects."
        yield output.styled(f"DAMAGED: {count(len(found.problems), 'problem')}. {advice}", fg="red")


@click.command("gc")
@click.option(
    "--remote", metavar="REMOTE", type=options.PATH, help="Clear a mirror's old unlisted packs."
)
@options.json_flag
def gc_command(remote: str | None, as_json: bool) -> None:
    """Merge packs, and remove what crashes left behind.

    No object is ever dropped. Small packs also merge by themselves.

    \b
    Example:
      kstore gc
    """
    if remote is not None:
        _collect_remote(remote, as_json)
        return
    done = store().gc()
    if as_json:
        output.print_json(done)
        return
    removed = f"; removed {count(len(done.removed), 'leftover file')}" if done.removed else ""
    output.say(f"{count(done.packs_before, 'pack')} before, {done.packs_after:,} now{removed}.")
    output.say_all(
        f"Kept {path}, which is new or holds objects that the store lacks." for path in done.kept
    )


def _collect_remote(remote: str, as_json: bool) -> None:
    from kstore_cli.transfers import remote_collected_lines

    done = store().gc_remote(remote)
    if as_json:
        output.print_json(done)
    else:
        output.say_all(remote_collected_lines(done))


_MOST_PURGED_LISTED = 20
_BEYOND_REACH = (
    "Push to each mirror, and build each site again, to remove them there too.\n"
    "A purge cannot reach other people's copies, bundles and backups, or the history of a git\n"
    "branch. A secret that was ever pushed has leaked: replace it."
)


@click.command("purge")
@options.rev_argument("revs", metavar="[REV]...", nargs=-1)
@click.option(
    "--matching", multiple=True, metavar="TERM", help="Purge the runs that match every TERM."
)
@click.option(
    "--containing", metavar="TEXT", help="Purge all that holds TEXT; - reads it from stdin."
)
@click.option(
    "--variant", "variants", multiple=True, metavar="ID", help="Purge one variant of a manifest."
)
@click.option("--keep-files", is_flag=True, help="Keep the logs and samples of purged runs.")
@click.option("--reason", metavar="TEXT", help="Why, for readers. It can never be purged.")
@click.option("--dry-run", is_flag=True, help="List what would go. Needs no key or reason.")
@options.optional_key_option
@options.json_flag
def purge_command(
    revs: tuple[str, ...],
    matching: tuple[str, ...],
    containing: str | None,
    variants: tuple[str, ...],
    keep_files: bool,
    reason: str | None,
    dry_run: bool,
    key: "kstore.PrivateKey | None",
    as_json: bool,
) -> None:
    """As a root, remove objects for good.

    A manifest goes with all its variants, and with the files that no other manifest names. Every
    store that trusts the root removes them too, and none takes them back. To correct a result,
    use `kstore retract`, which keeps it readable.

    \b
    Example:
      kstore purge rmsnorm-fused --reason 'its log holds a token' --key keys/root
    """
    done = store().purge(
        revs,
        matching=matching,
        containing=sys.stdin.read().strip() if containing == "-" else containing,
        variants=variants,
        keep_files=keep_files,
        reason=reason,
        key=key,
        dry_run=dry_run,
    )
    if as_json:
        output.print_json(done)
    else:
        output.say_all(_purge_lines(done))
    if done.statements:
        output.note(_BEYOND_REACH)
    if done.needs_seal:
        output.note("This store is sealed. Run `kstore seal` again before you push.")


def _purge_lines(done: "kstore.Purge") -> Iterator[str]:
    signed = ", ".join(map(short, done.statements))
    total = count(len(done.objects), "object")
    if not done.objects:
        yield "There is nothing to purge" + ("." if done.kept else ": the store has none of that.")
    elif done.dry_run:
        yield f"Would purge {total}:"
    else:
        yield f"Purged {total} (statement {signed}):"
    yield from map(_item_line, done.objects)
    if done.kept:
        yield "These stay. If they hold what must go, purge them by digest:"
        yield from _first_few(list(map(_item_line, done.kept)))
    if done.effects:
        yield "This also changes what stays:"
        yield from _first_few([f"  {effect}" for effect in done.effects])


def _first_few(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:_MOST_PURGED_LISTED]
    if len(lines) > _MOST_PURGED_LISTED:
        yield f"  and {len(lines) - _MOST_PURGED_LISTED:,} more, which --json lists"


def _item_line(item: "kstore.PurgeItem") -> str:
    variant = item.name and f"variant {short(item.id)}"
    cells = (short(item.digest), item.kind, item.name, item.why or variant)
    return "  " + "  ".join(filter(None, cells))
