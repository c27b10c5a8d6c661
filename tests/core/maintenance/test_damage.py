import os
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

import kstore
from kstore import Store
from tests.support import manifests as make
from tests.support.damage import flip_byte
from tests.support.statements import envelope


def _answers(store):
    return (
        store.status(),
        store.log(),
        store.refs(),
        store.query("triton"),
        store.show("rmsnorm-cuda"),
    )


def _only_pack(store):
    (pack,) = (store.path / "packs").iterdir()
    return pack


def _index(store):
    return store.path / "local" / "index.sqlite"


@pytest.mark.slow
@pytest.mark.parametrize("file", ["head", "pack"])
def test_any_changed_byte_is_named_and_no_read_is_wrong(store, file):
    digests = [*store.add(make.run(), make.protocol()).digests, *store.add_blob(b"log").digests]
    store.gc()
    contents = {digest: store.cat(digest) for digest in digests}
    path = store.path / "head" if file == "head" else _only_pack(store)
    for offset in range(path.stat().st_size):
        flip_byte(path, offset)
        for quick in (True, False):
            found = store.verify(quick=quick)
            assert not found.ok
            assert path.name in found.problems[0]
        for digest, expected in contents.items():
            with suppress(kstore.DamagedError):
                assert store.cat(digest) == expected
        flip_byte(path, offset)
    assert store.verify().ok


@pytest.mark.parametrize(
    "change", [lambda data: data[:-1], lambda data: data + b"x", lambda data: b""]
)
def test_a_pack_of_the_wrong_length_is_damage(leaderboard, cli, change):
    pack = _only_pack(leaderboard)
    pack.write_bytes(change(pack.read_bytes()))
    assert pack.name in cli("verify", code=1).stdout


@pytest.mark.parametrize("quick", [True, False])
def test_workers_find_the_damage_that_one_process_finds(store, monkeypatch, quick):
    monkeypatch.setattr("kstore.core.system.workers._FEWEST_TASKS", 1)
    # Reading ahead in windows this small makes some blocks straddle two.
    monkeypatch.setattr("kstore.core.storage.packs._WINDOW_BYTES", 2048)
    store.add(make.runs(600))
    with Store.open(store.path, workers=2) as parallel:
        assert parallel.verify(quick=quick).ok
        flip_byte(_only_pack(store), 100)
        problems = parallel.verify(quick=quick).problems
    assert len(problems) == 2
    assert problems == store.verify(quick=quick).problems


@pytest.mark.parametrize("keeps_index", [True, False])
def test_damage_in_one_block_leaves_the_others_readable_and_add_heals_it(store, keeps_index):
    manifests = [make.protocol(f"timer_{n}") for n in range(600)]
    digests = store.add(manifests).digests
    flip_byte(_only_pack(store), 100)
    if not keeps_index:
        _index(store).unlink()
    with pytest.raises(kstore.DamagedError):
        store.cat(digests[0])
    assert store.show(digests[-1]).manifest == manifests[-1]
    again = store.add(manifests)
    assert again.added > 0 < again.existing
    assert store.show(digests[0]).manifest == manifests[0]


def test_a_ranking_is_refused_rather_than_made_from_a_part(store):
    store.add(make.runs(300))
    flip_byte(_only_pack(store), 100)
    _index(store).unlink()
    with pytest.raises(kstore.DamagedError):
        store.rank("run-299")
    flip_byte(_only_pack(store), 100)
    assert len(store.rank("run-299")) == 300


def _edit(index, sql):
    with closing(sqlite3.connect(index)) as db, db:
        db.execute(sql)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda index: index.unlink(),
        lambda index: shutil.rmtree(index.parent),
        lambda index: index.write_bytes(b""),
        lambda index: index.write_bytes(b"rubbish" * 5000),
        lambda index: index.write_bytes(index.read_bytes()[:10_000]),
        lambda index: index.write_bytes(
            index.read_bytes()[:8192].ljust(index.stat().st_size, b"x")
        ),
        lambda index: _edit(index, "PRAGMA user_version = 99"),
        lambda index: _edit(index, "DROP TABLE runs"),
    ],
)
def test_a_spoiled_index_changes_no_answer(leaderboard, spoil):
    expected = _answers(leaderboard)
    spoil(_index(leaderboard))
    with Store.open(leaderboard.path) as reopened:
        assert _answers(reopened) == expected
    spoil(_index(leaderboard))
    assert leaderboard.add(make.run()).added == 1


