"""Gathers all that a store knows about one object."""

from collections.abc import Iterator, Mapping
from typing import Literal

import attrs

from kstore.core.evidence.authority import Authority
from kstore.core.evidence.levels import Reason, judge
from kstore.core.evidence.policy import Level
from kstore.core.model.digests import digest_text, short
from kstore.core.model.direction import Better
from kstore.core.model.json_values import JsonObject, fields_as_json
from kstore.core.model.keys import PublicKey
from kstore.core.model.kinds import BLOB, REFERENCES, RUN_KINDS, STATEMENT, artifacts, references
from kstore.core.model.statement import Statement, StatementType
from kstore.core.queries.provenance import CodeOrigin, code_origin, data_sources, note_about
from kstore.core.ranking.group_facts import FactsReader, GroupFacts
from kstore.core.ranking.groups import Quantity
from kstore.core.ranking.ranks import lead_over
from kstore.core.ranking.rows import RowMaker, RunRow
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.index.runs import Group
from kstore.core.storage.index.standing import load_case
from kstore.core.storage.snapshot import Snapshot

# Turns statements into the rows that listings show.


@attrs.frozen(kw_only=True)
class StatementRow:
    digest: str
    type: StatementType
    trusted: bool
    """This says whether the signer has the role that the statement needs, in this store."""
    signer: str
    """This is the fingerprint of the key that signed."""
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
        """The summary is what the statement says, in a line."""
        fields = {"subject": short(self.subject), "reason": "no reason given", **self.predicate}
        if self.type != StatementType.UNKNOWN:
            fields.update({name: short(fields[name]) for name in ("claim", "by") if name in fields})
            if "key" in fields:
                fields["key"] = PublicKey.parse(fields["key"]).fingerprint
        if self.type == StatementType.REF and fields["pointsAt"] == "nothing":
            return f"deleted {fields['name']}"
        return _SUMMARIES[self.type].format_map(fields)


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
    StatementType.PURGE: "purged {subject}: {reason}",
    StatementType.DELEGATION: "made {key} a root",
    StatementType.RETIREMENT: "retired the {role} {key}, keeping what it had signed",
    StatementType.POLICY: "set a policy: reruns within {tolerancePercent}%, ranks from {rankFrom}",
    StatementType.UNKNOWN: "a type of statement that this release does not know",
}


ArtifactState = Literal["intact", "absent", "damaged"]


@attrs.frozen
class Artifact:
    """An artifact is a blob that a manifest refers to."""

    field: str
    digest: str
    state: ArtifactState


