"""What each side's checkout holds, and that the user's repository stays as it was."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import kstore
from tests.bench.measuring.support import BENCH, Project, verdicts
from tests.support.git_hosts import READER, authorization, bare_repository, git_over_http
from tests.support.program import KSTORE

_SLOWER = {"costs": "A 150\nB 200\n"}
_A_REGRESSED = {"A": "regressed", "B": "unchanged"}


@pytest.fixture
def busy(project):
    """A project with a branch, a tag, a stash, and staged, unstaged and untracked changes."""
    project.git("tag", "v1")
    project.git("checkout", "-qb", "feature")
    project.commit({"other": "1"})
    project.write({"other": "2"})
    project.git("stash", "-q")
    project.write({"staged": "1"})
    project.git("add", "staged")
    project.write({**_SLOWER, "untracked": "1"})
    return project


def test_success_leaves_the_tree_the_index_and_the_branches_alone(busy, bench):
    before = busy.everything()
    assert verdicts(bench(build="touch built; git add -A; git branch new")) == _A_REGRESSED
    assert busy.everything() == before


@pytest.mark.parametrize("options", [{"build": "false"}, {"command": ["false"]}], ids=str)
def test_failure_leaves_them_alone(busy, bench, options):
    before = busy.everything()
    with pytest.raises(kstore.SideError):
        bench(**options)
    assert busy.everything() == before


def _is_alive(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", process_id], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


@pytest.mark.parametrize(
    ("number", "flags"),
    [(signal.SIGINT, []), (signal.SIGINT, ["--together"]), (signal.SIGTERM, [])],
)
def test_ctrl_c_leaves_nothing_behind_and_reports_what_is_known(busy, tmp_path, number, flags):
    os.mkfifo(fifo := tmp_path / "fifo")
    hang = f'[ $(grep -c "$PWD" "$BENCH_LOG") -le 5 ] || {{ sleep 600 & echo $! > {fifo}; wait; }}'
    before = busy.everything()
    with subprocess.Popen(
        [*KSTORE, "bench", "--json", *flags, "--", "sh", "-c", f"sh bench.sh; {hang}"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        sleepers = fifo.read_text().split()
        process.send_signal(number)
        printed = process.stdout.read()
    assert process.returncode == 128 + number
    while any(map(_is_alive, sleepers)):
        time.sleep(0.01)
    assert busy.everything() == before
    if number == signal.SIGINT:
        report = json.loads(printed)
        assert (report["rows"][0]["verdict"], report["rows"][0]["rounds"]) == ("regressed", 4)
        assert "interrupted after 4 rounds" in report["notes"]


def test_the_head_has_the_working_trees_changes_but_no_ignored_files(project, bench, tmp_path):
    project.commit({".gitignore": "ignored\n", "gone": "", "moved/file": "", "kept": ""})
    project.write({"ignored": "", "gone": None, "new folder/ü": "", "moved/file": None})
    (project.top / "moved").rmdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "file").write_text("theirs")
    (project.top / "moved").symlink_to(tmp_path / "outside")
    (project.top / "kept").chmod(0o755)
    kstore.Store.init().close()
    listing = tmp_path / "listing"
    find = "find . -name .git -prune -o ! -type d -print; find kept -perm -100"
    bench(build=f"({find}) > {listing}")
    assert sorted(listing.read_text(encoding="utf-8").splitlines()) == [
        *("./.gitignore", "./bench.sh", "./costs", "./kept", "./moved", "./new folder/ü", "kept")
    ]
    assert (tmp_path / "outside" / "file").read_text() == "theirs"


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_changes_that_git_was_told_to_overlook_are_measured(project, bench, mark):
    project.git("update-index", mark, "costs")
    project.write(_SLOWER)
    assert verdicts(bench()) == _A_REGRESSED


def test_the_sides_run_elsewhere_in_paths_of_one_length(busy, bench):
    bench()
    base, head = set(busy.runs())
    assert len(base) == len(head)
    assert not Path(base).is_relative_to(busy.top)


def test_commands_run_in_the_subfolder_that_the_user_is_in(project, bench, monkeypatch):
    project.commit({"sub/bench.sh": Path("bench.sh").read_text(), "sub/costs": "C 10\n"})
    project.write({"sub/costs": "C 20\n"})
    monkeypatch.chdir("sub")
    assert verdicts(bench(build="test ! -d sub")) == {"C": "regressed"}
    with pytest.raises(kstore.SideError, match=r"the base \(.*\) has no folder sub"):
        bench("HEAD~")


def test_a_build_can_ask_git_for_its_version(busy, bench):
    bench("v1", "v1", build='[ "$(git describe --tags --dirty)" = v1 ]')
    with pytest.raises(kstore.SideError, match=r"(?s)the head .*v1-1-g\w+-dirty"):
        bench("v1", build="! git describe --tags --dirty | grep dirty")


def test_each_side_has_its_own_revision_of_a_submodule(project, bench, tmp_path):
    library = Project.create(tmp_path / "library", project.log)
    project.git("submodule", "add", "-q", library.top, "deps/library")
    first = project.commit({})
    inner = Project(project.top / "deps" / "library", project.log)
    inner.commit(_SLOWER)
    project.commit({})
    inner.write({"costs": "A 150\nB 400\n"})
    command, before = "cd deps/library && sh bench.sh", project.everything()
    assert verdicts(bench(first, "HEAD", command=command)) == _A_REGRESSED
    assert verdicts(bench("HEAD", command=command)) == {"A": "unchanged", "B": "regressed"}
    assert project.everything() == before


def test_a_submodule_that_the_user_lacks_is_named(project, bench, tmp_path):
    project.git("submodule", "add", "-q", Project.create(tmp_path / "lib", None).top, "lib")
    project.commit({})
    project.git("clone", "-q", ".", tmp_path / "clone")
    assert any("submodule lib" in note for note in bench(checkout=tmp_path / "clone").notes)


def test_a_shallow_clone_fetches_the_base_with_its_credentials_and_stays_shallow(
    project, bench, tmp_path
):
    base, clone = project.git("rev-parse", "HEAD"), Project(tmp_path / "clone", project.log)
    project.git("checkout", "-qb", "feature")
    project.commit(_SLOWER)
    project.git("push", "-q", bare := bare_repository(tmp_path / "bare.git"), "feature")
    with git_over_http(bare) as url:
        header = f"http.extraheader=Authorization: {authorization(READER)}"
        project.git("clone", "-q", "--depth=1", "-b", "feature", "-c", header, url, clone.top)
        before = clone.everything()
        found = bench(base, checkout=clone.top, build="git log && git status")
        assert verdicts(found) == _A_REGRESSED
        with pytest.raises(kstore.NotFoundError, match="cannot be fetched"):
            bench("1" * 40, checkout=clone.top)
    with pytest.raises(kstore.InputError, match="give BASE, or deepen this shallow clone"):
        bench(checkout=clone.top)
    assert clone.everything() == before


def test_a_sparse_partial_clone_is_checked_out_whole(project, bench, tmp_path):
    project.commit({"sub/file": "1"})
    project.commit(_SLOWER)
    project.git("config", "uploadpack.allowFilter", "true")
    project.git(
        "clone", "-q", "--filter=blob:none", "--sparse", project.top.as_uri(), tmp_path / "c"
    )
    found = bench("HEAD~", checkout=tmp_path / "c", build="test -f sub/file")
    assert verdicts(found) == _A_REGRESSED


def test_it_works_in_a_linked_worktree_and_from_a_hook(project, bench, tmp_path, monkeypatch):
    project.git("worktree", "add", "-q", linked := tmp_path / "linked")
    Project(linked, None).write(_SLOWER)
    monkeypatch.chdir(linked)
    monkeypatch.setenv("GIT_DIR", str(project.top / ".git" / "worktrees" / "linked"))
    before = project.everything()
    assert verdicts(bench(command=BENCH, build="git add -A")) == _A_REGRESSED
    assert project.everything() == before


def test_a_bench_that_is_killed_ends_its_benchmark(busy, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    # The watchdog learns of a command just after its start, so the kill comes a little later.
    script = f"sleep 60 & sleep 2; echo $! > {fifo}; wait"
    command = [*KSTORE, "bench", "--", "sh", "-c", script]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        sleeper = fifo.read_text().strip()
        process.kill()
    deadline = time.monotonic() + 20
    while _is_alive(sleeper):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_hooks_that_the_config_defines_are_not_run(project, bench, tmp_path, monkeypatch):
    if "hook.<friendly-name>.event" not in project.git("help", "--config"):
        pytest.skip("this git takes no hooks from its config")
    project.write(_SLOWER)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    project.git("config", "--global", "hook.lint.command", "false")
    project.git("config", "--global", "hook.lint.event", "reference-transaction")
    assert verdicts(bench(command=BENCH)) == _A_REGRESSED
