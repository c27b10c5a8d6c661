"""A git branch as a mirror, against real git over a path, HTTP and SSH."""

import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import kstore
from kstore.core.storage.head import encode_head
from kstore.core.sync.transports import normal_url, open_transport
from kstore.core.sync.transports.base import PushRefusedError, ReadOnlyError
from tests.core.sync.helpers import files_in, fingerprint, head_of, run_names
from tests.support import manifests
from tests.support.git_hosts import READER, WRITER, authorization, git, git_over_http, ssh_server


@pytest.fixture
def checkout(tmp_path, bare, monkeypatch):
    """The current folder: a checkout whose origin has a web site on the branch `pages`."""
    path = tmp_path / "checkout"
    git(tmp_path, "init", "--quiet", "--initial-branch=pages", path)
    (path / "docs").mkdir()
    (path / "docs" / "guide.html").write_text("a guide")
    (path / "index.html").write_text("a front page")
    git(path, "add", ".")
    git(path, "commit", "--quiet", "-m", "Start the site")
    git(path, "remote", "add", "origin", f"../{bare.name}")
    git(path, "push", "--quiet", "origin", "pages")
    monkeypatch.chdir(path / "docs")
    return path


@pytest.fixture
def over_http(checkout, bare, closing):
    git(bare, "config", "uploadpack.allowFilter", "true")
    url = closing(git_over_http(bare))
    git(checkout, "remote", "set-url", "origin", url)
    return url


def give_token(checkout, url, token, *where):
    key = f"http.{url.rpartition('/')[0]}/.extraheader"
    git(checkout, "config", *where, key, f"AUTHORIZATION: {authorization(token)}")


def assert_round_trip(new_store, clone, remote="git+origin"):
    first = new_store(manifests.runs(2))
    assert first.push(remote).created
    assert new_store(manifests.runs(3)).push(remote).objects == 1
    assert first.pull(remote).objects == 1
    assert fingerprint(clone(remote)) == fingerprint(first)


def add_hook(repository, name, script):
    (repository / "hooks").mkdir(exist_ok=True)
    (repository / "hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
    (repository / "hooks" / name).chmod(0o755)


def test_the_checkout_and_the_other_files_are_left_alone(
    checkout, bare, new_store, clone, monkeypatch
):
    add_hook(checkout / ".git", "pre-push", "exit 1")
    start, before = git(bare, "rev-parse", "pages"), files_in(checkout)
    # A hook that runs kstore is given these.
    monkeypatch.setenv("GIT_INDEX_FILE", str(checkout / ".git" / "index"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(checkout / ".git" / "objects"))
    assert_round_trip(new_store, clone, "git+origin#pages:my bench/é")
    monkeypatch.delenv("GIT_OBJECT_DIRECTORY")
    assert files_in(checkout) == before
    changed = git(bare, "diff", "-z", "--name-only", start, "pages").strip("\0").split("\0")
    assert all(path.startswith("my bench/é/") for path in changed)
    assert git(bare, "merge-base", start, "pages") == start
    git(bare, "fsck", "--strict")


@pytest.mark.parametrize("way", ["config", "includeIf", "global", "url"])
def test_http_uses_the_credentials_of_the_checkout(
    way, checkout, over_http, new_store, clone, tmp_path, monkeypatch
):
    if way == "url":
        url = over_http.replace("//", f"//x-access-token:{WRITER}@")
        git(checkout, "remote", "set-url", "origin", url)
    elif way == "config":
        give_token(checkout, over_http, WRITER)
    else:
        give_token(checkout, over_http, WRITER, "--file", tmp_path / "secret")
    if way == "includeIf":
        git(checkout, "config", f"includeIf.gitdir:{checkout}/.git.path", tmp_path / "secret")
    if way == "global":
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "secret"))
    store = new_store(manifests.runs(2))
    assert store.push("git+origin").remote == f"git+{over_http}#kstore"
    copy = clone("git+origin")
    assert fingerprint(copy) == fingerprint(store)
    assert not any(WRITER.encode() in data for data in files_in(copy.path).values())


def test_ssh_uses_the_command_of_the_checkout(checkout, bare, closing, new_store, clone, tmp_path):
    (tmp_path / "ssh").mkdir()
    start, command = closing(ssh_server(tmp_path / "ssh"))
    git(checkout, "remote", "set-url", "origin", f"{start}{bare}")
    git(checkout, "config", "core.sshCommand", command)
    assert_round_trip(new_store, clone)


def test_a_read_only_token_pulls_and_is_told_apart_and_never_printed(
    checkout, over_http, bare, new_store, leaderboard, cli
):
    assert "no credentials" in cli("pull", "git+origin", code=3).stderr
    new_store(manifests.run()).push(f"git+{bare}")
    give_token(checkout, over_http, READER)
    assert leaderboard.pull("git+origin").objects == 1
    with pytest.raises(ReadOnlyError, match=r"read-only.*Write access") as caught:
        leaderboard.push("git+origin")
    assert READER not in str(caught.value)