def test_an_index_that_is_behind_or_ahead_follows_the_head(store, tmp_path):
    store.add(make.runs(2))
    older = shutil.copytree(store.path, tmp_path / "older")
    for number in range(2, 12):
        store.add(make.runs(1, number))
    newer_index = _index(store).read_bytes()
    _index(store).write_bytes((older / "local" / "index.sqlite").read_bytes())
    (older / "local" / "index.sqlite").write_bytes(newer_index)
    with Store.open(store.path) as behind, Store.open(older) as ahead:
        assert (len(behind.log()), len(ahead.log())) == (12, 2)


_LIES = [
    *(
        f"UPDATE runs SET {column} = 7"
        for column in (
            *("grp", "contender", "status", "observed_at", "observed", "value", "unit", "low"),
            *("high", "source_native", "has_raw_evidence"),
        )
    ),
    *(
        f"UPDATE objects SET {column} = 7 WHERE seq IN (SELECT max(seq) FROM runs)"
        for column in ("id", "digest", "kind", "name", "name_hash", "names_source", "variant_of")
    ),
    "DELETE FROM runs WHERE seq IN (SELECT max(seq) FROM runs)",
    "UPDATE groups SET measure = 'latency:mean:ms'",
    "INSERT INTO revisions VALUES (1)",
    "INSERT INTO purged VALUES (x'00', 0)",
    "UPDATE statements SET signer = 'someone else'",
]


@pytest.mark.parametrize("lie", _LIES)
def test_verify_rebuilds_an_index_that_lies(leaderboard, lie):
    leaderboard.attest("rmsnorm-cuda", type="reproduced", key=kstore.PrivateKey.generate())
    expected = _answers(leaderboard)
    _edit(_index(leaderboard), lie)
    assert leaderboard.verify().index_rebuilt
    assert _answers(leaderboard) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_variants_and_mixed_objects_do_not_make_a_sound_index_look_wrong(
    store, monkeypatch, workers
):
    monkeypatch.setattr("kstore.core.system.workers._FEWEST_TASKS", 1)
    attestation = envelope(
        kstore.PrivateKey.generate(),
        "attestation",
        "sha256:" + "0" * 64,
        type="reproduced",
        note="",
    )
    renamed = make.with_metadata(make.run("run-0"), name="renamed")
    revision = make.with_metadata(make.implementation(), labels={"project": "p"})
    store.add(make.runs(100), renamed, revision)
    store.add(make.protocol(), attestation, make.with_metadata(renamed, name="again"))
    with Store.open(store.path, workers=workers) as reopened:
        found = reopened.verify()
        assert (found.ok, found.index_rebuilt) == (True, False)
        _edit(_index(store), "UPDATE runs SET value = 1 WHERE seq = 50")
        assert reopened.verify().index_rebuilt


def test_a_lost_head_is_never_an_empty_store(leaderboard, cli):
    (leaderboard.path / "head").unlink()
    for command in (["status"], ["init"], ["gc"]):
        assert "head is missing" in cli(*command, code=3).stderr
    assert not cli.json("verify", code=1)["ok"]
    assert _only_pack(leaderboard).exists()


@pytest.mark.parametrize("keeps_index", [True, False])
def test_a_read_only_store_answers(leaderboard, monkeypatch, keeps_index):
    expected = _answers(leaderboard)
    leaderboard.close()
    if not keeps_index:
        shutil.rmtree(leaderboard.path / "local")
    before = sorted(leaderboard.path.rglob("*"))
    # Permissions do not bind root, as whom CI runs.
    monkeypatch.setattr(os, "access", lambda *arguments, **settings: False)
    with Store.open(leaderboard.path) as reopened:
        assert _answers(reopened) == expected
        assert reopened.verify().ok
    assert sorted(leaderboard.path.rglob("*")) == before
