"""A head that holds records is cut short or damaged. Nothing is lost without a word."""

import shutil
from itertools import pairwise

import pytest

import kstore
from kstore import Store
from kstore.core.storage.folder import CUT_OFF
from kstore.core.storage.head import check_head
from tests.support.damage import flip_byte
from tests.support.program import Program


@pytest.fixture
def copy(store, tmp_path):
    """Makes a copy of a store that has one record in a file, and three in its tail."""
    for number in range(4):
        store.record("k", [1, 2], "ms", source=f"{number}\n")

    def make(change, *left_out):
        shutil.rmtree(path := tmp_path / "copy", ignore_errors=True)
        shutil.copytree(store.path, path, ignore=shutil.ignore_patterns(*left_out))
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


def test_a_head_that_was_cut_short_says_so_until_its_end_is_removed(copy, caplog):
    cli = Program(path := copy(lambda data: data[:-100]))
    assert CUT_OFF in cli("verify", code=1).stdout
    cli("verify", "--repair")
    assert "that end was removed" in caplog.text
    with Store.open(path) as store:
        assert (_sources(store), store.verify().ok) == ([0, 1, 2], True)


def test_the_next_write_says_that_it_removes_an_unfinished_end(copy, caplog):
    with Store.open(copy(lambda data: data + bytes(700))) as store:
        assert store.verify().problems == (CUT_OFF,)
        store.record("k", 1, "ms", source="4\n")
        assert (_sources(store), store.verify().ok) == ([*range(5)], True)
    assert [CUT_OFF in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("left_out", [(), ("local",)], ids=["with-index", "without-index"])
@pytest.mark.parametrize("width", [1, 512, 1800], ids=["byte", "sector", "segments"])
def test_a_repair_recovers_every_record_or_asks_before_it_gives_one_up(copy, width, left_out):
    data, outcomes = (copy(bytes) / "head").read_bytes(), set()
    for start in range(0, _starts(data)[-1] - width, 61):
        noise = bytes([data[start] ^ 1]) if width == 1 else bytes(width)
        damaged = data[:start] + noise + data[start + width :]
        with Store.open(copy(lambda data, damaged=damaged: damaged, *left_out)) as store:
            with pytest.raises(kstore.DamagedError):
                store.log()
            if store.repair().unrecovered:
                assert not store.verify().ok
                store.repair(accept_loss=True)
                spans = pairwise([*_starts(data), len(data)])
                spared = sum(end <= start or start + width <= own for own, end in spans)
                assert store.status().runs >= 1 + spared
                outcomes.add("asked")
            else:
                assert _sources(store) == [0, 1, 2, 3]
                outcomes.add("recovered")
            assert store.verify().ok
    assert outcomes == ({"asked", "recovered"} if width == 1 else {"asked"})


def test_a_repair_says_that_a_lost_head_held_records(copy):
    (path := copy(bytes)).joinpath("head").unlink()
    with Store.open(path) as store:
        (loss,) = store.repair().unrecovered
        assert "it may have held newer records too" in loss


def test_a_repair_of_the_folder_as_a_mirror_keeps_its_tail(copy, tmp_path):
    flip_byte((path := copy(bytes)) / "head", 30)
    with Store.init(tmp_path / "other") as other:
        assert other.verify_remote(path, repair=True).ok
        other.pull(path)
        assert _sources(other) == [0, 1, 2, 3]
