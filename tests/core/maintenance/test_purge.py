"""`purge`: what goes is nowhere in the store afterwards, and does not come back."""

import json
import os
import shutil
import sqlite3
from base64 import b64decode
from contextlib import closing

import pytest

import kstore
from kstore import PrivateKey, Store
from kstore.core.model.digests import ObjectType, digest_of, object_id
from kstore.core.storage.files import LocalFiles
from kstore.core.storage.folder import PackFolder
from tests.core.survival.traces import files_holding
from tests.support import manifests as make
from tests.support.damage import flip_byte
from tests.support.statements import envelope, revocation

SECRET = "ghpsecret4711token"
LOG = f"authorization: {SECRET}\n".encode()


def with_log(name, nanoseconds, log=LOG):
    artifact = {"uri": "run.log", "digest": digest_of(log)}
    return make.run(name, nanoseconds, evidence={"logs": artifact})


LEAK = make.with_metadata(with_log("leak", 1), description=f"ran with {SECRET}")
LEAK_DIGEST = kstore.manifest_digest(LEAK)


@pytest.fixture
def root():
    return PrivateKey.generate()


@pytest.fixture
def leaky(store, root):
    store.trust_root(root)
    store.add(make.setup(), make.runs(3), LEAK)
    store.add_blob(LOG)
    assert store.query(SECRET)
    return store


def names(store):
    return sorted(row.name for row in store.log())


def assert_gone(store):
    assert names(store) == ["run-0", "run-1", "run-2"]
    assert files_holding(store.path, SECRET) == []
    found = store.verify()
    assert (found.problems, found.index_rebuilt) == ((), False)


def copy_of(store, path):
    return Store.open(shutil.copytree(store.path, path))


def purge_by(signer, store, rev):
    """A purge that no store has checked."""
    objects = store.purge(rev, dry_run=True).objects
    ids = [item.id for item in objects]
    return envelope(signer, "purge", objects[0].digest, reason="r", objects=ids, scope="digest")


def test_a_run_goes_with_its_log_from_packs_and_index(leaky, root):
    assert {path.parent.name for path in files_holding(leaky.path, SECRET)} == {"packs", "local"}
    done = leaky.purge("leak", reason="a token", key=root)
    assert [item.kind for item in done.objects] == ["BenchmarkRun", "Blob"]
    assert_gone(leaky)
    assert leaky.query(SECRET) == []
    assert leaky.show(done.statements[0]).statements[0].type == "purge"


def test_a_dry_run_needs_no_key_and_changes_nothing(leaky):
    before = leaky.status()
    assert len(leaky.purge("leak", dry_run=True).objects) == 2
    assert leaky.status() == before


def test_a_log_that_another_run_names_stays_and_is_named(leaky, root):
    leaky.add(with_log("sibling", 2))
    note = leaky.attest("leak", type="reproduced", note="fine", key=PrivateKey.generate())
    kept = leaky.purge("leak", reason="a token", key=root).kept
    assert [(item.kind, item.why) for item in kept] == [
        ("Blob", "a file that 1 other manifest also came with"),
        ("Statement", "a statement about a purged object"),
    ]
    assert (leaky.cat(kept[0].digest), kept[1].digest) == (LOG, note.digest)
    leaky.purge(kept[0].digest, note.digest, reason="a token", key=root)
    assert files_holding(leaky.path, SECRET) == []
    assert "sibling" in names(leaky)


def test_an_imported_file_goes_with_its_runs(store, root, tmp_path):
    store.trust_root(root)
    log = tmp_path / "bench.txt"
    log.write_text(f"{SECRET}\ngoos: linux\nBenchmarkA-8 \t 100\t 12 ns/op\nPASS\n")
    store.import_results(log, revision="v1", project="p")
    store.purge(matching="project:p", reason="a token", key=root)
    store.import_results(log, revision="v1", project="p")
    assert files_holding(store.path, SECRET) == []


