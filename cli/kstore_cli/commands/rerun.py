import click

import kstore
from kstore.core.model.digests import short
from kstore.core.system.signals import unwinding_when_ended
from kstore_cli import options, output
from kstore_cli.session import store
from kstore_cli.signed import warn_about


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
def command(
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
