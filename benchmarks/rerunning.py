"""Measures what kstore and its sandbox add to a rerun, and how the time of a queue grows.

The harness only prints a result. What is added is the time of the whole `kstore` process, less the
time of running that harness as often by itself. All submissions are in one group.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from timing import Command, in_turn, median_seconds, run

import kstore

HARNESS = [sys.executable, "-c", """print('[{"name": "kernel", "unit": "us", "value": 9}]')"""]
ROUNDS = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[200, 2000])
    given = parser.parse_args()
    alone = median_seconds([run(HARNESS) for _ in range(ROUNDS)])
    print("| Command | Time | Added to each rerun | kstore's processor time |\n|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        rerun = prepare(Path(scratch) / "one", 1)
        ours, bare = in_turn(
            ROUNDS, lambda: run([*rerun, "kernel-0", "--", *HARNESS]), lambda: run(HARNESS)
        )
        processor = median(cost.processor_seconds for cost in ours)
        report("`rerun RUN`", 1, median_seconds(ours), median_seconds(bare), processor)
        for length in given.lengths:
            folder = Path(scratch) / str(length)
            cost = run([*prepare(folder, length), "--pending", "--", *HARNESS])
            with kstore.Store.open(folder / "store") as store:
                if left := store.query("pending:true"):
                    sys.exit(f"{len(left)} runs are still pending")
            title = f"`rerun --pending`, {length:,} submissions"
            report(title, length, cost.seconds, alone, cost.processor_seconds)


def prepare(folder: Path, length: int) -> Command:
    """Makes a store with this many submissions, and returns the start of a `rerun` in it."""
    with kstore.Store.init(folder / "store") as store:
        root, runner = kstore.PrivateKey.generate(), store.key_create(folder / "runner")
        store.trust_root(root)
        store.trust_grant(runner, operator="lab", key=root)
        base = store.record("kernel", 10, "us")
        for number in range(length):
            source = folder / f"kernel-{number}.py"
            source.write_text(json.dumps([number] * 200), encoding="utf-8")
            store.submit(source, like=base.digest, output=folder / "inbox" / f"{number}.json")
        store.add(folder / "inbox", submission=True)
    program = Path(sys.executable).with_name("kstore")
    return [program, "--store", folder / "store", "rerun", "--key", folder / "runner"]


def report(title: str, reruns: int, seconds: float, alone: float, processor: float) -> None:
    added, each = (1000 * time for time in (seconds / reruns - alone, processor / reruns))
    print(f"| {title} | {seconds:.3g} s | {added:.0f} ms | {each:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
