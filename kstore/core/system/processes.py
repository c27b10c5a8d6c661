"""Runs the commands that a user gives, and leaves none of their processes behind.

No command in a manifest is ever run. `run_commands` starts each command as a `_ProcessTree`, which
ends with all its descendants, and a `_Watchdog` ends the tree if this program is killed.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from kstore.core.model.errors import InputError
from kstore.core.model.limits import KIB, MAX_JSON_BYTES, MIB
from kstore.core.model.text import shell_line
from kstore.core.system.disk import reading
from kstore.core.system.signals import uninterrupted

Command = str | Sequence[str]
"""A command is a program and its arguments, or a line for the system's shell."""

_BUSY_LOOP = "while kill -0 $PPID; do :; done"
"""A shell line that keeps a core busy, and ends by itself if its parent is killed."""
_WATCH = 'echo; read group && { read nothing; kill -s KILL -- "-$group"; }'

SECRET_PREFIXES = ("KSTORE_KEY", "KSTORE_TOKEN", "KSTORE_SERVE_TOKENS")
_POLL_SECONDS = 0.05
_STDERR_KEPT = 16 * KIB


class CommandError(InputError):
    """A user's command failed, timed out or printed no result. Nothing was stored or signed."""


class Launch(NamedTuple):
    """A command, and how to start it."""

    command: Command
    folder: Path | None = None
    variables: Mapping[str, str | None] = {}
    """Changes to the environment. None removes a variable."""
    shows_stderr: bool = False
    """Whether standard error passes through. If it does not, its end is kept."""
    check: Callable[[int], str | None] | None = None
    """Is called with the process's id while it runs. A failure that it returns ends it."""


class Finished(NamedTuple):
    """How a command ended, what it printed, and how long it took."""

    failure: str | None
    """What went wrong, as the end of a sentence about the command."""
    timed_out: bool
    stdout: bytes
    stderr: bytes
    seconds: float
    processor_seconds: float | None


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
                start(Launch(_BUSY_LOOP))
        return [running.finished() for running in every]


def spell_command(command: Command) -> str:
    """Returns a command as a user would type it."""
    return command if isinstance(command, str) else shell_line(command)


def pinnable_cores() -> list[int]:
    """Lists the cores that a process may be pinned to, or none where the system cannot pin."""
    with suppress(OSError, AttributeError):
        if sys.platform == "linux":
            cores = os.sched_getaffinity(0)
            # A sandbox may forbid the call, or a build of Python lack it.
            os.sched_setaffinity(0, cores)
            return sorted(cores)
    return []


