"""A head that holds records is cut short or damaged. Nothing is lost without a word."""

import shutil
from itertools import pairwise

import pytest

import kstore
from kstore import Store
from kstore.core.storage.head import CUT_OFF, check_head
from tests.core.survival.traces import files_holding
from tests.core.sync.helpers import folder_at
from tests.support.damage import flip_byte
from tests.support.program import Program


@pytest.fixture
def copy(store, tmp_path):
    """Makes a copy of a store that has one record in a file, and three in its tail.

    A loss of power takes the spare files of those three.
    """
    for number in range(4):
        store.record("k", [1, 2], "ms", source=f"{number}\n")

    def make(change, *left_out, lost_power=False):
        shutil.rmtree(path := tmp_path / "copy", ignore_errors=True)
        shutil.copytree(store.path, path, ignore=shutil.ignore_patterns(*left_out))
        for pack in folder_at(path).head().packs[1:] if lost_power else ():
            (path / pack.path).unlink()
        (path / "head").write_bytes(change((path / "head").read_bytes()))
        return path

    return make


def _sources(store):
    return sorted(int(store.source(row.digest)) for row in store.log())


def _starts(data):
    return [start for start in range(len(data)) if data.startswith(b"KSTHEAD\n", start)]


def test_any_changed_byte_is_damage_and_any_shorter_file_an_earlier_head(copy):
    data = (copy(bytes) / "head").read_bytes()
    _, *ends = _starts(data)
    for position in range(len(data)):
        for bit in (1, 128):
            with pytest.raises(kstore.DamagedError):
                check_head(
                    data[:position] + bytes([data[position] ^ bit]) + data[position + 1 :], ""
                )
        if position < ends[0]:
            with pytest.raises(kstore.DamagedError):
                check_head(data[:position], "")
        else:
            checked = check_head(data[:position], "")
            assert len(checked.inline) == sum(end <= position for end in ends)
            assert checked.is_cut_off == (position not in ends)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[: _starts(data)[1] + 100],
        lambda data: data[: _starts(data)[1]],
        lambda data: data[: _starts(data)[1]].ljust(len(data), b"\0"),
        lambda data: b"",
    ],
    ids=["cut-short", "older", "zeroed", "emptied"],
)
@pytest.mark.parametrize("left_out", [(), ("local",)], ids=["with-index", "without-index"])
def test_a_head_that_has_lost_records_is_reported_and_a_repair_finds_them(copy, change, left_out):
    cli = Program(path := copy(change, *left_out))
    cli("verify", code=1)
    cli("verify", "--repair")
    with Store.open(path) as store:
        assert (_sources(store), store.verify().ok) == ([0, 1, 2, 3], True)


def test_a_deleted_head_loses_no_record(copy):
    (path := copy(bytes, "local")).joinpath("head").unlink()
    with Store.open(path) as store:
        assert store.repair().unrecovered == ()
        assert _sources(store) == [0, 1, 2, 3]


def test_a_repair_fetches_what_a_head_that_was_cut_short_has_lost(copy, store):
    with Store.open(copy(lambda data: data[:-2000], lost_power=True)) as cut:
        assert cut.repair(store.path).fetched
        assert (_sources(cut), cut.verify().ok) == ([0, 1, 2, 3], True)


def test_an_unfinished_end_is_warned_of_until_a_write_removes_it(copy, caplog):
    with Store.open(copy(lambda data: data[:-100], lost_power=True)) as store:
        assert _sources(store) == [0, 1, 2]
        assert [CUT_OFF in message for message in caplog.messages] == [True]
        assert [CUT_OFF in problem for problem in store.verify().problems] == [True]
        store.record("k", 1, "ms", source="4\n")
        assert (_sources(store), store.verify().ok) == ([0, 1, 2, 4], True)


def test_a_purge_removes_an_unfinished_end(copy, store):
    root, secret = kstore.PrivateKey.generate(), "ghpsecret4711token"
    store.trust_root(root)
    store.record("k", 1, "ms", source=secret + "\n")
    with Store.open(path := copy(lambda data: data[:-10], lost_power=True)) as cut:
        assert files_holding(path, secret)
        cut.purge(containing=secret, reason="a token", key=root)
        assert not files_holding(path, secret)


def test_spares_that_a_loss_of_power_has_emptied_are_never_read(copy):
    for pack in folder_at(path := copy(bytes, "local")).head().packs[1:]:
        (path / pack.path).write_bytes(b"")
    assert folder_at(path).read_range(pack.name, 0, pack.size) == pack.content
    with Store.open(path) as store:
        assert (_sources(store), store.verify().ok) == ([0, 1, 2, 3], True)


@pytest.mark.parametrize("lost_power", [False, True], ids=["with-spares", "without-spares"])
@pytest.mark.parametrize("width", [1, 512, 1800], ids=["byte", "sector", "segments"])
def test_a_repair_recovers_every_record_or_asks_before_it_gives_one_up(copy, width, lost_power):
    data = (copy(bytes) / "head").read_bytes()
    for start in range(0, _starts(data)[-1] - width, 61):
        noise = bytes([data[start] ^ 1]) if width == 1 else bytes(width)
        damaged = data[:start] + noise + data[start + width :]
        spans = pairwise([*_starts(data), len(data)])
        spared = sum(end <= start or start + width <= own for own, end in spans)
        with Store.open(copy(lambda _, head=damaged: head, lost_power=lost_power)) as store:
            with pytest.raises(kstore.DamagedError):
                store.log()
            if asks := store.repair().unrecovered:
                assert not store.verify().ok
                store.repair(accept_loss=True)
            assert store.status().runs >= (1 + spared if asks and lost_power else 4)
            assert store.verify().ok


def test_a_head_of_countless_broken_segments_leaves_one_file_to_examine(copy):
    path = copy(lambda data: data[:12] * 10_000)
    before = len(folder_at(path).pack_names())
    with Store.open(path) as store:
        assert len(store.repair().unrecovered) == 1
    assert len(folder_at(path).pack_names()) == before + 1


@pytest.mark.parametrize("is_cut", [False, True], ids=["changed", "cut-short"])
def test_such_a_folder_is_a_damaged_mirror_and_keeps_its_records_in_a_repair(
    copy, tmp_path, is_cut
):
    path = copy(lambda data: data[:-100] if is_cut else data, lost_power=not is_cut)
    if not is_cut:
        flip_byte(path / "head", 30)
    with Store.init(tmp_path / "other") as other:
        with pytest.raises(kstore.RemoteError, match="head"):
            other.pull(path)
        assert not other.verify_remote(path).ok
        assert other.verify_remote(path, repair=True).ok
        other.pull(path)
        assert _sources(other) == [0, 1, 2, 3]
