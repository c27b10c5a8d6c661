"""One test for each kind of bad mirror: nothing held changes, nothing bad gets in, it is named."""

import json
import os

import msgpack
import pytest
import zstandard
from blake3 import blake3

import kstore
from kstore.core.model.digests import ObjectType, object_id
from kstore.core.storage.head import encode_head
from kstore.core.storage.packs import Block, PackRef
from tests.core.sync.helpers import (
    add_unchecked,
    damage_block,
    fingerprint,
    folder_at,
    head_of,
    list_pack,
    run_names,
)
from tests.core.sync.hosts import files_of
from tests.support import manifests, statements
from tests.support.damage import flip_byte

GOOD, BAD = manifests.run("good", 7), manifests.run("bad", 1)
ENDLESS = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"


@pytest.fixture
def refused(store, cli, folder, host):
    """Pulls from a mirror that `store` has already pulled from, and returns the error's text."""
    store.add(manifests.setup(), manifests.run("held", 9))
    store.push(folder)
    store.pull(host.url)
    held = set(store.export())

    def pull(keeps=()):
        outcome = cli("pull", host.url, code=3)
        assert host.url in outcome.stderr
        assert set(store.export()) == held | {kstore.canonical_json(m) + b"\n" for m in keeps}
        assert store.status().statements == store.status().blobs == 0
        assert store.verify().ok
        return outcome.stderr

    return pull


def write_head(folder, rows):
    head = head_of(folder)
    content = encode_head(head)[:12] + msgpack.packb([head.store_id, head.counter + 1, rows])
    (folder / "head").write_bytes(content + blake3(content).digest())


def add_bomb(writer, object_type, **settings):
    frame = zstandard.ZstdCompressor(**settings).compress(bytes(100 << 20))
    shape = Block("", object_type, 0, len(frame) + 1, 1 << 20, b"", os.urandom(32))
    writer.copy_block(shape, [object_type.tag + frame])


def test_changed_bytes_in_a_block_cost_only_that_block(refused, folder, new_store):
    runs = manifests.runs(150)
    new_store(runs).push(folder)
    pack = head_of(folder).packs[-1]
    lost = len(damage_block(folder, pack, 0).ids)
    assert f"{pack.path}: the block at byte 28 is damaged" in refused(keeps=runs[lost:])


def test_changed_bytes_in_a_table(refused, folder):
    pack = list_pack(folder, lambda writer: add_unchecked(writer, GOOD))
    flip_byte(folder / pack.path, -50)
    assert f"{pack.path}: the table is damaged" in refused()


def test_changed_bytes_in_a_header(refused, folder):
    pack = list_pack(folder, lambda writer: add_unchecked(writer, GOOD))
    flip_byte(folder / pack.path, 20)
    assert "does not match its name" in refused(keeps=[GOOD])


def test_changed_bytes_in_the_head(refused, folder):
    flip_byte(folder / "head", 20)
    assert "/head is damaged" in refused()


def test_a_table_that_lies_about_an_id(refused, folder):
    list_pack(folder, lambda writer: add_unchecked(writer, BAD, listed_id=os.urandom(32)))
    assert "is not what the table lists" in refused()


def test_a_table_that_gives_other_content_the_id_of_a_held_object(refused, folder):
    held_id = object_id(ObjectType.MANIFEST, kstore.canonical_json(manifests.run("held", 9)))

    def fill(writer):
        add_unchecked(writer, BAD, listed_id=held_id)
        add_unchecked(writer, GOOD)

    list_pack(folder, fill)
    assert "is not what the table lists" in refused(keeps=[GOOD])


def test_a_table_that_lies_about_a_blob(refused, folder):
    list_pack(folder, lambda writer: writer.add_blob(os.urandom(32), 3, [b"abc"]))
    assert "does not hold the blob" in refused()


