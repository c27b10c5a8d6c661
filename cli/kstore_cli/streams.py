"""Makes the standard streams safe to use, however the caller left them."""

import io
import os
import sys
from typing import Any

from kstore.core.system.console import is_windows_console, prepare_text


class _FileIgnoringErrors(io.FileIO):
    """A message that nobody can receive must not stop a command or change its exit code."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # In this order each takes its own descriptor, which no file of a store can then get.
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))
    original = sys.__stderr__
    if original is not None and sys.stderr is original and not is_windows_console(original):
        raw = _FileIgnoringErrors(original.fileno(), "w", closefd=False)
        sys.stderr = io.TextIOWrapper(
            io.BufferedWriter(raw), original.encoding, line_buffering=True
        )
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            prepare_text(stream)


def discard_output() -> None:
    """Drops all further output after a failed write, which Python would retry as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
