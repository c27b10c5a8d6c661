"""Completes an origin from the options, the file and the git checkout, in that order."""

from collections.abc import Iterator
from itertools import groupby

from attrs import evolve

from kstore.importers.options import ImportOptions
from kstore.importers.reading import Reading, Readings
from kstore.importers.results import Origin
from kstore.model.errors import InputError
from kstore.model.instants import now, parse_moment
from kstore.system.checkout import Checkout, is_commit, repository_url

UNVERSIONED = "unversioned"
DEFAULT_PROJECT = "default"


class Provenance:
    def __init__(self, readings: Readings, options: ImportOptions) -> None:
        suites = {result.origin.suite for reading in readings.files for result in reading.results}
        self._has_suites = len(suites - {None}) > 1
        self._options = options
        self._checkout = Checkout(options.get("checkout"))
        self._now = parse_moment(now())
        self._revision = self._named_revision(options.get("revision"))
        given = options.get("observed_at")
        self._observed_at = parse_moment(str(given)) if given else None

    def origins(self, reading: Reading) -> Iterator[Origin]:
        """One for each result. Several revisions or suites keep their own names."""
        stated = [result.origin for result in reading.results]
        is_history = holds_history(reading)
        for origin, repeats in groupby(stated):
            suite = (
                (self._has_suites and origin.suite) or self._options.get("suite") or origin.suite
            )
            complete = self._complete(evolve(origin, suite=suite), is_history)
            yield from (complete for _ in repeats)

    def _complete(self, origin: Origin, is_history: bool) -> Origin:
        origin = self._from_checkout(self._from_options(origin, is_history), is_history)
        repository = repository_url(origin.repository or "")
        named_by_url = repository and repository.rpartition("/")[2]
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
        # A file's own variants tell its results apart, so the option adds to them.
        variant = " ".join(filter(None, (options.get("variant"), origin.variant)))
        return evolve(
            origin,
            project=options.get("project") or origin.project,
            branch=options.get("branch") or origin.branch,
            variant=variant or None,
        )

    def _from_checkout(self, origin: Origin, is_history: bool) -> Origin:
        checkout = self._checkout
        if is_history and origin.observed_at:
            return origin
        revision = origin.revision or checkout.head or UNVERSIONED
        commit = checkout.commit(revision) if is_commit(revision) else None
        if commit is None:
            return evolve(origin, revision=revision)
        return evolve(
            origin,
            revision=commit,
            repository=origin.repository or checkout.repository,
            branch=origin.branch or (checkout.branch if commit == checkout.head else None),
            committed_at=origin.committed_at or checkout.committed_at(commit),
        )

    def _named_revision(self, name: str | None) -> str | None:
        if name is None:
            return None
        if not name.strip():
            raise InputError("the revision is empty; give a commit or a version")
        if name.startswith("HEAD"):
            return self._checkout.commit(name) or name
        return name.lower() if is_commit(name.lower()) else name


def holds_history(reading: Reading) -> bool:
    return len({result.origin.revision for result in reading.results}) > 1


def _same(one: str, other: str | None) -> bool:
    return other is not None and (other == one or (is_commit(one) and other.startswith(one)))