@attrs.frozen(kw_only=True)
class Dossier:
    """For a run, the members of `row` can be read from the dossier too, as in its JSON."""

    digest: str
    kind: str
    """This is a manifest's kind, or `Statement`, `Blob` or `Group`."""
    name: str | None = None
    manifest: JsonObject | None = None
    variants: tuple[JsonObject, ...] = ()
    """This is the other metadata that is stored for this digest."""
    related: dict[str, JsonObject] = attrs.field(factory=dict)
    """These are the present manifests around it, such as `workload` and `source`."""
    artifacts: tuple[Artifact, ...] = ()
    statements: tuple[StatementRow, ...] = ()
    size: int | None = None
    """This is a blob's size in bytes."""
    row: RunRow | None = None
    leader: RunRow | None = None
    ranked: int = 0
    """This says how many runs of its group have a rank."""
    reasons: tuple[Reason, ...] = ()
    """This says why the run has its evidence level."""
    rerun_of: str | None = None
    reruns: tuple[RunRow, ...] = ()
    runner_up: RunRow | None = None
    """This is the best run of its group after the leader."""
    lead: float | None = None
    """For the leader or its group, this is how many times better it is than the runner-up."""
    facts: GroupFacts | None = None
    """This says what its group measures, and on which hardware."""
    origin: CodeOrigin | None = None
    """This says where the measured code comes from."""
    retracted_by_source: bool = False
    """This says whether a catalog export marked the run as retracted, which does not unrank it."""

    @property
    def license(self) -> str | None:
        return self.origin.license if self.origin else None

    @property
    def url(self) -> str | None:
        return self.origin.url if self.origin else None

    @property
    def configuration(self) -> str | None:
        return self.row.configuration if self.row else None

    @property
    def metrics(self) -> Mapping[str, Quantity]:
        return self.row.metrics if self.row else {}

    @property
    def rank(self) -> int | None:
        return self.row.rank if self.row else None

    @property
    def value(self) -> float | None:
        return self.row.value if self.row else None

    @property
    def unit(self) -> str | None:
        return self.row.unit if self.row else None

    @property
    def status(self) -> str | None:
        return self.row.status if self.row else None

    @property
    def comparison_key(self) -> str | None:
        return self.row.comparison_key if self.row else None

    @property
    def observed_at(self) -> str | None:
        return self.row.observed_at if self.row else None

    @property
    def group(self) -> str | None:
        return self.row.group if self.row else None

    @property
    def benchmark(self) -> str | None:
        return self.row.benchmark if self.row else None

    @property
    def metric(self) -> str | None:
        return self.row.metric if self.row else None

    @property
    def statistic(self) -> str | None:
        return self.row.statistic if self.row else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.row.interval if self.row else None

    @property
    def better(self) -> Better | None:
        return self.row.better if self.row else None

    @property
    def evidence(self) -> Level | None:
        return self.row.evidence if self.row else None

    @property
    def disputed(self) -> bool:
        return self.row is not None and self.row.disputed

    @property
    def ineligible(self) -> tuple[str, ...]:
        return self.row.ineligible if self.row else ()

    def __json__(self) -> JsonObject:
        members = fields_as_json(self)
        return {**(members.pop("row") or {}), **members, "license": self.license, "url": self.url}


def dossier(
    view: Snapshot,
    target: StoredObject | Group,
    maker: RowMaker | None = None,
    reader: FactsReader | None = None,
) -> Dossier:
    """Give the same `maker` and `reader` to many calls, so that each group is read once."""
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


def _with_leader(found: Dossier, group: Group, unit: str | None, maker: RowMaker) -> Dossier:
    leader, runner_up = (*maker.front(group, unit), None, None)[:2]
    lead = None
    if leader and runner_up and (found.row is None or found.digest == leader.digest):
        lead = lead_over(leader.value, runner_up.value, leader.better)
    ranked = maker.count_ranked(group, unit)
    return attrs.evolve(found, leader=leader, runner_up=runner_up, lead=lead, ranked=ranked)


def _manifest_dossier(view: Snapshot, stored: StoredObject) -> Dossier:
    shown = view.objects.shown_variant(stored.digest) or stored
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
    judgement = judge(case, view.authority)
    rerun_digests = dict.fromkeys(
        s.subject for s in found.statements if s.type == "rerun" and s.subject != found.digest
    )
    reruns = (view.runs.with_digest(digest) for digest in rerun_digests)
    assert found.manifest is not None
    found = attrs.evolve(
        found,
        row=maker.row(run),
        facts=reader.facts(group),
        origin=code_origin(view, found.manifest, reader),
        retracted_by_source=note_about(view, found.digest, "retracted") is not None,
        reasons=judgement.reasons,
        rerun_of=judgement.rerun_of,
        reruns=tuple(maker.row(rerun) for rerun in reruns if rerun),
    )
    return _with_leader(found, group, run.unit, maker)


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


def source_notices(view: Snapshot, manifest: JsonObject) -> list[StoredObject]:
    """Returns the DataSources of the source that a run names, in order of arrival."""
    return data_sources(view, manifest["spec"].get("sourceNative", {}).get("source"))


def artifacts_of(
    view: Snapshot, manifest: JsonObject, related: dict[str, JsonObject]
) -> tuple[Artifact, ...]:
    named = artifacts(manifest)
    if "implementation" in related:
        named.update(
            {f"implementation.{f}": d for f, d in artifacts(related["implementation"]).items()}
        )
    return tuple(Artifact(field, digest, _state(view, digest)) for field, digest in named.items())


def _state(view: Snapshot, digest: str) -> ArtifactState:
    found = view.objects.with_digest(digest, BLOB)
    return "absent" if not found else "intact" if view.is_intact(found[0]) else "damaged"
