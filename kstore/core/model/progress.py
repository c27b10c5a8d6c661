"""Lets long work report its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""A function that takes a task's name, the amount done, and the total if that is known."""


def no_progress(task: str, done: int, total: int | None) -> None:
    """Ignores progress, which is the default, since the library never prints."""
