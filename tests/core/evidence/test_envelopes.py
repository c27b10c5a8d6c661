import json
from base64 import b64decode, b64encode, urlsafe_b64encode
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner, SSlibKey

import kstore
from tests.support.statements import envelope


@pytest.fixture
def signed(board, keys):
    return envelope(keys.runner, "execution", board.show("claim").digest)


def _with_payload(original, change):
    return {**original, "payload": b64encode(change(b64decode(original["payload"]))).decode()}


def _in_alphabet(original, encode):
    def spell(text):
        return encode(b64decode(text)).decode()

    signatures = [{**entry, "sig": spell(entry["sig"])} for entry in original["signatures"]]
    return {**original, "payload": spell(original["payload"]), "signatures": signatures}


def test_a_changed_payload_is_refused(board, signed):
    claim, rival = (board.show(name).digest[7:].encode() for name in ("claim", "rival"))
    with pytest.raises(kstore.InvalidInputError, match="changed or forged"):
        board.add(_with_payload(signed, lambda payload: payload.replace(claim, rival)))


def test_the_wrong_payload_type_is_refused(board, signed):
    with pytest.raises(kstore.InvalidInputError, match="payloadType"):
        board.add({**signed, "payloadType": "application/json"})


def test_a_false_keyid_borrows_no_trust(board, keys):
    forged = envelope(keys.stranger, "execution", board.show("claim").digest)
    forged["signatures"][0]["keyid"] = keys.runner.public.fingerprint
    (digest,) = board.add(forged).digests
    assert (
        json.loads(board.cat(digest))["signatures"][0]["keyid"] == keys.stranger.public.fingerprint
    )
    assert board.show("claim").evidence == "reported"


def test_every_spelling_of_an_envelope_is_one_object(board, signed):
    (signature,) = signed["signatures"]
    added = board.add(
        signed,
        json.dumps(signed, indent=4).encode(),
        {**signed, "comment": "ignored"},
        _in_alphabet(signed, lambda data: urlsafe_b64encode(data).rstrip(b"=")),
        {**signed, "signatures": [{"sig": b64encode(bytes(64)).decode()}, signature, signature]},
    )
    assert added.digests == ["sha256:" + sha256(board.cat(added.digests[0])).hexdigest()]
    assert (board.show("claim").evidence, len(board.show("claim").statements)) == ("verified", 1)


def test_a_signature_with_its_scalar_unreduced_is_refused(board, signed):
    group_order = 2**252 + 27742317777372353535851937790883648493
    signature = b64decode(signed["signatures"][0]["sig"])
    twin = signature[:32] + (int.from_bytes(signature[32:], "little") + group_order).to_bytes(
        32, "little"
    )
    with pytest.raises(kstore.InvalidInputError, match="changed or forged"):
        board.add({**signed, "signatures": [{"sig": b64encode(twin).decode()}]})


@pytest.mark.parametrize(
    "point",
    [
        "01" + "00" * 31,
        "00" * 32,
        "00" * 31 + "80",
        "ec" + "ff" * 30 + "7f",
        "ee" + "ff" * 30 + "7f",
        "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
        "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac03fa",
    ],
)
def test_a_small_order_key_is_refused_everywhere(board, keys, signed, point):
    good = keys.runner.public.line
    weak = (
        "ssh-ed25519 " + b64encode(b64decode(good.split()[1])[:-32] + bytes.fromhex(point)).decode()
    )
    forged = _with_payload(signed, lambda payload: payload.replace(good.encode(), weak.encode()))
    forged["signatures"] = [{"sig": b64encode(b"\x01" + bytes(63)).decode()}]
    for attempt in (
        lambda: board.trust_root(weak),
        lambda: board.trust_grant(weak, operator="x", key=keys.root),
        lambda: board.add(forged),
    ):
        with pytest.raises(kstore.InputError, match="small-order"):
            attempt()


def _peer_signer(key):
    private = load_ssh_private_key(key.openssh(), None)
    return CryptoSigner(private, SSlibKey.from_crypto(private.public_key(), key.public.fingerprint))


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode])
def test_securesystemslib_and_kstore_verify_each_other(board, keys, encode):
    signer = _peer_signer(keys.runner)
    # These characters make the two alphabets differ.
    ours = board.attest("claim", type="reproduced", note="??????>>>>>>", key=keys.runner)
    read = Envelope.from_dict(_in_alphabet(json.loads(board.cat(ours.digest)), encode))
    assert read.verify([signer.public_key], 1)

    body = {**json.loads(read.payload), "predicateType": "urn:kstore:execution:v1"}
    body["subject"][0]["name"] = "??????>>>>>>"
    del body["predicate"]["type"], body["predicate"]["note"]
    theirs = Envelope(json.dumps(body, indent=1).encode(), read.payload_type, {})
    theirs.sign(signer)
    board.add(_in_alphabet(theirs.to_dict(), encode))
    assert board.show("claim").evidence == "verified"


def test_a_statement_of_a_later_release_is_kept_and_has_no_effect(board, keys, signed):
    payload = b64decode(signed["payload"]).replace(b"execution:v1", b"execution:v2")
    later = Envelope(payload, signed["payloadType"], {})
    later.sign(_peer_signer(keys.runner))
    board.add(later.to_dict())
    shown = board.show("claim")
    assert (shown.evidence, [(s.type, s.trusted) for s in shown.statements]) == (
        "reported",
        [("unknown", False)],
    )
