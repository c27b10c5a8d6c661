"""Runs the command that a user gives to `rerun`. No command in a manifest is ever run."""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO

from kstore.model.errors import InputError, abridge
from kstore.model.limits import MAX_JSON_BYTES, MIB
from kstore.system.errors import reading

_SECRET_PREFIXES = ("KSTORE_KEY", "KSTORE_TOKEN", "KSTORE_SERVE_TOKENS")
_POLL_SECONDS = 0.05


class CommandError(InputError):
    """The command of a rerun failed, timed out or printed nothing. Nothing was signed."""


def command_output(
    command: Sequence[str], timeout: float | None, variables: Mapping[str, str]
) -> bytes:
    """What a successful command prints. Its standard error passes through."""
    if not command:
        raise InputError("the command is empty")
    # The command runs submitted code, which must not be handed the key that vouches for it.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_SECRET_PREFIXES)}
    with reading(command[0]), TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            env={**environment, **variables},
            start_new_session=True,
        )
        try:
            failure = _await(process, output, timeout)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        data = b"" if failure else output.read(MAX_JSON_BYTES)
    if not data.strip():
        cause = failure or "printed no result"
        raise CommandError(f"`{abridge(shlex.join(command))}` {cause}; nothing was signed")
    return data


def _await(
    process: subprocess.Popen[bytes], output: IO[bytes], timeout: float | None
) -> str | None:
    """What went wrong, if anything did."""
    started = time.monotonic()
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        if os.fstat(output.fileno()).st_size > MAX_JSON_BYTES:
            return f"printed more than the limit of {MAX_JSON_BYTES // MIB} MiB"
        if process.returncode is not None:
            break
        if timeout is not None and time.monotonic() - started > timeout:
            return f"timed out after {timeout:g} s"
    if process.returncode < 0:
        return f"was killed by signal {-process.returncode}"
    return f"failed with exit code {process.returncode}" if process.returncode else None
