"""Tells commits from versions, and says how a revision's labels place it in a history."""

import re

BRANCH_LABEL = "branch"
COMMITTED_LABEL = "committed_at"
PROJECT_LABEL = "project"
PARENTS_LABEL = "parents"
SUBJECT_LABEL = "subject"
DEFAULT_BRANCH_LABEL = "default_branch"
ANCESTORS_LABEL = "ancestors"
"""This lists the commit's first parent, that one's first parent, and so on."""
BASE_LABEL = "base"
"""This lists the commit at which the revision's branch left its base branch, and its ancestors."""
BASE_BRANCH_LABEL = "base_branch"
FOLLOWS_LABEL = "follows"
"""This names a revision that came earlier, although it may not be the parent."""
PAIRED_LABEL = "paired"
"""This marks two revisions that `bench` measured in pairs, which are in no series."""

UNCOMMITTED_BRANCH = "uncommitted"
"""Results from a working tree with changes are on this branch, and so in no other's series."""
LISTED_DIGITS = 10
MOST_LISTED = 18
"""This many commits of `LISTED_DIGITS` each fit into one label."""

_COMMIT = re.compile(r"[0-9a-f]{7,64}")


def is_commit(text: str) -> bool:
    """Tells whether the text could be a commit. A version such as 20260102 could."""
    return _COMMIT.fullmatch(text) is not None


def is_whole_commit(text: str) -> bool:
    return len(text) in (40, 64) and is_commit(text)


def abbreviates(prefix: str, commit: str) -> bool:
    """Only a whole commit has abbreviations, so 20260102 is not short for 2026010202."""
    return commit.startswith(prefix) and is_whole_commit(commit)


def short_revision(name: str) -> str:
    return name[:7] if is_whole_commit(name) else name
