"""Parses `git+URL[#BRANCH[:FOLDER]]`, where URL may be the name of a checkout's remote."""

import os
import re
from typing import NamedTuple

from kstore.core.model.errors import InputError, abridge, suggest
from kstore.core.sync.transports.base import (
    checked_path,
)
from kstore.core.system.git import (
    Setting,
    git_settings,
    run_git,
)

_PREFIX = "git+"
_DEFAULT_BRANCH = "kstore"
_NOT_PATH = r"[^/\\]{2,}:"
"""Git takes this start for a URL, or for `host:path`."""
_SECRET = re.compile(r"(?i)^(https?://)[^/]*@|^([a-z+]+://[^/:@\[]*):(?![0-9]*/)[^@]*(?=@)")
"""Matches an HTTP URL's user, which is often a token, and any URL's password."""
_BAD_BRANCH = r"[ ~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[/.]$|^(HEAD|@)$"


class GitAddress(NamedTuple):
    repository: str
    """A URL without credentials, or an absolute path."""
    branch: str
    folder: str

    def __str__(self) -> str:
        return f"{_PREFIX}{self.repository}#{self.branch}{self.folder and ':'}{self.folder}"

    @property
    def is_local(self) -> bool:
        return self.repository.startswith("file://") or not re.match(_NOT_PATH, self.repository)


def parse_address(text: str) -> GitAddress:
    """A remote's name becomes its URL, so that the address means the same in any folder."""
    rest = text[len(_PREFIX) :]
    repository, place = rest.rsplit("#", 1) if "#" in rest else (rest, "")
    if _SECRET.match(rest) or "?" in repository:
        # The URL is not repeated, since those parts are where secrets go.
        raise InputError(
            "a git+ address has no password, token or query, since it is saved and printed; give "
            "the URL to `git remote add NAME` and use git+NAME, or use a git credential helper"
        )
    if not repository or repository.startswith("-") or not rest.isprintable():
        raise InputError(f"{abridge(text)!r} is not of the form git+URL[#BRANCH[:FOLDER]]")
    branch, _, folder = place.removeprefix("refs/heads/").partition(":")
    if re.search(_BAD_BRANCH, branch):
        raise InputError(f"{abridge(branch)!r} cannot be the name of a git branch")
    folder = folder.removeprefix("./").strip("/")
    return GitAddress(
        _resolved(repository),
        branch or _DEFAULT_BRANCH,
        "" if folder in ("", ".") else checked_path(folder),
    )


def remote_settings(address: GitAddress, checkout: list[Setting]) -> dict[str, str]:
    """Finds how the checkout reaches this repository: a remote's URL may hold credentials."""
    urls = _remote_urls(checkout)
    names = [name for name, url in urls.items() if _public_url(url) == address.repository]
    # Of several remotes for one repository, one with credentials was added in order to push.
    name = max(
        names, key=lambda name: (bool(_SECRET.match(urls[name])), name != "origin"), default=""
    )
    keys = {f"remote.{name}.{k}": k for k in ("pushurl", "proxy", "uploadpack", "receivepack")}
    found = {keys[key]: value for key, value in reversed(checkout) if key in keys}
    return {**found, "url": urls[name] if name and not address.is_local else address.repository}


def _resolved(repository: str) -> str:
    if re.match(_NOT_PATH, repository):
        return repository.rstrip("/")
    if not os.path.isabs(repository):  # noqa: PTH117
        urls = _remote_urls(git_settings(None, None))
        if repository in urls:
            return _public_url(urls[repository])
        if not os.path.exists(repository):  # noqa: PTH110
            # Git may refuse to read a checkout that another user owns, as in a container.
            refusal = run_git("rev-parse", "--git-dir", check=False).reason
            raise InputError(
                f"{_PREFIX}{abridge(repository)} names neither a folder nor a remote of a git "
                f"checkout here{refusal and f' ({refusal})'}{suggest(repository, urls)}"
            )
    return os.path.realpath(repository)


def _remote_urls(checkout: list[Setting]) -> dict[str, str]:
    keys = ((re.fullmatch(r"remote\.(.+)\.url", key), url) for key, url in reversed(checkout))
    return {key[1]: url for key, url in keys if key}


def _public_url(url: str) -> str:
    if re.match(_NOT_PATH, url):
        return _SECRET.sub(r"\1\2", url).rstrip("/")
    if not os.path.isabs(url):  # noqa: PTH117
        # Git counts a remote's relative path from the top of the checkout.
        url = os.path.join(run_git("rev-parse", "--show-cdup", check=False).text, url)  # noqa: PTH118
    return os.path.realpath(url)
