"""Defines the JSON Schemas of envelopes, and of the in-toto statements inside them."""

from kstore.core.model.json_values import JsonObject
from kstore.core.model.schemas.fields import (
    BOOL,
    DIGEST,
    INSTANT,
    list_of,
    matching,
    one_of,
    record,
    text,
)
from kstore.core.model.statement import ATTESTATION_TYPES, StatementType

IN_TOTO_STATEMENT = "https://in-toto.io/Statement/v1"
PAYLOAD_TYPE = "application/vnd.in-toto+json"

_HEX = matching("[0-9a-f]{64}", "64 lower-case hex digits")
_KEY = matching("ssh-ed25519 [A-Za-z0-9+/]{68}", "an ssh-ed25519 line without a comment")
_WORDS = {**text(2000), "minLength": 1}
_REF_NAME = matching(
    "[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9][A-Za-z0-9._-]*)*",
    "a ref name such as baseline/main: letters, digits, '.', _ and - between slashes",
    200,
)

_PREDICATES: dict[StatementType, JsonObject] = {
    StatementType.EXECUTION: {"editions?": list_of(_HEX)},
    StatementType.RERUN: {
        "claim": DIGEST,
        "editions?": list_of(_HEX),
        "isolation?": text(100),
        "hardware?": text(200),
        "driver?": text(100),
        "sourceDigest?": DIGEST,
        "commandDigest?": DIGEST,
        "observedEnvironment?": {"type": "object"},
    },
    StatementType.ATTESTATION: {"type": one_of(*ATTESTATION_TYPES), "note": text(2000)},
    StatementType.GRANT: {"key": _KEY, "operator": {**text(200), "minLength": 1}},
    StatementType.REVOCATION: {"key": _KEY, "reason?": text(2000)},
    StatementType.RETRACTION: {"reason": _WORDS},
    StatementType.SUPERSESSION: {"by": DIGEST, "reason": _WORDS},
    StatementType.RELABEL: {"variant": _HEX, "replaces": list_of(DIGEST)},
    StatementType.REF: {
        "name": _REF_NAME,
        "pointsAt": one_of("group", "run", "revision", "nothing"),
        "replaces": list_of(DIGEST),
    },
    StatementType.SEAL: {"expiresAt": INSTANT, "list": _HEX, "previous": list_of(DIGEST)},
    StatementType.SEALER: {"key": _KEY, "seal?": DIGEST},
    StatementType.EDITIONS: {},
    StatementType.PURGE: {
        "objects": list_of(_HEX, 1),
        "scope": one_of("digest", "variant"),
        "reason": _WORDS,
    },
    StatementType.DELEGATION: {"key": _KEY},
    StatementType.RETIREMENT: {"key": _KEY, "role": one_of("root", "runner"), "list": _HEX},
    StatementType.POLICY: {
        "tolerancePercent": {"type": "number", "minimum": 0, "maximum": 100},
        "fasterDisputes": BOOL,
        "rankFrom": one_of("reported", "reproducible", "verified", "replicated"),
        "replaces": list_of(DIGEST),
    },
}

_SUBJECT = {
    "type": "object",
    "properties": {
        "digest": {"type": "object", "properties": {"sha256": _HEX}, "required": ["sha256"]}
    },
    "required": ["digest"],
}

# DSSE tells readers to ignore members that they do not know.
ENVELOPE_SCHEMA = {
    "type": "object",
    "properties": {
        "payloadType": {"const": PAYLOAD_TYPE},
        "payload": {"type": "string"},
        "signatures": list_of(
            {"type": "object", "properties": {"sig": text(200)}, "required": ["sig"]}, 1, 16
        ),
    },
    "required": ["payloadType", "payload", "signatures"],
}


def statement_schema(statement_type: StatementType) -> JsonObject:
    predicate = record({"signer": _KEY, "signedAt": INSTANT, **_PREDICATES.get(statement_type, {})})
    predicate_type: JsonObject = {"const": statement_type.uri}
    if statement_type == StatementType.UNKNOWN:
        predicate["additionalProperties"], predicate_type = True, text(500)
    fields = {
        "_type": {"const": IN_TOTO_STATEMENT},
        "subject": list_of(_SUBJECT, 1),
        "predicateType": predicate_type,
        "predicate": predicate,
    }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": statement_type.value, **record(fields)}
