"""Answers `show`: gathers all that a store knows about one object, or about a group."""

from collections.abc import Iterator
from typing import Literal

import attrs

from kstore.core.evidence.authority import Authority
from kstore.core.evidence.levels import Reason, judge
from kstore.core.model.candidates import ConfigValue, config_of
from kstore.core.model.digests import digest_text, short
from kstore.core.model.json_values import JsonObject, fields_as_json, member_names
from kstore.core.model.keys import PublicKey
from kstore.core.model.kinds import BLOB, REFERENCES, RUN_KINDS, STATEMENT, artifacts, references
from kstore.core.model.statement import Statement, StatementType
from kstore.core.queries.candidates import parents
from kstore.core.queries.provenance import CodeOrigin, code_origin, source_notices
from kstore.core.ranking.group_facts import FactsReader, GroupFacts
from kstore.core.ranking.ranks import lead_over
from kstore.core.ranking.rows import RowMaker, RunRow
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.runs import Group
from kstore.core.storage.index.standing import load_case
from kstore.core.storage.snapshot import Snapshot

_SUMMARIES = {
    StatementType.EXECUTION: "executed {subject}",
    StatementType.RERUN: "ran {claim} again as {subject}",
    StatementType.ATTESTATION: "{type}: {note}",
    StatementType.GRANT: "granted {key} to {operator}",
    StatementType.REVOCATION: "revoked {key}: {reason}",
    StatementType.RETRACTION: "retracted {subject}: {reason}",
    StatementType.SUPERSESSION: "superseded {subject} by {by}: {reason}",
    StatementType.RELABEL: "prefers other metadata for {subject}",
    StatementType.REF: "set {name} to the {pointsAt} {subject}",
    StatementType.SEAL: "sealed the store until {expiresAt}",
    StatementType.SEALER: "made {key} a sealer",
    StatementType.EDITIONS: "sealed the edition that is shown",
    StatementType.PURGE: "purged {subject}: {reason}",
    StatementType.DELEGATION: "made {key} a root",
    StatementType.RETIREMENT: "retired {key}, keeping what it had signed",
    StatementType.POLICY: "set a policy: reruns within {tolerancePercent}%, ranks from {rankFrom}",
    StatementType.UNKNOWN: "a type of statement that this release does not know",
}
ArtifactState = Literal["intact", "absent", "damaged"]


@attrs.frozen(kw_only=True)
class StatementRow:
    """A signed statement as listings show it."""

    digest: str
    type: StatementType
    trusted: bool
    """Whether the signer has the role that the statement needs, in this store."""
    signer: str
    """The fingerprint of the key that signed."""
    operators: tuple[str, ...]
    signed_at: str
    subject: str
    predicate: JsonObject

    @classmethod
    def of(cls, statement: Statement, authority: Authority) -> "StatementRow":
        return cls(
            digest=statement.digest,
            type=statement.type,
            trusted=authority.trusts(statement),
            signer=statement.signer,
            operators=authority.operators(statement.signer),
            signed_at=statement.predicate["signedAt"],
            subject=statement.subject,
            predicate=statement.predicate,
        )

    @property
    def summary(self) -> str:
        """What the statement says, in a line."""
        fields = {"subject": short(self.subject), "reason": "no reason given", **self.predicate}
        if self.type != StatementType.UNKNOWN:
            fields.update({name: short(fields[name]) for name in ("claim", "by") if name in fields})
            if "key" in fields:
                fields["key"] = PublicKey.parse(fields["key"]).fingerprint
        if self.type == StatementType.REF and fields["pointsAt"] == "nothing":
            return f"deleted {fields['name']}"
        return _SUMMARIES[self.type].format_map(fields)


@attrs.frozen
class Artifact:
    """A blob that a manifest refers to, and whether the store has it whole."""

    field: str
    digest: str
    state: ArtifactState


@attrs.frozen(kw_only=True)
class Dossier(RunRow):
    """All that a store knows about an object or a group.

    The fields that a dossier shares with `RunRow`, such as `rank` and `value`, are set for a run.
    """

    kind: str
    """A manifest's kind, or `Statement`, `Blob` or `Group`."""
    name: str | None = None  # type: ignore[assignment]
    """The name of a manifest or the ref of a group. Statements and blobs have none."""
    manifest: JsonObject | None = None
    variants: tuple[JsonObject, ...] = ()
    """The metadata of the manifest's other editions."""
    related: dict[str, JsonObject] = attrs.field(factory=dict)
    """The present manifests around it, such as `workload` and `source`."""
    artifacts: tuple[Artifact, ...] = ()
    statements: tuple[StatementRow, ...] = ()
    size: int | None = None
    """A blob's size in bytes."""
    row: RunRow | None = None
    """The run's row alone, or None if the object is not a run."""
    leader: RunRow | None = None
    ranked: int = 0
    """How many runs of its group have a rank."""
    reasons: tuple[Reason, ...] = ()
    """Why the run has its evidence level."""
    rerun_of: str | None = None
    """The digest of the claim, if the run is a rerun."""
    reruns: tuple[RunRow, ...] = ()
    """The runs that runners have signed as its reruns."""
    runner_up: RunRow | None = None
    """The best run of its group after the leader."""
    lead: float | None = None
    """For the leader or its group, how many times better it is than the runner-up."""
    facts: GroupFacts | None = None
    """What its group measures, and on which hardware."""
    origin: CodeOrigin | None = None
    """Where the measured code comes from."""
    config: dict[str, ConfigValue] = attrs.field(factory=dict)
    """The settings with which the code was measured."""
    parents: tuple[RunRow, ...] = ()
    """The run that it was derived from, that one's parent and so on, up to 100.

    The row of one that the store lacks has an empty name.
    """
    retracted_by_source: bool = False
    """Whether a catalog export marked the run as retracted, and no runner measured it."""

    @property
    def license(self) -> str | None:
        """The licence of the measured code, or None if it is unknown."""
        return self.origin.license if self.origin else None

    @property
    def url(self) -> str | None:
        """The most exact link to the measured code."""
        return self.origin.url if self.origin else None

    def __json__(self) -> JsonObject:
        members = fields_as_json(self)
        if members.pop("row") is None:
            of_runs = set(member_names(RunRow)) - {"digest", "kind", "name"}
            members = {name: value for name, value in members.items() if name not in of_runs}
        return {**members, "license": self.license, "url": self.url}


