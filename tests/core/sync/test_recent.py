"""Pulling only what is recent: the same verdicts for less, and nothing bad from a summary."""

import random
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from io import BytesIO

import pytest

import kstore
from kstore.core.sync.mirror import Mirror
from kstore.core.sync.push import push
from kstore.core.sync.summaries import encode_summary, read_summaries, summary_path
from kstore.core.sync.transports import normal_url, open_transport
from tests.core.sync.helpers import damage_block, fingerprint, head_of
from tests.support import REPOSITORY, manifests
from tests.support.damage import flip_byte
from tests.support.git_hosts import git
from tests.support.needs import lacking, program

ENOUGH = 32
"""This covers the head, the base, and the 30 revisions before the base."""


@pytest.fixture(autouse=True)
def _away_from_any_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(seed, benchmarks=3, slowdown=1.0):
    noise = random.Random(seed)
    times = [1000 * noise.lognormvariate(0, 0.03) for _ in range(benchmarks)]
    times[0] *= slowdown
    return "".join(f"BenchmarkCase{n} 100 {t:.1f} ns/op\n" for n, t in enumerate(times)).encode()


def record(store, number, benchmarks=3, slowdown=1.0, **options):
    defaults = {"project": "codec", "branch": "main", "testbed": "linux", "revision": f"v{number}"}
    when = f"2024-01-01T{number // 60:02}:{number % 60:02}:00Z"
    text = results(number, benchmarks, slowdown)
    store.import_results(text, observed_at=when, **defaults | options)


def revisions(store):
    return {row.name.rpartition("-")[2] for row in store.log(limit=None)}


