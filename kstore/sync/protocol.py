"""What `kstore serve` and its clients agree on beyond static files. See `spec/transports.md`."""

from blake3 import blake3

PROTOCOL_HEADER = "Kstore-Protocol"
PROTOCOL = "1"
PUSH = "push"
"""The path that says whether a token may push."""
PURGED = "purged"
"""The file that lists what has been purged."""
SUMMARIES = "summaries"
"""The folder that has a summary of each pack, under the pack's name."""


def head_tag(head: bytes) -> str:
    """A head's ETag. Each side works it out, so a proxy that rewrites ETags does no harm."""
    return f'"{blake3(head).hexdigest()}"'
