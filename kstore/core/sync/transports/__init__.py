"""Finds the transport for an address.

A transport is one module and one line of `_MODULES`. The module has `normal_address(text)`, which
checks an address and gives its one spelling, and `connect(address, settings)`.
"""

import os
import re
from importlib import import_module
from typing import Protocol, cast

from kstore.core.model.errors import InputError
from kstore.core.sync.transports.base import NetworkSettings, Transport

_MODULES = {
    "http://": "http",
    "https://": "http",
    "s3://": "s3",
    "git+": "git",
    "file://": "folder",
}
"""The start of an address picks its module. Any other address is a path."""
_LIKE_AN_ADDRESS = r"[^/\\]{2,}:|(?:https?|s3)//"
"""Matches such as `host:8750`, `user@host:path` and `s3:/bucket`, but not a drive's letter."""


class _TransportModule(Protocol):
    def normal_address(self, text: str) -> str: ...

    def connect(self, address: str, settings: NetworkSettings) -> Transport: ...


def open_transport(url: str, token: str | None = None) -> Transport:
    """Opens the mirror at an address from `normal_url`. Nothing is read yet."""
    return _module_for(url).connect(url, NetworkSettings(token))


def normal_url(location: str | os.PathLike[str]) -> str:
    """Returns the one spelling of a mirror's address, which never holds a secret."""
    text = os.fspath(location)
    return _module_for(text).normal_address(text)


def _module_for(text: str) -> _TransportModule:
    name = next((name for start, name in _MODULES.items() if text.lower().startswith(start)), None)
    if name is None and re.match(_LIKE_AN_ADDRESS, text) and not os.path.lexists(text):
        # A push would make a folder of it. It is not repeated, since it may hold a password.
        raise InputError(
            f"this remote looks like an address, but starts with none of {', '.join(_MODULES)}; "
            "for a new folder with a colon in its name, start with ./"
        )
    return cast("_TransportModule", import_module(f"{__name__}.{name or 'folder'}"))
