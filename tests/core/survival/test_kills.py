"""Real signals at random moments, with writers, a merger and a reader at work."""

import itertools
import json
import random
import signal
import subprocess
import sys
import time

import pytest

from tests.core.survival.worker import BATCH
from tests.support import REPOSITORY
from tests.support import manifests as make
from tests.support.effort import EFFORT
from tests.support.program import KSTORE

_PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}


def _heeding_ctrl_c():
    """A test runner in the background passes its deafness to SIGINT on."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT], ids=lambda blow: blow.name)
@pytest.mark.parametrize(
    "roles", ["write write batch record merge read", "record record record"], ids=["all", "tail"]
)
def test_killed_processes_lose_nothing_and_leave_no_lock(store, blow, roles):
    chance, numbers, acknowledged = random.Random(blow), itertools.count(), set()
    _heeding_ctrl_c()

    def start(role):
        command = [
            sys.executable,
            "-m",
            "tests.core.survival.worker",
            role,
            store.path,
            str(next(numbers)),
        ]
        process = subprocess.Popen(command, cwd=REPOSITORY, **_PIPES)
        assert process.stdout.readline() == b"ready\n"
        return role, process

    def kill(process, blow):
        process.send_signal(blow)
        try:
            turns, errors = process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            # Python drops a Ctrl-C that lands in a finaliser, so a user would press it again.
            return kill(process, blow)
        acknowledged.update(map(int, turns.split()))
        assert process.returncode == -blow, errors.decode()
        return None

    running = [start(role) for role in roles.split()]
    try:
        for _ in range(20 * EFFORT):
            time.sleep(chance.uniform(0, 0.2))
            role, process = running.pop(chance.randrange(len(running)))
            kill(process, blow)
            running.append(start(role))
    finally:
        for _, process in running:
            process.kill()
    for _, process in running:
        kill(process, signal.SIGKILL)

    rows = store.log()
    held = [int(row.name.removeprefix("run-")) // BATCH for row in rows if row.name != "tiled"]
    recorded = [int(store.source(row.digest)) for row in rows if row.name == "tiled"]
    assert acknowledged
    assert acknowledged <= {*held, *recorded}
    assert len(held) == BATCH * len(set(held))
    assert store.add(make.protocol()).added == 1
    verification = store.verify()
    assert (verification.problems, verification.index_rebuilt) == ((), False)


@pytest.mark.parametrize(("blow", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_large_add_that_is_stopped_leaves_nothing_and_no_worker(store, tmp_path, blow, code):
    _heeding_ctrl_c()
    line = json.dumps(make.run("run", 5)).replace(": 5", ": %d") + "\n"
    (tmp_path / "runs.jsonl").write_text("".join(line % n for n in range(150_000)))
    adding = subprocess.Popen(
        [*KSTORE, "--store", store.path, "add", tmp_path / "runs.jsonl"], **_PIPES
    )
    while not any((store.path / "packs").iterdir()):
        assert adding.poll() is None
        time.sleep(0.005)
    adding.send_signal(blow)
    # The workers share standard error, so it ends only once they have gone too.
    assert (adding.communicate()[1], adding.returncode) == (b"", code)
    assert store.add(make.run()).added == 1
    assert (store.status().runs, store.verify().ok) == (1, True)
