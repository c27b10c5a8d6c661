"""What differs between systems behaves alike on each of them."""

import logging
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import kstore
from kstore.core.storage.files import LocalFiles, write_file
from kstore.core.storage.repository import INDEX
from kstore.core.system import disk as locks
from kstore.core.system.disk import read_at
from kstore.core.system.processes import Launch, run_commands
from kstore.core.system.workers import ordered_map
from tests.support import manifests

HOLD = """
import sys, pathlib
from kstore.core.storage.files import LocalFiles
from kstore.core.system.disk import folder_lock
folder = pathlib.Path(sys.argv[1])
with LocalFiles(folder).lock(), folder_lock(folder):
    print(flush=True)
    sys.stdin.read()
"""
EVERY_BYTE = bytes(range(256)) + b"\r\n\x1a\n"


@pytest.mark.parametrize("lock", [lambda path: LocalFiles(path).lock(), locks.folder_lock])
def test_a_wait_for_a_lock_says_so_and_ends_when_the_holder_dies(tmp_path, monkeypatch, lock):
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0.05)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], **pipes) as holder:
        assert holder.stdout.readline()
        said = []

        def hear(message, *arguments):
            said.append(message % arguments)
            holder.kill()

        monkeypatch.setattr(logging.getLogger("kstore"), "warning", hear)
        with lock(tmp_path):
            assert said == [f"Waiting for the lock on {tmp_path}, which other work holds"]


def test_a_file_is_replaced_and_deleted_once_its_reader_has_finished(tmp_path):
    files = LocalFiles(tmp_path)
    write_file(files, "head", b"old")
    threading.Timer(0.1, (tmp_path / "head").open("rb").close).start()
    write_file(files, "head", EVERY_BYTE)
    assert files.read("head") == EVERY_BYTE
    threading.Timer(0.1, (tmp_path / "head").open("rb").close).start()
    files.remove("head")
    assert files.names("") == []


def test_threads_read_ranges_of_one_handle(tmp_path):
    (tmp_path / "file").write_bytes(EVERY_BYTE)
    with (tmp_path / "file").open("rb") as file, ThreadPoolExecutor(4) as threads:
        parts = threads.map(lambda offset: read_at(file.fileno(), offset, 9), range(300))
        assert list(parts) == [EVERY_BYTE[offset : offset + 9] for offset in range(300)]
        assert file.read() == EVERY_BYTE


def test_workers_pass_any_bytes_in_order():
    tasks = [EVERY_BYTE * size for size in range(0, 2000, 100)]
    assert list(ordered_map(bytearray, tasks, 2)) == tasks


def test_a_command_gives_its_output_or_its_exit_code():
    codes = ("print(7)", "raise SystemExit(3)")
    printed, failed = run_commands([Launch([sys.executable, "-c", code]) for code in codes])
    assert (printed.stdout.strip(), printed.failure) == (b"7", None)
    assert failed.failure == "failed with exit code 3"


def test_what_a_command_has_started_ends_with_it():
    """The command's child holds a connection open for as long as it lives."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        child = (
            f"import socket, time; kept = socket.create_connection({listener.getsockname()});"
            "print(flush=True); time.sleep(600)"
        )
        parent = (
            f"import subprocess, sys; child = subprocess.Popen([sys.executable, '-c', {child!r}],"
            "stdout=subprocess.PIPE); child.stdout.readline(); print('started')"
        )
        run_commands([Launch([sys.executable, "-c", parent])])
        with listener.accept()[0] as connection, suppress(ConnectionResetError):
            connection.settimeout(60)
            assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("encoding", "shown"), [("", "né-σ".encode()), ("cp1252", b"n\xe9-\\u03c3")]
)
def test_output_is_utf_8_unless_another_encoding_is_asked_for(store, cli, encoding, shown):
    store.add(manifests.with_metadata(manifests.run(), title="né-σ"))
    variables = {"PYTHONIOENCODING": encoding, "LC_ALL": "C.UTF-8"}
    output = cli.process("show", store.log()[0].digest, env=variables).stdout_bytes
    assert shown in output
    assert b"\r" not in output


def test_a_path_in_the_systems_own_spelling_is_a_remote(leaderboard, cli, tmp_path):
    for spelling in (str(tmp_path / "mirror"), (tmp_path / "mirror").as_posix()):
        assert cli.json("push", spelling)["remote"] == os.path.realpath(tmp_path / "mirror")


POSIX_ONLY_NAMES = [] if sys.platform == "win32" else ["a?mode=memory", "a\\b", "caf\udce9"]


@pytest.mark.parametrize("name", ["a b", "a#b", "100%41", "né-σ", *POSIX_ONLY_NAMES], ids=ascii)
def test_the_index_is_in_its_store_whatever_the_folders_name(tmp_path, name):
    with kstore.Store.init(tmp_path / name) as store:
        store.add(manifests.run())
    assert list(tmp_path.iterdir()) == [tmp_path / name]
    assert (tmp_path / name / INDEX).stat().st_size > 0
    with kstore.Store.open(tmp_path / name) as store:
        assert len(store.log()) == 1
