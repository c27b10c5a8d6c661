"""Runs the commands that a user gives. No command in a manifest is ever run."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from kstore.model.errors import InputError, abridge
from kstore.model.limits import KIB, MAX_JSON_BYTES, MIB
from kstore.system.errors import reading
from kstore.system.processes import BUSY_LOOP, Command, ProcessTree, Watchdog, pinned, shell_line
from kstore.system.signals import uninterrupted

_SECRET_PREFIXES = ("KSTORE_KEY", "KSTORE_TOKEN", "KSTORE_SERVE_TOKENS")
_POLL_SECONDS = 0.05
_STDERR_KEPT = 16 * KIB


class CommandError(InputError):
    """A user's command failed, timed out or printed no result. Nothing was stored or signed."""


class Launch(NamedTuple):
    """A launch is a command, and how to start it."""

    command: Command
    folder: Path | None = None
    variables: Mapping[str, str | None] = {}
    """These change the environment. None removes a variable."""
    shows_stderr: bool = False
    """If this is true, standard error passes through. Otherwise its end is kept."""


class Finished(NamedTuple):
    """This says how a command ended."""

    failure: str | None
    """This says what went wrong, as the end of a sentence about the command."""
    timed_out: bool
    stdout: bytes
    stderr: bytes
    seconds: float
    processor_seconds: float | None


def command_output(
    command: Sequence[str], timeout: float | None, variables: Mapping[str, str]
) -> bytes:
    """Gives what the successful command of a rerun prints. Its standard error passes through."""
    (finished,) = run_commands([Launch(command, None, variables, shows_stderr=True)], timeout)
    if finished.failure or not finished.stdout.strip():
        cause = finished.failure or "printed no result"
        raise CommandError(f"`{abridge(spell_command(command))}` {cause}; nothing was signed")
    return finished.stdout


def spell_command(command: Command) -> str:
    return command if isinstance(command, str) else shell_line(command)


def run_commands(
    launches: Sequence[Launch], timeout: float | None = None, core: int | None = None
) -> list[Finished]:
    """Runs the commands at once, and leaves none of their processes behind.

    With `core`, they share that core. It stays as busy until the last has ended, since the last
    would otherwise have it alone, and look faster than it is.
    """
    ended: SimpleQueue[_Running] = SimpleQueue()
    with ExitStack() as stack:

        def start(*these: Launch) -> list[_Running]:
            with uninterrupted():
                # All are made ready first, so that they start as nearly at once as they can.
                ready = [_Running(launch, core, ended) for launch in these]
                return list(map(stack.enter_context, ready))

        every = start(*launches)
        while unfinished := [running for running in every if not running.has_ended]:
            try:
                last = ended.get(timeout=_POLL_SECONDS)
            except Empty:
                for running in unfinished:
                    running.enforce_limits(timeout)
                continue
            last.has_ended = True
            last.end()
            if core is not None and last in every and len(unfinished) > 1:
                start(Launch(BUSY_LOOP))
        return [running.finished() for running in every]


class _Running:
    """Holds a started command. A thread waits for it, so that its end is timed exactly."""

    def __init__(self, launch: Launch, core: int | None, ended: "SimpleQueue[_Running]") -> None:
        if not launch.command:
            raise InputError("the command is empty")
        if any("\0" in word for word in launch.command):
            raise InputError("a command cannot hold a NUL character")
        self.has_ended = False
        self._launch, self._core, self._ended = launch, core, ended
        self._tree: ProcessTree | None = None
        self._watchdog = Watchdog()
        self._failure: str | None = None
        self._timed_out = False
        self._seconds = 0.0
        self._processor_seconds: float | None = None

    def __enter__(self) -> "_Running":
        launch = self._launch
        with reading("the temporary folder"):
            self._stdout, self._stderr = TemporaryFile(), TemporaryFile()
        stderr = None if launch.shows_stderr else self._stderr
        environment = environment_with(launch.variables)
        try:
            with pinned(self._core):
                self._started = time.perf_counter()
                self._tree = ProcessTree(
                    launch.command, launch.folder, environment, self._stdout, stderr, self._watchdog
                )
        except OSError as error:
            self._failure = f"could not be started: {error.strerror or error}"
        self._waiter = threading.Thread(target=self._wait, daemon=True)
        self._waiter.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with uninterrupted(), self._stdout, self._stderr:
            self.end()
            self._waiter.join()

    def end(self) -> None:
        if self._tree is not None:
            self._tree.end()
        self._watchdog.dismiss()
        if self.has_ended:
            # The system may now give the process's id to another.
            self._tree = None

    def enforce_limits(self, timeout: float | None) -> None:
        if timeout is not None and time.perf_counter() - self._started > timeout:
            self._failure, self._timed_out = f"timed out after {timeout:g} s", True
        if self._timed_out or self._printed_too_much():
            self.end()

    def finished(self) -> Finished:
        if flooded := self._printed_too_much():
            self._failure = f"printed more than the limit of {MAX_JSON_BYTES // MIB} MiB"
        return Finished(
            self._failure,
            self._timed_out,
            b"" if flooded else _end_of(self._stdout, MAX_JSON_BYTES),
            _end_of(self._stderr, _STDERR_KEPT),
            self._seconds,
            self._processor_seconds,
        )

    def _printed_too_much(self) -> bool:
        return max(_size(self._stdout), _size(self._stderr)) > MAX_JSON_BYTES

    def _wait(self) -> None:
        if self._tree is not None:
            code, self._processor_seconds = self._tree.wait()
            self._seconds = time.perf_counter() - self._started
            if code and self._failure is None:
                self._failure = (
                    f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
                )
        self._ended.put(self)


def environment_with(variables: Mapping[str, str | None]) -> dict[str, str]:
    """A command may run submitted code, which must not be handed the key that vouches for it."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(_SECRET_PREFIXES)}
    return {name: value for name, value in {**own, **variables}.items() if value is not None}


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _end_of(file: IO[bytes], most: int) -> bytes:
    file.seek(max(_size(file) - most, 0))
    return file.read(most)
