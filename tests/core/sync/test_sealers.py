"""What a sealer's key can and cannot do, and which edition a seal shows."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

import kstore
from kstore.core.model.envelope import sign_statement
from kstore.core.model.statement import StatementType
from tests.core.sync.helpers import fingerprint, run_names
from tests.support import manifests

LEADER = manifests.run("leader", 1)
IMPOSTOR = manifests.with_metadata(LEADER, name="impostor")
DIGEST = kstore.manifest_digest(LEADER)


@pytest.fixture
def sealer():
    return kstore.PrivateKey.generate()


@pytest.fixture
def source(store, root, sealer):
    store.add(manifests.setup(), LEADER)
    store.trust_root(root)
    store.trust_grant(sealer, role="sealer", key=root)
    return store


@pytest.fixture
def thief(source, root, sealer, new_store):
    """Makes a store with nothing but a forged run and a grant, and seals it with the stolen key."""

    def seal(grant):
        made = new_store(manifests.run("forged", 2), source.cat(grant.digest))
        made.trust_root(root)
        made.seal(sealer, expires="1y")
        return made

    return seal


@pytest.mark.parametrize("role", ["root", "sealer"])
def test_readers_see_the_sealers_edition_whichever_reached_the_mirror_first(
    source, root, folder, new_store, clone, role, request
):
    new_store(IMPOSTOR).push(folder)
    source.pull(folder)
    source.seal(request.getfixturevalue(role))
    source.push(folder)
    reader = clone(folder, trust=root, sealed=True)
    assert [row.name for row in reader.query()] == ["leader"]
    assert fingerprint(reader) == fingerprint(source)
    assert reader.verify().ok
    assert source.seal(root).objects == 0


def test_a_job_that_seals_a_fresh_clone_keeps_the_edition_that_was_sealed_before(
    source, root, sealer, folder, new_store, clone
):
    new_store(IMPOSTOR).push(folder)
    source.seal(root)
    source.push(folder)
    job = clone(folder, trust=root)
    job.seal(sealer)
    job.push()
    for store in (job, clone(folder, trust=root, sealed=True)):
        assert store.show(DIGEST).name == "leader"


def test_a_relabelling_outweighs_a_seal(source, root, sealer, clone):
    source.add(IMPOSTOR)
    source.seal(root)
    source.relabel(manifests.with_metadata(LEADER, name="renamed"), key=root)
    source.seal(sealer)
    assert clone(source.path, trust=root, sealed=True).show(DIGEST).name == "renamed"


def test_a_sealer_cannot_change_the_edition_that_a_root_sealed(source, root, sealer, new_store):
    rival = new_store(
        IMPOSTOR, source.cat(source.trust_grant(sealer, role="sealer", key=root).digest)
    )
    rival.add(LEADER)
    rival.trust_root(root)
    rival.seal(sealer)
    source.add(IMPOSTOR)
    source.seal(root)
    rival.pull(source.path)
    assert rival.show(DIGEST).name == "leader"


def test_a_reader_with_one_public_key_accepts_a_sealers_seal(store, cli, root, sealer, clone):
    store.add(manifests.setup(), LEADER)
    store.trust_root(root)
    cli("trust", "grant", sealer.public.line, "--role", "sealer", "--key", root.openssh().decode())
    cli("seal", "--key", sealer.openssh().decode())
    reader = clone(store.path, trust=root.public, sealed=True)
    assert fingerprint(reader) == fingerprint(store)
    assert [key.role for key in reader.trust_list()] == ["root", "sealer"]
    offered = [key.fingerprint for key in clone(store.path).untrusted_keys()]
    assert offered == [root.public.fingerprint]


def test_a_sealer_can_do_nothing_but_seal(source, sealer):
    with pytest.raises(kstore.NotMaintainerError, match="may only seal"):
        source.retract("leader", reason="no", key=sealer)
    assert not source.sign("leader", key=sealer).trusted
    source.add(sign_statement(sealer, StatementType.RETRACTION, [DIGEST], {"reason": "no"}).data)
    assert (source.show("leader").rank, source.verify("leader", require="verified").ok) == (
        1,
        False,
    )


@pytest.mark.parametrize("given", [{}, {"role": "sealer", "operator": "a"}, {"role": "root"}])
def test_only_a_runner_has_an_operator_and_no_grant_makes_a_root(source, root, sealer, given):
    with pytest.raises(kstore.InputError):
        source.trust_grant(sealer, key=root, **given)


def test_revoking_a_sealer_voids_its_seals_and_retiring_keeps_them(source, root, sealer, clone):
    source.seal(sealer)
    source.trust_retire(sealer, key=root)
    assert fingerprint(clone(source.path, trust=root, sealed=True)) == fingerprint(source)
    with pytest.raises(kstore.NotMaintainerError, match="retired"):
        source.seal(sealer)
    assert source.trust_revoke_preview(sealer, key=root).statements == {"seal": 1}
    source.trust_revoke(sealer, key=root)
    with pytest.raises(kstore.SealError, match="no seal"):
        clone(source.path, trust=root, sealed=True)
    source.seal(root)
    assert fingerprint(clone(source.path, trust=root, sealed=True)) == fingerprint(source)


def test_a_stolen_key_hides_nothing_on_the_mirror_that_a_root_signed_or_sealed(
    source, root, sealer, thief, folder, clone, monkeypatch
):
    thief(source.trust_grant(sealer, role="sealer", key=root)).push(folder)
    source.seal(root)
    source.retract("leader", reason="a bad clock", key=root)
    source.push(folder)
    later = (datetime.now(UTC) + timedelta(days=40)).isoformat()
    monkeypatch.setattr("kstore.core.sync.seals.now", lambda: later)
    assert "RETRACTED" in clone(folder, trust=root, sealed=True).show("leader").ineligible


def test_a_thiefs_own_mirror_must_hold_what_the_root_sealed_before_the_grant(
    source, root, sealer, thief, clone
):
    source.seal(root)
    mirror = thief(source.trust_grant(sealer, role="sealer", key=root))
    with pytest.raises(kstore.SealError, match=r"root's seal .* is withheld"):
        clone(mirror.path, trust=root, sealed=True)


def test_a_sealers_seal_cannot_be_purged_from_its_chain(source, root, sealer):
    with pytest.raises(kstore.InputError, match="a sealer's seal"):
        source.purge(source.seal(sealer).digest, reason="no", key=root)


@pytest.mark.parametrize("remote", ["named", "sealed", "unnamed"])
def test_retiring_a_runner_keeps_what_it_has_pushed(source, root, folder, clone, remote):
    runner = kstore.PrivateKey.generate()
    source.trust_grant(runner, operator="lab", key=root)
    source.seal(root)
    if remote != "unnamed":
        source.remote_add("origin", folder, sealed=remote == "sealed")
    source.push(folder)
    machine = clone(folder, trust=root)
    machine.sign("leader", key=runner)
    machine.push()
    source.trust_retire(runner, key=root)
    source.push(folder)
    assert clone(folder, trust=root).verify("leader", require="verified").ok


def test_retiring_refuses_while_a_mirror_cannot_be_read(source, root, sealer, folder, tmp_path):
    source.remote_add("origin", folder)
    source.remote_add("unused", tmp_path / "unused")
    source.push()
    shutil.rmtree(folder)
    with pytest.raises(kstore.RemoteError, match="kstore remote remove origin"):
        source.trust_retire(sealer, key=root)
    assert not source.trust_list()[-1].retired
    source.remote_remove("origin")
    source.trust_retire(sealer, key=root)
    assert source.trust_list()[-1].retired


def test_a_push_to_all_goes_on_past_a_remote_that_fails(source, cli, clone, tmp_path):
    with pytest.raises(kstore.NotFoundError, match="no remote"):
        source.push_all()
    (tmp_path / "b").write_bytes(b"in the way")
    for name in "abc":
        source.remote_add(name, tmp_path / name)
    outcome = cli("push", "--all", code=3)
    assert outcome.stdout.count("Pushed") == 2
    assert "failed for 1 of 3 remotes:\n  b: " in outcome.stderr
    assert run_names(clone(tmp_path / "c")) == {"leader"}
    source.remote_remove("b")
    assert [one["objects"] for one in json.loads(cli("push", "--all", "--json").stdout)] == [0, 0]
