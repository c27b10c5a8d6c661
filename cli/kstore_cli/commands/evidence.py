"""Commands that sign statements about runs."""

from typing import Any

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


class _WithCommand(click.Command):
    """Passes the words after `--` as `command`, since Click would mix them with the arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = tuple(args[end + 1 :])
        return rest


@click.command("rerun", cls=_WithCommand)
@options.rev_argument("words", metavar="RUN|TERM... [-- COMMAND...]", nargs=-1)
@click.option("--pending", is_flag=True, help="Measure all pending runs that match the terms.")
@click.option("-n", "--limit", type=click.IntRange(min=0), metavar="N", help="At most N of them.")
@click.option("--result", metavar="FILE", type=options.PATH, help="The new run, or - to read it.")
@click.option("--select", metavar="NAME", help="Which result: a name, a pattern or KEY=VALUE.")
@click.option("--from", "format", metavar="FORMAT", help="A tool's format, if it is not detected.")
@click.option("--unit", metavar="UNIT", help="For a tool's values that have none.")
@click.option("--keep-file", is_flag=True, help="Keep the output too, which a push then publishes.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    help="Stop COMMAND after this long. With --pending the default is 600.",
)
@click.option(
    "--mount", metavar="PATH", multiple=True, type=options.LOCATION, help="Let COMMAND read this."
)
@click.option("--env", metavar="NAME", multiple=True, help="Pass this variable to COMMAND.")
@click.option("--network", is_flag=True, help="Let COMMAND use this machine's network.")
@click.option("--no-sandbox", is_flag=True, help="For a COMMAND that isolates itself.")
@options.key_option
@options.json_flag
def rerun_command(
    words: tuple[str, ...],
    command: tuple[str, ...],
    pending: bool,
    result: str | None,
    no_sandbox: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure a claim again, and sign the result.

    The result is in --result, or is what COMMAND prints: a manifest, or any tool's output that
    `import` reads. It is stored even if it does not agree with RUN, and the exit code is then 1.

    COMMAND runs in a sandbox, where it sees the system's folders, its own interpreter and the paths
    on its command line. It gets the claim in KSTORE_CLAIM, KSTORE_MANIFESTS and KSTORE_SOURCE. If
    it fails, nothing is signed.

    --pending works through the runs that `query pending:true` lists. One that fails stays pending,
    and changes neither the others nor the exit code.

    \b
    Example:
      kstore rerun rmsnorm-triton --key keys/runner --result fixtures/reruns/agrees.yaml
    """
    settings |= {"sandbox": not no_sandbox, "result": result and options.source(result)}
    if pending:
        if result or not command:
            raise click.UsageError("--pending needs -- COMMAND, and takes no --result")
        _rerun_pending(words, command, settings, as_json)
        return
    if not words and not command:
        raise click.UsageError("give RUN or --pending")
    run, *harness = *words, *command
    if (result is None) == (not harness):
        raise click.UsageError("give either --result FILE or -- COMMAND")
    with unwinding_when_ended():
        done = store().rerun(run, command=harness or None, **settings)
    if done.log:
        output.note(done.log)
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


def _rerun_pending(
    terms: tuple[str, ...], command: tuple[str, ...], settings: dict[str, Any], as_json: bool
) -> None:
    def report(attempt: "kstore.Attempt") -> None:
        line = f"{short(attempt.claim)}  {attempt.name}  {attempt.status}: {attempt.why}"
        (output.note if as_json else output.say)(line)
        if attempt.log and not attempt.agrees:
            output.note("\n".join(f"    {line}" for line in attempt.log.split("\n")))

    with unwinding_when_ended():
        attempts = store().rerun(terms, pending=True, command=command, report=report, **settings)
    signed = sum(attempt.run is not None for attempt in attempts)
    if as_json:
        output.print_json(attempts)
    elif attempts:
        output.say(f"Signed {count(signed, 'rerun')}, and left {len(attempts) - signed:,} pending.")
    else:
        output.say("Nothing is pending.")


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
