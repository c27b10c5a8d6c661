"""An import stores what describes a kind of machine, and no log, host, user or home folder.

`personal_store` was written by kstore 0.1.0. Each of its projects has, as the revision `old`, the
file of its name in `personal_files("alices-laptop", "/home/alice")`.
"""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import pytest

import kstore
from tests.bench.formats.personal import personal_files

FILES = personal_files("alices-laptop", "/home/alice")
LOG = b"token=hunter2\nBenchmarkA-8 100 5.0 ns/op\n"


@pytest.fixture(autouse=True)
def _alices_home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/alice")
    monkeypatch.setenv("USERPROFILE", "/home/alice")


def timed(*commands):
    return json.dumps({"results": [{"command": c, "mean": 1.0} for c in commands]}).encode()


@pytest.mark.parametrize("name", FILES)
def test_no_format_stores_a_host_or_a_home_folder(store, name):
    assert store.import_results(FILES[name], revision="v1", hardware="1x H100").added
    assert b"alice" not in b"".join(store.export())
    with pytest.raises(kstore.NotFoundError):
        store.cat(f"sha256:{sha256(FILES[name]).hexdigest()}")


@pytest.mark.parametrize("name", FILES)
def test_runs_have_the_same_digests_with_and_without_their_file(name):
    def digests(keep_file):
        with kstore.Store.memory() as store:
            options = {"revision": "v1", "observed_at": "2026-01-01T00:00Z", "hardware": "1x H100"}
            store.import_results(FILES[name], keep_file=keep_file, **options)
            return sorted(row.digest for row in store.query())

    assert digests(True) == digests(False) != []


def test_the_file_is_kept_when_asked_even_if_its_runs_are_there(cli):
    file = f"sha256:{sha256(LOG).hexdigest()}"
    for flags in ([], ["--no-file"]):
        cli("import", "-", "--revision", "v1", *flags, stdin=LOG)
        cli("cat", file, code=2)
    assert cli.json("import", "-", "--revision", "v1", "--keep-file", stdin=LOG)["added"] == 0
    assert cli("cat", file).stdout_bytes == LOG


def test_only_the_users_own_home_is_shortened(store):
    others = ["GET /home/feed", "/home/alice2/zip", "/srv/home/alice/zip"]
    store.import_results(timed("zip </home/alice/a", *others), revision="v1")
    assert {row.benchmark for row in store.query()} == {"zip <~/a", *others}


@pytest.mark.parametrize(
    ("name", "series"), [("pytest", 1), ("pyperf", 1), ("gbench", 1), ("asv", 1), ("hyperfine", 2)]
)
def test_series_that_were_stored_with_a_host_or_a_home_continue(tmp_path, name, series):
    folder = shutil.copytree(Path(__file__).parent / "personal_store", tmp_path / "earlier")
    with kstore.Store.open(folder) as store:
        store.import_results(FILES[name], project=name, revision="new")
        rows = store.compare("old", "new", project=name).rows
        assert sum(row.base is not None and row.head is not None for row in rows) == series
        assert not [row for row in rows if row.verdict in ("added", "removed")]
        assert all(len(own.points) == 2 for own in store.history(project=name))


@pytest.mark.parametrize(
    "earlier", [["/usr/bin/zip"], ["/home/bob/bin/zip", "/home/carol/bin/zip"]], ids=str
)
def test_a_program_in_the_home_folder_continues_no_other_programs_series(store, earlier):
    store.import_results(timed("wc", *earlier), revision="v1")
    store.import_results(timed("wc", "/home/alice/bin/zip"), revision="v2")
    verdicts = {row.benchmark: row.verdict for row in store.compare("v1", "v2").rows}
    assert verdicts["~/bin/zip"] == "added"


@pytest.mark.parametrize("start", ["~/bin/zip -9", "wc"])
def test_a_result_with_the_home_folder_joins_the_group_of_its_stored_run(store, start):
    store.import_results(FILES["hyperfine"], revision="v1")
    (row,) = (row for row in store.query() if row.benchmark.startswith(start))
    assert store.import_results(FILES["hyperfine"], revision="v2", like=row.digest).added == 1
    assert store.status().groups == 2
