"""The revisions that have results, and finding the one that a user names."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import attrs

from kstore.model.digests import digest_text, short
from kstore.model.errors import AmbiguousError, InputError, NotFoundError, abridge
from kstore.model.instants import microseconds, parse_moment, spell_instant
from kstore.model.json_values import JsonObject
from kstore.model.kinds import REVISION_KINDS
from kstore.queries.resolve import resolve_object
from kstore.rules.series import BRANCH_LABEL, COMMITTED_LABEL, PROJECT_LABEL
from kstore.storage.snapshot import Snapshot
from kstore.system.checkout import Checkout, is_commit, short_revision

_SHORTEST_PREFIX = 4
_MOST_SUGGESTED = 5


@attrs.frozen(kw_only=True)
class Revision:
    """One commit or version of a project, with all its variants."""

    project: str
    id: str
    repository: str | None = None
    branches: tuple[str, ...] = ()
    time: str
    """When it was committed if that is known, else when it was first measured."""
    runs: int
    variants: Mapping[str, str | None] = attrs.field(hash=False)
    """The variant that each of its manifests names, by digest."""

    @property
    def short_id(self) -> str:
        return short_revision(self.id)

    @property
    def variant_names(self) -> set[str | None]:
        return set(self.variants.values())

    def only(self, variant: str | None) -> "Revision":
        kept = {digest: name for digest, name in self.variants.items() if name == variant}
        return attrs.evolve(self, variants=kept)


def list_revisions(view: Snapshot) -> list[Revision]:
    """Oldest first; those of one instant in order of arrival."""
    manifests: dict[tuple[str, str], list[tuple[str, JsonObject]]] = {}
    for stored in view.observations.revision_manifests():
        manifest = view.parsed(stored)
        project, name, _ = _coordinates(manifest)
        manifests.setdefault((project, name), []).append((stored.digest, manifest))
    _join_abbreviated(manifests)
    found = (_revision(view, *key, members) for key, members in manifests.items())
    return sorted((r for r in found if r.runs), key=lambda revision: microseconds(revision.time))


def lone_revision(view: Snapshot, digest: str) -> Revision:
    """An implementation that belongs to no project, or is absent, as a revision of its own."""
    manifest = view.manifest(digest, *REVISION_KINDS)
    name = manifest["metadata"]["name"] if manifest else short(digest)
    activity = view.observations.activity(digest)
    time = _instant_at(activity.first_observed)
    return Revision(project="", id=name, time=time, runs=activity.runs, variants={digest: None})


class RevisionFinder:
    def __init__(self, view: Snapshot, checkout: Checkout, project: str | None = None) -> None:
        self._view, self._checkout = view, checkout
        everything = list_revisions(view)
        self.all = [revision for revision in everything if project in (None, revision.project)]
        if everything and not self.all:
            known = ", ".join(sorted({revision.project for revision in everything}))
            raise NotFoundError(
                f"no results of a project {abridge(project or '')!r}; there are: {abridge(known)}"
            )

    def pair(self, base: str, head: str) -> tuple[Revision, Revision]:
        """Where a name is in several projects, the project that has both decides."""
        bases, heads = self._candidates(base), self._candidates(head)
        shared = {r.project for r in bases} & {r.project for r in heads}
        bases, heads = (
            [r for r in side if r.project in shared] if shared else side for side in (bases, heads)
        )
        return self._only(base, bases), self._only(head, heads)

    def one(self, name: str) -> Revision:
        return self._only(name, self._candidates(name))

    def _candidates(self, given: str) -> list[Revision]:
        name = given.strip().encode(errors="replace").decode()
        found = self._named(name)
        stem, _, variant = name.rpartition(":")
        if not found and stem:
            found = [r.only(variant) for r in self._named(stem) if variant in r.variant_names]
        if not found:
            newest = ", ".join(abridge(r.short_id) for r in self.all[: -_MOST_SUGGESTED - 1 : -1])
            hint = f"the newest are {newest}" if newest else "add some with `kstore import`"
            raise NotFoundError(f"no revision {abridge(given)!r} has results; {hint}")
        return found

    def _named(self, name: str) -> list[Revision]:
        if self._view.statements.ref_updates(name) and (target := self._stored(name)):
            return target
        return (
            [revision for revision in self.all if revision.id == name]
            or self._with_commit(name.lower())
            or self._with_commit(self._checkout.commit(name) or "")
            or list({r.project: r for r in self.all if name in r.branches}.values())
            or [r.only(name) for r in self.all if name in r.variant_names]
            or self._stored(name)
        )

    def _with_commit(self, prefix: str) -> list[Revision]:
        if len(prefix) < _SHORTEST_PREFIX:
            return []
        commits = (revision for revision in self.all if is_commit(revision.id))
        return [r for r in commits if r.id.startswith(prefix) or prefix.startswith(r.id)]

    def _stored(self, rev: str) -> list[Revision]:
        """By a ref, a digest or a manifest's name. A run stands for what it measured."""
        with suppress(NotFoundError):
            stored = resolve_object(self._view, rev)
            run = self._view.runs.with_digest(stored.digest)
            if run is None and stored.kind not in REVISION_KINDS:
                raise InputError(f"{abridge(rev)} is a {stored.kind}, not a revision")
            digest = digest_text(run.contender) if run else stored.digest
            owners = [r.only(r.variants[digest]) for r in self.all if digest in r.variants]
            return owners or [lone_revision(self._view, digest)]
        return []

    def _only(self, name: str, found: list[Revision]) -> Revision:
        if len(found) > 1:
            found = [r for r in found if r.project == self._checkout.project] or found
        if len(found) > 1:
            raise AmbiguousError(
                f"{abridge(name)!r} is ambiguous; give more of it, or --project. It could be:",
                [f"{revision.id}  {revision.project}" for revision in found[:20]],
            )
        return found[0]


