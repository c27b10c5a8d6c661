"""The command that does the whole job of a CI service."""

from typing import Any

import click

import kstore
from kstore.core.system.signals import unwinding_when_ended
from kstore_cli import options, output
from kstore_cli.comparisons import Report, judging_options, report_options
from kstore_cli.session import session


@click.command("ci")
@click.argument("paths", metavar="[PATH...]", nargs=-1, type=options.PATH)
@click.option("--mirror", metavar="REMOTE", help="Where the history is. By default git+origin.")
@click.option("--testbed", metavar="NAME", help="The kind of host. Each has its own comment.")
@click.option("--project", metavar="NAME", help="The project, if not the repository's name.")
@click.option("--suite", metavar="NAME", help="Keeps these benchmarks from their namesakes.")
@click.option("--variant", metavar="NAME", help="One of several builds of the commit.")
@click.option("--from", "format", metavar="FORMAT", help="The format, if it is not detected.")
@click.option("--unit", metavar="UNIT", help="For values that have none, such as ms or GB/s.")
@judging_options
@click.option("--max-time", metavar="TIME", help="How long to measure again for. By default 10m.")
@click.option("--together", is_flag=True, help="Measure again on one core, as `bench` can.")
@click.option("--trust", metavar="PUBKEY", multiple=True, help="A root whose retractions count.")
@click.option("--keep-file", is_flag=True, help="Publish the result files too, logs and all.")
@click.option("--no-push", is_flag=True, help="Push nothing, even on the default branch.")
@click.option("--no-comment", is_flag=True, help="Write no comment on a pull request.")
@report_options
def ci_command(
    paths: tuple[str, ...],
    gates: tuple[str, ...],
    no_push: bool,
    no_comment: bool,
    report: Report,
    **settings: Any,
) -> None:
    """Compare, report and keep results, as a CI job's one step.

    It pulls the recent history, imports each PATH (or runs the `command` of kstore.toml), and
    compares with the base. It writes the step summary and a comment on GitHub or GitLab, and on the
    default branch it pushes. It needs no store. The exit code is 1 on a regression.

    \b
    Example:
      kstore ci bench.txt --testbed ubuntu-latest
    """
    settings |= {"fail_on": gates, "push": not no_push, "comment": not no_comment}
    settings |= {"workers": session().workers, "progress": session().progress}
    try:
        with unwinding_when_ended():
            found = kstore.Store.ci(*options.sources(paths), **settings)
    except kstore.PublishingError as error:
        _show(error.report, report)
        raise
    _show(found, report)
    if not found.ok:
        output.check_said_no()


def _show(found: "kstore.CiReport", report: Report) -> None:
    report.show(found)
    for warning in found.warnings:
        output.note(f"note: {warning}")
    if found.commented:
        output.note("Wrote the report as a comment.")
    if found.pushed:
        output.note(f"Pushed the results{' and the pages' * found.pages_published}.")
