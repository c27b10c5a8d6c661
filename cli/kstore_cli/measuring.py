"""Holds what `bench` and `bisect` share: their options, their store and their progress."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

import kstore
from kstore.core.model.progress import Progress
from kstore_cli import options, output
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
