"""Lets long work report its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""It is called with the task's name, the amount done, and the total if that is known."""


def no_progress(task: str, done: int, total: int | None) -> None:
    """Does nothing. It is the default, since the library never prints."""
