"""Lets the program clean up, and then end promptly, when the system tells it to stop."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ENDING = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]


@contextmanager
def unwinding_when_ended() -> Iterator[None]:
    """Turns a cancelled job or a closed terminal into SystemExit, so that `finally` blocks run.

    A user's command has a session of its own, and would otherwise outlive the program.
    """
    fatal = [
        number for number in _changeable(_ENDING) if signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in fatal:
        signal.signal(number, lambda received, frame: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and its like back until the block has ended."""
    received: list[int] = []
    handlers = {
        number: signal.getsignal(number) for number in _changeable([signal.SIGINT, *_ENDING])
    }
    held = {number: handler for number, handler in handlers.items() if callable(handler)}
    for number in held:
        signal.signal(number, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        for number, handler in held.items():
            signal.signal(number, handler)
        for number in received[:1]:
            held[number](number, None)


def stop_when_told(stop: Callable[[], None], seconds: float) -> None:
    """Calls `stop` at the signal to end, and exits anyway if the program outlasts `seconds`.

    A thread that waits for another process's lock cannot be stopped, and a store survives an exit
    at any point.
    """

    def handle(number: int, frame: object) -> None:
        stop()
        timer = threading.Timer(seconds, os._exit, [0])
        timer.daemon = True
        timer.start()

    signal.signal(signal.SIGTERM, handle)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, handle)


def _changeable(numbers: list[int]) -> list[int]:
    """Returns the signals whose handlers this thread may set, which only the main thread may."""
    return numbers if threading.current_thread() is threading.main_thread() else []