def test_nothing_brings_it_back_not_even_under_another_name(leaky, root, tmp_path):
    with copy_of(leaky, tmp_path / "old") as old:
        leaky.purge("leak", reason="a token", key=root)
        renamed = make.with_metadata(LEAK, name="renamed")
        old.add(renamed)
        assert leaky.add(LEAK, renamed).added == leaky.add_blob(LOG).added == 0
        leaky.pull(old.path)
        assert_gone(leaky)
        # A release that knows no purges lists its packs in the head.
        folder = PackFolder(LocalFiles(leaky.path))
        shutil.copytree(old.path / "packs", leaky.path / "packs", dirs_exist_ok=True)
        folder.write_head(folder.head().extended(PackFolder(LocalFiles(old.path)).head().packs))
    assert_gone(leaky)


@pytest.mark.parametrize("way", ["pull", "add", "pin", "no index"])
def test_a_store_that_comes_to_trust_a_purge_rewrites_its_packs(leaky, root, tmp_path, way):
    with copy_of(leaky, tmp_path / "other") as other:
        signed = leaky.purge("leak", reason="r", key=root).statements
        statements = [json.loads(leaky.cat(digest)) for digest in signed]
        if way == "pull":
            other.pull(leaky.path)
        elif way == "add":
            other.add(statements)
        else:
            roots = other.path / "local" / "roots"
            pinned = roots.read_bytes()
            roots.unlink()
            other.add(statements)
            assert "leak" in names(other)
            if way == "pin":
                other.trust_root(root)
            else:
                other.close()
                roots.write_bytes(pinned)
                (other.path / "local" / "index.sqlite").unlink()
                with Store.open(other.path) as reopened:
                    reopened.status()
    assert files_holding(tmp_path / "other", SECRET) == []
    with Store.open(tmp_path / "other") as other:
        assert_gone(other)


def test_a_strangers_purge_changes_nothing(leaky):
    stranger = PrivateKey.generate()
    with pytest.raises(kstore.NotMaintainerError):
        leaky.purge("leak", reason="r", key=stranger)
    assert leaky.add(purge_by(stranger, leaky, "leak")).added == 1
    assert "leak" in names(leaky)


def test_a_thief_cannot_purge_his_revocation_and_it_voids_his_purges(leaky, root, tmp_path):
    thief = PrivateKey.generate()
    leaky.trust_root(thief)
    revoked = revocation(root, thief)
    data = kstore.canonical_json(revoked)
    ids = [object_id(ObjectType.STATEMENT, data).hex()]
    subject = digest_of(data)
    with copy_of(leaky, tmp_path / "backup") as backup:
        leaky.add(envelope(thief, "purge", subject, reason="r", objects=ids, scope="digest"))
        leaky.purge("leak", reason="mine now", key=thief)
        assert leaky.add(revoked).added == 1
        leaky.pull(backup.path)
    assert "leak" in names(leaky)
    with pytest.raises(kstore.InputError, match="a root's revocation, and cannot be purged"):
        leaky.purge(subject, reason="r", key=root)


def test_a_seals_list_cannot_be_purged(leaky, root):
    sealed = leaky.seal(root)
    payload = json.loads(b64decode(json.loads(leaky.cat(sealed.digest))["payload"]))
    for rev in (sealed.digest, payload["subject"][0]["digest"]["sha256"]):
        with pytest.raises(kstore.InputError, match="cannot be purged"):
            leaky.purge(rev, reason="r", key=root)


def test_one_variant_goes_and_the_run_stays(leaky, root):
    leaky.add(with_log("clean", 1))
    first, _ = (item for item in leaky.purge("leak", dry_run=True).objects if item.name)
    done = leaky.purge(variants=first.id[:12], reason="a token", key=root)
    assert [item.name for item in done.objects] == ["leak"]
    assert leaky.rank(LEAK_DIGEST)[0].name == "clean"
    assert leaky.add(LEAK).added == 0


