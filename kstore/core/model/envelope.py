"""Signs and checks DSSE envelopes around in-toto statements, and gives each one spelling."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from kstore.core.model.canonical import canonical_bytes, canonical_json
from kstore.core.model.digests import DIGEST_PREFIX, digest_of
from kstore.core.model.errors import Fault, FaultyValueError, FieldPath, InputError
from kstore.core.model.json_values import Json, JsonObject, parse_json, plain_json
from kstore.core.model.keys import PrivateKey, PublicKey
from kstore.core.model.limits import MAX_OBJECT_BYTES
from kstore.core.model.manifest import Validator, check_instant
from kstore.core.model.schemas.own import (
    ENVELOPE_SCHEMA,
    IN_TOTO_STATEMENT,
    PAYLOAD_TYPE,
    statement_schema,
)
from kstore.core.model.statement import POLICY_SUBJECT, Statement, StatementType
from kstore.core.model.times import now

MOST_SUBJECTS = 5000
"""`sign_statement` can be given this many subjects and stay within the size limit."""

_TYPES_BY_URI = {statement_type.uri: statement_type for statement_type in StatementType}
_MAX_PAYLOAD_CHARACTERS = MAX_OBJECT_BYTES - 512
_ABOUT_A_KEY = (StatementType.GRANT, StatementType.REVOCATION, StatementType.DELEGATION)
_WITH_ONE_SUBJECT = (StatementType.REF, StatementType.RELABEL, StatementType.SEAL)


class Envelope(NamedTuple):
    data: bytes
    """These bytes are the envelope's one stored spelling."""
    digest: str
    statements: tuple[Statement, ...]


def sign_statement(
    key: PrivateKey, statement_type: StatementType, subjects: Iterable[str], fields: JsonObject
) -> Envelope:
    """Signs a predicate about the given digests."""
    body = plain_json(
        {
            "_type": IN_TOTO_STATEMENT,
            "subject": [{"digest": {"sha256": d.removeprefix(DIGEST_PREFIX)}} for d in subjects],
            "predicateType": statement_type.uri,
            "predicate": {"signer": key.public.line, "signedAt": now(), **fields},
        }
    )
    # Checked before signing, so that a fault is named by its field and not by the payload.
    _validator(statement_type).check(body)
    payload = canonical_json(body)
    return check_envelope(_spelled(payload, key.sign(_signed_bytes(payload)), key.public))


def check_envelope(value: Json) -> Envelope:
    """Refuses an envelope unless the key that its payload names has signed it."""
    _validator(None).check(value)
    if len(value["payload"]) > _MAX_PAYLOAD_CHARACTERS:
        raise FaultyValueError.of(("payload",), "the statement is larger than the limit of 1 MiB")
    payload = _from_base64(value["payload"], ("payload",))
    try:
        statement_type, body, signer = _read_payload(payload)
    except FaultyValueError as error:
        faults = (Fault(("payload", *fault.path), fault.message) for fault in error.faults)
        raise FaultyValueError(faults) from None

    message = _signed_bytes(payload)
    signatures = (
        _from_base64(entry["sig"], ("signatures", position, "sig"))
        for position, entry in enumerate(value["signatures"])
    )
    signature = next((found for found in signatures if signer.verifies(found, message)), None)
    if signature is None:
        raise FaultyValueError.of(
            ("signatures",),
            f"no signature by {signer.fingerprint} fits the payload; it was changed or forged",
        )

    data = canonical_bytes(_spelled(payload, signature, signer))
    digest, fingerprint = digest_of(data), signer.fingerprint
    statements = (
        Statement(digest, statement_type, fingerprint, subject, body["predicate"])
        for subject in _subjects(body)
    )
    return Envelope(data, digest, tuple(statements))


def _read_payload(payload: bytes) -> tuple[StatementType, JsonObject, PublicKey]:
    body = plain_json(parse_json(payload))
    canonical_bytes(body)  # Refuses the numbers that a double cannot hold.
    uri = body.get("predicateType") if isinstance(body, dict) else None
    statement_type = _TYPES_BY_URI.get(str(uri), StatementType.UNKNOWN)
    _validator(statement_type).check(body)
    predicate = body["predicate"]
    check_instant(predicate["signedAt"], ("predicate", "signedAt"))
    if statement_type == StatementType.SEAL:
        check_instant(predicate["expiresAt"], ("predicate", "expiresAt"))
    _check_subjects(statement_type, body)
    return statement_type, body, _key_in(predicate, "signer")


def _check_subjects(statement_type: StatementType, body: JsonObject) -> None:
    subjects, predicate = _subjects(body), body["predicate"]
    if statement_type == StatementType.RETIREMENT:
        _key_in(predicate, "key")
    if statement_type in _ABOUT_A_KEY and subjects != [_key_in(predicate, "key").digest]:
        raise FaultyValueError.of(("subject",), "the subject must be the key in the predicate")
    if statement_type in _WITH_ONE_SUBJECT and len(body["subject"]) > 1:
        raise FaultyValueError.of(("subject",), f"a {statement_type} statement has one subject")
    if statement_type == StatementType.POLICY and subjects != [POLICY_SUBJECT]:
        raise FaultyValueError.of(("subject",), f"a policy's subject must be {POLICY_SUBJECT}")


def _subjects(body: JsonObject) -> list[str]:
    return list(dict.fromkeys(DIGEST_PREFIX + item["digest"]["sha256"] for item in body["subject"]))


def _key_in(predicate: JsonObject, field: str) -> PublicKey:
    try:
        return PublicKey.parse(predicate[field])
    except InputError as error:
        raise FaultyValueError.of(("predicate", field), str(error)) from None


def _signed_bytes(payload: bytes) -> bytes:
    """Applies DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _spelled(payload: bytes, signature: bytes, signer: PublicKey) -> JsonObject:
    return {
        "payload": b64encode(payload).decode(),
        "payloadType": PAYLOAD_TYPE,
        "signatures": [{"keyid": signer.fingerprint, "sig": b64encode(signature).decode()}],
    }


def _from_base64(text: str, path: FieldPath) -> bytes:
    """Decodes either alphabet of base64, padded or not."""
    bare = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return b64decode(bare + "=" * (-len(bare) % 4), validate=True)
    except ValueError:
        raise FaultyValueError.of(path, "not base64") from None


@cache
def _validator(statement_type: StatementType | None) -> Validator:
    return Validator(statement_schema(statement_type) if statement_type else ENVELOPE_SCHEMA)
