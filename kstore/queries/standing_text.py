"""Puts into words where a run stands in its group."""

from kstore.queries.rows import RunRow

_REASON_TEXTS = {
    "MISSING_PRIMARY_METRIC": "it has no measurement",
    "UNKNOWN_DIRECTION": "whether lower or higher is better is unknown",
    "IMPOSSIBLE_TIME": "its time is too short for any timer to have measured",
    "RETRACTED": "a maintainer retracted it",
    "SUPERSEDED": "a maintainer superseded it",
    "WRONG_REFERENCE_KIND": "one of its digests names a manifest of the wrong kind",
    "RERUN": "it is a rerun, listed under its claim",
    "BELOW_REQUIRED_EVIDENCE": "its evidence is below the required level",
}


def reason_text(code: str) -> str:
    """Puts into words why a run does not rank."""
    return _REASON_TEXTS.get(code) or f"its status is {code.removeprefix('STATUS_').lower()}"


def distance_to(row: RunRow, leader: RunRow) -> str:
    """Says how far a ranked run is from the leader: `1.25× the leader's 487.7 µs`."""
    if row.value is None or not leader.value:
        return f"the leader has {leader.quantity}"
    return f"{row.value / leader.value:.3g}× the leader's {leader.quantity}"
