"""The stores in `fixtures/` were written once. They never change, and open in every release."""

import json
import shutil
import struct
from hashlib import sha256

import msgpack
import pytest
import zstandard
from blake3 import blake3

import kstore
from kstore import Store
from tests.support import FIXTURES
from tests.support.program import Program

_EXPECTED = json.loads((FIXTURES / "format-1" / "expected.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "format-1", tmp_path / "old")


def test_a_store_of_format_1_opens_whole(folder):
    with Store.open(folder) as store:
        assert store.verify().ok
        assert store.status().fingerprint == _EXPECTED["fingerprint"]
        assert len(store.status().kinds) + bool(store.status().sources) == 16
        assert (
            len({store.show(digest).statements[0].type for digest in _EXPECTED["statements"]}) == 10
        )
        assert [
            [row.name, row.rank, row.evidence, row.comparison_key] for row in store.log()
        ] == _EXPECTED["runs"]
        assert {ref.name: ref.target for ref in store.refs()} == _EXPECTED["refs"]
        assert store.cat(_EXPECTED["blob"]) == (FIXTURES / "samples.log").read_bytes()


def test_its_seal_still_admits_it(folder, tmp_path):
    with Store.clone(
        folder, tmp_path / "clone", trust=folder / "local" / "roots", sealed=True
    ) as clone:
        assert clone.status().fingerprint == _EXPECTED["fingerprint"]


def test_a_store_with_a_purge_a_succession_and_a_policy_opens_whole(tmp_path):
    folder = shutil.copytree(FIXTURES / "succession", tmp_path / "old")
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert _fingerprint_by_the_specification(folder) == expected["fingerprint"]
    with (
        Store.open(folder) as store,
        Store.clone(folder, tmp_path / "new", trust=folder / "local/roots", sealed=True) as clone,
    ):
        for opened in (store, clone):
            assert opened.verify().ok
            assert opened.add(expected["purged"]).added == 0
            assert opened.status().fingerprint == expected["fingerprint"]
            assert [[row.name, row.rank, row.evidence] for row in opened.log()] == expected["runs"]
            for name, digest in expected["statements"].items():
                statement = opened.show(digest).statements[0]
                assert (statement.type, statement.trusted) == (name, True)


def test_a_store_of_format_2_opens_whole_and_goes_back_to_format_1(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-2", tmp_path / "old")
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    for number in (2, 1):
        assert (folder / "head").read_bytes()[11] == number
        assert _fingerprint_by_the_specification(folder) == expected["fingerprint"]
        with Store.open(folder) as store:
            assert store.verify().ok
            assert store.status().fingerprint == expected["fingerprint"]
            rows = [[r.digest, r.rank, store.source(r.digest).decode()] for r in store.log()]
            assert rows == expected["runs"]
            store.gc()


def test_a_store_of_format_1_keeps_all_that_it_had_through_format_2(folder):
    with Store.open(folder) as store:
        before = list(store.export())
        rows = [store.record("k", n, "ms", source=f"{n}\n") for n in (1, 2, 3)]
        assert (folder / "head").read_bytes()[11] == 2
        assert _fingerprint_by_the_specification(folder) == store.status().fingerprint
    assert (folder / "head").read_bytes()[11] == 1
    with Store.open(folder) as store:
        assert set(before) < set(store.export())
        assert [store.source(row.digest) for row in rows] == [b"1\n", b"2\n", b"3\n"]
        assert store.verify().ok


def _packs_by_the_specification(folder):
    """Yields each row of the head, with the pack's bytes if it is inline."""
    head, start = (folder / "head").read_bytes(), 0
    # An older release finds the format's number by this, and so can say that it is too new.
    assert (head[:11], head[-32:]) == (b"KSTHEAD\n\0\0\0", blake3(head[:-32]).digest())
    if head[11] == 1:
        yield from ((row, b"") for row in msgpack.unpackb(head[12:-32])[2])
        return
    while start < len(head):
        magic, length, inverse = struct.unpack_from(">12sII", head, start)
        end = start + 20 + length
        assert (magic, length + inverse) == (b"KSTHEAD\n\0\0\0\2", 2**32 - 1)
        assert head[end : end + 32] == blake3(head[:end]).digest()
        _, _, (*rows, last), content = msgpack.unpackb(head[start + 20 : end])
        yield from [*((row, b"") for row in rows), (last, content)]
        start = end + 32


def _fingerprint_by_the_specification(folder):
    """A reader that knows only `spec/storage.md`."""
    ids = set()
    for (name, size, _, table_size), content in _packs_by_the_specification(folder):
        pack, offset = content or (folder / "packs" / name.hex()).read_bytes(), 28
        assert (pack[:12], len(pack), blake3(pack).digest()) == (b"KSTPACK\n\0\0\0\1", size, name)
        for tag, stored_size, raw_size, checksum, listed in msgpack.unpackb(pack[-table_size:-36]):
            stored, offset = pack[offset : offset + stored_size], offset + stored_size
            raw = zstandard.decompress(stored[1:])
            assert (stored[0], len(raw), blake3(stored).digest()) == (tag, raw_size, checksum)
            found = [
                sha256(bytes([tag]) + data).digest()
                for data in ([raw] if tag == 3 else raw.split(b"\n")[:-1])
            ]
            assert b"".join(found) == listed
            ids.update(found)
    return "blake3:" + blake3(b"".join(sorted(ids))).hexdigest()


def test_the_specification_is_enough_to_read_old_and_new_stores(folder, leaderboard):
    assert _fingerprint_by_the_specification(folder) == _EXPECTED["fingerprint"]
    assert _fingerprint_by_the_specification(leaderboard.path) == leaderboard.status().fingerprint


def test_a_newer_format_is_refused_and_left_untouched(folder, store):
    content = b"KSTHEAD\n\0\0\0\3a layout that nobody knows yet"
    (folder / "head").write_bytes(content + blake3(content).digest())
    before = {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
    for command in (
        ["init"],
        ["status"],
        ["add", FIXTURES / "leaderboard"],
        ["gc"],
        ["verify"],
        ["verify", "--repair"],
    ):
        assert "has format 3" in Program(folder)(*command, code=3).stderr
    with pytest.raises(kstore.StoreError, match="upgrade kstore"):
        store.pull(folder)
    assert {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")} == before