def test_containing_finds_a_text_in_every_type_of_object(leaky, root):
    leaky.attest("run-0", type="reproduced", note=SECRET, key=PrivateKey.generate())
    leaky.add(make.protocol(f"timer_{SECRET}"))
    leaky.add_blob(os.urandom(200_000) + SECRET.encode("utf-16"))
    with pytest.raises(kstore.InputError, match="reason is kept for ever"):
        leaky.purge(containing=SECRET, reason=f"{SECRET} leaked", key=root)
    kinds = [item.kind for item in leaky.purge(containing=SECRET, reason="r", key=root).objects]
    assert sorted(kinds) == ["BenchmarkProtocol", "BenchmarkRun", "Blob", "Blob", "Statement"]
    assert_gone(leaky)


@pytest.mark.parametrize(
    "written",
    [r"k/+\"é😀", r"k\/\u002B\"\u00e9\ud83d\ude00", r"k\u002f+\u0022\u00E9😀", 'k/+"é😀'],
)
def test_containing_finds_every_spelling_that_json_has(store, written):
    (digest,) = store.add_blob(f"token={written}".encode()).digests
    store.add_blob(b"token=k/-")
    assert [i.digest for i in store.purge(containing='k/+"é😀', dry_run=True).objects] == [digest]


def test_containing_refuses_what_is_not_text(store):
    with pytest.raises(kstore.InputError, match="not valid UTF-8"):
        store.purge(containing="abcdef\udcff", dry_run=True)


@pytest.mark.parametrize("place", ["packs", "local/damaged"])
def test_containing_reaches_packs_that_the_head_does_not_list(store, root, tmp_path, place):
    store.trust_root(root)
    with Store.init(tmp_path / "other") as other:
        other.add(LEAK, make.run("forgotten", 7))
        other.add_blob(LOG)
    shutil.copytree(other.path / "packs", store.path / place, dirs_exist_ok=True)
    done = store.purge(containing=SECRET, reason="r", key=root)
    assert sorted(item.kind for item in done.objects) == ["BenchmarkRun", "Blob"]
    assert files_holding(store.path, SECRET) == []
    assert files_holding(store.path, "forgotten")


def test_a_reason_that_holds_the_text_does_not_stop_the_rest(leaky, root):
    (first,) = leaky.purge("run-0", reason=f"like {SECRET}", key=root).statements
    done = leaky.purge(containing=SECRET, reason="r", key=root)
    assert len(done.objects) == 2
    assert "cannot be purged" in {item.digest: item.why for item in done.kept}[first]


def test_it_says_when_a_retracted_run_will_rank_again(leaky, root, cli):
    retraction = leaky.retract("run-0", reason="see other-secret", key=root)
    leaky.attest("run-1", type="reproduced", note="other-secret", key=PrivateKey.generate())
    said = cli("purge", "--containing", "other-secret", "--dry-run").stdout
    assert f"The retraction {retraction.digest[7:19]} stops counting" in said
    assert said.count("stops counting") == 1
    assert leaky.purge("run-0", containing="other-secret", dry_run=True).effects == ()


def test_it_says_what_stays_and_depends_on_what_goes(leaky, root):
    (effect,) = leaky.purge(digest_of(LOG), dry_run=True).effects
    assert effect.endswith("is named by 1 manifest that will stay.")
    leaky.supersede("run-0", "leak", reason="r", key=root)
    (effect,) = leaky.purge(containing=SECRET, dry_run=True).effects
    assert effect.startswith(f"A supersession ties {leaky.show('run-0').digest[7:19]} to")


def test_purging_a_blob_spares_the_manifest_whose_digest_it_has(leaky, root):
    (twin,) = leaky.add_blob(leaky.cat("run-0")).digests
    leaky.add(with_log("spam", 5, leaky.cat("run-0")))
    leaky.purge("spam", reason="spam", key=root)
    assert leaky.show(twin).manifest["metadata"]["name"] == "run-0"


