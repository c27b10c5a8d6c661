"""The remarks that come with a comparison, each with a code for programs and words for people."""

from enum import Enum, unique
from functools import partial
from string import Formatter
from typing import Any, Self

from kstore.core.model.errors import abridge
from kstore.core.model.text import count


@unique
class NoteCode(Enum):
    """What a note is about. The value is its wording, in which the note's fields are filled in.

    A user's text is cut to length by `:short` or `:quoted`, and `:count NOUN` counts things.
    """

    # Which revisions were compared.
    WORKING_TREE = "HEAD is the working tree, with its uncommitted changes"
    STALE_WORKING_TREE = "HEAD is the working tree as last measured; it may have changed since"
    UNMEASURED_CHANGES = "the working tree has uncommitted changes, which have no results"
    BASE_IS_NO_ANCESTOR = "no known ancestor has results, so the base may have changes of its own"
    START_NOT_MEASURED = (
        "this change starts from {start}, which has no results that count, so a slowdown may "
        "be from {base}..{start} instead; if the job of {start} is unfinished, run this one "
        "again after it"
    )
    DATED_IN_FUTURE = (
        "{revision:short} is dated {date}, in the future, so it does not count as the newest"
    )
    ONLY_RECENT = (
        "this store holds only recent results; the mirror may have more of the base's history"
    )
    NO_BASE = "no earlier commit of the base branch has results of this job on {testbed:short}"
    NOTHING_IN_COMMON = "{why}"

    # Which results were paired.
    FROM_READING = "{remark}"
    UNREAD_RESULTS = "some results could not be read, such as {problem}"
    VARIANTS_DIFFER = "the variants differ: {base:short} → {head:short}"
    STATISTICS_MAY_DIFFER = (
        "the statistics may differ: one side does not say which it has, "
        "and the other has the {stated}"
    )
    OTHER_PLATFORM = (
        "the base ran on {base:short} and the head on {head:short}, "
        "so history gives no verdict on {results:count result}"
    )
    OLDER_BASE = (
        "the base ran on {base:short} and the head on {head:short}, "
        "so {revision:short}, which ran on the same, is the base for {results:count result}"
    )
    JOB_NOT_RUN = (
        "the head did not run {job:short} on {testbed:short}, "
        "so that leaves out {results:count result} of the base"
    )

    # Settings that had no effect.
    UNUSED_RENAME = "{name:quoted} is not renamed, since one revision ran it beside its new name"
    UNUSED_PATTERN = "the pattern {pattern:quoted} matches no benchmark"
    UNUSED_SETTING = "{pattern:quoted} in {file} matches no benchmark here"
    BOUND_IN_OTHER_UNIT = "the accepted bound of {name:quoted} is in a unit that it does not have"
    LAPSE_UNKNOWN = (
        "old acceptances may still count, as the base's settings are unreadable: {cause}"
    )

    # A change to the settings.
    GATE_NOT_YET_CHANGED = (
        "the change edits {keys} in {file}, and must pass the base's settings too; "
        "what loosens the gate takes effect once merged"
    )
    GATE_NOT_READ = "the change's own settings judged it, since the base's are unreadable: {cause}"

    # Measuring in pairs.
    SAME_COMMIT = "both sides are the same commit, so this measures only the noise"
    CHANGES_LEFT_OUT = "uncommitted changes are measured only when no HEAD is given"
    SIDE_WARNING = "{warning}"
    SEVERAL_CORES = (
        "{side} used several cores ({cores:.1f} on average) when it ran alone; "
        "--together gives it one, and is right only for single-threaded work"
    )
    SHARED_CORE = "the sides shared one core, so their times are scaled to the head's when alone"
    CANNOT_PIN = "this system cannot pin processes to a core, so the sides ran in turn"
    FLAKY = "failed in some rounds only: {names}"
    INTERRUPTED = "interrupted after {rounds:count round}"
    TIME_WAS_UP = "the time was up after {rounds:count round}"
    TOO_FEW_ROUNDS = "a verdict needs at least {least} rounds"
    NEEDS_ROUNDS = "noise leaves {results:count result} undecided, and more --rounds may settle it"
    NEEDS_TIME = "noise leaves {results:count result} undecided, and more --max-time may settle it"
    TRY_TOGETHER = "for single-threaded work on the processor, --together cuts the noise"
    PAIRS_KEPT = "the pairs are kept as the run {run}, which `kstore sign` can vouch for"
    PAIRS_NOT_KEPT = "the pairs were not kept: {cause}"

    # Measuring a job's suspects again.
    REMEASURED = "measured {suspects:count suspected regression} again, in pairs with {base}"
    PARTLY_REMEASURED = (
        "measured {suspects:count suspected regression} again, in pairs with {base}; "
        "that left {left:,} undecided, for which history decides"
    )
    NOT_REMEASURED = "it could not be measured again, so history decides: {cause}"


class ComparisonNote(str):
    """A remark on a comparison. It prints as its words, and programs read `code` and `fields`."""

    __slots__ = ("code", "fields")
    code: NoteCode
    fields: dict[str, object]

    def __new__(cls, code: NoteCode, **fields: object) -> Self:
        note = super().__new__(cls, _Wording().format(code.value, **fields))
        note.code, note.fields = code, fields
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(ComparisonNote, self.code, **self.fields), ()


class _Wording(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.partition(" "):
            case "short", _, _:
                return abridge(value)
            case "quoted", _, _:
                return repr(abridge(value))
            case "count", _, noun:
                return count(value, noun)
        return format(value, format_spec)
