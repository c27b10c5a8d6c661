from collections.abc import Iterator

import click

import kstore
from kstore.core.model.digests import short
from kstore_cli import options, output
from kstore_cli.session import store
from kstore_cli.signed import report_signed


@click.group("policy")
def command() -> None:
    """Set how close a rerun must be, and which runs rank.

    A policy is a root's statement, so it is synced, and holds for all who trust that root.
    """


@command.command("set")
@click.option("--tolerance", metavar="PERCENT", help="How far off a rerun may be, such as 10%.")
@click.option(
    "--faster-disputes/--no-faster-disputes",
    default=None,
    help="Whether a rerun that beats the claim by more than the tolerance disputes it.",
)
@click.option(
    "--rank-from", type=options.LEVEL, help="The least level that ranks and sets records."
)
@options.key_option
@options.json_flag
def set_policy(
    tolerance: str | None,
    faster_disputes: bool | None,
    rank_from: str | None,
    key: "kstore.PrivateKey",
    as_json: bool,
) -> None:
    """As a root, change the policy. What is not given stays as it is.

    It applies to all runs, old and new.

    \b
    Example:
      kstore policy set --tolerance 10% --rank-from verified --key keys/root
    """
    signed = store().policy_set(
        tolerance=tolerance, faster_disputes=faster_disputes, rank_from=rank_from, key=key
    )
    report_signed(signed, "Set the policy", as_json)
    if not as_json:
        output.say_all(_setting_lines(store().policy_show()))


@command.command()
@options.json_flag
def show(as_json: bool) -> None:
    """Show the policy in force, and who set it.

    \b
    Example:
      kstore policy show
    """
    policy = store().policy_show()
    if as_json:
        output.print_json(policy)
        return
    output.say_all(_setting_lines(policy))
    for row in policy.statements:
        output.say(f"Set by {row.signer} on {row.signed_at[:10]} (statement {short(row.digest)}).")
    if not policy.statements:
        output.say("These are the defaults: no root of this store has set a policy.")
    if len(policy.statements) > 1:
        output.say("These were set at once, so the strictest values hold until `policy set`.")


def _setting_lines(policy: "kstore.CurrentPolicy") -> Iterator[str]:
    yield f"tolerance        {policy.tolerance_percent:g}%"
    yield f"faster disputes  {'yes' if policy.faster_disputes else 'no'}"
    yield f"rank from        {policy.rank_from}"
