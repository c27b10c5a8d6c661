import subprocess

import pytest
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

import kstore
from tests.support.needs import program


def _keygen(*arguments):
    return subprocess.run(
        [program("ssh-keygen"), *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_a_created_pair_suits_openssh_and_is_never_overwritten(cli, tmp_path):
    path = tmp_path / "key"
    made = cli.json("key", "create", path)
    assert path.stat().st_mode & 0o777 == 0o600
    assert made["fingerprint"] in _keygen("-lf", f"{path}.pub")
    assert _keygen("-yf", path).strip() == made["publicKey"]
    path.unlink()
    assert "File exists" in cli("key", "create", path, code=2).stderr
    assert not path.exists()


def test_an_openssh_key_with_a_passphrase_signs(board, cli, tmp_path):
    path = tmp_path / "key"
    _keygen("-t", "ed25519", "-a", "2", "-N", "open sesame", "-f", path)
    assert "KSTORE_KEY_PASSPHRASE" in cli("sign", "claim", "--key", path, code=2).stderr
    assert (
        "does not open"
        in cli("sign", "claim", "--key", path, env={"KSTORE_KEY_PASSPHRASE": "x"}, code=2).stderr
    )
    signed = cli.json("sign", "claim", "--key", path, env={"KSTORE_KEY_PASSPHRASE": "open sesame"})
    assert signed["signer"] in _keygen("-lf", path)


def _pem(key):
    return key.private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
    )


def test_pem_keys_work_and_the_environment_can_hold_the_key_itself(board, cli, keys):
    key = ed25519.Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(
        formats.Encoding.PEM, formats.PublicFormat.SubjectPublicKeyInfo
    )
    board.trust_grant(public, operator="ci", key=keys.root)
    assert cli.json("sign", "claim", env={"KSTORE_KEY": _pem(key).decode()})["trusted"]


def test_other_types_of_key_are_refused(cli, tmp_path):
    _keygen("-t", "ecdsa", "-N", "", "-f", tmp_path / "ssh")
    (tmp_path / "pem").write_bytes(_pem(ec.generate_private_key(ec.SECP256R1())))
    for arguments in (
        ["sign", "x", "--key", tmp_path / "ssh"],
        ["sign", "x", "--key", tmp_path / "pem"],
        ["trust", "root", tmp_path / "ssh.pub"],
    ):
        assert "only Ed25519" in cli(*arguments, code=2).stderr


def test_a_private_key_never_reaches_the_store_or_a_message(board, cli, keys):
    text = keys.root.openssh().decode()
    secret = text.splitlines()[3]
    for mangled in (text[:-80], text.split("\n", 1)[1]):
        assert secret not in cli("sign", "claim", env={"KSTORE_KEY": mangled}, code=2).stderr
    with pytest.raises(kstore.InputError, match="public half"):
        board.trust_root(text)
    assert not any(
        secret.encode() in path.read_bytes() for path in board.path.rglob("*") if path.is_file()
    )


def test_a_key_file_is_refused_as_a_blob_and_nothing_is_stored(store, cli, tmp_path):
    key = store.key_create(tmp_path / "runner")
    (tmp_path / "log").write_text("the harness looked for -----BEGIN PRIVATE KEY-----")
    refusal = cli("add", "--blob", tmp_path / "log", tmp_path / "runner", code=2)
    assert "runner is a private key" in refusal.stderr
    cli("add", "--blob", "-", stdin=key.openssh(), code=2)
    assert store.status().blobs == 0
    assert store.add_blob(tmp_path / "log", tmp_path / "runner.pub").added == 2


def test_a_file_of_several_public_keys_is_refused(board, keys, tmp_path):
    (tmp_path / "leaked").write_text(f"{keys.runner.public.line} a\n{keys.root.public.line} b\n")
    with pytest.raises(kstore.InputError, match="several keys"):
        board.trust_revoke(tmp_path / "leaked", key=keys.root)


def test_what_is_no_private_key_is_refused(board, keys):
    for given in (None, keys.runner.public):
        with pytest.raises(kstore.InputError, match="not the key that is needed"):
            board.sign("claim", key=given)
