"""`local/remotes.json` has the names of remotes, and says which mirrors must be sealed."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from kstore.model.errors import InputError, NotFoundError, StoreError, abridge, suggest
from kstore.storage.files import LOCAL, Files, write_file
from kstore.storage.repository import Repository
from kstore.sync.transports import normal_url

ORIGIN = "origin"
_PATH = f"{LOCAL}/remotes.json"
_NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"

Location = str | os.PathLike[str]


@attrs.frozen(kw_only=True)
class Remote:
    name: str
    url: str
    sealed: bool
    """This says whether every pull from it demands a seal."""


class Remotes:
    def __init__(self, files: Files) -> None:
        self.urls: dict[str, str] = {}
        """This has the URL that each name stands for."""
        self.seals: dict[str, list[str]] = {}
        """For the URL of each mirror that must be sealed, this has the newest accepted seals."""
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
        """Finds the URL for a name, a path or a URL. None means `origin`, or the only remote."""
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

    def add(self, name: str, location: Location) -> None:
        if not re.fullmatch(_NAME, name):
            raise InputError("a remote's name has up to 100 letters, digits, '.', '_' and '-'")
        if name in self.urls:
            raise InputError(f"the remote {name} exists, for {self.urls[name]}; remove it first")
        self.urls[name] = normal_url(location)

    def demand_seals(self, url: str) -> None:
        self.seals.setdefault(url, [])

    def remove(self, name: str) -> Remote:
        """Takes a name, or an unnamed mirror's URL. A demand for seals goes with the last name."""
        if name not in self.urls and not re.fullmatch(_NAME, name):
            url = normal_url(name)
            name = next((known for known in self.urls if self.urls[known] == url), url)
            self.urls[name] = url
        if name not in self.urls:
            raise NotFoundError(
                f"there is no remote named {abridge(name)!r}{suggest(name, self.urls)}"
            )
        removed = self.named(name)
        del self.urls[name]
        if removed.url not in self.urls.values():
            self.seals.pop(removed.url, None)
        return removed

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
