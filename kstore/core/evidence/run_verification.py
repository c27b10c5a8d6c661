"""Follows the chain from one run to a root, and checks it again from the stored bytes.

The index is only a cache, so it is asked only where to look.

1. The run, its claims and its reruns are read, validated and hashed again.
2. The signature of each statement about them, about keys and about the policy is checked again.
3. The level is decided again, from those alone.
4. The artifacts that the store holds are hashed again.
5. If a level is required, the run must reach it, and nothing may be held against it.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import attrs

from kstore.core.evidence.authority import Authority
from kstore.core.evidence.levels import Reason, RunEvidence, Witness, judge
from kstore.core.evidence.policy import Level
from kstore.core.evidence.trust import TrustedKey, trusted_keys
from kstore.core.model.digests import digest_text, short
from kstore.core.model.envelope import check_envelope
from kstore.core.model.errors import DamagedError, FaultyValueError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import STATEMENT, references
from kstore.core.model.manifest import check_manifest
from kstore.core.model.statement import Statement
from kstore.core.queries.dossier import Artifact, artifacts_of, related_manifests
from kstore.core.ranking.groups import names_its_source, run_facts
from kstore.core.storage.index.runs import IndexedRun
from kstore.core.storage.index.standing import load_case
from kstore.core.storage.snapshot import Snapshot


@attrs.frozen
class Incomplete:
    """A manifest that runs refer to, and that the store lacks. That is not damage."""

    digest: str
    """The digest of the missing manifest."""
    field: str
    """The field in which the runs name it."""
    runs: int
    """How many runs refer to it."""


@attrs.frozen(kw_only=True)
class RunVerification:
    """What `Store.verify` has found out about one run."""

    ok: bool
    """Whether the evidence is intact and, if a level is required, the run stands and reaches it."""
    digest: str
    """The run's digest."""
    name: str
    """The run's name."""
    evidence: Level
    """The level that the run was shown to have."""
    required: Level | None
    """The level that the caller asked for."""
    disputed: bool = False
    """Whether a runner's rerun contradicts the run."""
    value: float | None = None
    """The value that the run claims."""
    measured: float | None = None
    """The median of what runners measured, or None if none has."""
    unit: str | None = None
    """The unit of both values."""
    measured_by: tuple[Witness, ...] = ()
    """Who measured the run, on which hardware and in which isolation."""
    steps: tuple[Reason, ...] = ()
    """The reasons for the level."""
    artifacts: tuple[Artifact, ...] = ()
    """The files that the run names, and their state in this store."""
    roots: tuple[str, ...] = ()
    """The fingerprints of the pinned keys on which the answer rests."""
    problems: tuple[str, ...] = ()
    """Why `ok` is false, in words."""
    incomplete: tuple[Incomplete, ...] = ()
    """The manifests that the run refers to, and that the store lacks."""
    retracted: bool = False
    """Whether a root has retracted the run."""
    superseded: bool = False
    """Whether a root has superseded the run."""
    chain: tuple[TrustedKey, ...] = ()
    """Every root, from the pinned ones to their latest successors."""

    @property
    def correction(self) -> str | None:
        """`retracted` or `superseded`, if a root has corrected the run."""
        return "retracted" if self.retracted else "superseded" if self.superseded else None


def verify_run(view: Snapshot, run: IndexedRun, required: Level | None) -> RunVerification:
    """Checks a run's evidence. Damage is among the result's problems, and is not raised."""
    unproven = RunVerification(
        ok=False,
        digest=run.digest,
        name=run.name,
        evidence=Level.REPORTED,
        required=required,
        roots=tuple(view.root_fingerprints),
    )
    try:
        return _verify(view, run, unproven)
    except (DamagedError, FaultyValueError) as error:
        return attrs.evolve(unproven, problems=(str(error),))


def _verify(view: Snapshot, run: IndexedRun, unproven: RunVerification) -> RunVerification:
    view.require_whole()
    indexed = load_case(view, run)

    # 1.
    manifest = _checked_manifest(view, run.digest)
    related = dict(related_manifests(view, manifest))
    source_named = "implementation" in related and names_its_source(related["implementation"])
    runs = {digest: run_facts(_checked_manifest(view, digest)) for digest in indexed.runs}

    # 2.
    statements = {
        digest: list(_checked_statements(view, found))
        for digest, found in indexed.statements.items()
    }
    authority = Authority(
        view.root_fingerprints, _checked_statements(view, view.authority.statements)
    )

    # 3.
    case = RunEvidence(
        run.digest, source_named, runs, statements, indexed.withdrawn, indexed.better
    )
    judgement = judge(case, authority)

    # 4.
    artifacts = artifacts_of(view, manifest, related)
    problems = [
        f"the artifact {a.field} ({short(a.digest)}) is damaged"
        for a in artifacts
        if a.state == "damaged"
    ]

    # 5.
    required, barred, measured = unproven.required, judgement.barred, judgement.measured
    if required and not judgement.level.reaches(required):
        problems.append(f"the run is {judgement.level}, and {required} is required")
    if required or problems:
        held = (code.lower().replace("_", " ") for code in barred if code != "RERUN")
        problems += (f"the run is {words}" for words in held)

    absent = (
        Incomplete(digest, field, 1)
        for field, digest in references(manifest).items()
        if view.manifest(digest) is None
    )
    return attrs.evolve(
        unproven,
        chain=tuple(key for key in trusted_keys(view) if key.role == "root"),
        ok=not problems,
        evidence=judgement.level,
        disputed="DISPUTED" in barred,
        retracted="RETRACTED" in barred,
        superseded="SUPERSEDED" in barred,
        value=runs[run.digest].value,
        measured=measured.value if measured else None,
        unit=runs[run.digest].unit,
        measured_by=measured.witnesses if measured else (),
        steps=judgement.reasons,
        artifacts=artifacts,
        problems=tuple(problems),
        incomplete=tuple(absent),
    )


def _checked_manifest(view: Snapshot, digest: str) -> JsonObject:
    manifest = view.manifest(digest)
    if manifest is None or digest_text(check_manifest(manifest)[1]) != digest:
        view.reject_index("the index has a wrong digest")
    return manifest


def _checked_statements(view: Snapshot, indexed: Iterable[Statement]) -> Iterator[Statement]:
    for digest, of_envelope in groupby(indexed, attrgetter("digest")):
        stored = view.objects.with_digest(digest, STATEMENT)
        signed = check_envelope(view.parsed(stored[0])).statements if stored else ()
        by_subject = {statement.subject: statement for statement in signed}
        for statement in of_envelope:
            if by_subject.get(statement.subject) != statement:
                view.reject_index("the index has a statement that nobody signed")
            yield statement