def test_an_invalid_manifest(refused, folder):
    invalid = manifests.run("bad", status="\x1b[2J\nsplendid")
    list_pack(folder, lambda writer: add_unchecked(writer, invalid, GOOD))
    message = refused(keeps=[GOOD])
    assert "is invalid: spec.status" in message
    assert "\x1b" not in message
    assert len(message.splitlines()) == 2


def test_a_manifest_that_is_not_canonical(refused, folder):
    list_pack(folder, lambda writer: add_unchecked(writer, json.dumps(BAD).encode(), GOOD))
    assert "not in canonical form" in refused(keeps=[GOOD])


def test_a_forged_signature(refused, folder, root):
    forged = statements.grant(root, root)
    forged["signatures"] = statements.revocation(root, root)["signatures"]
    data = kstore.canonical_json(forged)
    kind = ObjectType.STATEMENT
    list_pack(folder, lambda writer: writer.add(kind, object_id(kind, data), data))
    assert "changed or forged" in refused()


def test_a_bad_object_does_not_block_later_ones(refused, folder, new_store):
    list_pack(folder, lambda writer: add_unchecked(writer, b"{}"))
    refused()
    new_store(GOOD).push(folder)
    assert "kept 1 valid new object" in refused(keeps=[GOOD])


def test_a_flood_of_bad_objects_gives_a_short_message(refused, folder):
    list_pack(folder, lambda writer: add_unchecked(writer, *(b"%d" % n for n in range(5000))))
    assert refused().endswith("and 4,980 more\n")


@pytest.mark.parametrize("object_type", [ObjectType.MANIFEST, ObjectType.BLOB])
@pytest.mark.parametrize("admits_its_size", [True, False])
def test_a_compression_bomb(refused, folder, object_type, admits_its_size):
    pack = list_pack(folder, lambda w: add_bomb(w, object_type, write_content_size=admits_its_size))
    assert f"{pack.path}: the block at byte 28" in refused()


def test_a_pack_of_many_small_bombs_is_given_up_on(refused, folder):
    def fill(writer):
        frame = zstandard.compress(bytes(2 << 20))
        for _ in range(5000):
            shape = Block("", ObjectType.MANIFEST, 0, len(frame) + 1, 2 << 20, b"", os.urandom(32))
            writer.copy_block(shape, [ObjectType.MANIFEST.tag + frame])

    list_pack(folder, fill)
    assert refused().endswith("and 46 more\n")


def test_a_head_that_never_ends(refused, host):
    host.respond = lambda handler: handler.send_for_ever(ENDLESS + b"KSTHEAD\n", bytes(65536))
    assert "/head is damaged" in refused()


@pytest.mark.parametrize("status", [b"200", b"206", b"302", b"404"])
def test_a_pack_that_never_ends(refused, folder, host, status):
    pack, honest = list_pack(folder, lambda writer: add_unchecked(writer, GOOD)), host.respond
    host.respond = lambda handler: (
        honest(handler)
        if handler.path == "/head"
        else handler.send_for_ever(ENDLESS.replace(b"200", status), bytes(65536))
    )
    assert pack.path in refused()


@pytest.mark.parametrize("start", [ENDLESS, b"HTTP/1.1 200 OK\r\nX-Slow: "], ids=["body", "header"])
def test_an_answer_that_drips(refused, host, start, monkeypatch):
    monkeypatch.setenv("KSTORE_TIMEOUT", "0.3")
    host.respond = lambda handler: handler.send_for_ever(start, b"x", pause=0.02)
    assert "timed out" in refused()


@pytest.mark.parametrize("name", ["../local/roots", b"../../" + b"a" * 26], ids=["text", "bytes"])
def test_a_pack_name_that_climbs_out(refused, folder, host, name):
    write_head(folder, [[name, 500, 1, 120]])
    host.log.clear()
    refused()
    assert not any(".." in exchange.path for exchange in host.log)


def test_a_pack_that_claims_to_be_enormous(refused, folder):
    write_head(folder, [[os.urandom(32), 1 << 40, 1 << 30, 1 << 36]])
    assert "malformed" in refused()


