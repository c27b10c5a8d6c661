"""Signs statements, and checks their signatures. A statement is in-toto's, in a DSSE envelope.

Every statement passes `check_envelope` before it enters a store:

1. The envelope has DSSE's shape and in-toto's payload type, and is within the size limit.
2. The payload is strict JSON, and fits the schema of its statement type. A type from a later
   release needs only the fields that all statements have.
3. Its times exist, and its subjects are those that its type allows.
4. It names its signer's Ed25519 key, which `PublicKey` refuses if anyone could sign for it.
5. One of the envelope's signatures is that key's, over the payload's type and exact bytes.
6. The envelope is spelled again with only that signature, so that it has one digest.

These steps prove who signed. `kstore.core.evidence.authority` decides whether that key is trusted.
"""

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
from kstore.core.model.schemas.statements import (
    ENVELOPE_SCHEMA,
    IN_TOTO_STATEMENT,
    PAYLOAD_TYPE,
    statement_schema,
)
from kstore.core.model.statement import POLICY_SUBJECT, Statement, StatementType
from kstore.core.model.times import now
from kstore.core.model.validation import Validator, check_instant

MOST_SUBJECTS = 5000
"""`sign_statement` can be given this many subjects and stay within the size limit."""

_TYPES_BY_URI = {statement_type.uri: statement_type for statement_type in StatementType}
_MAX_PAYLOAD_CHARACTERS = MAX_OBJECT_BYTES - 512
_ABOUT_A_KEY = (
    StatementType.GRANT,
    StatementType.SEALER,
    StatementType.REVOCATION,
    StatementType.DELEGATION,
)
_WITH_ONE_SUBJECT = (StatementType.REF, StatementType.RELABEL, StatementType.SEAL)


class Envelope(NamedTuple):
    """A signed statement whose signature has been checked."""

    data: bytes
    """The envelope's one stored spelling."""
    digest: str
    statements: tuple[Statement, ...]
    """What the envelope says about each of its subjects."""


def check_envelope(value: Json) -> Envelope:
    """Raises FaultyValueError unless the key that the envelope's payload names has signed it."""
    # 1.
    _validator(None).check(value)
    if len(value["payload"]) > _MAX_PAYLOAD_CHARACTERS:
        raise FaultyValueError.of(("payload",), "the statement is larger than the limit of 1 MiB")
    payload = _from_base64(value["payload"], ("payload",))

    try:
        # 2.
        statement_type, body = _parse_payload(payload)
        # 3.
        _check_times(statement_type, body["predicate"])
        subjects = _checked_subjects(statement_type, body)
        # 4.
        signer = _key_in(body["predicate"], "signer")
    except FaultyValueError as error:
        faults = (Fault(("payload", *fault.path), fault.message) for fault in error.faults)
        raise FaultyValueError(faults) from None

    # 5.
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

    # 6.
    data = canonical_bytes(_spelled(payload, signature, signer))
    digest, fingerprint = digest_of(data), signer.fingerprint
    statements = (
        Statement(digest, statement_type, fingerprint, subject, body["predicate"])
        for subject in subjects
    )
    return Envelope(data, digest, tuple(statements))


def _from_base64(text: str, path: FieldPath) -> bytes:
    """Decodes either alphabet of base64, padded or not."""
    bare = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return b64decode(bare + "=" * (-len(bare) % 4), validate=True)
    except ValueError:
        raise FaultyValueError.of(path, "not base64") from None


def _parse_payload(payload: bytes) -> tuple[StatementType, JsonObject]:
    body = plain_json(parse_json(payload))
    canonical_bytes(body)  # Refuses the numbers that a double cannot hold.
    uri = body.get("predicateType") if isinstance(body, dict) else None
    statement_type = _TYPES_BY_URI.get(str(uri), StatementType.UNKNOWN)
    _validator(statement_type).check(body)
    return statement_type, body


def _check_times(statement_type: StatementType, predicate: JsonObject) -> None:
    check_instant(predicate["signedAt"], ("predicate", "signedAt"))
    if statement_type == StatementType.SEAL:
        check_instant(predicate["expiresAt"], ("predicate", "expiresAt"))


def _checked_subjects(statement_type: StatementType, body: JsonObject) -> list[str]:
    listed, predicate = body["subject"], body["predicate"]
    subjects = list(dict.fromkeys(DIGEST_PREFIX + item["digest"]["sha256"] for item in listed))
    if statement_type == StatementType.RETIREMENT:
        _key_in(predicate, "key")
    if statement_type in _ABOUT_A_KEY and subjects != [_key_in(predicate, "key").digest]:
        raise FaultyValueError.of(("subject",), "the subject must be the key in the predicate")
    if statement_type in _WITH_ONE_SUBJECT and len(listed) > 1:
        raise FaultyValueError.of(("subject",), f"a {statement_type} statement has one subject")
    if statement_type == StatementType.POLICY and subjects != [POLICY_SUBJECT]:
        raise FaultyValueError.of(("subject",), f"a policy's subject must be {POLICY_SUBJECT}")
    return subjects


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


@cache
def _validator(statement_type: StatementType | None) -> Validator:
    """Gives the validator of a type of statement, or for None that of the envelope."""
    return Validator(statement_schema(statement_type) if statement_type else ENVELOPE_SCHEMA)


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
    # The fields are checked before signing, so that a fault's path does not start at the payload.
    _validator(statement_type).check(body)
    payload = canonical_json(body)
    return check_envelope(_spelled(payload, key.sign(_signed_bytes(payload)), key.public))
