"""What the command of a rerun sees. It looks only for things that the test has made."""

import base64
import json
import os
import select
import socket
import subprocess
import sys
import venv
from types import SimpleNamespace

import pytest

import kstore
from kstore.core.system import sandbox
from tests.support.needs import sandboxing
from tests.support.program import KSTORE

_RESULT = """print('[{"name": "softmax", "unit": "ns", "value": 1001}]')"""
_LOOK = f"""
import json, os, socket, sys
wanted = json.loads(sys.argv[1])

def works(look):
    try:
        return bool(look())
    except OSError:
        return False

seen = [name for name, path in wanted["files"].items() if works(lambda: open(path, "rb").read())]
seen += ["variable"] * ("MADE_UP_TOKEN" in os.environ)
seen += ["listener"] * works(lambda: socket.create_connection(wanted["listener"], 5))
print(*sorted(seen), file=sys.stderr)
{_RESULT}
"""


@pytest.fixture
def host(board, keys, cli, tmp_path, monkeypatch):
    """A runner's machine, on which `look` tells which of the test's things a command finds."""
    home, folder = tmp_path / "home", tmp_path / "work"
    for path in (home / "notes", folder / "data", folder / "keys/root.pub"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("made up", encoding="utf-8")
    (folder / "keys/runner").write_bytes(keys.runner.openssh())
    (folder / "keys/root").write_bytes(keys.root.openssh())
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("MADE_UP_TOKEN", "made-up")
    files = {
        "home": str(home / "notes"),
        "store": str(board.path / "head"),
        **{name: str(folder / "keys" / name) for name in ("runner", "root")},
        "data": "data",
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def look(*options, words=(), python=sys.executable, **more):
            wanted = json.dumps({"files": files | more, "listener": listener.getsockname()})
            command = [python, "-c", _LOOK, wanted, *words]
            done = cli("rerun", "claim", "--key", "keys/runner", *options, "--json", "--", *command)
            return done.json["log"].split()

        yield SimpleNamespace(look=look, home=home, folder=folder)


def _python(board, keys, code, **options):
    return board.rerun("claim", key=keys.runner, command=[sys.executable, "-c", code], **options)


def _predicate(store, done):
    envelope = json.loads(store.cat(done.statement.digest))
    return json.loads(base64.b64decode(envelope["payload"]))["predicate"]


def test_without_a_sandbox_only_the_variables_are_cut(host):
    assert host.look("--no-sandbox") == ["data", "home", "listener", "root", "runner", "store"]
    assert "variable" in host.look("--no-sandbox", "--env", "MADE_UP_TOKEN")


def test_where_no_sandbox_can_start_nothing_runs(board, cli, keys, tmp_path, monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("PATH", str(tmp_path))
    mark = tmp_path / "ran"
    command = ["--", sys.executable, "-c", f"open({str(mark)!r}, 'w'); {_RESULT}"]
    key = {"KSTORE_KEY": keys.runner.openssh().decode()}
    for what in ("claim", "--pending"):
        assert "--no-sandbox" in cli("rerun", what, *command, env=key, code=2).stderr
    assert not mark.exists()
    assert "now verified" in cli("rerun", "claim", "--no-sandbox", *command, env=key).stdout


@sandboxing
def test_a_bubblewrap_that_may_not_start_gives_its_reason(board, keys, tmp_path, monkeypatch):
    refusing = tmp_path / "bwrap"
    refusing.write_text("#!/bin/sh\necho 'no namespaces' >&2; exit 1", encoding="utf-8")
    refusing.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(kstore.InputError, match=r"\(no namespaces\).*--no-sandbox"):
        _python(board, keys, _RESULT)


@sandboxing
def test_by_default_the_command_finds_nothing_and_each_option_adds_one_thing(host):
    assert host.look() == []
    assert host.look("--env", "MADE_UP_TOKEN") == ["variable"]
    assert host.look("--network") == ["listener"]
    assert host.look("--mount", "data") == ["data"]
    assert host.look(words=["--input=data"]) == ["data"]
    assert host.look(words=[host.home / "notes"]) == ["home"]


@sandboxing
def test_no_path_uncovers_the_keys_the_store_or_the_home_folder(host, board, tmp_path):
    (host.folder / "link").symlink_to(host.folder / "keys")
    assert host.look("--mount", ".", linked="link/runner") == ["data"]
    words = ["keys/runner", "link", board.path, board.path / "head", host.home, tmp_path]
    assert host.look(words=words, linked="link/runner") == []


@sandboxing
def test_a_store_inside_a_mounted_folder_is_covered(board, keys, tmp_path):
    (tmp_path / "beside").touch()
    beside, store = repr(str(tmp_path / "beside")), repr(str(board.path))
    code = f"import os; open({beside}); assert os.listdir({store}) == []"
    assert _python(board, keys, f"{code}; {_RESULT}", mount=[tmp_path]).agrees


@sandboxing
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mount", "absent"], "No such file"),
        (["--mount", ".."], "the home folder"),
        (["--env", "NOT_SET"], "NOT_SET is not"),
        (["--env", "NAME=made-up"], "NAME is given a value"),
        (["--env", "KSTORE_KEY"], "own keys"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(host, cli, options, cause):
    refusal = cli("rerun", "claim", "--key", "keys/runner", *options, "--", "true", code=2).stderr
    assert (cause in refusal, "made-up" in refusal) == (True, False)


@sandboxing
def test_what_the_command_writes_is_gone_and_mounts_are_read_only(host, board, keys):
    writes = "import os; [open(p, 'w') for p in ('new', os.environ['HOME'] + '/new')]"
    assert _python(board, keys, f"{writes}; {_RESULT}").agrees
    assert not [*host.folder.glob("new"), *host.home.glob("new")]
    with pytest.raises(kstore.CommandError, match="Read-only file system"):
        _python(board, keys, "open('data', 'w')", mount=["data"])


@sandboxing
def test_an_interpreter_in_the_home_folder_works_by_any_route(host, board, keys, monkeypatch):
    venv.create(host.home / "venv", symlinks=True)
    python = host.home / "venv/bin/python"
    (packages,) = host.home.glob("venv/lib/*/site-packages")
    (packages / "harness.py").write_text(_RESULT, encoding="utf-8")
    assert host.look(python=python) == []

    script, shim = host.folder / "script", host.home / "shims/python"
    shim.parent.mkdir()
    script.write_text("#!/usr/bin/env python\nimport harness", encoding="utf-8")
    shim.write_text(f'#!/bin/sh\ntest -s ~/notes && exec {python} "$@"', encoding="utf-8")
    for path in (script, shim):
        path.chmod(0o755)
    for folder in (python.parent, shim.parent):
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
        for command in (["./script"], ["nice", "python", "-m", "harness"]):
            assert board.rerun("claim", key=keys.runner, command=command).agrees


@sandboxing
def test_dev_stdout_is_the_commands_own_and_not_the_runners_log(host, board):
    log = host.folder / "log"
    code = (
        f"import os, sys; assert not os.path.exists({str(log)!r});"
        f"sys.stdout = open(sys.argv[1], 'w'); {_RESULT}"
    )
    rerun = [*KSTORE, "--store", board.path, "rerun", "claim", "--key", "keys/runner"]
    with log.open("wb") as file:
        subprocess.run([*rerun, "--", sys.executable, "-c", code, "/dev/stdout"], stdout=file)
    assert "claim is now verified" in log.read_text(encoding="utf-8")


@sandboxing
def test_the_command_sees_no_process_of_the_tests(board, keys):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        code = f"import os; assert not os.path.exists('/proc/{other.pid}'); {_RESULT}"
        assert _python(board, keys, code).agrees


@sandboxing
def test_a_process_that_leaves_its_session_ends_with_the_command(board, keys, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as held:
        child = f"['sleep', '30'], stdout=open({str(pipe)!r}, 'w'), start_new_session=True"
        code = f"import subprocess; subprocess.Popen({child}); {_RESULT}"
        assert _python(board, keys, code, mount=[tmp_path]).agrees
        assert select.select([held], [], [], 10)[0]
        assert held.read() == b""


@sandboxing
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("for n in $(seq 40); do sleep 30 & done; wait", "started more than 20 processes"),
        ("yes >&2", "printed more than the limit"),
    ],
)
def test_a_command_that_forks_or_floods_its_log_is_ended(board, keys, monkeypatch, line, cause):
    monkeypatch.setattr(sandbox, "MOST_PROCESSES", 20)
    with pytest.raises(kstore.CommandError, match=cause):
        board.rerun("claim", key=keys.runner, command=["sh", "-c", line])


@sandboxing
def test_the_commands_log_cannot_steer_a_terminal_or_a_ci_service(host, cli):
    line = r"printf '\033[2J\n::error::made up\n' >&2; exit 1"
    shown = cli("rerun", "claim", "--key", "keys/runner", "--", "sh", "-c", line, code=2).stderr
    assert shown.splitlines()[1:] == [r"\x1b[2J", r":\u003aerror::made up"]


@sandboxing
@pytest.mark.parametrize(
    ("options", "isolation"),
    [({}, "bubblewrap"), ({"network": True}, "bubblewrap+network"), ({"sandbox": False}, "none")],
)
def test_the_statement_names_the_isolation_and_hashes_the_command(board, keys, options, isolation):
    said = _predicate(board, _python(board, keys, _RESULT, **options))
    words = kstore.Store.canon([sys.executable, "-c", _RESULT])
    (digest,) = board.add_blob(words, dry_run=True).digests
    assert (said["isolation"], said["commandDigest"]) == (isolation, digest)


def test_a_result_that_kstore_did_not_run_claims_no_isolation(board, keys):
    result = [{"name": "softmax", "unit": "ns", "value": 1001}]
    said = _predicate(board, board.rerun("claim", key=keys.runner, result=result))
    assert not {"isolation", "commandDigest", "hardware"} & said.keys()


@pytest.mark.parametrize("keep_file", [False, True])
def test_the_output_is_stored_only_on_request(board, keys, keep_file):
    failed = [{"name": "softmax", "status": "incorrect_numerical", "message": "on made-up-host"}]
    code = f"print({json.dumps(failed)!r})"
    done = _python(board, keys, code, sandbox=False, keep_file=keep_file)
    shown = board.show(done.run.digest)
    assert [artifact.state for artifact in shown.artifacts] == ["intact" if keep_file else "absent"]
    assert ("made-up-host" in json.dumps([shown.manifest, _predicate(board, done)])) == keep_file
