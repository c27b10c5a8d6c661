"""Several runners on one mirror, each running the leaderboard guide's own Slurm job."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kstore
from tests.support import REPOSITORY
from tests.support import manifests as make
from tests.support.needs import sandboxing

_HARNESS = """
import os
with open(os.environ["KSTORE_SOURCE"]) as source:
    print('[{"name": "softmax", "unit": "ns", "value": %d}]' % int(source.read()))
"""


@sandboxing
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_three_runners_lose_none_of_200_submissions(bucket, new_store, clone, root, tmp_path):
    board = new_store(make.setup(), make.run("claim", 5000))
    board.trust_root(root)
    for number in range(200):
        source = tmp_path / f"entry-{number}.txt"
        source.write_text(str(1000 + number), encoding="utf-8")
        board.submit(source, like="claim", output=tmp_path / "inbox" / f"{number}.json")
    board.add(tmp_path / "inbox", submission=True)
    runners = [board.key_create(tmp_path / f"runner-{number}") for number in range(3)]
    for runner in runners:
        board.trust_grant(runner, operator="lab", key=root)
    board.push(bucket)

    page = (REPOSITORY / "docs/guides/verified-leaderboard.md").read_text(encoding="utf-8")
    (job,) = re.findall(r"(?ms)^```sh\n(#!/bin/bash\n#SBATCH.*?)^```", page)
    (tmp_path / "harness.py").write_text(_HARNESS, encoding="utf-8")
    (tmp_path / "root.pub").write_text(root.public.line, encoding="utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # The job's own store is kept, to be compared afterwards.
    kept = job + 'mv "$KSTORE_DIR" "$KSTORE_KEY.store"'
    jobs = [
        subprocess.Popen(
            ["bash", "-c", kept],
            cwd=tmp_path,
            env={**os.environ, "PATH": path, "MIRROR": bucket, "KSTORE_KEY": runner.file},
        )
        for runner in runners
    ]
    assert [process.wait() for process in jobs] == [0, 0, 0]

    reader = clone(bucket, trust=[root.public])
    assert reader.query("pending:true") == []
    ranked = [(row.name, row.measured) for row in reader.rank("claim") if row.rank]
    assert ranked[:200] == [(f"entry-{number}", 1000 + number) for number in range(200)]
    signers = {s.signer for name, _ in ranked for s in reader.show(name).statements}
    assert signers == {runner.public.fingerprint for runner in runners}
    for runner in runners:
        with kstore.Store.open(f"{runner.file}.store") as own:
            own.pull()
            assert own.status().fingerprint == reader.status().fingerprint
