"""Finds which token, if any, is for a URL. No message here repeats one."""

import re
from ipaddress import ip_address

from urllib3.util import Url, parse_url

from kstore.model.errors import InputError
from kstore.sync.transports.settings import NetworkSettings

_VARIABLE = "KSTORE_TOKEN"
_PORTS = {"http": 80, "https": 443}


def token_for(url: str, settings: NetworkSettings) -> str | None:
    """Returns the caller's token, or this host's `TOKEN@HOST[:PORT]` from KSTORE_TOKEN."""
    token = settings.token
    if token is None:
        token = _from_entries(settings.first(_VARIABLE) or "", parse_url(url))
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise InputError("the token is empty, or has a space or a character outside ASCII")
    return token


def setting_for(url: str) -> str:
    """Says how to give a token for this URL, for messages."""
    target = parse_url(url)
    scheme = "http://" if target.scheme == "http" and not _is_loopback(target) else ""
    return f"{_VARIABLE}=TOKEN@{scheme}{target.netloc}"


def _from_entries(entries: str, target: Url) -> str | None:
    for entry in entries.replace(",", " ").split():
        token, _, host = entry.rpartition("@")
        if not token:
            raise InputError(
                f"{_VARIABLE} must say which host a token is for: {setting_for(target.url)}"
            )
        if _names(host, target):
            return token
    return None


def _names(host: str, target: Url) -> bool:
    """Without a scheme, a host means HTTPS, or either scheme on this machine."""
    implied = target.scheme if _is_loopback(target) else "https"
    try:
        named = parse_url(host if "://" in host else f"{implied}://{host}")
    except ValueError:
        return False
    return _origin(named) == _origin(target)


def _origin(url: Url) -> tuple[str | None, str | None, int | None]:
    return url.scheme, url.host, url.port or _PORTS.get(url.scheme or "")


def _is_loopback(url: Url) -> bool:
    try:
        return url.host == "localhost" or ip_address((url.host or "").strip("[]")).is_loopback
    except ValueError:
        return False
