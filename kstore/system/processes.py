"""Pins, waits for and ends a process with all that it starts, on each system."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

Command = str | Sequence[str]
"""A command is a program and its arguments, or a line for the system's shell."""

BUSY_LOOP = "while kill -0 $PPID; do :; done"
"""This shell line keeps a core busy, and ends by itself if its parent is killed."""
_WATCH = 'echo; read group && { read nothing; kill -s KILL -- "-$group"; }'


def pinnable_cores() -> list[int]:
    """Lists the cores that a process may be pinned to, or none where the system cannot pin."""
    with suppress(OSError, AttributeError):
        if sys.platform == "linux":
            cores = os.sched_getaffinity(0)
            # A sandbox may forbid the call, or a build of Python lack it.
            os.sched_setaffinity(0, cores)
            return sorted(cores)
    return []


@contextmanager
def pinned(core: int | None) -> Iterator[None]:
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


def shell_line(words: Sequence[str]) -> str:
    """Quotes the words for the system's shell."""
    import shlex

    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


class Watchdog:
    """Ends a command's processes if this program is killed, and so cannot end them itself.

    It is a shell that waits on a pipe, which the system closes however this program ends. On
    Windows the command's job does the same.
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


class ProcessTree:
    """Starts a command in a process group of its own, out of reach of the terminal's Ctrl-C."""

    def __init__(
        self,
        command: Command,
        folder: Path | None,
        environment: Mapping[str, str],
        stdout: IO[bytes],
        stderr: IO[bytes] | None,
        watchdog: Watchdog,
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
            import signal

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
