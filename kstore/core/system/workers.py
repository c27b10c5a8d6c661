"""Maps tasks in order over child processes, for the checking that dominates bulk work.

`multiprocessing` does not fit: a forked child would keep the store's lock alive, a spawned one
runs the embedding program's main module again, and either outlives a parent that is killed.
The children here are plain interpreters that exit when their channel closes. Most commands start
none, so what only children need is imported where it is used.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import IO, TYPE_CHECKING, Any, TypeVar

from kstore.core.model.errors import StoreError

if TYPE_CHECKING:
    from socket import socket

_Task = TypeVar("_Task")
_Outcome = TypeVar("_Outcome")

_FEWEST_TASKS = 12
"""Less work than this is done before a child could start."""
_LENGTH_BYTES = 8
_THIS_THREAD = threading.local()
_CHILD_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from kstore.core.system.workers import serve; serve()"
)


@contextmanager
def without_workers() -> Iterator[None]:
    """Keeps the work of this thread in this process, however many workers it may use."""
    before, _THIS_THREAD.works_alone = _works_alone(), True
    try:
        yield
    finally:
        _THIS_THREAD.works_alone = before


def _works_alone() -> bool:
    return getattr(_THIS_THREAD, "works_alone", False)


def usable_cores() -> int:
    """Returns the number of cores that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(
    function: Callable[[_Task], _Outcome], tasks: Iterable[_Task], workers: int
) -> Iterator[_Outcome]:
    """Does what `map` does, in `workers` children. Give it tasks of some tens of milliseconds."""
    tasks = iter(tasks)
    first = list(islice(tasks, _FEWEST_TASKS if workers and not _works_alone() else 0))
    if len(first) < _FEWEST_TASKS:
        return map(function, chain(first, tasks))
    return _map_in_children(function, chain(first, tasks), workers)


def _map_in_children(
    function: Callable[[_Task], _Outcome], tasks: Iterator[_Task], workers: int
) -> Iterator[_Outcome]:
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

    def outcome(reply: Future[bytes]) -> _Outcome:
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


class _SocketChannel:
    """A channel between parent and child on a POSIX system."""

    def __init__(self, connection: "socket") -> None:
        self._connection = connection

    def write(self, data: bytes) -> None:
        self._connection.sendall(data)

    def read(self, size: int) -> bytes:
        from socket import MSG_WAITALL

        # One call takes the whole message, so that the thread waits for the GIL only once.
        return self._connection.recv(size, MSG_WAITALL)

    def close(self) -> None:
        self._connection.close()


class _PipeChannel:
    """A channel on Windows, which cannot give a child a socket as its standard input."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def write(self, data: bytes) -> None:
        self._outgoing.write(data)
        self._outgoing.flush()

    def read(self, size: int) -> bytes:
        return self._incoming.read(size)

    def close(self) -> None:
        self._incoming.close()
        with suppress(OSError):
            self._outgoing.close()


_Channel = _SocketChannel | _PipeChannel


class _Child:
    """A worker in a process group of its own, so that Ctrl-C reaches only its parent."""

    def __init__(self) -> None:
        import subprocess

        command = [sys.executable, "-c", _CHILD_PROGRAM, *sys.path]
        self.channel: _Channel
        if sys.platform == "win32":
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            assert self.process.stdout is not None
            assert self.process.stdin is not None
            self.channel = _PipeChannel(self.process.stdout, self.process.stdin)
        else:
            import socket

            ours, theirs = socket.socketpair()
            self.channel = _SocketChannel(ours)
            with theirs:
                self.process = subprocess.Popen(
                    command,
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
    """Answers the parent's requests until it closes the channel."""
    import gc
    import pickle

    # Parsed JSON has no cycles, and looking for them would cost a tenth of the time.
    gc.set_threshold(100_000)
    channel = _channel_to_parent()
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


def _channel_to_parent() -> _Channel:
    if sys.platform == "win32":
        # Anything that a task prints must stay out of the replies.
        replies, sys.stdout = sys.stdout.buffer, sys.stderr
        return _PipeChannel(sys.stdin.buffer, replies)
    import socket

    return _SocketChannel(socket.socket(fileno=0))


def _send(channel: _Channel, message: bytes) -> None:
    channel.write(len(message).to_bytes(_LENGTH_BYTES) + message)


def _receive(channel: _Channel) -> bytes:
    return _receive_exactly(channel, int.from_bytes(_receive_exactly(channel, _LENGTH_BYTES)))


def _receive_exactly(channel: _Channel, size: int) -> bytes:
    data = b""
    while len(data) < size:
        chunk = channel.read(size - len(data))
        if not chunk:
            raise EOFError
        data += chunk
    return data
