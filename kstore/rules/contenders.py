"""What the manifest of an implementation or a revision says about whose work it is."""

import re

from kstore.model.json_values import JsonObject
from kstore.rules.series import PROJECT_LABEL

_WHOLE_COMMIT = 40
_SHORTEST_PREFIX = 4


def project_of(contender: JsonObject) -> str | None:
    labels = contender["metadata"].get("labels", {})
    project: str | None = contender["spec"].get("project") or labels.get(PROJECT_LABEL)
    return project


def revision_fields(contender: JsonObject) -> JsonObject:
    """The part of the spec that has `commit`, `version` and `repository`."""
    fields: JsonObject = contender["spec"].get("projectRevision", contender["spec"])
    return fields


def is_revision(contender: JsonObject, asked: str) -> bool:
    """A version must be equal, and a commit may be abbreviated on either side."""
    fields = revision_fields(contender)
    commit = fields.get("commit", "")
    if asked == fields.get("version") or asked.lower() == commit:
        return True
    shorter, longer = sorted((asked.lower(), commit), key=len)
    # Build numbers such as 20260102 and 2026010202 look like a commit and its prefix.
    is_commit = len(longer) >= _WHOLE_COMMIT or not longer.isdigit()
    is_hex = re.fullmatch("[0-9a-f]+", longer) is not None
    return is_hex and is_commit and len(shorter) >= _SHORTEST_PREFIX and longer.startswith(shorter)


def license_of(contender: JsonObject) -> str | None:
    """The code's own licence. That of the data set which lists it says nothing about this."""
    licensing = contender["spec"].get("licensing", {})
    stated = (licensing.get("concluded"), licensing.get("declared"))
    return next((name for name in stated if name and name != "NOASSERTION"), None)
