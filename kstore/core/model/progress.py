"""Lets long work report its progress, and any work give a warning."""

from collections.abc import Callable

from kstore.core.model.text import terminal_text

Progress = Callable[[str, int, int | None], None]
"""A function that takes a task's name, the amount done, and the total if that is known."""


def no_progress(task: str, done: int, total: int | None) -> None:
    """Ignores progress, which is the default, since the library never prints."""


def warn(text: str) -> None:
    """Logs one line. Most commands give no warning, and are spared loading `logging`."""
    import logging

    logging.getLogger("kstore").warning("%s", terminal_text(text))
