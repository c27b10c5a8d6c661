"""Names what mirrors and their clients agree on, which `spec/transports.md` describes."""

from blake3 import blake3

PROTOCOL_HEADER = "Kstore-Protocol"
PROTOCOL = "1"
PUSH = "push"
"""This path says whether a token may push."""
PURGED = "purged"
"""This file lists what has been purged."""
SUMMARIES = "summaries"
"""This folder has a summary of each pack, under the pack's name."""


def head_tag(head: bytes) -> str:
    """Works out a head's ETag. Each side does so, since a proxy may rewrite the header."""
    return f'"{blake3(head).hexdigest()}"'
