"""Shows a progress bar on standard error, for work that turns out to be long."""

import sys
import time
from typing import TYPE_CHECKING

from kstore.core.model.text import terminal_text

if TYPE_CHECKING:
    from rich.progress import Progress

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
