"""Makes the revisions that have results out of their manifests."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

import attrs

from kstore.bench.formats.equivalents import renamed_projects
from kstore.bench.formats.home import without_interpreter_path
from kstore.core.model.digests import short
from kstore.core.model.errors import InputError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import REVISION_KINDS
from kstore.core.model.revisions import (
    BRANCH_LABEL,
    COMMITTED_LABEL,
    PAIRED_LABEL,
    PARENTS_LABEL,
    PROJECT_LABEL,
    SUBJECT_LABEL,
    abbreviates,
    future_from,
    is_commit,
    short_revision,
)
from kstore.core.model.times import microseconds, parse_moment, spell_instant
from kstore.core.storage.index.observations import Activity
from kstore.core.storage.snapshot import Snapshot

Manifests = Iterable[tuple[str, JsonObject]]
"""Revisions' manifests with their digests, in order of arrival."""


@attrs.frozen(kw_only=True)
class Revision:
    """A revision is one commit or version of a project, with all its variants."""

    project: str
    id: str
    """The commit, or else the version."""
    repository: str | None = None
    branches: tuple[str, ...] = ()
    time: str
    """When it was committed if that is known, and else when it was first measured."""
    runs: int
    """The number of its runs, without retracted and superseded ones."""
    variants: Mapping[str, str | None] = attrs.field(hash=False)
    """The variant that each of its manifests names, by digest."""
    parents: tuple[str, ...] = ()
    """The starts of its parent commits, if they were known at import."""
    subject: str | None = None
    """The first line of its commit's message."""

    @property
    def short_id(self) -> str:
        """The id as reports show it, with a commit abbreviated."""
        return short_revision(self.id)

    @property
    def variant_names(self) -> set[str | None]:
        return set(self.variants.values())

    @property
    def is_future(self) -> bool:
        """Tells whether it is dated in the future, so that its time says nothing."""
        return microseconds(self.time) >= future_from()

    def only(self, variant: str | None) -> "Revision":
        """Gives the revision with just this variant."""
        kept = {digest: name for digest, name in self.variants.items() if name == variant}
        return attrs.evolve(self, variants=kept)


class LabelledRevision(NamedTuple):
    revision: Revision
    labels: Mapping[str, str]
    """The labels of all its manifests. The first to give a label wins."""


def stored_revisions(view: Snapshot) -> dict[str, list[LabelledRevision]]:
    """Lists each project's revisions that have runs in the store."""
    found = view.objects.revision_manifests()
    return revisions_of(((s.digest, view.parsed(s)) for s in found), view.observations.activity)


def revisions_of(
    manifests: Manifests, activity: Callable[[str], Activity]
) -> dict[str, list[LabelledRevision]]:
    """Lists each project's revisions that have runs, in order of arrival."""
    members: dict[tuple[str, str], list[tuple[str, JsonObject]]] = {}
    manifests = list(manifests)
    renamed = renamed_projects(manifest for _, manifest in manifests)
    for digest, manifest in manifests:
        project, name, _ = _coordinates(manifest)
        project = renamed.get(project, project)
        if PAIRED_LABEL not in manifest["metadata"].get("labels", {}):
            members.setdefault((project, name), []).append((digest, manifest))
    _join_abbreviated(members)
    projects: dict[str, list[LabelledRevision]] = {}
    for (project, name), own in members.items():
        found = _revision(project, name, own, activity)
        if found.revision.runs:
            projects.setdefault(project, []).append(found)
    return projects


def lone_revision(view: Snapshot, digest: str) -> Revision:
    """Makes a revision of an implementation that belongs to no project, or is absent."""
    manifest = view.manifest(digest, *REVISION_KINDS)
    name = manifest["metadata"]["name"] if manifest else short(digest)
    activity = view.observations.activity(digest)
    time = _instant_at(activity.first_observed)
    return Revision(project="", id=name, time=time, runs=activity.runs, variants={digest: None})


def _coordinates(manifest: JsonObject) -> tuple[str, str, str | None]:
    """Finds the project, the commit or version, and the variant."""
    spec, metadata = manifest["spec"], manifest["metadata"]
    if manifest["kind"] == "SourceRevision":
        variant = without_interpreter_path(spec.get("variant"))
        return spec["project"], spec.get("commit") or spec["version"], variant
    project, solution = metadata["labels"][PROJECT_LABEL], metadata.get("title", metadata["name"])
    name = spec["projectRevision"].get("commit") or spec["projectRevision"].get("version")
    return (project, name, solution) if name else (project, solution, None)


def _join_abbreviated(members: dict[tuple[str, str], list[tuple[str, JsonObject]]]) -> None:
    """A comment's `900c21c` is the commit that another import gave in full."""
    alike: dict[tuple[str, str], list[str]] = {}
    for project, name in members:
        if is_commit(name):
            alike.setdefault((project, name[:7]), []).append(name)
    for (project, _), names in alike.items():
        wholes = [name for name in names if abbreviates(name, name)]
        for name in (name for name in names if name not in wholes):
            meant = [whole for whole in wholes if abbreviates(name, whole)]
            if len(meant) == 1:
                members[project, meant[0]] += members.pop((project, name))


def _revision(
    project: str,
    name: str,
    members: list[tuple[str, JsonObject]],
    activity_of: Callable[[str], Activity],
) -> LabelledRevision:
    variants = {digest: _coordinates(manifest)[2] for digest, manifest in members}
    activity = {digest: activity_of(digest) for digest in variants}
    each = [manifest["metadata"].get("labels", {}) for _, manifest in members]
    labels = {key: value for own in reversed(each) for key, value in own.items()}
    # Where git gave the parents it gave the time too, which is better than a file's.
    timed = [own for own in each if PARENTS_LABEL in own] or each
    times = _instants(own[COMMITTED_LABEL] for own in timed if COMMITTED_LABEL in own)
    times = times or [own.first_observed for own in activity.values() if own.runs]
    repositories = (manifest["spec"].get("repository") for _, manifest in members)
    revision = Revision(
        project=project,
        id=name,
        repository=min(filter(None, repositories), default=None),
        branches=tuple(sorted({own[BRANCH_LABEL] for own in each if BRANCH_LABEL in own})),
        time=_instant_at(min(times, default=0)),
        runs=sum(own.runs for own in activity.values()),
        variants={digest: variant for digest, variant in variants.items() if activity[digest].runs},
        parents=tuple(labels.get(PARENTS_LABEL, "").split()),
        subject=labels.get(SUBJECT_LABEL),
    )
    return LabelledRevision(revision, labels)


def _instants(texts: Iterable[str]) -> list[int]:
    """A label can hold anything, so those that are no time are left out."""
    found = []
    for text in texts:
        with suppress(InputError):
            found.append(microseconds(spell_instant(parse_moment(text))))
    return found


def _instant_at(microseconds_since_1970: int) -> str:
    return spell_instant(datetime(1970, 1, 1) + timedelta(microseconds=microseconds_since_1970))