def test_a_protected_branch_is_refused_in_the_words_of_the_host(bare, leaderboard):
    add_hook(bare, "pre-receive", "echo 'Changes must be made through a pull request.'; exit 1")
    with pytest.raises(PushRefusedError, match="through a pull request") as caught:
        leaderboard.push(f"git+{bare}")
    assert not isinstance(caught.value, ReadOnlyError)


def test_the_users_settings_for_their_own_work_do_not_break_a_mirror(
    checkout, new_store, clone, tmp_path, monkeypatch
):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    for setting in """
        push.gpgSign=true push.pushOption=ci.skip push.negotiate=true push.default=nothing
        push.followTags=true push.recurseSubmodules=check push.useForceIfIncludes=true
        commit.gpgSign=true fetch.prune=true fetch.pruneTags=true fetch.all=true
        fetch.writeCommitGraph=true transfer.fsckObjects=true submodule.recurse=true
        init.defaultObjectFormat=sha256 init.defaultRefFormat=reftable color.ui=always
        safe.bareRepository=explicit core.autocrlf=true core.abbrev=7 core.fsmonitor=true
        i18n.commitEncoding=latin1 feature.experimental=true user.useConfigOnly=true
    """.split():  # noqa: SIM905
        git(tmp_path, "config", "--global", *setting.split("="))
    assert_round_trip(new_store, clone)


def test_hooks_that_the_config_defines_are_not_run(
    checkout, over_http, new_store, clone, tmp_path, monkeypatch
):
    give_token(checkout, over_http, WRITER)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    git(checkout, "config", "--global", "hook.My.lint.command", "false")
    for event in ("pre-push", "reference-transaction"):
        git(checkout, "config", "--global", "--add", "hook.My.lint.event", event)
    if "hook.<friendly-name>.event" not in git(checkout, "help", "--config"):
        pytest.skip("this git takes no hooks from its config")
    assert_round_trip(new_store, clone)


@pytest.mark.parametrize("way", ["path", "http"])
@pytest.mark.parametrize(("remote", "local"), [("sha256", "sha1"), ("sha1", "sha256")])
def test_a_mirror_follows_the_hash_of_its_repository(
    way, remote, local, checkout, new_store, clone, tmp_path, closing, monkeypatch
):
    url = other = tmp_path / "other.git"
    git(tmp_path, "init", "--quiet", "--bare", f"--object-format={remote}", other)
    git(other, "config", "uploadpack.allowFilter", "true")
    if way == "http":
        url = closing(git_over_http(other))
        give_token(checkout, url, WRITER)
    monkeypatch.setenv("GIT_DEFAULT_HASH", local)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    git(tmp_path, "config", "--global", "init.defaultObjectFormat", local)
    for branch in ("in-an-empty-repository", "beside-another-branch"):
        assert_round_trip(new_store, clone, f"git+{url}#{branch}")
    git(other, "fsck", "--strict")


def test_a_link_on_the_branch_is_not_replaced(checkout, bare, leaderboard):
    blob = git(checkout, "rev-parse", "HEAD:index.html")
    git(checkout, "update-index", "--add", "--cacheinfo", f"120000,{blob},head")
    git(checkout, "commit", "--quiet", "-m", "Add a link")
    git(checkout, "push", "--quiet", "origin", "pages")
    with pytest.raises(kstore.RemoteError, match=r"head.* is in the way"):
        leaderboard.push("git+origin#pages")


def test_pages_do_not_replace_a_file_that_was_committed_meanwhile(checkout, bare, leaderboard):
    leaderboard.push("git+origin#pages")
    with open_transport(normal_url("git+origin#pages")) as transport:
        head = transport.read_head()
        git(checkout, "pull", "--quiet", "origin", "pages")
        (checkout / "search.html").write_text("mine")
        git(checkout, "add", ".")
        git(checkout, "commit", "--quiet", "-m", "Add a search")
        git(checkout, "push", "--quiet", "origin", "pages")
        assert not transport.change_files({"search.html": b"kstore's"}, head)
    assert git(bare, "show", "pages:search.html") == "mine"


def test_sixteen_racing_jobs_all_land(checkout, bare, new_store, clone):
    start = git(bare, "rev-parse", "pages")
    stores = [new_store(run) for run in manifests.runs(16)]
    with ThreadPoolExecutor(16) as jobs:
        list(jobs.map(lambda store: store.push("git+origin#pages:bench"), stores))
    assert len(run_names(clone("git+origin#pages:bench"))) == 16
    assert git(bare, "diff", "--name-only", start, "pages", "--", ".", ":!bench") == ""
    listed = {f"bench/{pack.path}" for pack in head_of("git+origin#pages:bench").packs}
    assert set(git(bare, "ls-tree", "--name-only", "pages", "bench/packs/").split()) == listed


