"""Runs the `git` program, and keeps credentials out of all that it reports."""

import os
import re
import subprocess
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

from kstore.core.model.errors import StoreError, abridge
from kstore.core.model.text import terminal_text

_CREDENTIALS_IN_URL = re.compile(r"(?<=://)[^/\s]*@")

Setting = tuple[str, str]

_CARRIED_KEYS = re.compile(
    r"(http|credential|url|ssh|protocol|user)\..*|core\.(sshcommand|askpass|gitproxy)", re.DOTALL
)
_REPOSITORY_VARIABLES = re.compile(
    "GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES"
    "|SHALLOW_FILE|GRAFT_FILE|NAMESPACE|QUARANTINE_PATH|PREFIX|DEFAULT_HASH|CONFIG)"
)
"""A hook is given these, and they would turn our commands on the user's repository."""
_SHORTEST_SECRET = 6


class GitError(StoreError):
    """Git is not installed, took too long, or failed."""


class GitOutcome(NamedTuple):
    """The exit code and the output of one git command."""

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
    messages = _CREDENTIALS_IN_URL.sub("", done.stderr.decode(errors="replace"))
    for secret in sorted(secrets, key=len, reverse=True):
        messages = messages.replace(secret, "(a secret)")
    outcome = GitOutcome(done.returncode, done.stdout or b"", messages)
    if check and outcome.code:
        raise GitError(f"`{name}` failed: {outcome.reason}")
    return outcome


def git_settings(folder: Path | None, environment: Mapping[str, str] | None) -> list[Setting]:
    """Lists all that git's configuration says in a folder, in order and with includes followed."""
    listing = run_git("config", "--list", "-z", folder=folder, environment=environment).stdout
    entries = listing.decode(errors="surrogateescape").split("\0")[:-1]
    pairs = (entry.partition("\n") for entry in entries)
    return [(key, value if has_value else "true") for key, has_value, value in pairs]


def without_hooks(settings: Iterable[Setting]) -> list[Setting]:
    """Gives the settings that turn off the hooks in files, and those that `settings` define."""
    defined = (re.fullmatch(r"(hook\..+)\.event", key) for key, _ in settings)
    return [("core.hooksPath", os.devnull), *((f"{h[1]}.enabled", "false") for h in defined if h)]


class ScratchRepository:
    """A bare repository of our own that reaches remotes as the user's checkout would.

    Credentials, proxies and SSH settings often lie in the checkout's own configuration, as in a CI
    job. They are handed to git in its environment, so they are never on disk or in a command line.
    """

    def __init__(
        self,
        path: Path,
        checkout_settings: list[Setting],
        environment: Mapping[str, str],
        object_format: str,
    ) -> None:
        """Makes the repository at `path`. `checkout_settings` come from `git_settings`."""
        self.path = path
        self._secrets: set[str] = set()
        self._environment = {
            "GIT_TERMINAL_PROMPT": "0",
            **{k: v for k, v in environment.items() if not _REPOSITORY_VARIABLES.fullmatch(k)},
            "GIT_DIR": str(path),
        }
        self.configure(without_hooks(checkout_settings))
        self.run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        # What applies everywhere must not be given again: a header would be sent twice.
        everywhere = Counter(git_settings(None, self._environment))
        for key, value in checkout_settings:
            self._secrets.update(_secrets_in(key, value))
            everywhere[key, value] -= 1
            if everywhere[key, value] < 0 and _CARRIED_KEYS.fullmatch(key):
                self.configure([(key, value)])
        self.configure(
            [
                *without_hooks(everywhere),
                ("core.ignoreCase", "false"),
                ("gc.auto", "0"),
                ("maintenance.auto", "false"),
            ]
        )

    def configure(self, settings: Iterable[Setting]) -> None:
        """Adds settings for the commands that follow."""
        for key, value in settings:
            number = int(self._environment.get("GIT_CONFIG_COUNT") or 0)
            self._environment |= {
                f"GIT_CONFIG_KEY_{number}": key,
                f"GIT_CONFIG_VALUE_{number}": value,
                "GIT_CONFIG_COUNT": str(number + 1),
            }
            self._secrets.update(_secrets_in(key, value))

    def run(
        self,
        *arguments: str,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        timeout: float | None = None,
        check: bool = True,
    ) -> GitOutcome:
        """Runs git on this repository. No secret of the settings is left in its messages."""
        return run_git(
            *arguments,
            stdin=stdin,
            stdout=stdout,
            environment=self._environment,
            timeout=timeout,
            check=check,
            secrets=self._secrets,
        )


def _secrets_in(key: str, value: str) -> set[str]:
    """Finds the tokens in a setting, in each form in which a host could repeat them."""
    found = re.findall(r"://(?:[^/@:]*:)?([^/@]+)@", f"{key} {value}")
    if key.endswith(".extraheader"):
        token = value.rpartition(" ")[2]
        found.append(token)
        with suppress(ValueError):
            found.append(b64decode(token, validate=True).decode().rpartition(":")[2])
    return {text for text in (*found, *map(unquote, found)) if len(text) >= _SHORTEST_SECRET}