def dossier(
    view: Snapshot,
    target: StoredObject | Group,
    maker: RowMaker | None = None,
    reader: FactsReader | None = None,
) -> Dossier:
    """Makes a dossier. Many calls can share a `maker` and a `reader`, to read each group once."""
    maker, reader = maker or RowMaker(view), reader or FactsReader(view)
    if isinstance(target, Group):
        return _group_dossier(view, target, maker, reader)
    if target.kind == BLOB:
        return Dossier(
            digest=target.digest, kind=BLOB, size=view.objects.block(target.block).raw_size
        )
    if target.kind == STATEMENT:
        rows = (StatementRow.of(s, view.authority) for s in view.statements.in_envelope(target.seq))
        return Dossier(digest=target.digest, kind=STATEMENT, statements=tuple(rows))
    found = _manifest_dossier(view, target)
    return _with_standing(view, found, maker, reader) if target.kind in RUN_KINDS else found


def _group_dossier(view: Snapshot, group: Group, maker: RowMaker, reader: FactsReader) -> Dossier:
    view.require_whole()
    unit = next(view.runs.newest([group.id], 1)).unit
    found = Dossier(
        digest=group.key or digest_text(group.pending_id),
        kind="Group",
        name=group.ref,
        facts=reader.facts(group),
    )
    return _with_leader(found, group, unit, maker)


def _manifest_dossier(view: Snapshot, stored: StoredObject) -> Dossier:
    shown = view.objects.shown_edition(stored.digest) or stored
    manifest = view.parsed(shown)
    others = (o for o in view.objects.with_digest(stored.digest, stored.kind) if o.seq != shown.seq)
    related = dict(related_manifests(view, manifest))
    mentions = view.statements.mentioning(stored.digest)
    return Dossier(
        digest=stored.digest,
        kind=stored.kind,
        name=shown.name,
        manifest=manifest,
        variants=tuple(view.parsed(other)["metadata"] for other in others),
        related=related,
        artifacts=artifacts_of(view, manifest, related),
        statements=tuple(StatementRow.of(statement, view.authority) for statement in mentions),
    )


def _with_standing(view: Snapshot, found: Dossier, maker: RowMaker, reader: FactsReader) -> Dossier:
    view.require_whole()
    run = view.runs.with_digest(found.digest)
    assert run is not None
    group, case = maker.group(run.group_id), load_case(view, run)
    row, judgement = maker.row(run), judge(case, view.authority)
    rerun_digests = dict.fromkeys(
        s.subject
        for s in found.statements
        if s.type == StatementType.RERUN and s.subject != found.digest and s.trusted
    )
    reruns = (view.runs.with_digest(digest) for digest in rerun_digests)
    assert found.manifest is not None
    found = attrs.evolve(
        found,
        **attrs.asdict(row, recurse=False),
        row=row,
        facts=reader.facts(group),
        origin=code_origin(view, found.manifest, reader),
        config=config_of(found.related.get("implementation", {"spec": {}})),
        parents=tuple(
            maker.row(parent) if parent else RunRow(digest=digest, kind=found.kind, name="")
            for digest, parent in parents(view, found.manifest)
        ),
        retracted_by_source="RETRACTED_BY_SOURCE" in row.ineligible,
        reasons=judgement.reasons,
        rerun_of=judgement.rerun_of,
        reruns=tuple(maker.row(rerun) for rerun in reruns if rerun),
    )
    return _with_leader(found, group, run.unit, maker)


def _with_leader(found: Dossier, group: Group, unit: str | None, maker: RowMaker) -> Dossier:
    leader, runner_up = (*maker.front(group, unit), None, None)[:2]
    lead = None
    if leader and runner_up and (found.row is None or found.digest == leader.digest):
        lead = lead_over(leader.ranked_value, runner_up.ranked_value, leader.better)
    ranked = maker.count_ranked(group, unit)
    return attrs.evolve(found, leader=leader, runner_up=runner_up, lead=lead, ranked=ranked)


def related_manifests(view: Snapshot, manifest: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """Yields by role what a manifest refers to, what those refer to, and its source."""
    for field, digest in references(manifest).items():
        found = view.manifest(digest, *REFERENCES[manifest["kind"]][field])
        if found is not None:
            yield (
                "operation" if field.startswith("operation") else field.removesuffix("Digest"),
                found,
            )
            yield from related_manifests(view, found)
    for notice in source_notices(view, manifest)[:1]:
        yield "source", view.parsed(notice)


def artifacts_of(
    view: Snapshot, manifest: JsonObject, related: dict[str, JsonObject]
) -> tuple[Artifact, ...]:
    """Checks the blobs that a manifest and its implementation refer to."""
    named = artifacts(manifest)
    if "implementation" in related:
        named.update(
            {f"implementation.{f}": d for f, d in artifacts(related["implementation"]).items()}
        )
    return tuple(Artifact(field, digest, _state(view, digest)) for field, digest in named.items())


def _state(view: Snapshot, digest: str) -> ArtifactState:
    found = view.objects.with_digest(digest, BLOB)
    return "absent" if not found else "intact" if view.is_intact(found[0]) else "damaged"
