"""Makes a bare repository of our own that reaches remotes as the user's checkout would.

Credentials, proxies and SSH settings often lie in the checkout's own configuration, as in a CI
job. They are handed to git in its environment, so they are never on disk or in a command line.
"""

import os
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from kstore.system.git import GitOutcome, run_git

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
