"""Measures whether the cost of `kstore ci` grows with history.

Every revision is a real commit, imported from Go's output and pushed to each mirror. A job is one
new process in a new checkout of depth 1. Its processor time includes git's, on both ends.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import kstore
from kstore.core.storage.head import decode_head
from kstore.core.sync.transports import normal_url, open_transport
from kstore.core.sync.transports.base import Transport

JOBS = 3
"""About every third push merges packs, so a figure is the mean of this many jobs in a row."""


class JobCost(NamedTuple):
    seconds: float
    pulled_megabytes: float
    memory_megabytes: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", type=int, default=1420)
    parser.add_argument("--revisions", type=int, nargs="+", default=[30, 300])
    parser.add_argument("--s3", metavar="URL", help="an unused s3://bucket/prefix to measure too")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        print(json.dumps(run_job(*given.job)))
        return
    print("| Mirror | Revisions | Processor time | Pulled | Peak memory |\n|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        for line in measure(Path(scratch), given.benchmarks, sorted(given.revisions), given.s3):
            print(line, flush=True)


def measure(scratch: Path, benchmarks: int, sizes: list[int], s3: str | None) -> Iterator[str]:
    checkout, bare, results = scratch / "codec", scratch / "origin.git", scratch / "results.txt"
    git(scratch, "init", "--initial-branch=main", checkout)
    git(checkout, "config", "uploadpack.allowFilter", "true")
    git(scratch, "init", "--bare", bare)
    # Packing would flatter the repository's size, and land in some job's processor time.
    git(bare, "config", "receive.autogc", "false")
    mirrors = {"folder": str(scratch / "mirror"), "git": f"git+{bare}"} | ({"S3": s3} if s3 else {})
    first: dict[str, JobCost] = {}
    revisions = 0
    for size in sizes:
        while revisions < size:
            revisions += 1
            commit(checkout, results, benchmarks, revisions)
            with kstore.Store.memory() as store:
                store.import_results(results, testbed="ci", checkout=checkout)
                for url in mirrors.values():
                    store.push(url)
        ratio = sum(f.stat().st_size for f in bare.rglob("*") if f.is_file()) / packs(
            mirrors["git"]
        )
        costs: dict[str, list[JobCost]] = {name: [] for name in mirrors}
        for _ in range(JOBS):
            revisions += 1
            commit(checkout, results, benchmarks, revisions)
            for name, url in mirrors.items():
                costs[name].append(timed_job(checkout, results, url))
        for name, own in costs.items():
            cost = JobCost(*map(mean, zip(*own, strict=True)))
            figures = zip(cost, first.setdefault(name, cost), ("s", "MB", "MB"), strict=True)
            cells = (f"{now:.1f} {unit} ({now / then:.2f})" for now, then, unit in figures)
            yield f"| {name} | {size:,} | {' | '.join(cells)} |"
        yield f"After {size:,} pushes, the git repository is {ratio:.2f} times its mirror's packs."


def commit(checkout: Path, results: Path, benchmarks: int, number: int) -> None:
    git(checkout, "commit", "--allow-empty", "--message", f"Change {number}")
    noise = random.Random(number)
    lines = (
        f"BenchmarkCase{n}-4 1000 {(n + 1) * 100 * noise.lognormvariate(0, 0.02):.1f} ns/op\n"
        for n in range(benchmarks)
    )
    results.write_text("".join(lines), encoding="utf-8")


def timed_job(checkout: Path, results: Path, url: str) -> JobCost:
    command = [sys.executable, os.path.realpath(__file__), "--job", url, str(results)]
    job = checkout.with_name("job") / checkout.name
    git(checkout, "clone", "--depth=1", checkout.as_uri(), job)
    before = os.times()
    pulled, memory = json.loads(subprocess.check_output(command, cwd=job))
    after = os.times()
    shutil.rmtree(job)
    return JobCost(sum(after[2:4]) - sum(before[2:4]), pulled / 1e6, memory / 1e6)


def run_job(url: str, results: str) -> tuple[int, int]:
    """Returns the bytes that were read from the mirror, and the process's peak memory."""
    received = []
    leave = Transport.__exit__

    def counting(transport: Transport, *exception: object) -> None:
        received.append(transport.received)
        leave(transport, *exception)

    Transport.__exit__ = counting  # type: ignore[method-assign, assignment]
    report = kstore.Store.ci(results, mirror=url, testbed="ci")
    assert (report.pushed, len(report.rows), report.warnings) == (True, report.results, ())
    # The peak that `getrusage` gives includes that of the parent.
    peak = Path("/proc/self/status").read_text(encoding="utf-8").partition("VmHWM:")[2].split()[0]
    return sum(received), int(peak) * 1024


def packs(url: str) -> int:
    """Adds up the sizes of the packs that a mirror lists."""
    with open_transport(normal_url(url)) as transport:
        head = transport.read_head()
    assert head is not None
    return sum(pack.size for pack in decode_head(head.data, url).packs)


def git(folder: Path, *arguments: str | Path) -> None:
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.org")
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


if __name__ == "__main__":
    main()