def test_a_pack_that_is_listed_and_missing(refused, folder):
    pack = list_pack(folder, lambda writer: add_unchecked(writer, GOOD))
    (folder / pack.path).unlink()
    assert f"{pack.path} is missing" in refused()


def test_a_head_of_countless_missing_packs(refused, folder, host):
    packs = [PackRef(os.urandom(32).hex(), 500, 1, 120) for _ in range(1000)]
    write_head(folder, [[bytes.fromhex(pack.name), *pack[1:4]] for pack in packs])
    assert "more than 100 of its packs" in refused()
    assert len(host.log) < 250


@pytest.mark.parametrize("ranges", [True, False])
def test_a_pack_that_is_cut_short(refused, folder, host, ranges):
    pack = list_pack(folder, lambda writer: add_unchecked(writer, GOOD))
    os.truncate(folder / pack.path, pack.size - 10)
    host.respond = files_of(folder, ranges)
    assert pack.path in refused()


def test_an_html_error_page_as_the_head(refused, folder):
    (folder / "head").write_text("<!doctype html><h1>Down for maintenance</h1>")
    assert "looks like a web page" in refused()


def test_a_head_of_a_newer_format(refused, folder):
    content = bytearray((folder / "head").read_bytes()[:-32])
    content[11] = 3
    (folder / "head").write_bytes(content + blake3(bytes(content)).digest())
    assert "upgrade kstore" in refused()


def test_an_older_head(refused, folder):
    head = head_of(folder)
    folder_at(folder).write_head(head._replace(counter=head.counter - 1, packs=()))
    assert "older head" in refused()


def test_what_was_refused_arrives_once_the_mirror_is_mended(refused, store, folder, host):
    pack = list_pack(folder, lambda writer: add_unchecked(writer, GOOD))
    damage_block(folder, pack, 0)
    refused()
    damage_block(folder, pack, 0)
    assert store.pull(host.url).objects == 1


def test_a_clone_keeps_the_valid_objects(folder, store, tmp_path):
    store.push(folder)
    list_pack(folder, lambda writer: add_unchecked(writer, b"{}", GOOD))
    with pytest.raises(kstore.IncompletePullError) as caught:
        kstore.Store.clone(folder, tmp_path / "copy")
    assert (caught.value.pulled.objects, len(caught.value.problems)) == (1, 1)
    with kstore.Store.open(tmp_path / "copy") as copy:
        assert run_names(copy) == {"good"}


def test_a_push_never_replaces_a_head_that_it_cannot_read(leaderboard, folder):
    leaderboard.push(folder)
    (folder / "head").write_bytes(b"")
    with pytest.raises(kstore.RemoteError, match="damaged"):
        leaderboard.push(folder)
    assert (folder / "head").read_bytes() == b""
    (folder / "head").unlink()
    with pytest.raises(kstore.RemoteError, match="packs but no head"):
        leaderboard.push(folder)
    assert not (folder / "head").exists()


def test_a_push_brings_a_restored_mirror_forward(store, folder, clone):
    store.push(folder)
    backup = (folder / "head").read_bytes()
    for run in manifests.runs(3):
        store.add(run)
        store.push(folder)
    reader = clone(folder)
    (folder / "head").write_bytes(backup)
    assert store.push(folder).objects == 3
    assert reader.pull().objects == 0
    assert fingerprint(clone(folder)) == fingerprint(store)


def test_a_push_goes_on_past_a_damaged_pack_and_warns(new_store, folder, cli, store):
    new_store(GOOD).push(folder)
    (pack,) = head_of(folder).packs
    flip_byte(folder / pack.path, -1)
    for run in manifests.runs(5):
        store.add(run)
        assert pack.path in cli("push", folder).stderr
    assert head_of(folder).packs[0] == pack
    assert sum(pack.objects for pack in head_of(folder).packs) == 6
