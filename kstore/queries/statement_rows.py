"""Turns statements into the rows that listings show."""

import attrs

from kstore.model.digests import short
from kstore.model.json_values import JsonObject
from kstore.model.keys import PublicKey
from kstore.model.statement import Statement, StatementType
from kstore.rules.authority import Authority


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
