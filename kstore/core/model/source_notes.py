"""Keeps what a catalog export says about an object outside of any manifest.

Such a note is kept as a DataSource that is named after the object's digest. Every release can
read that kind, and no published digest changes.
"""

import re
from typing import Literal

from kstore.core.model.digests import DIGEST_PREFIX
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import manifest_of

Topic = Literal["artifact", "retracted", "superseded", "supersedes"]

WITHDRAWALS: tuple[Topic, ...] = ("retracted", "superseded")
"""The topics that say that a run's source no longer stands by it."""

NOTE_START = "about-"
NOTE_NAMES = f"{NOTE_START}{'[0-9a-f]' * 64}-*"
"""The name of every note fits this glob pattern."""


def note_name(digest: str, topic: Topic) -> str:
    return f"{NOTE_START}{digest.removeprefix(DIGEST_PREFIX)}-{topic}"


def source_note(digest: str, topic: Topic, **fields: object) -> JsonObject:
    """Keeps those of the fields that are text of a size that the schema allows."""
    name = note_name(digest, topic)
    stated = {key: v for key, v in fields.items() if isinstance(v, str) and 0 < len(v) <= 2000}
    return manifest_of("DataSource", {"name": name}, {"slug": name, "name": topic, **stated})


def parse_note_name(name: str) -> tuple[str, str] | None:
    """Returns the digest and the topic, or None for the name of a source's credit notice."""
    match = re.fullmatch(NOTE_START + "([0-9a-f]{64})-(.*)", name)
    return (DIGEST_PREFIX + match[1], match[2]) if match else None
