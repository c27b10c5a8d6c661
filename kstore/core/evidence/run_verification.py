"""Follows the chain from one run to a root, and checks it again from the stored bytes."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import attrs

from kstore.core.evidence.authority import Authority
from kstore.core.evidence.levels import Reason, RunEvidence, judge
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
    """Runs refer to this digest, and the store lacks it. That is not damage."""

    digest: str
    field: str
    runs: int


@attrs.frozen(kw_only=True)
class RunVerification:
    ok: bool
    """The evidence is intact. If a level is required, the run also stands and reaches it."""
    digest: str
    name: str
    evidence: Level
    required: Level | None
    disputed: bool = False
    steps: tuple[Reason, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    roots: tuple[str, ...] = ()
    """The answer rests on the pinned keys with these fingerprints."""
    problems: tuple[str, ...] = ()
    incomplete: tuple[Incomplete, ...] = ()
    retracted: bool = False
    superseded: bool = False
    chain: tuple[TrustedKey, ...] = ()
    """This lists every root, from the pinned ones to their latest successors."""

    @property
    def correction(self) -> str | None:
        """This says what a root has done to the run, if it has corrected it."""
        return "retracted" if self.retracted else "superseded" if self.superseded else None


def verify_run(view: Snapshot, run: IndexedRun, required: Level | None) -> RunVerification:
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
    # The index only says where to look. Every fact below is read, hashed and checked again.
    indexed, reader = load_case(view, run), _CheckingReader(view)
    manifest = reader.manifest(run.digest)
    related = dict(related_manifests(view, manifest))
    case = RunEvidence(
        run.digest,
        "implementation" in related and names_its_source(related["implementation"]),
        {digest: run_facts(reader.manifest(digest)) for digest in indexed.runs},
        {digest: list(reader.statements(found)) for digest, found in indexed.statements.items()},
        indexed.better,
    )
    authority = Authority(view.root_fingerprints, reader.statements(view.authority.statements))
    judgement = judge(case, authority)

    artifacts = artifacts_of(view, manifest, related)
    problems = [
        f"the artifact {a.field} ({short(a.digest)}) is damaged"
        for a in artifacts
        if a.state == "damaged"
    ]
    found = attrs.evolve(unproven, retracted=judgement.retracted, superseded=judgement.superseded)
    required = found.required
    if required and not judgement.level.reaches(required):
        problems.append(f"the run is {judgement.level}, and {required} is required")
    if found.correction and (required or problems):
        problems.append(f"the run is {found.correction}")
    absent = (
        Incomplete(digest, field, 1)
        for field, digest in references(manifest).items()
        if view.manifest(digest) is None
    )
    return attrs.evolve(
        found,
        chain=tuple(key for key in trusted_keys(view) if key.role == "root"),
        ok=not problems,
        evidence=judgement.level,
        disputed=judgement.disputed,
        steps=judgement.reasons,
        artifacts=artifacts,
        problems=tuple(problems),
        incomplete=tuple(absent),
    )


class _CheckingReader:
    def __init__(self, view: Snapshot) -> None:
        self._view = view

    def manifest(self, digest: str) -> JsonObject:
        manifest = self._view.manifest(digest)
        if manifest is None or digest_text(check_manifest(manifest)[1]) != digest:
            self._view.reject_index("the index has a wrong digest")
        return manifest

    def statements(self, indexed: Iterable[Statement]) -> Iterator[Statement]:
        for digest, of_envelope in groupby(indexed, attrgetter("digest")):
            stored = self._view.objects.with_digest(digest, STATEMENT)
            signed = check_envelope(self._view.parsed(stored[0])).statements if stored else ()
            by_subject = {statement.subject: statement for statement in signed}
            for statement in of_envelope:
                if by_subject.get(statement.subject) != statement:
                    self._view.reject_index("the index has a statement that nobody signed")
                yield statement
