"""Holds the store and the progress bar of one run of the program."""

import sys
import time
from functools import cached_property
from typing import TYPE_CHECKING

import click

import kstore
from kstore.core.model.text import terminal_text

if TYPE_CHECKING:
    from rich.progress import Progress


_MOST_WORKERS = 4
"""More would wait for the one process that writes."""


class Session:
    def __init__(self, path: str | None) -> None:
        self.path = path
        """The store that the user named, if any."""
        self.progress = ProgressBar()

    @property
    def workers(self) -> int:
        from kstore.core.system.workers import usable_cores

        cores = usable_cores()
        return min(cores, _MOST_WORKERS) if cores > 1 else 0

    @cached_property
    def store(self) -> "kstore.Store":
        if self.path:
            return kstore.Store.open(self.path, workers=self.workers, progress=self.progress)
        return kstore.Store.find(workers=self.workers, progress=self.progress)

    def close(self) -> None:
        self.progress.stop()
        if "store" in vars(self):
            self.store.close()


def session() -> Session:
    found: Session = click.get_current_context().obj
    return found


def store() -> "kstore.Store":
    """Returns the store of this run of the program, which is opened at first use."""
    return session().store


_QUIET_SECONDS = 0.3


class ProgressBar:
    def __init__(self) -> None:
        self._shows_from = time.monotonic() + _QUIET_SECONDS
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._display: Progress | None = None

    def __call__(self, task: str, done: int, total: int | None) -> None:
        if not self._on_terminal or time.monotonic() < self._shows_from:
            return
        display = self._display = self._display or _started_display()
        display.update(
            display.task_ids[0], description=terminal_text(task), completed=done, total=total
        )

    def stop(self) -> None:
        """Clears the bar, so that output can take its place."""
        if self._display is not None:
            self._display.stop()
            self._display = None


def _started_display() -> "Progress":
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    display.add_task("", total=None)
    display.start()
    return display
