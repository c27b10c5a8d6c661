"""An ordered map over child processes, for the checking that dominates bulk work.

`multiprocessing` does not fit: a forked child would keep the store's lock alive, a spawned one
runs the embedding program's main module again, and either outlives a parent that is killed.
These children are plain interpreters that exit when their socket closes.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

from kstore.model.errors import StoreError

if TYPE_CHECKING:
    from socket import socket

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_FEWEST_TASKS = 12
"""Less work than this is done before a child could start."""
_LENGTH_BYTES = 8
_CHILD_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from kstore.system.workers import serve; serve()"
)


def ordered_map(
    function: Callable[[Task], Outcome], tasks: Iterable[Task], workers: int
) -> Iterator[Outcome]:
    """`map`, in `workers` children. Give it tasks of some tens of milliseconds each."""
    tasks = iter(tasks)
    first = list(islice(tasks, _FEWEST_TASKS if workers else 0))
    if len(first) < _FEWEST_TASKS:
        return map(function, chain(first, tasks))
    return _map_in_children(function, chain(first, tasks), workers)


def _map_in_children(
    function: Callable[[Task], Outcome], tasks: Iterator[Task], workers: int
) -> Iterator[Outcome]:
    import pickle
    from concurrent.futures import Future, ThreadPoolExecutor
    from queue import SimpleQueue

    children = [_Child() for _ in range(workers)]
    idle: SimpleQueue[_Child] = SimpleQueue()
    for child in children:
        idle.put(child)

    def exchange(request: bytes) -> bytes:
        child = idle.get()
        try:
            return child.exchange(request)
        finally:
            idle.put(child)

    def outcome(reply: Future[bytes]) -> Outcome:
        error, result = pickle.loads(reply.result())
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    pending: deque[Future[bytes]] = deque()
    threads = ThreadPoolExecutor(workers)
    try:
        for task in tasks:
            pending.append(threads.submit(exchange, pickle.dumps((function, task))))
            if len(pending) > 3 * workers:
                yield outcome(pending.popleft())
        while pending:
            yield outcome(pending.popleft())
    finally:
        for child in children:
            child.process.kill()
        threads.shutdown(cancel_futures=True)
        for child in children:
            child.process.wait()
            child.channel.close()


class _Child:
    def __init__(self) -> None:
        import socket
        import subprocess

        self.channel, theirs = socket.socketpair()
        with theirs:
            # Its own session keeps Ctrl-C for the parent, which then stops it.
            self.process = subprocess.Popen(
                [sys.executable, "-c", _CHILD_PROGRAM, *sys.path],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def exchange(self, request: bytes) -> bytes:
        try:
            _send(self.channel, request)
            return _receive(self.channel)
        except (OSError, EOFError):
            raise StoreError("a worker process died, perhaps for lack of memory") from None


def serve() -> None:
    """A child's whole life."""
    import gc
    import pickle
    import socket

    # Parsed JSON has no cycles, and looking for them would cost a tenth of the time.
    gc.set_threshold(100_000)
    channel = socket.socket(fileno=0)
    try:
        while True:
            function, task = pickle.loads(_receive(channel))
            reply: tuple[Exception | None, Any]
            try:
                reply = None, function(task)
            except Exception as error:
                reply = error, None
            _send(channel, pickle.dumps(reply))
    except (OSError, EOFError):
        return


def _send(channel: "socket", message: bytes) -> None:
    channel.sendall(len(message).to_bytes(_LENGTH_BYTES) + message)


def _receive(channel: "socket") -> bytes:
    return _receive_exactly(channel, int.from_bytes(_receive_exactly(channel, _LENGTH_BYTES)))


def _receive_exactly(channel: "socket", size: int) -> bytes:
    from socket import MSG_WAITALL

    data = b""
    while len(data) < size:
        # One call for the whole message, so that the thread waits for the GIL only once.
        chunk = channel.recv(size - len(data), MSG_WAITALL)
        if not chunk:
            raise EOFError
        data += chunk
    return data
