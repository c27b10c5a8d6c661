"""Reads whose work an implementation or a revision is."""

from kstore.model.commits import PROJECT_LABEL, abbreviates
from kstore.model.json_values import JsonObject
from kstore.rules.spellings import UNKNOWN

_SHORTEST_PREFIX = 4


def project_of(contender: JsonObject) -> str | None:
    labels = contender["metadata"].get("labels", {})
    project: str | None = contender["spec"].get("project") or labels.get(PROJECT_LABEL)
    return project


def revision_fields(contender: JsonObject) -> JsonObject:
    """Returns the part of the spec that has `commit`, `version` and `repository`."""
    fields: JsonObject = contender["spec"].get("projectRevision", contender["spec"])
    return fields


def is_revision(contender: JsonObject, asked: str) -> bool:
    """A version must be equal, and a commit may be abbreviated on either side."""
    fields = revision_fields(contender)
    commit = fields.get("commit", "")
    if asked == fields.get("version") or asked.lower() == commit:
        return True
    shorter, longer = sorted((asked.lower(), commit), key=len)
    return len(shorter) >= _SHORTEST_PREFIX and abbreviates(shorter, longer)


def language_of(contender: JsonObject) -> str | None:
    language: str = contender["spec"].get("callable", {}).get("language", UNKNOWN)
    return None if language == UNKNOWN else language


def license_of(contender: JsonObject) -> str | None:
    """Finds the code's own licence, which need not be that of the data set that lists it."""
    licensing = contender["spec"].get("licensing", {})
    stated = (licensing.get("concluded"), licensing.get("declared"))
    return next((name for name in stated if name and name != "NOASSERTION"), None)
