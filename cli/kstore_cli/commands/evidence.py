"""Commands that sign statements about runs."""

import click

import kstore
from kstore.core.model.digests import short
from kstore.core.model.statement import ATTESTATION_TYPES
from kstore.core.model.text import count
from kstore.core.system.signals import unwinding_when_ended
from kstore_cli import options, output
from kstore_cli.listing import Columns, Listing
from kstore_cli.session import store
from kstore_cli.signed import report_signed, warn_about


@click.command("sign")
@options.rev_argument("runs", metavar="RUN...", nargs=-1, required=True)
@options.key_option
@options.json_flag
def sign_command(runs: tuple[str, ...], key: "kstore.PrivateKey", as_json: bool) -> None:
    """Say "I executed these runs".

    A granted runner's key makes them verified.

    \b
    Example:
      kstore sign rmsnorm-eager --key keys/runner
    """
    signed = store().sign(runs, key=key)
    report_signed(signed, f"Signed {count(len(signed.subjects), 'run')}", as_json)


@click.command("rerun")
@options.rev_argument("run")
@click.argument("arguments", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--result", metavar="FILE", type=options.PATH, help="The new run, or - to read it.")
@click.option("--select", metavar="NAME", help="Which result: a name, a pattern or KEY=VALUE.")
@click.option("--from", "format", metavar="FORMAT", help="A tool's format, if it is not detected.")
@click.option("--unit", metavar="UNIT", help="For a tool's values that have none.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    help="Stop COMMAND after this long.",
)
@options.key_option
@options.json_flag
def rerun_command(
    run: str,
    arguments: tuple[str, ...],
    result: str | None,
    select: str | None,
    format: str | None,
    unit: str | None,
    timeout: float | None,
    key: "kstore.PrivateKey",
    as_json: bool,
) -> None:
    """Add a new run, and sign it as a rerun of RUN.

    The new run comes from --result, or is what COMMAND prints: a manifest, or any tool's output
    that `import` reads. COMMAND gets RUN's digest in KSTORE_CLAIM; if it fails, nothing is signed.
    A rerun that does not agree is stored all the same, and the exit code is 1.

    \b
    Example:
      kstore rerun rmsnorm-triton --key keys/runner --result fixtures/reruns/agrees.yaml
    """
    if (result is None) == (not arguments):
        raise click.UsageError("give either --result FILE or -- COMMAND")
    with unwinding_when_ended():
        done = store().rerun(
            run,
            key=key,
            result=None if result is None else options.source(result),
            command=arguments or None,
            timeout=timeout,
            select=select,
            format=format,
            unit=unit,
        )
    if as_json:
        output.print_json(done)
    else:
        from kstore_cli.run_columns import evidence_text

        verb = (
            "agrees"
            if done.agrees
            else "contradicts the claim"
            if done.disputes
            else "does not count"
        )
        output.say(
            f"The rerun {short(done.run.digest)} {verb}: {done.why}.",
            f"{done.claim.name} is now {evidence_text(done.claim)}.",
        )
    warn_about(done.statement)
    if not done.agrees:
        output.check_said_no()


@click.command("attest")
@options.rev_argument("run")
@click.option(
    "--type", "kind", required=True, type=click.Choice(ATTESTATION_TYPES), help="What you saw."
)
@click.option("--note", default="", metavar="TEXT", help="The details.")
@options.key_option
@options.json_flag
def attest_command(run: str, kind: str, note: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """Add a community attestation to a run.

    Any key may sign one. It is shown with the run, and never changes its level.

    \b
    Example:
      kstore attest rmsnorm-triton --type reproduced --note 'within 2%' --key keys/runner
    """
    signed = store().attest(run, type=kind, note=note, key=key)
    report_signed(signed, f"Attested {kind} for {short(signed.subjects[0])}", as_json)


@click.command("retract")
@options.rev_argument("run", required=False)
@click.option(
    "--matching",
    metavar="TERM",
    multiple=True,
    help="Retract all runs that `query` finds for these terms. Repeat it for each term.",
)
@click.option("--reason", required=True, metavar="TEXT", help="Why, for readers.")
@options.key_option
@options.json_flag
def retract_command(
    run: str | None, matching: tuple[str, ...], reason: str, key: "kstore.PrivateKey", as_json: bool
) -> None:
    """As a root, take runs out of ranks and records.

    A run stays readable, with the reason. A retraction is permanent, so try the terms of
    --matching with `kstore query` first.

    \b
    Example:
      kstore retract rmsnorm-fused --reason 'it skips the last row' --key keys/root
    """
    if (run is None) == (not matching):
        raise click.UsageError("give either RUN, or --matching before each term")
    signed = store().retract(run, matching=matching, reason=reason, key=key)
    what = count(len(signed.subjects), "run") if matching else short(signed.subjects[0])
    report_signed(signed, f"Retracted {what}", as_json)


@click.command("supersede")
@options.rev_argument("old")
@options.rev_argument("new")
@click.option("--reason", required=True, metavar="TEXT", help="Why, for readers.")
@options.key_option
@options.json_flag
def supersede_command(
    old: str, new: str, reason: str, key: "kstore.PrivateKey", as_json: bool
) -> None:
    """As a root, replace one run by another in ranks and records.

    \b
    Example:
      kstore supersede rmsnorm-overflow rmsnorm-cuda --reason 'fixed' --key keys/root
    """
    signed = store().supersede(old, new, reason=reason, key=key)
    report_signed(signed, f"Superseded {short(signed.subjects[0])}", as_json)


@click.command("relabel")
@click.argument("path", type=options.PATH)
@options.key_option
@options.json_flag
def relabel_command(path: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, choose the metadata that is shown for a digest.

    PATH holds manifests that the store has, with their spec unchanged and new metadata.

    \b
    Example:
      kstore export kind:BenchmarkProtocol | sed s/Illustrative/Example/ | \\
        kstore relabel - --key keys/root
    """
    signed = store().relabel(options.source(path), key=key)
    report_signed(signed, f"Relabelled {count(len(signed.subjects), 'manifest')}", as_json)


_REF_UPDATE_COLUMNS: Columns["kstore.RefUpdate"] = {
    "statement": lambda update: short(update.digest),
    "signed": lambda update: update.signed_at,
    "target": lambda update: short(update.target or "deleted"),
    "state": lambda u: "current" if u.current else "replaced" if u.trusted else "untrusted",
    "signer": lambda update: update.signer,
}


@click.group("ref")
def ref_command() -> None:
    """Set, delete and trace named refs."""


@ref_command.command("set")
@options.rev_argument("name")
@options.rev_argument("target")
@options.key_option
@options.json_flag
def set_ref(name: str, target: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, point NAME at a group, a run or a revision.

    This also settles a ref that has diverged.

    \b
    Example:
      kstore ref set baseline/main rmsnorm-eager --key keys/root
    """
    signed = store().ref_set(name, target, key=key)
    report_signed(signed, f"Set {name} to {short(signed.subjects[0])}", as_json)


@ref_command.command()
@options.rev_argument("name")
@options.key_option
@options.json_flag
def delete(name: str, key: "kstore.PrivateKey", as_json: bool) -> None:
    """As a root, delete a named ref. Its log stays.

    \b
    Example:
      kstore ref delete baseline/main --key keys/root
    """
    report_signed(store().ref_delete(name, key=key), f"Deleted {name}", as_json)


@ref_command.command()
@options.rev_argument("name")
@options.listing_options
def log(name: str, listing: Listing) -> None:
    """List a named ref's updates, newest first.

    \b
    Example:
      kstore ref log baseline/main
    """
    listing.show(kstore.RefUpdate, store().ref_log(name), _REF_UPDATE_COLUMNS, empty="")
