"""Holds what the rows that users write themselves, in JSON or CSV, have in common."""

from collections import Counter
from collections.abc import Iterable, Iterator

from attrs import evolve

from kstore.importers.namesakes import repeated_as, some_of
from kstore.importers.results import CRASHED, PASSED, Finding, Note, Result, Skipped
from kstore.model.schemas.kernels import RUN_STATUSES

STATUS_WORDS = {
    **{status: status for status in RUN_STATUSES},
    "ok": PASSED,
    "failed": CRASHED,
    "error": CRASHED,
    "skipped": None,
}


def with_status(result: Result, word: str) -> Result | Skipped:
    """A row that did not pass has no value, whatever it says."""
    status = STATUS_WORDS[word.lower() or PASSED]
    if status is None:
        return Skipped()
    return result if status == PASSED else evolve(result, status=status, value=None)


def repetition_notes(found: Iterable[Finding], remedy: str) -> Iterator[Note]:
    """Nothing in such rows tells a repetition from another benchmark of the same name."""
    counts = Counter((row.name, repeated_as(row)) for row in found if isinstance(row, Result))
    if names := list({name: None for (name, _), times in counts.items() if times > 1}):
        yield Note(
            f"the rows that repeat {some_of(names)} are taken as samples; if they are different "
            f"benchmarks, tell them apart by their names or {remedy}"
        )