def _coordinates(manifest: JsonObject) -> tuple[str, str, str | None]:
    """The project, the commit or version, and the variant."""
    spec, metadata = manifest["spec"], manifest["metadata"]
    if manifest["kind"] == "SourceRevision":
        return spec["project"], spec.get("commit") or spec["version"], spec.get("variant")
    project, solution = metadata["labels"][PROJECT_LABEL], metadata.get("title", metadata["name"])
    name = spec["projectRevision"].get("commit") or spec["projectRevision"].get("version")
    return (project, name, solution) if name else (project, solution, None)


def _join_abbreviated(manifests: dict[tuple[str, str], list[tuple[str, JsonObject]]]) -> None:
    """A comment's `900c21c` is the commit that another import gave in full."""
    commits = sorted(key for key in manifests if is_commit(key[1]))
    for at, (project, commit) in enumerate(commits):
        longer = [
            key
            for key in commits[at + 1 : at + 3]
            if key[0] == project and key[1].startswith(commit)
        ]
        if longer and longer[-1][1].startswith(longer[0][1]):
            manifests[longer[0]] += manifests.pop((project, commit))


def _revision(
    view: Snapshot, project: str, name: str, members: list[tuple[str, JsonObject]]
) -> Revision:
    variants = {digest: _coordinates(manifest)[2] for digest, manifest in members}
    activity = {digest: view.observations.activity(digest) for digest in variants}
    labels = [manifest["metadata"].get("labels", {}) for _, manifest in members]
    times = _instants(found[COMMITTED_LABEL] for found in labels if COMMITTED_LABEL in found)
    times = times or [own.first_observed for own in activity.values() if own.runs]
    repositories = (manifest["spec"].get("repository") for _, manifest in members)
    return Revision(
        project=project,
        id=name,
        repository=min(filter(None, repositories), default=None),
        branches=tuple(sorted({found[BRANCH_LABEL] for found in labels if BRANCH_LABEL in found})),
        time=_instant_at(min(times, default=0)),
        runs=sum(own.runs for own in activity.values()),
        variants={digest: variant for digest, variant in variants.items() if activity[digest].runs},
    )


def _instants(texts: Iterable[str]) -> list[int]:
    """A label can hold anything."""
    found = []
    for text in texts:
        with suppress(InputError):
            found.append(microseconds(spell_instant(parse_moment(text))))
    return found


def _instant_at(microseconds_since_1970: int) -> str:
    return spell_instant(datetime(1970, 1, 1) + timedelta(microseconds=microseconds_since_1970))
