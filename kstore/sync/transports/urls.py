"""Checks the shape that the addresses of web hosts and of buckets share."""

import re

from kstore.model.errors import InputError, abridge


def plain_url(text: str, advice: str) -> str:
    """Spells `SCHEME://HOST[:PORT]/PATH` without a final slash. `advice` says where secrets go."""
    scheme, _, rest = text.partition("://")
    host = rest.partition("/")[0]
    # A password with a slash in it ends the host early, and then looks like a port.
    is_port = re.fullmatch("[0-9]*", host.rpartition("]")[2].partition(":")[2])
    if "@" in host or not is_port or "?" in rest or "#" in rest:
        # The URL is not repeated, since those parts are where secrets go.
        raise InputError(
            f"a remote's URL is SCHEME://HOST[:PORT]/PATH, with no password and no query; {advice}"
        )
    if not host or not text.isprintable():
        raise InputError(f"{abridge(text, 200)!r} is not a remote; check its host and its path")
    return f"{scheme.lower()}://{rest.rstrip('/')}"
