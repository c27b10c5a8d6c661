"""The library gives the same wherever it is called from, and the store needs only `core`."""

import json
import subprocess
import sys

from tests.support import FIXTURES

_SCRIPT = """
import json, sys

started = []
STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn")
sys.addaudithook(lambda event, arguments: event in STARTS and started.append(repr(arguments)))

import kstore

with kstore.Store.init("mine") as mine, kstore.Store.init("yours") as yours:
    found = {
        "added": mine.add(sys.argv[1]).added,
        "rank": mine.show("rmsnorm-fused").rank,
        "logged": len(mine.log()),
        "sound": mine.verify().ok,
        "pushed": mine.push("mirror").objects,
        "pulled": yours.pull("mirror").objects,
    }
    found["parts"] = sorted({n.split(".")[1] for n in sys.modules if n.startswith("kstore.")})
    mine.record("parse", 2.0, "ms", variant="slow")
    found["recorded"] = mine.record("parse", 1.0, "ms", variant="quick").value
    found["wins"] = [standing.wins for standing in mine.score("parse")]
print(json.dumps({**found, "started": started}))
"""


def test_a_store_needs_only_core_and_neither_settings_nor_a_process(tmp_path):
    (tmp_path / "kstore.toml").write_text("threshold = = 5", encoding="utf-8")
    command = [sys.executable, "-c", _SCRIPT, FIXTURES / "leaderboard"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == {
        "added": 16,
        "rank": 1,
        "logged": 6,
        "sound": True,
        "pushed": 16,
        "pulled": 16,
        "parts": ["core", "store"],
        "recorded": 1_000_000,
        "wins": [1, 0],
        "started": [],
    }
