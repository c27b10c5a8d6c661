"""Runs the `git` program."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from typing import IO, NamedTuple

from kstore.model.errors import StoreError, abridge
from kstore.model.text import terminal_text

_CREDENTIALS_IN_URL = re.compile(r"(?<=://)[^/\s]*@")


class GitError(StoreError):
    """Git is not installed, took too long, or failed."""


class GitOutcome(NamedTuple):
    code: int
    stdout: bytes
    stderr: str
    """Git's messages are in English, and lack the credentials that a URL may hold."""

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace").strip()

    @property
    def reason(self) -> str:
        """Fits git's messages, without its hints, on one line of ours."""
        lines = (line.strip() for line in self.stderr.splitlines())
        kept = (line for line in lines if line and not line.startswith("hint:"))
        return terminal_text(abridge("; ".join(kept), 600))


def run_git(
    *arguments: str,
    folder: str | os.PathLike[str] | None = None,
    stdin: bytes | IO[bytes] = b"",
    stdout: IO[bytes] | None = None,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
    check: bool = True,
    secrets: Iterable[str] = (),
) -> GitOutcome:
    """Runs git in `folder`, with `environment` in place of this process's if it is given.

    Raises GitError if git cannot be run or times out, and with `check` also if it fails.
    The `secrets` are taken out of its messages.
    """
    name = f"git {next((word for word in arguments if re.fullmatch('[a-z][a-z-]*', word)), '')}"
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**(os.environ if environment is None else environment), "LANGUAGE": "en"},
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"`{name}` timed out after {timeout:g} s") from None
    except (OSError, ValueError) as error:
        raise GitError(f"cannot run git ({error}); check that it is installed") from None
    messages = without_credentials(done.stderr.decode(errors="replace"))
    for secret in sorted(secrets, key=len, reverse=True):
        messages = messages.replace(secret, "(a secret)")
    outcome = GitOutcome(done.returncode, done.stdout or b"", messages)
    if check and outcome.code:
        raise GitError(f"`{name}` failed: {outcome.reason}")
    return outcome


def without_credentials(text: str) -> str:
    """Removes the user and password of any URL in the text."""
    return _CREDENTIALS_IN_URL.sub("", text)
