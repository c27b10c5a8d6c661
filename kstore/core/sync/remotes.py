"""The names that a store has for mirrors, and which mirrors must be sealed."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from kstore.core.model.errors import (
    InputError,
    NotFoundError,
    StoreError,
    abridge,
    suggest,
)
from kstore.core.storage.files import LOCAL, Files, write_file
from kstore.core.storage.repository import Repository
from kstore.core.sync.state import forget_mirror
from kstore.core.sync.transports import normal_url, open_transport
from kstore.core.sync.transports.base import Transport

ORIGIN = "origin"
_PATH = f"{LOCAL}/remotes.json"
_NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"

Location = str | os.PathLike[str]


@attrs.frozen(kw_only=True)
class Remote:
    """A mirror's address, with the name that a store has saved for it."""

    name: str
    url: str
    sealed: bool
    """Whether every pull from it demands a seal."""


def open_remote(
    repository: Repository, remote: Location | None, token: str | None = None
) -> Transport:
    """Opens a mirror by its name, path or URL. None means `origin`, or the only remote."""
    return open_transport(read_remotes(repository).resolve(remote), token)


def list_remotes(repository: Repository) -> list[Remote]:
    remotes = read_remotes(repository)
    return [remotes.named(name) for name in sorted(remotes.urls)]


def add_remote(
    repository: Repository, name: str, location: Location, sealed: bool = False
) -> Remote:
    if not re.fullmatch(_NAME, name):
        raise InputError("a remote's name has up to 100 letters, digits, '.', '_' and '-'")
    with changing_remotes(repository) as remotes:
        if name in remotes.urls:
            raise InputError(f"the remote {name} exists, for {remotes.urls[name]}; remove it first")
        url = remotes.urls[name] = normal_url(location)
        if sealed:
            remotes.seals.setdefault(url, [])
        return remotes.named(name)


def remove_remote(repository: Repository, name: str) -> Remote:
    """Takes a name, or an unnamed mirror's URL. A mirror is forgotten with its last name."""
    with changing_remotes(repository) as remotes:
        urls = remotes.urls
        if name not in urls and not re.fullmatch(_NAME, name):
            url = normal_url(name)
            name = next((known for known in urls if urls[known] == url), url)
            urls[name] = url
        if name not in urls:
            raise NotFoundError(f"there is no remote named {abridge(name)!r}{suggest(name, urls)}")
        removed = remotes.named(name)
        del urls[name]
        if removed.url not in urls.values():
            remotes.seals.pop(removed.url, None)
            forget_mirror(repository.files, removed.url)
        return removed


class Remotes:
    """The content of `local/remotes.json`."""

    def __init__(self, files: Files) -> None:
        self.urls: dict[str, str] = {}
        """The URL that each name stands for."""
        self.seals: dict[str, list[str]] = {}
        """The digests of the newest accepted seals, by the URL of each sealed mirror."""
        try:
            saved = json.loads(files.read(_PATH))
            self.urls = {name: normal_url(url) for name, url in saved["remotes"].items()}
            self.seals = {url: list(map(str, seals)) for url, seals in saved["sealed"].items()}
        except FileNotFoundError:
            pass
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, InputError):
            # Carrying on without it would drop the demand for seals.
            raise StoreError(
                f"{files.location}/{_PATH} is damaged; delete it and add the remotes again"
            ) from None

    def named(self, name: str) -> Remote:
        return Remote(name=name, url=self.urls[name], sealed=self.urls[name] in self.seals)

    def resolve(self, remote: Location | None) -> str:
        if remote is None and len(self.urls) == 1:
            return next(iter(self.urls.values()))
        name = ORIGIN if remote is None else remote
        if isinstance(name, str) and name in self.urls:
            return self.urls[name]
        if name == ORIGIN and (remote is None or not os.path.exists(ORIGIN)):  # noqa: PTH110
            others = f", or name one of {', '.join(self.urls)}" if self.urls else ""
            raise NotFoundError(
                f"there is no remote named {ORIGIN}; run `kstore remote add {ORIGIN} URL`{others}"
            )
        if isinstance(name, str) and (meant := self._mistyped(name)):
            raise NotFoundError(
                f"there is no remote named {name!r}; did you mean {meant!r}? "
                f"For a new folder, write ./{name}"
            )
        return normal_url(name)

    def _mistyped(self, name: str) -> str | None:
        """Finds the remote whose name this nearly is, since a push would make a folder of it."""
        if not re.fullmatch(_NAME, name) or os.path.lexists(name):
            return None
        from difflib import get_close_matches

        by_folded = {known.casefold(): known for known in self.urls}
        close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.75)
        return by_folded[close[0]] if close else None

    def encode(self) -> bytes:
        return json.dumps({"remotes": self.urls, "sealed": self.seals}, indent=2).encode() + b"\n"


def read_remotes(repository: Repository) -> Remotes:
    with repository.guarded():
        return Remotes(repository.files)


@contextmanager
def changing_remotes(repository: Repository) -> Iterator[Remotes]:
    with repository.exclusive():
        remotes = Remotes(repository.files)
        before = remotes.encode()
        yield remotes
        if remotes.encode() != before:
            repository.files.make_folder(LOCAL)
            write_file(repository.files, _PATH, remotes.encode())
