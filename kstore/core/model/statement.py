"""Holds what a signed statement says, once its signature has been checked."""

from enum import StrEnum
from typing import NamedTuple

from kstore.core.model.digests import digest_of
from kstore.core.model.json_values import JsonObject


class StatementType(StrEnum):
    """What a signed statement says, which decides the role that its signer needs."""

    EXECUTION = "execution"
    RERUN = "rerun"
    ATTESTATION = "attestation"
    GRANT = "grant"
    REVOCATION = "revocation"
    RETRACTION = "retraction"
    SUPERSESSION = "supersession"
    RELABEL = "relabel"
    REF = "ref"
    SEAL = "seal"
    SEALER = "sealer"
    EDITIONS = "editions"
    PURGE = "purge"
    DELEGATION = "delegation"
    RETIREMENT = "retirement"
    POLICY = "policy"
    UNKNOWN = "unknown"
    """A type from a later release, which is kept and synced, and has no effect."""

    @property
    def uri(self) -> str:
        """The statement's `predicateType` in its in-toto payload."""
        return f"urn:kstore:{self.value}:v1"


ATTESTATION_TYPES = ("reproduced", "could_not_reproduce", "environment_note", "regression_observed")

POLICY_SUBJECT = digest_of(StatementType.POLICY.uri.encode())
"""A policy is about no object, so every policy has this subject."""


class Statement(NamedTuple):
    """What an envelope says about one of its subjects."""

    digest: str
    """The digest of the envelope."""
    type: StatementType
    signer: str
    """The fingerprint of the key that signed."""
    subject: str
    predicate: JsonObject

    @property
    def mentions(self) -> set[str]:
        """The digests under which the statement is shown."""
        if self.type == StatementType.RERUN:
            return {self.subject, self.predicate["claim"]}
        if self.type == StatementType.SUPERSESSION:
            return {self.subject, self.predicate["by"]}
        return {self.subject}