def test_leftover_files_are_cleaned_and_their_other_objects_kept(leaky, root, tmp_path):
    with Store.init(tmp_path / "other") as other:
        other.add(LEAK, make.run("forgotten", 7))
    (pack,) = (tmp_path / "other" / "packs").iterdir()
    (leaky.path / "local" / "damaged").mkdir()
    for place in (f"packs/{pack.name}", f"local/damaged/{pack.name}", f"packs/tmp-{'0' * 16}"):
        shutil.copy(pack, leaky.path / place)
    flip_byte(leaky.path / "local" / "damaged" / pack.name, -40)
    leaky.purge("leak", reason="a token", key=root)
    assert files_holding(leaky.path, SECRET) == []
    assert len(files_holding(leaky.path, "forgotten")) == 2
    assert leaky.verify(repair=True).repaired.adopted == 1


def test_damage_that_stops_the_erasing_is_told_and_the_objects_stay_hidden(leaky, root):
    leaky.add_blob(b"unrelated")
    leaky.gc()
    (pack,) = (leaky.path / "packs").iterdir()
    folder = PackFolder(LocalFiles(leaky.path))
    blocks = folder.reader.table(folder.head().packs[0])
    offset = next(block.offset for block in blocks if block.raw_size == len(b"unrelated")) + 5
    flip_byte(pack, offset)
    with pytest.raises(kstore.DamagedError, match="files still hold the objects"):
        leaky.purge("leak", reason="a token", key=root)
    assert any("purged object" in problem for problem in leaky.verify().problems)
    flip_byte(pack, offset)
    assert_gone(leaky)


def test_a_read_only_store_hides_what_it_cannot_erase(leaky, root, monkeypatch):
    roots = leaky.path / "local" / "roots"
    pinned, statement = roots.read_bytes(), purge_by(root, leaky, "leak")
    roots.unlink()
    leaky.add(statement)
    roots.write_bytes(pinned)
    monkeypatch.setattr(os, "access", lambda *arguments, **settings: False)
    with Store.open(leaky.path) as reopened:
        assert "leak" not in names(reopened)
        assert not reopened.verify().ok


def test_more_objects_than_one_statement_holds(store, root, monkeypatch):
    monkeypatch.setattr("kstore.core.maintenance.purge._OBJECTS_A_STATEMENT", 20)
    store.trust_root(root)
    store.add(make.runs(50), make.run("keep", 1))
    done = store.purge(matching=["status:passed", "not:keep"], reason="spam", key=root)
    assert (len(done.objects), len(done.statements), names(store)) == (50, 3, ["keep"])


def test_a_reader_in_the_old_index_does_not_keep_it_in_the_store(leaky, root):
    with closing(sqlite3.connect(leaky.path / "local" / "index.sqlite")) as idle:
        idle.execute("SELECT count(*) FROM objects").fetchall()
        leaky.purge("leak", reason="a token", key=root)
        assert_gone(leaky)


def test_the_command_lists_warns_and_can_be_run_again(leaky, root, cli, tmp_path):
    key = tmp_path / "key"
    cli("key", "create", key)
    cli("trust", "root", f"{key}.pub")
    assert "Would purge 2 objects" in cli("purge", "leak", "--dry-run").stdout
    assert "--reason" in cli("purge", "leak", "--key", key, code=2).stderr
    assert "name what to purge" in cli("purge", "--reason", "r", "--key", key, code=2).stderr
    done = cli("purge", "--containing", "-", "--reason", "r", "--key", key, stdin=f"{SECRET}\n")
    assert "Purged 2 objects" in done.stdout
    assert "other people's copies" in done.stderr
    assert "nothing to purge" in cli("purge", LEAK_DIGEST, "--reason", "r", "--key", key).stdout
    assert_gone(leaky)
