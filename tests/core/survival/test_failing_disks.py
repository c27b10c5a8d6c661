"""Every call fails in turn, and power is lost at every call, in each command that writes."""

import shutil
from contextlib import suppress
from itertools import count

import pytest

import kstore
from kstore import Store
from tests.core.survival.disk import (
    FailingDisk,
    VolatileDisk,
    before_each_call,
    each_failure,
    restore,
)
from tests.core.survival.traces import files_holding
from tests.support import manifests as make
from tests.support.damage import flip_byte

_OLD, _NEW = make.runs(3), make.runs(2, 3)
_BEFORE, _AFTER = ({run["metadata"]["name"] for run in runs} for runs in (_OLD, _OLD + _NEW))
_SECRET, _ROOT = "ghpsecret4711token", kstore.PrivateKey.generate()
_LEAK = make.run(_SECRET, 1)
_LEAK_DIGEST = kstore.manifest_digest(_LEAK)
_WHEN = "2026-03-01"


def _batch(subject, source):
    with subject.batch() as batch:
        batch.add(_NEW[0])
        batch.add_blob(b"a log")
        batch.record(_NEW[1]["metadata"]["name"], [1, 2], "ms", source="x = 1\n", observed_at=_WHEN)


def _record(subject, source):
    subject.record("tiled", [1, 2], "ms", source="x = 1\n", observed_at=_WHEN)


# `subject` has three packs, so that one more sets off a merge. `source` has all five runs.
_COMMANDS = {
    "add-without-merge": lambda subject, source: subject.add(_NEW),
    "add": lambda subject, source: subject.add(_NEW),
    "batch": _batch,
    "record": _record,
    "gc": lambda subject, source: subject.gc(),
    "pull": lambda subject, source: subject.pull(source.path),
    "push": lambda subject, source: source.push(subject.path),
    "repair": lambda subject, source: subject.repair(source.path),
    "purge": lambda subject, source: subject.purge(_LEAK_DIGEST, reason="a token", key=_ROOT),
}


class Scene:
    def __init__(self, folder, command):
        self._command, self._pristine, self._work = command, folder / "pristine", folder / "work"
        self.subject = self._work / "subject"
        self.promised = _BEFORE if command in ("gc", "repair", "purge") else _AFTER
        if command == "record":
            self.promised = _BEFORE | {"tiled"}
        self.before = _BEFORE | {_SECRET} if command == "purge" else _BEFORE
        with (
            Store.init(self._pristine / "subject") as subject,
            Store.init(self._pristine / "source") as source,
        ):
            source.add(_OLD, _NEW)
            for run in _OLD:
                subject.add(run)
            if command == "purge":
                subject.trust_root(_ROOT)
                subject.gc()
                subject.add(_LEAK, make.protocol())
            if command == "add-without-merge":
                subject.gc()
        if command == "repair":
            flip_byte(next((subject.path / "packs").iterdir()), 60)

    def reset(self):
        shutil.rmtree(self._work, ignore_errors=True)
        shutil.copytree(self._pristine, self._work)

    def run(self, subject=None):
        with (
            Store.open(subject or self.subject) as opened,
            Store.open(self._work / "source") as source,
        ):
            _COMMANDS[self._command](opened, source)

    def check(self, subject, acknowledged):
        """The store verifies, holds what was promised, and the command can be run again."""
        if self._command != "repair" or acknowledged:
            assert not (acknowledged and files_holding(subject, _SECRET))
            names = _names(subject)
            assert names in ([self.promised] if acknowledged else [self.before, self.promised])
            # The first command after a crash finishes a purge that was signed.
            assert _SECRET in names or not files_holding(subject, _SECRET)
        self.run(subject)
        assert _names(subject) == self.promised
        assert not files_holding(subject, _SECRET)


def _names(path):
    with Store.open(path) as store:
        names = {row.name for row in store.log()}
        assert all(store.source(name) == b"x = 1\n" for name in names & {"tiled"})
        verification = store.verify()
    # The mark on an unfinished pack is not synced, so a loss of power can make it look forgotten.
    assert len(verification.problems) == (len(verification.unlisted) * (path.name == "crashed"))
    assert not verification.index_rebuilt
    return names


@pytest.mark.slow
@each_failure
@pytest.mark.parametrize("command", _COMMANDS)
def test_the_nth_call_fails(tmp_path, monkeypatch, command, error_code, stays_down):
    scene = Scene(tmp_path, command)
    for number in count(1):
        scene.reset()
        acknowledged = False
        with monkeypatch.context() as patches, suppress(kstore.StoreError):
            disk = FailingDisk(patches, number, error_code, stays_down)
            scene.run()
            acknowledged = True
        scene.check(scene.subject, acknowledged)
        if not disk.has_failed:
            break
    assert number > 20


def _lose_power_at_every_call(scene, monkeypatch, skipped_flush=None):
    scene.reset()
    during = set()
    with monkeypatch.context() as patches:
        disk = VolatileDisk(patches, scene.subject, skipped_flush)
        before_each_call(patches, lambda name, arguments: during.update(disk.images()))
        scene.run()
    after = set(disk.images())
    disk.close()
    for image in during | after:
        scene.check(restore(image, scene.subject.with_name("crashed")), acknowledged=image in after)
    return disk.flushes


@pytest.mark.parametrize("command", _COMMANDS)
def test_power_is_lost_at_the_nth_call(tmp_path, monkeypatch, command):
    assert _lose_power_at_every_call(Scene(tmp_path, command), monkeypatch) >= 4


@pytest.mark.parametrize(
    "skipped", [1, 2, 3, 4], ids=["pack", "packs-folder", "head", "store-folder"]
)
@pytest.mark.parametrize("command", ["add-without-merge", "gc"])
def test_that_test_fails_when_any_fsync_is_taken_out(tmp_path, monkeypatch, command, skipped):
    scene = Scene(tmp_path, command)
    with pytest.raises((AssertionError, kstore.DamagedError)):
        _lose_power_at_every_call(scene, monkeypatch, skipped)
