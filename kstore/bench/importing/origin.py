"""Completes an origin from the options, the file and the git checkout, in that order."""

import re
from collections.abc import Iterator
from itertools import groupby

from attrs import evolve

from kstore.bench.formats.options import ImportOptions
from kstore.bench.formats.results import Origin
from kstore.bench.importing.notices import Code, Notice
from kstore.bench.importing.reading import Reading, Readings
from kstore.bench.project import NOWHERE, repository_url, uncommitted_revision
from kstore.core.model import revisions as commits
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.revisions import abbreviates, future_from, is_commit, short_revision
from kstore.core.model.times import now, parse_moment

UNVERSIONED = "unversioned"
DEFAULT_PROJECT = "default"


class Provenance:
    """Finds the project, revision, branch and time of each result of one import."""

    def __init__(self, readings: Readings, options: ImportOptions) -> None:
        suites = {result.origin.suite for reading in readings.files for result in reading.results}
        self._has_suites = len(suites - {None}) > 1
        self._options = options
        self._workspace = options.checkout
        self._checkout = self._workspace.checkout
        self._paths = [reading.file.path for reading in readings.files if reading.file.path]
        self.notices: dict[Notice, None] = {}
        self._now = parse_moment(now())
        self._revision = self._named_revision(options.revision)
        given = options.observed_at
        self._observed_at = parse_moment(str(given)) if given else None

    def origins(self, reading: Reading) -> Iterator[Origin]:
        """Yields one for each result. Several revisions or suites keep their own names."""
        stated = [result.origin for result in reading.results]
        is_history = holds_history(reading)
        for origin, repeats in groupby(stated):
            suite = (self._has_suites and origin.suite) or self._options.suite or origin.suite
            complete = self._complete(evolve(origin, suite=suite), is_history)
            yield from (complete for _ in repeats)

    def _complete(self, origin: Origin, is_history: bool) -> Origin:
        origin = self._from_checkout(self._from_options(origin, is_history), is_history)
        repository = repository_url(origin.repository or "")
        named_by_url = repository and repository.rpartition("/")[2]
        moments = filter(None, (origin.observed_at, origin.committed_at))
        for moment in (m for m in moments if m.timestamp() * 10**6 >= future_from()):
            revision = abridge(short_revision(origin.revision or ""))
            self.notices[Notice(Code.FUTURE, revision, f"{moment:%Y-%m-%d}")] = None
        return evolve(
            origin,
            project=origin.project or named_by_url or self._checkout.project or DEFAULT_PROJECT,
            repository=repository,
            observed_at=origin.observed_at or origin.committed_at or self._now,
        )

    def _from_options(self, origin: Origin, is_history: bool) -> Origin:
        options = self._options
        if self._revision and not is_history and not _same(self._revision, origin.revision):
            # The file's branch and commit time are those of another revision.
            origin = evolve(origin, revision=self._revision, branch=None, committed_at=None)
        if self._observed_at and not (is_history and origin.observed_at):
            origin = evolve(origin, observed_at=self._observed_at, committed_at=self._observed_at)
        if (attempt := self._workspace.job.attempt) and not is_history:
            # The commit's time would not tell a job from its earlier attempt.
            labels = {**origin.labels, commits.ATTEMPT_LABEL: attempt}
            origin = evolve(origin, labels=labels, observed_at=origin.observed_at or self._now)
        # A file's own variants tell its results apart, so the option adds to them.
        variant = " ".join(filter(None, (options.variant, origin.variant)))
        return evolve(
            origin,
            project=options.project or self._workspace.settings.project or origin.project,
            branch=options.branch or origin.branch,
            variant=variant or None,
        )

    def _from_checkout(self, origin: Origin, is_history: bool) -> Origin:
        checkout = self._checkout
        if is_history and origin.observed_at:
            return origin
        revision = origin.revision or checkout.head or UNVERSIONED
        commit = checkout.commit(revision) if is_commit(revision) else None
        # A job that reports on a pull request knows its commit from the event, and not from git.
        commit = revision if revision == self._workspace.job.reported else commit
        if commit is None or not abbreviates(revision, commit):
            # A version that is a tag is ordered by its commit's time, whenever it was measured.
            tagged = checkout.commit(f"refs/tags/{revision}")
            time = checkout.read_commit(tagged).time if tagged else None
            origin = evolve(origin, revision=revision, committed_at=origin.committed_at or time)
            return self._uncommitted(origin, revision, None) if self._is_flagged(origin) else origin
        is_of_tree = commit == checkout.head and (origin.revision is None or origin.uncommitted)
        changes = checkout.changes(self._paths) if is_of_tree and not self._revision else None
        origin = evolve(
            origin,
            revision=commit,
            repository=origin.repository or checkout.repository,
            default_branch=self._workspace.default_branch,
        )
        if not (changes or self._is_flagged(origin)):
            return self._committed(origin, commit)
        if commit in self._workspace.job.branches:
            self.notices[Notice(Code.CHANGED_IN_CI, short_revision(commit))] = None
            return self._committed(origin, commit)
        return self._uncommitted(origin, commit, changes)

    def _is_flagged(self, origin: Origin) -> bool:
        """Tells whether the file says that the tree had changes, and no option overrides that."""
        return origin.uncommitted and not self._revision

    def _committed(self, origin: Origin, commit: str) -> Origin:
        parents, time, subject = self._checkout.read_commit(commit)
        # A tool that reads the branch itself sees what CI checked out, not what it is for.
        stated = self._options.branch or (None if self._workspace.job.branches else origin.branch)
        branch = stated or self._workspace.branch_of(commit) or origin.branch
        return evolve(
            origin,
            branch=branch,
            committed_at=time or origin.committed_at,
            parents=parents,
            subject=subject,
            lineage={**origin.lineage, **self._lineage(commit, branch)},
        )

    def _uncommitted(self, origin: Origin, commit: str, changes: str | None) -> Origin:
        name = uncommitted_revision(commit, changes)
        notice = Notice(Code.UNCOMMITTED, name, option="revision", value=short_revision(commit))
        self.notices[notice] = None
        branch = commits.UNCOMMITTED_BRANCH
        lineage = self._lineage(commit, branch)
        return evolve(
            origin,
            revision=name,
            branch=branch,
            committed_at=None,
            parents=(commit,),
            subject="Uncommitted changes",
            lineage=lineage | {commits.ANCESTORS_LABEL: self._listed(commit)},
        )

    def _lineage(self, commit: str, branch: str | None) -> dict[str, str]:
        """Makes the labels from which a store away from the checkout knows the commit's place."""
        workspace, parents = self._workspace, self._checkout.read_commit(commit).parents
        target = workspace.target_branch(commit)
        base_branch = target or workspace.likely_default_branch
        base = None if branch == base_branch else workspace.base_of(commit, base_branch)
        is_pushed = commit in workspace.job.branches and self._checkout.is_shallow
        accepted = workspace.settings.accepted if commit == self._checkout.head else ()
        labels = {
            commits.ANCESTORS_LABEL: self._listed(parents[0]) if parents else None,
            commits.BASE_LABEL: base and self._listed(base),
            commits.BASE_BRANCH_LABEL: target,
            commits.FOLLOWS_LABEL: workspace.job.before if is_pushed else None,
            commits.ACCEPTED_LABEL: " ".join(
                a.fingerprint for a in accepted[-commits.MOST_LISTED :]
            ),
        }
        return {label: text for label, text in labels.items() if text}

    def _listed(self, commit: str) -> str:
        line = self._checkout.first_parents(commit, commits.MOST_LISTED) or [commit]
        return " ".join(ancestor[: commits.LISTED_DIGITS] for ancestor in line)

    def _named_revision(self, name: str | None) -> str | None:
        if name is None:
            return None
        if not name.strip():
            raise InputError("the revision is empty; give a commit or a version")
        if self._workspace is NOWHERE and re.fullmatch(r"HEAD(?:[~^@].*)?", name):
            raise InputError(f"the revision {abridge(name)} needs a checkout; give `checkout`")
        if name.startswith("HEAD"):
            return self._checkout.commit(name) or name
        return name.lower() if is_commit(name.lower()) else name


def holds_history(reading: Reading) -> bool:
    """Tells whether a file has the results of several revisions."""
    return len({result.origin.revision for result in reading.results}) > 1


def _same(one: str, other: str | None) -> bool:
    return other is not None and (other == one or (is_commit(one) and abbreviates(one, other)))