class _Running:
    """Holds a started command. A thread waits for it, so that its end is timed exactly."""

    def __init__(self, launch: Launch, core: int | None, ended: "SimpleQueue[_Running]") -> None:
        if not launch.command:
            raise InputError("the command is empty")
        if any("\0" in word for word in launch.command):
            raise InputError("a command cannot hold a NUL character")
        self.has_ended = False
        self._launch, self._core, self._ended = launch, core, ended
        self._tree: _ProcessTree | None = None
        self._watchdog = _Watchdog()
        self._failure: str | None = None
        self._timed_out = False
        self._seconds = 0.0
        self._processor_seconds: float | None = None

    def __enter__(self) -> "_Running":
        launch = self._launch
        with reading("the temporary folder"):
            self._stdout, self._stderr = TemporaryFile(), TemporaryFile()
        stderr = None if launch.shows_stderr else self._stderr
        environment = _environment_with(launch.variables)
        try:
            with _pinned(self._core):
                self._started = time.perf_counter()
                self._tree = _ProcessTree(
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
        check = self._launch.check
        if check and self._tree and (failure := check(self._tree.process_id)):
            self._failure = failure
        if self._failure or self._printed_too_much():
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


def _environment_with(variables: Mapping[str, str | None]) -> dict[str, str]:
    """Returns a command's environment, which lacks the keys that vouch for the code it runs."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(SECRET_PREFIXES)}
    return {name: value for name, value in {**own, **variables}.items() if value is not None}


@contextmanager
def _pinned(core: int | None) -> Iterator[None]:
    """Pins the processes that this thread starts in the block, from their first instruction."""
    if sys.platform == "linux" and core is not None:
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {core})
        try:
            yield
        finally:
            os.sched_setaffinity(0, before)
    else:
        yield


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _end_of(file: IO[bytes], most: int) -> bytes:
    file.seek(max(_size(file) - most, 0))
    return file.read(most)


class _Watchdog:
    """Ends a command's processes if this program is killed, and so cannot end them itself.

    A shell waits on a pipe, which the system closes however this program ends. On Windows
    the command's job does the same.
    """

    def __init__(self) -> None:
        self._shell: subprocess.Popen[bytes] | None = None
        if sys.platform != "win32":
            # A container may have no shell.
            with suppress(OSError):
                self._shell = subprocess.Popen(
                    _WATCH,
                    shell=True,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        if self._shell and self._shell.stdout:
            # Once it has spoken it is idle, and takes no time from the command.
            self._shell.stdout.readline()

    def watch(self, group: int) -> None:
        if self._shell and self._shell.stdin:
            with suppress(BrokenPipeError):
                self._shell.stdin.write(b"%d\n" % group)

    def dismiss(self) -> None:
        if self._shell:
            with self._shell:
                self._shell.kill()
            self._shell = None


class _ProcessTree:
    """Starts a command in a process group of its own, out of reach of the terminal's Ctrl-C."""

    def __init__(
        self,
        command: Command,
        folder: Path | None,
        environment: Mapping[str, str],
        stdout: IO[bytes],
        stderr: IO[bytes] | None,
        watchdog: _Watchdog,
    ) -> None:
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
            # Windows looks for a relative program from our folder, and not from the child's.
            if folder and not isinstance(command, str) and Path(command[0]).name != command[0]:
                command = [str(folder / command[0]), *command[1:]]
        self._process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            creationflags=flags,
        )
        self.process_id = self._process.pid
        watchdog.watch(self._process.pid)
        if sys.platform == "win32":
            self._job = _WindowsJob(self._process.pid)

    def wait(self) -> tuple[int, float | None]:
        """Gives the exit code, and the seconds of processor time where the system tells them."""
        if sys.platform != "win32":
            # A program that ignores SIGCHLD gets no status for its children.
            with suppress(ChildProcessError):
                _, status, usage = os.wait4(self._process.pid, 0)
                self._process.returncode = os.waitstatus_to_exitcode(status)
                return self._process.returncode, usage.ru_utime + usage.ru_stime
        return self._process.wait(), None

    def end(self) -> None:
        """Kills the process, and those of its descendants that are still in its group."""
        if sys.platform == "win32":
            self._job.end()
            self._process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)


if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import HANDLE

    _KERNEL = ctypes.WinDLL("kernel32")
    _KERNEL.CreateJobObjectW.restype = _KERNEL.OpenProcess.restype = HANDLE
    _SET_QUOTA_AND_TERMINATE = 0x0100 | 0x0001
    _EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000

    class _WindowsJob:
        """Windows can end a process's descendants only if they belong to a job."""

        def __init__(self, process_id: int) -> None:
            self._handle = HANDLE(_KERNEL.CreateJobObjectW(None, None))
            # The fifth word of a JOBOBJECT_EXTENDED_LIMIT_INFORMATION holds its flags.
            limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()
            limits[4] = _KILL_ON_CLOSE
            _KERNEL.SetInformationJobObject(
                self._handle, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits)
            )
            process = HANDLE(_KERNEL.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, process_id))
            _KERNEL.AssignProcessToJobObject(self._handle, process)
            _KERNEL.CloseHandle(process)

        def end(self) -> None:
            if self._handle:
                _KERNEL.TerminateJobObject(self._handle, 1)
                _KERNEL.CloseHandle(self._handle)
                self._handle = HANDLE()
