"""Statements as any key can make them, without a store's checks."""

import json

from kstore.core.model.envelope import sign_statement
from kstore.core.model.statement import StatementType


def envelope(signer, statement_type, subject, /, **fields):
    return json.loads(sign_statement(signer, StatementType(statement_type), [subject], fields).data)


def grant(signer, runner, operator="lab"):
    return envelope(
        signer, "grant", runner.public.digest, key=runner.public.line, operator=operator
    )


def revocation(signer, revoked):
    return envelope(signer, "revocation", revoked.public.digest, key=revoked.public.line)


def delegation(signer, successor):
    return envelope(signer, "delegation", successor.public.digest, key=successor.public.line)


def retirement(signer, retired):
    """A root's retirement that keeps nothing."""
    key = retired.public
    return envelope(signer, "retirement", key.digest, key=key.line, role="root", list="0" * 64)
