"""Sets time limits and pauses for work over a network."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from kstore.model.limits import KIB

T = TypeVar("T")

SLOWEST_BYTES_A_SECOND = 16 * KIB
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


def pause(attempt: int) -> None:
    """Sleeps for a random, growing time, so that writers who collided do not collide again."""
    longest = min(_FIRST_PAUSE_SECONDS * 2 ** min(attempt, 16), _LONGEST_PAUSE_SECONDS)
    time.sleep(longest * os.urandom(1)[0] / 255)


class Pace:
    """Keeps one exchange's deadline, which each byte that moves puts off a little.

    A socket's time-out starts again with every byte, so a peer that drips them could hold it for
    ever. The exchange therefore runs in a thread, which the caller can walk away from.
    """

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def metered(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            self._deadline += len(chunk) / SLOWEST_BYTES_A_SECOND
            yield chunk

    def run(self, exchange: Callable[[], T]) -> T:
        """Raises TimeoutError, or whatever `exchange` raises."""
        results: list[T] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(exchange())
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            while thread.is_alive() and (left := self._deadline - time.monotonic()) > 0:
                thread.join(left)
        finally:
            self._deadline = 0  # Stops a thread that was left behind, at its next chunk.
        if results:
            return results[0]
        raise errors[0] if errors else TimeoutError


def capped(chunks: Iterable[bytes], limit: int) -> Iterator[bytes]:
    """Stops one byte past `limit`, so that the caller can tell a body that is too long."""
    left = limit + 1
    for chunk in chunks:
        yield chunk[:left]
        left -= len(chunk)
        if left <= 0:
            return
