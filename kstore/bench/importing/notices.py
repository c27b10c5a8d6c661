"""Defines what an import tells its user about how it filed the results, and puts it into words."""

from enum import Enum
from typing import NamedTuple


class Code(Enum):
    """A kind of notice. Its value is its wording."""

    UNVERSIONED = "no revision is known, so it is called {subject!r}; {option} sets one"
    UNCOMMITTED = (
        "the working tree has uncommitted changes, so these results are the revision {subject}; "
        "{option} files them as that commit"
    )
    CHANGED_IN_CI = (
        "tracked files differ from {subject}; the results are filed as that commit all the same, "
        "since this CI job names it"
    )
    FUTURE = (
        "{subject} is dated {detail}, in the future, so it will not count as the newest; check "
        "the clock or the date"
    )
    HISTORY = "{subject} holds several revisions, so it keeps their ids"
    NO_DIRECTION = (
        "{subject}: {detail} of unknown direction will not be ranked or gated; {option} sets one"
    )


class Notice(NamedTuple):
    """A notice about a revision or a file, with the option (and its value) that would settle it."""

    code: Code
    subject: str
    detail: str = ""
    option: str = ""
    value: str = ""

    def __str__(self) -> str:
        return self._worded(f"--{self.option} {self.value}".rstrip())

    def for_python(self) -> str:
        """Words the notice with the option spelled as a keyword argument."""
        return self._worded(f'`{self.option}="{self.value or "..."}"`')

    def _worded(self, option: str) -> str:
        return self.code.value.format(subject=self.subject, detail=self.detail, option=option)