def test_a_pack_and_its_summary_come_and_go_with_the_head_that_lists_them(
    branch, bare, leaderboard
):
    def changes():
        lines = git(bare, "show", "--format=", "--name-status", "pages").splitlines()
        return {re.sub("/[0-9a-f]{64}", "", line) for line in lines}

    leaderboard.push(branch)
    assert changes() >= {"M\tbench/head", "A\tbench/packs"}
    with open_transport(branch) as transport:
        head = head_of(branch)
        transport.write_file(f"summaries/{head.packs[0].name}", b"")
        transport.flush()
        assert transport.swap_head(transport.read_head(), encode_head(head.swapped(head.packs, [])))
    assert changes() == {"M\tbench/head", "D\tbench/packs", "D\tbench/summaries"}


def test_a_commit_by_someone_else_meanwhile_is_kept(checkout, bare, store):
    store.push("git+origin#pages:bench")
    with open_transport(normal_url("git+origin#pages:bench")) as transport:
        head = transport.read_head()
        git(checkout, "pull", "--quiet", "origin", "pages")
        git(checkout, "rm", "--quiet", "index.html")
        git(checkout, "commit", "--quiet", "-m", "Drop the front page")
        git(checkout, "push", "--quiet", "origin", "pages")
        assert transport.change_files({"index.html": b"ours", 'a "b"/c.js': b""}, head)
    assert git(bare, "log", "-2", "--format=%s", "pages").splitlines()[1] == "Drop the front page"
    assert git(bare, "ls-tree", "--name-only", "pages").split() == ["bench", "docs"]
    assert git(bare, "show", "pages:bench/index.html") == "ours"


@pytest.mark.parametrize("host", ["filters", "sends-all", "filters-but-sends-none-by-id"])
def test_only_the_files_that_are_read_are_fetched_where_the_host_allows(
    host, checkout, over_http, bare, new_store, clone
):
    (checkout / "video").write_bytes(os.urandom(500_000))
    git(checkout, "add", ".")
    git(checkout, "commit", "--quiet", "-m", "Add a large file")
    git(checkout, "push", "--quiet", bare, "pages")
    give_token(checkout, over_http, WRITER)
    git(bare, "config", "uploadpack.allowFilter", str(host != "sends-all"))
    git(checkout, "config", "protocol.version", 0 if host.endswith("id") else 2)
    new_store(manifests.runs(2)).push(f"git+{bare}#pages:bench")
    with open_transport(normal_url("git+origin#pages:bench")) as transport:
        assert transport.read_head()
        assert (transport.received < 100_000) == (host == "filters")
    assert new_store(manifests.runs(3)).push("git+origin#pages:bench").objects == 1


def test_a_file_in_the_way_is_not_replaced(checkout, bare, leaderboard):
    start = git(bare, "rev-parse", "pages")
    with pytest.raises(kstore.RemoteError, match=r"index\.html is in the way"):
        leaderboard.push("git+origin#pages:index.html")
    assert git(bare, "rev-parse", "pages") == start


def test_a_first_push_that_fails_gives_gits_reason(checkout, tmp_path, leaderboard):
    git(tmp_path, "init", "--quiet", "--bare", "other.git")
    git(checkout, "remote", "add", "other", tmp_path / "other.git")
    git(checkout, "config", "remote.other.pushurl", tmp_path / "gone.git")
    with pytest.raises(kstore.RemoteError, match="does not appear to be a git repository"):
        leaderboard.push(f"git+{tmp_path / 'other.git'}")


def test_a_silent_host_times_out(cli, closing):
    port = closing(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    outcome = cli("pull", f"git+http://127.0.0.1:{port}/a", code=3, env={"KSTORE_TIMEOUT": "0.2"})
    assert "timed out" in outcome.stderr


@pytest.mark.parametrize(
    ("given", "normal"),
    [
        ("git+origin", "git+{bare}#kstore"),
        ("git+origin#:bench/", "git+{bare}#kstore:bench"),
        ("git+../../origin.git#refs/heads/a/b:.", "git+{bare}#a/b"),
        ("git+git@git.example:a/b.git#pages:c/d", "git+git@git.example:a/b.git#pages:c/d"),
        ("git+ssh://git@git.example:22/a/", "git+ssh://git@git.example:22/a#kstore"),
        ("git+https://git.example/@a/b", "git+https://git.example/@a/b#kstore"),
    ],
)
def test_an_address_has_one_spelling(checkout, bare, given, normal):
    assert normal_url(given) == normal_url(normal_url(given)) == normal.format(bare=bare)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("git+orign", "did you mean 'origin'"),
        ("git+https://user:hunter2@git.example/a", "no password"),
        ("git+https://user:hunter2/more@git.example/a", "no password"),
        ("git+https://hunter2@git.example/a", "no password"),
        ("git+ssh://user:hunter2@git.example/a", "no password"),
        ("git+", "not of the form"),
        ("git+--help", "not of the form"),
        ("git+origin#a..b", "name of a git branch"),
        ("git+origin#pages:../up", "cannot be a path"),
        ("git+origin#pages:.git", "cannot be a path"),
    ],
)
def test_a_bad_address_is_refused(checkout, cli, given, words):
    message = cli("remote", "add", "origin", given, code=2).stderr
    assert words in message
    assert "hunter2" not in message
