from collections.abc import Iterable, Iterator
from itertools import chain

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.session import store

_MOST_LISTED = 5
_BEFORE_REPAIR = "Restore from a mirror with `kstore verify --repair --from REMOTE`."
_AFTER_REPAIR = "Repair --from a mirror that has the objects, or give them up with --accept-loss."


@click.command("verify")
@options.rev_argument("run", required=False)
@click.option("--quick", is_flag=True, help="Check only the hashes.")
@click.option("--require", type=options.LEVEL, help="Exit 1 if RUN is below this level.")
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
def command(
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
        from kstore_cli.run_verification_lines import run_lines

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
        for absent in found.incomplete[:_MOST_LISTED]:
            yield f"  {short(absent.digest)}  {absent.field} of {count(absent.runs, 'run')}"
        if len(found.incomplete) > _MOST_LISTED:
            yield "  --json lists them all."
    if found.ok:
        if with_roots:
            from kstore_cli.trust_lines import chain_lines

            yield from chain_lines(store().trust_list())
        yield output.styled(
            f"OK: {count(found.objects, 'object')} in {count(found.packs, 'pack')}.", fg="green"
        )
    else:
        if len(found.unlisted) == len(found.problems):
            advice = "`kstore verify --repair` adopts those objects."
        yield output.styled(f"DAMAGED: {count(len(found.problems), 'problem')}. {advice}", fg="red")
