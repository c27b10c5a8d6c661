from collections.abc import Iterator
from typing import Any

import click

import kstore
from kstore.core.model.revisions import short_revision
from kstore.core.model.text import count
from kstore_cli import output
from kstore_cli.comparisons import Report, judging_options, report_options
from kstore_cli.measuring import MeasuringCommand, measuring_options, measuring_store

_CULPRITS_SHOWN = 50


@click.command("bisect", cls=MeasuringCommand)
@click.argument("good")
@click.argument("bad")
@measuring_options
@judging_options
@report_options
def command(
    good: str, bad: str, gates: tuple[str, ...], no_keep: bool, report: Report, **settings: Any
) -> None:
    """Find the commit that moved a benchmark.

    It measures commits between GOOD and BAD as `bench` does, skips those that fail, and confirms
    the culprit against its parent. If the ends do not differ, the exit code is 1.

    \b
    Example:
      kstore bisect v1.2 main --benchmark 'BenchmarkDecode*' -- go test -run '^$' -bench Decode
    """
    with measuring_store() as (store, is_users):
        try:
            found = store.bisect(good, bad, keep=is_users and not no_keep, **settings)
        except kstore.BisectInterrupted as interrupted:
            _show(interrupted.bisection, report)
            raise
    _show(found, report)
    if found.confirmation is None or (gates and found.confirmation.fails(*gates)):
        output.check_said_no()


def _show(found: "kstore.Bisection", report: Report) -> None:
    if report.layout == "json":
        output.print_json(found)
        return
    if report.layout == "table":
        output.say(*_finding(found, report.every_row), "")
    elif report.layout == "markdown":
        from kstore.core.model.text import markdown_text

        for line in _finding(found, report.every_row):
            output.say(markdown_text(line.strip()), "")
    else:
        output.note("\n".join(_finding(found, report.every_row)))
    report.show(found.confirmation or found.overall)


def _finding(found: "kstore.Bisection", every_row: bool) -> Iterator[str]:
    several = count(len(found.culprits), "commit")
    if not found.culprits:
        yield f"No culprit: measuring shows no change of {found.benchmark} between GOOD and BAD."
    elif not found.confirmed:
        yield f"The commit that moved {found.benchmark} is probably among {several}:"
    elif len(found.culprits) > 1:
        yield f"{found.benchmark} moved within {several} that could not be told apart:"
    else:
        yield f"This commit moved {found.benchmark}:"
    lines = [f"  {c} {s}" for c, s in zip(found.culprits, found.subjects, strict=True)]
    yield from lines if every_row else lines[:_CULPRITS_SHOWN]
    if not every_row and lines[_CULPRITS_SHOWN:]:
        yield f"  … and {len(lines) - _CULPRITS_SHOWN:,} more; --all shows them"
    for skipped in found.skipped:
        first_line = skipped.reason.partition("\n")[0]
        yield f"Skipped {short_revision(skipped.commit)}: {first_line}."
    yield from (f"Note: {note}." for note in found.notes)
