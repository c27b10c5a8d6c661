"""Ends a long-running program promptly when the system tells it to stop."""

import os
import signal
import sys
import threading
from collections.abc import Callable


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
