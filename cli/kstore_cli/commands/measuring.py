"""Commands that measure both sides on this machine."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

import kstore
from kstore.core.model.progress import Progress
from kstore.core.model.revisions import short_revision
from kstore.core.model.text import count
from kstore_cli import options, output
from kstore_cli.comparisons import Report, judging_options, report_options
from kstore_cli.session import session

_SECONDS_BETWEEN_LINES = 15
_OPTIONS = (
    click.option("--build", metavar="COMMAND", help="A shell line to run once in each checkout."),
    click.option("--time", is_flag=True, help="Time COMMAND itself."),
    click.option(
        "--together", is_flag=True, help="Both sides at once on one core; for single threads."
    ),
    click.option("--rounds", type=click.IntRange(min=1), metavar="N", help="At most N pairs."),
    click.option("--max-time", metavar="10m", help="Stop the rounds after this long."),
    click.option(
        "--benchmark", metavar="PATTERN", multiple=True, help="Only the benchmarks that match."
    ),
    click.option("--from", "format", metavar="FORMAT", help="The format, if it is not detected."),
    click.option("--unit", metavar="UNIT", help="The unit of values that have none."),
    click.option("--project", metavar="NAME", help="Whose revisions these are."),
    click.option("--testbed", metavar="NAME", help="A name for this machine."),
    click.option("--no-keep", is_flag=True, help="Do not keep the pairs in the store."),
)


class MeasuringCommand(click.Command):
    """Passes the words after `--` on as `command`, apart from the revisions before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = args[end + 1 :] or None
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def measuring_options(command: options.Callback) -> options.Callback:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def measuring_store() -> Iterator[tuple["kstore.Store", bool]]:
    """Opens the user's store or else an empty one, and says whether it is the user's."""
    from kstore.core.storage.repository import find_store
    from kstore.core.system.signals import unwinding_when_ended

    path: str | Path | None = session().path
    with suppress(kstore.StoreError):
        path = path or find_store(Path())
    progress = _ProgressLines(session().progress if sys.stderr.isatty() else None)
    store = (
        kstore.Store.open(path, progress=progress)
        if path
        else kstore.Store.memory(progress=progress)
    )
    with store, unwinding_when_ended():
        yield store, path is not None


class _ProgressLines:
    """Each task gets a line. Its count is a bar on a terminal, and now and then a line in a log."""

    def __init__(self, bar: Progress | None) -> None:
        self._bar, self._task, self._shown_at = bar, "", 0.0

    def __call__(self, task: str, done: int, total: int | None) -> None:
        amount = f"  {done:,}{f' of at most {total:,}' if total else ''} done"
        if task != self._task:
            output.note(task)
            self._task, self._shown_at = task, time.monotonic()
        elif self._bar:
            self._bar(amount, done, total)
        elif time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES:
            output.note(amount)
            self._shown_at = time.monotonic()


@click.command("bench", cls=MeasuringCommand)
@click.argument("sides", metavar="[BASE [HEAD]]", nargs=-1)
@measuring_options
@click.option("--base-branch", metavar="NAME", help="The branch whose merge base is BASE.")
@judging_options
@report_options
def bench_command(
    sides: tuple[str, ...], gates: tuple[str, ...], no_keep: bool, report: Report, **settings: Any
) -> None:
    """Measure two git revisions in pairs, and judge HEAD.

    HEAD is the working tree by default, and BASE its merge base. Each is checked out elsewhere
    and built once. COMMAND then runs in both, in random order, until every benchmark is decided.
    It prints any format that `import` reads, or writes it to {out}.

    \b
    Example:
      kstore bench --together -- go test -run '^$' -bench .
      kstore bench v1.2 --build make --time -- ./codec big.bin
    """
    if len(sides) > 2:
        raise click.UsageError("give at most two revisions, and the command after `--`")
    with measuring_store() as (store, is_users):
        try:
            comparison = store.bench(*sides, keep=is_users and not no_keep, **settings)
        except kstore.BenchInterrupted as interrupted:
            report.show(interrupted.comparison)
            raise
    report.show(comparison)
    if gates and comparison.fails(*gates):
        output.check_said_no()


_CULPRITS_SHOWN = 50


@click.command("bisect", cls=MeasuringCommand)
@click.argument("good")
@click.argument("bad")
@measuring_options
@judging_options
@report_options
def bisect_command(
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
