"""Defines how stored runs name their revision and their benchmark, and place them in a history.

A revision is a commit or a version, and its labels give its branch and its ancestors.
"""

import re
import time
from collections.abc import Mapping

BRANCH_LABEL = "branch"
COMMITTED_LABEL = "committed_at"
PROJECT_LABEL = "project"
PARENTS_LABEL = "parents"
SUBJECT_LABEL = "subject"
DEFAULT_BRANCH_LABEL = "default_branch"
ANCESTORS_LABEL = "ancestors"
"""Lists the commit's first parent, that one's first parent, and so on."""
BASE_LABEL = "base"
"""Lists the commit at which the revision's branch left its base branch, and its ancestors."""
BASE_BRANCH_LABEL = "base_branch"
FOLLOWS_LABEL = "follows"
"""Names a revision that came earlier, although it may not be the parent."""
ACCEPTED_LABEL = "accepted"
"""Lists the fingerprints of the last acceptances in the revision's settings."""
PAIRED_LABEL = "paired"
"""Marks two revisions that `bench` measured in pairs, which are in no series."""
HARDWARE_LABEL = "hardware"
"""Names the processor or the accelerator that a run's tool saw, whatever its testbed is called."""
RUNTIME_LABEL = "runtime"
"""Names the interpreter or the virtual machine that a run's tool saw, with its version."""
ATTEMPT_LABEL = "attempt"
"""Names the execution of `kstore ci` that stored a run."""

UNCOMMITTED_BRANCH = "uncommitted"
"""Results from a working tree with changes are on this branch, and so in no other's series."""
LISTED_DIGITS = 10
MOST_LISTED = 18
"""The number of commits of `LISTED_DIGITS` each that fit into one label."""

UNSTATED_TOOL = "unspecified"
UNSTATED_STATISTIC = "reported"
MIGRATED_FAMILY = "github_action_benchmark"
"""The `comparability.family` of results that came through github-action-benchmark."""

PAIRED_FAMILY = "kstore_bench"
"""The `comparability.family` of runs that `bench` measured in pairs."""

_CLOCK_ERROR = 24 * 3600
"""A tool that writes its local time without a zone can be this many seconds ahead."""
PROCS = "procs"
"""The parameter that holds the number of processors with which Go ran a benchmark."""

_COMMIT = re.compile(r"[0-9a-f]{7,64}")


def is_commit(text: str) -> bool:
    """Tells whether the text could be a commit. A version such as 20260102 could."""
    return _COMMIT.fullmatch(text) is not None


def is_whole_commit(text: str) -> bool:
    return len(text) in (40, 64) and is_commit(text)


def abbreviates(prefix: str, commit: str) -> bool:
    """Tells whether a prefix is short for a whole commit. 20260102 is not for 2026010202."""
    return commit.startswith(prefix) and is_whole_commit(commit)


def short_revision(name: str) -> str:
    return name[:7] if is_whole_commit(name) else name


def stem(name: str) -> str:
    """Gives what the names of identities that could be one benchmark have in common."""
    return re.sub(r"(-[0-9]{1,4}){1,2}$", "", name)


def without_count(name: str, parameters: Mapping[str, object]) -> str:
    """Drops the number of processors in which Go's names end, unless it is one."""
    return name.removesuffix(f"-{parameters[PROCS]}") if PROCS in parameters else name


def renamed(name: str, renames: Mapping[str, str]) -> str:
    """Gives a benchmark its newest name. A rename also holds for `NAME-8` and `NAME/case`."""
    if not renames:
        return name
    ends = [len(name), *reversed([found.start() for found in re.finditer(r"/|-[0-9]+$", name)])]
    return next((renames[name[:end]] + name[end:] for end in ends if name[:end] in renames), name)


def future_from() -> int:
    """Gives the time, in microseconds since 1970, from which a date must be a mistake."""
    return int(time.time() + _CLOCK_ERROR) * 10**6