def verdicts(comparison):
    return comparison.base.id, comparison.earlier, comparison.rows


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Main has 45 revisions, then 35 on another testbed only, and then come 35 pull requests."""
    root = kstore.PrivateKey.generate()
    place = tmp_path_factory.mktemp("history")
    with kstore.Store.memory() as store, chdir(place):
        store.trust_root(root)
        for number in range(45):
            record(store, number)
        for number in range(45, 80):
            record(store, number, testbed="arm")
        for number in range(80, 115):
            record(store, number, branch=f"change-{number}")
        for number in (38, 39, 40):
            store.retract(matching=[f"revision:v{number}"], reason="a busy host", key=root)
        record(store, 115, project="other")
        store.push(place)
    with kstore.Store.open(place) as store:
        yield store, root


@pytest.fixture(scope="module")
def _ten_revisions(tmp_path_factory):
    place = tmp_path_factory.mktemp("ten")
    with kstore.Store.init(place / "store") as store:
        for number in range(10):
            record(store, number, benchmarks=60, checkout=place)
            if number >= 8:
                store.push(place / "mirror")
    return place


@pytest.fixture
def small(_ten_revisions, store, folder):
    """`store` has ten revisions, and so has the mirror in `folder`, the last in a second pack."""
    shutil.copytree(_ten_revisions / "mirror", folder)
    store.pull(folder)
    return store


def test_the_verdicts_equal_those_of_a_full_pull(history, writable, clone):
    source, root = history
    source.push(writable)
    whole = clone(writable, trust=root)
    recent = clone(writable, trust=root, recent=ENOUGH, project="codec")
    assert (recent.is_partial, whole.is_partial) == (True, False)
    assert {"v0", "v45", "v80", "v115"}.isdisjoint(revisions(recent))
    assert recent.status().blobs == 0
    for store in (whole, recent):
        for testbed in ("linux", "arm"):
            record(store, 200, slowdown=1.5, testbed=testbed, branch="slow", revision=testbed)
    for head in ("linux", "arm"):
        found = recent.compare(head)
        assert verdicts(found) == verdicts(whole.compare(head))
        assert (found.earlier, found.rows[0].verdict) == (30, "regressed")


def test_a_change_that_left_main_long_ago_gets_its_own_base(
    new_store, folder, tmp_path, clone, cli
):
    checkout, source = tmp_path / "codec", new_store()
    git(tmp_path, "init", "--initial-branch=main", checkout)
    for number in range(12):
        git(checkout, "commit", "--allow-empty", "-m", number)
        source.import_results(results(number), testbed="linux", checkout=checkout)
    source.push(folder)
    git(checkout, "switch", "--create", "old", "main~8")
    git(checkout, "commit", "--allow-empty", "-m", "a change")
    recent = new_store()
    recent.pull(folder, recent=4, checkout=checkout)
    assert recent.status().runs == 8 * 3
    with chdir(checkout):
        assert clone(folder, recent=4).status().runs == 4 * 3
        cli("clone", folder, tmp_path / "copy", "--recent", 4)
    with kstore.Store.open(tmp_path / "copy") as copy:
        assert fingerprint(copy) == fingerprint(recent)
    for store in (source, recent):
        store.import_results(results(99), testbed="linux", checkout=checkout)
    assert verdicts(recent.compare(checkout=checkout)) == verdicts(
        source.compare(checkout=checkout)
    )


def test_a_static_host_gives_only_a_part_and_a_plain_pull_the_rest(small, host, clone, root):
    recent = clone(host.url, recent=2, trust=root)
    assert revisions(recent) == {"v8", "v9"}
    assert recent.status().runs == 120
    assert recent.cloned.bytes < clone(host.url).cloned.bytes * 0.6
    assert recent.pull(recent=2).objects == 0
    with pytest.raises(kstore.InputError, match="only recent results"):
        recent.seal(root)
    recent.pull()
    assert (fingerprint(recent), recent.is_partial) == (fingerprint(small), False)
    assert recent.seal(root).objects > 600
    assert not recent.pull(recent=2).partial


def test_a_dry_run_counts_exactly_and_leaves_no_mark(small, folder, new_store):
    reader = new_store()
    expected = reader.pull(folder, recent=3, dry_run=True).objects
    assert (reader.is_partial, reader.status().runs) == (False, 0)
    assert reader.pull(folder, recent=3).objects == expected


def test_the_command_says_that_the_store_is_partial(small, folder, cli, tmp_path):
    assert "partial" in cli("clone", folder, tmp_path / "copy", "--recent", 1).stderr
    assert "no project 'codex'" in cli("clone", folder, "b", "--recent=1", "--project=codex").stderr
    assert "needs --recent" in cli("pull", folder, "--project", "codec", code=2).stderr


def test_a_partial_store_pushes_only_its_own_and_reads_no_whole_table(
    small, folder, clone, monkeypatch
):
    recent = clone(folder, recent=2)
    record(recent, 10, benchmarks=60)
    with monkeypatch.context() as patch:
        patch.setattr(Mirror, "table", None)
        patch.setattr("kstore.core.sync.push.MirrorWriter.merge_if_due", lambda *arguments: None)
        assert [recent.push().objects for _ in range(2)] == [61, 0]
    assert revisions(clone(folder, recent=2)) == {"v9", "v10"}
    assert "so does the new mirror" in recent.push("elsewhere").warnings[0]


@pytest.mark.parametrize("fault", ["missing", "damaged", "empty", "a page", "another pack's"])
def test_without_a_usable_summary_everything_is_taken(fault, small, folder, clone):
    first, last = (folder / summary_path(pack.name) for pack in head_of(folder).packs)
    if fault == "missing":
        last.unlink()
    elif fault == "damaged":
        flip_byte(last, 40)
    else:
        last.write_bytes({"empty": b"", "a page": b"<html>"}.get(fault, first.read_bytes()))
    reader = clone(folder, recent=1)
    assert (fingerprint(reader), reader.is_partial) == (fingerprint(small), False)
    assert "no usable summary" in reader.cloned.notes[0]
    small.push(folder) if fault == "missing" else small.verify_remote(folder, repair=True)
    assert revisions(clone(folder, recent=1)) == {"v9"}


def _forged_revision(summary):
    forged = summary.revisions[-1].replace(b'"v', b'"w')
    return summary._replace(revisions=[*summary.revisions, forged])


def _each_stretch(**changes):
    return lambda s: s._replace(stretches=[stretch._replace(**changes) for stretch in s.stretches])


LIES = {
    "a revision that is in no pack": _forged_revision,
    "an invalid revision": lambda s: s._replace(revisions=[b"{}"]),
    "a run as a revision": lambda s: s._replace(revisions=[kstore.canonical_json(manifests.run())]),
    "no runs": lambda s: s._replace(first_observed={}),
    "no time": lambda s: s._replace(first_observed=dict.fromkeys(s.first_observed, 2**63)),
    "nothing is needed": _each_stretch(contenders=frozenset(), is_shared=False),
    "everything is needed": _each_stretch(is_shared=True),
    "other rows": _each_stretch(trailer=bytes(36)),
    "countless rows": _each_stretch(rows=2**40),
    "a place outside the pack": _each_stretch(offset=2**40),
}


def test_a_lying_summary_can_only_withhold(small, folder, clone):
    with open_transport(str(folder)) as transport:
        honest = read_summaries(Mirror(transport), head_of(folder).packs)
    for name, lie in LIES.items():
        for summary in honest:
            (folder / summary_path(summary.pack.name)).write_bytes(encode_summary(lie(summary)))
        reader = clone(folder, recent=2)
        assert set(reader.export()) <= set(small.export()), name
        assert reader.is_partial or fingerprint(reader) == fingerprint(small), name
        assert not small.verify_remote(folder).ok, name


def test_a_damaged_block_is_refused_as_in_any_pull(small, folder, new_store):
    damage_block(folder, head_of(folder).packs[-1], -1)
    with pytest.raises(kstore.IncompletePullError, match="is damaged"):
        new_store().pull(folder, recent=2)


def test_a_sealed_mirror_is_taken_whole(small, folder, clone, root):
    small.trust_root(root)
    small.seal(root)
    small.push(folder)
    reader = clone(folder, trust=root, sealed=True, recent=1)
    assert (fingerprint(reader), reader.is_partial) == (fingerprint(small), False)


def test_a_recent_pull_follows_a_merge(small, folder, new_store, monkeypatch):
    read = Mirror.read

    def merge_then_read(*arguments):
        monkeypatch.setattr(Mirror, "read", read)
        before = head_of(folder).packs[-1]
        for number in range(10, 20):
            if before in head_of(folder).packs:
                record(small, number, benchmarks=60)
                small.push(folder)
        return read(*arguments)

    monkeypatch.setattr(Mirror, "read", merge_then_read)
    reader = new_store()
    assert reader.pull(folder, recent=2).partial
    assert reader.status().runs == 120


@pytest.fixture
def released(tmp_path):
    """Runs the last release that knew nothing of summaries."""
    command = [program("git"), "archive", "1676b8c", "kstore", "cli"]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        lacking("this checkout does not have the commit 1676b8c")
    source = tmp_path / "released"
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        for member in (member for member in files if member.isfile()):
            path = source / member.name.removeprefix("cli/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.extractfile(member).read())
    assert not (source / "kstore" / "sync" / "recent").exists()

    def run(*arguments):
        command = [sys.executable, "-m", "kstore_cli", *map(str, arguments)]
        return subprocess.run(
            command, cwd=source, check=True, capture_output=True, text=True
        ).stdout

    assert "--recent" not in run("pull", "--help")
    return run


def test_the_last_release_clones_and_pushes_to_a_mirror_with_summaries(
    released, small, folder, clone, tmp_path
):
    old = tmp_path / "old"
    released("clone", folder, old)
    (tmp_path / "new.txt").write_bytes(results(10, benchmarks=60))
    options = ("--project=codec", "--revision=v10", "--branch=main", "--testbed=linux")
    released("--store", old, "import", tmp_path / "new.txt", *options)
    released("--store", old, "push")
    assert len(revisions(clone(folder, recent=2))) == 11
    small.push(folder)
    assert revisions(clone(folder, recent=2)) == {"v9", "v10"}
    summarised = {path.name for path in (folder / "summaries").iterdir()}
    assert summarised == {pack.name for pack in head_of(folder).packs}


def test_a_push_from_a_whole_clone_fetches_no_old_pack_from_git(small, branch, clone):
    small.push(branch)
    whole = clone(branch)
    record(whole, 10, benchmarks=60)
    with open_transport(normal_url(branch)) as transport:
        transport.read_range = None
        assert push(whole._repository, transport).objects == 61
