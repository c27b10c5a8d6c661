"""A mirror in a folder: who can share it, and which folders are refused."""

import os
import stat
import sys

import pytest

import kstore
from kstore.core.sync.results import BadPackError
from kstore.core.sync.transports import open_transport
from tests.core.sync.helpers import files_in, folder_at
from tests.support import manifests


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
@pytest.mark.parametrize(
    ("umask", "folder_mode", "file_mode"),
    [(0o077, 0o2775, 0o664), (0o027, 0o777, 0o666), (0o002, 0o700, 0o600)],
)
def test_new_files_follow_the_mirrors_permissions(folder, store, umask, folder_mode, file_mode):
    folder.mkdir()
    folder.chmod(folder_mode)
    before = os.umask(umask)
    try:
        for run in manifests.runs(5):
            store.add(run)
            store.push(folder)
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in folder.rglob("*")}
    assert modes == {(True, folder_mode), (False, file_mode)}


def test_a_bare_git_repository_is_refused(bare, leaderboard, cli):
    before = files_in(bare)
    assert f"use git+{bare}" in cli("push", bare, code=3).stderr
    assert files_in(bare) == before


def test_a_folder_of_other_things_is_refused_until_it_is_made_ready(folder, leaderboard, cli):
    folder.mkdir()
    (folder / "thesis.tex").touch()
    for flags in ([], ["--dry-run"]):
        assert "thesis.tex" in cli("push", folder, *flags, code=3).stderr
    assert [path.name for path in folder.iterdir()] == ["thesis.tex"]
    (folder / "packs").mkdir()
    assert leaderboard.push(folder).created


@pytest.mark.parametrize("names", [[".git", "README.md", "CNAME"], ["index.html", "style.css"]])
def test_a_web_site_or_a_new_checkout_takes_a_mirror(folder, leaderboard, names):
    folder.mkdir()
    for name in names:
        (folder / name).touch()
    assert leaderboard.push(folder).created


def test_a_pack_that_has_gone_is_never_listed(folder, store, new_store):
    store.push(folder)
    other = folder_at(new_store(manifests.run()).path).head_bytes()
    with open_transport(str(folder)) as transport, pytest.raises(BadPackError, match="push again"):
        transport.swap_head(transport.read_head(), other)


def test_a_file_url_names_a_folder(folder, leaderboard):
    target = folder / "a b"
    assert leaderboard.push(target.as_uri()).remote == str(target)
    with pytest.raises(kstore.InputError, match="host"):
        leaderboard.push("file://elsewhere/mirror")
