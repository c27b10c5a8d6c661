"""Records a search's candidates in kstore, sqlite3 and Optuna, and prints a Markdown table.

python benchmarks/recording.py [--quick] [--folder PATH]

A candidate has 1 kB of source, a config and ten samples, and is durable when the call returns.
The contenders take turns. A figure is the mean over all rounds, so it counts the occasional slow
call that merges packs. Memory comes from /proc.
Optuna is in the extra `benchmarks`.
"""

import argparse
import json
import multiprocessing
import random
import re
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import islice
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from kstore import Store
from kstore.core.model.text import markdown_table

_BATCH = 100
_A_ROUND = 500
"""All rounds together are long enough to have their share of merges and checkpoints."""
_A_SHORT_ROUND = 64
_SMALL_GROUP = 100
_PROCESSES = 4


class Candidate(NamedTuple):
    source: str
    config: dict[str, int]
    samples: list[float]


Job = Callable[[list[Candidate]], object]


def candidates(seed: int) -> Iterator[Candidate]:
    """Makes candidates that all differ in their source, with samples a few percent apart."""
    chance = random.Random(seed)
    while True:
        lines = (f"    acc{n} += tl.load(a + {chance.randrange(10**6)}) * b\n" for n in range(28))
        config = {"BLOCK": 2 ** chance.randrange(4, 9), "warps": chance.randrange(1, 9)}
        typical = 1 + chance.expovariate(1)
        samples = [typical * chance.gauss(1, 0.03) for _ in range(10)]
        yield Candidate("".join(["def kernel(a, b):\n", *lines]), config, samples)


class Search:
    """A search that keeps its candidates in one group of a store."""

    def __init__(self, path: Path, like: str | None = None) -> None:
        self.path, self.store = path, Store.init(path)
        self.like = like or self.store.record("matmul", [2, 2.1], "ms", parameters={"m": 64}).digest

    def record(self, found: list[Candidate]) -> None:
        for source, config, samples in found:
            self.store.record("tiled", samples, "ms", like=self.like, source=source, config=config)

    def batch(self, found: list[Candidate]) -> None:
        for start in range(0, len(found), _BATCH):
            with self.store.batch() as batch:
                for code, config, samples in found[start : start + _BATCH]:
                    batch.record("tiled", samples, "ms", like=self.like, source=code, config=config)

    def measured(self, found: list[Candidate]) -> int:
        ask = self.store.measured
        return sum(len(ask(like=self.like, source=c.source, config=c.config)) for c in found)


def sqlite_job(path: Path) -> Job:
    db = sqlite3.connect(path, isolation_level=None)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = FULL")
    db.execute("CREATE TABLE trials (key PRIMARY KEY, source, config, samples, median)")

    def insert(found: list[Candidate]) -> None:
        for source, config, samples in found:
            settings = json.dumps(config)
            key = sha256((source + settings).encode()).digest()
            row = (key, source, settings, json.dumps(samples), median(samples))
            db.execute("INSERT INTO trials VALUES (?, ?, ?, ?, ?)", row)

    return insert


def optuna_job(path: Path) -> Job:
    """Adds finished trials, which is Optuna's quickest way: one transaction, and no sampler."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(storage=f"sqlite:///{path}")
    any_size = optuna.distributions.IntDistribution(1, 256)

    def add(found: list[Candidate]) -> None:
        for source, config, samples in found:
            trial = optuna.trial.create_trial(
                params=config,
                distributions=dict.fromkeys(config, any_size),
                value=median(samples),
                user_attrs={"source": source, "samples": samples},
            )
            study.add_trial(trial)

    return add


def seconds_each(job: Job, found: list[Candidate]) -> float:
    start = time.perf_counter()
    job(found)
    return (time.perf_counter() - start) / len(found)


def resident_megabytes() -> float:
    status = Path("/proc/self/status").read_text(encoding="ascii")
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def row(what: str, ours: list[float], other: str, theirs: list[float]) -> tuple[str, ...]:
    ours_text, theirs_text = (f"{mean(times) * 1000:.2f} ms" for times in (ours, theirs))
    return what, ours_text, other, theirs_text, f"{mean(ours) / mean(theirs):.2f}"


def against_peers(folder: Path, rounds: int) -> Iterator[tuple[str, ...]]:
    single, batched, stream = Search(folder / "single"), Search(folder / "batched"), candidates(1)
    jobs: dict[str, Job] = {
        "new": single.measured,
        "record": single.record,
        "known": single.measured,
        "sqlite": sqlite_job(folder / "plain.db"),
        "optuna": optuna_job(folder / "optuna.db"),
        "batch": batched.batch,
    }
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + rounds):
        found = list(islice(stream, _A_ROUND))
        for name, job in jobs.items():
            some = found[:_A_SHORT_ROUND] if name == "optuna" else found
            times[name].append(seconds_each(job, some))
    new, record, known, sqlite, optuna, batch = (own[1:] for own in times.values())
    yield row("one record", record, "an sqlite3 insert", sqlite)
    yield row("one record", record, "an Optuna trial", optuna)
    yield row(f"a candidate in a batch of {_BATCH}", batch, "an sqlite3 insert", sqlite)
    yield row("measured, of a new candidate", new, "one record", record)
    yield row("measured, of a known candidate", known, "one record", record)


def in_a_large_group(folder: Path, rounds: int, size: int) -> Iterator[tuple[str, ...]]:
    """Grows a group by batches with single records between them, and watches the memory."""
    large, stream, memory = Search(folder / "large"), candidates(2), []
    for _ in range(size // _BATCH):
        large.batch(list(islice(stream, _BATCH - 2)))
        large.record(list(islice(stream, 2)))
        memory.append(resident_megabytes())
    ours, theirs = [], []
    for number in range(rounds):
        small = Search(folder / f"small-{number}")
        small.record(list(islice(stream, _SMALL_GROUP - _A_SHORT_ROUND // 2)))
        theirs.append(seconds_each(small.record, list(islice(stream, _A_SHORT_ROUND))))
        ours.append(seconds_each(large.record, list(islice(stream, _A_SHORT_ROUND))))
    yield row(f"a record with {size:,} runs in its group", ours, f"with {_SMALL_GROUP}", theirs)
    early, late = max(memory[: len(memory) // 5]), max(memory)
    figures = f"{late:.0f} MB", f"over the first {size // 5:,}", f"{early:.0f} MB"
    yield f"the most memory over {size:,} records", *figures, f"{late / early:.2f}"


def _worker(
    path: Path, like: str, seed: int, each: int, start: Barrier, ends: "SimpleQueue[float]"
) -> None:
    search, stream = Search(path, like), candidates(seed)
    search.record(list(islice(stream, _A_SHORT_ROUND // 2)))
    found = list(islice(stream, each))
    start.wait()
    search.record(found)
    ends.put(time.monotonic())


def seconds_each_in(path: Path, processes: int, total: int) -> float:
    """Has processes record `total` candidates together, and checks that none is lost."""
    search, context = Search(path), multiprocessing.get_context("spawn")
    start, ends = context.Barrier(processes + 1), context.SimpleQueue()
    workers = [
        context.Process(
            target=_worker, args=(path, search.like, seed, total // processes, start, ends)
        )
        for seed in range(processes)
    ]
    for worker in workers:
        worker.start()
    start.wait(60)
    began = time.monotonic()
    for worker in workers:
        worker.join()
    if search.store.status().runs != 1 + total + processes * (_A_SHORT_ROUND // 2):
        raise SystemExit(f"{processes} processes lost records")
    ended: float = max(ends.get() for _ in workers)
    return (ended - began) / total


def at_once(folder: Path, rounds: int) -> Iterator[tuple[str, ...]]:
    pairs = [
        [seconds_each_in(folder / f"{n}-of-{turn}", n, 2 * _A_ROUND) for n in (_PROCESSES, 1)]
        for turn in range(rounds)
    ]
    together, alone = map(list, zip(*pairs, strict=True))
    yield row(f"a record, as {_PROCESSES} processes share the work", together, "one", alone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and 5,000 runs")
    parser.add_argument("--folder", type=Path, help="where to write; not a file system in memory")
    arguments = parser.parse_args()
    rounds, size = (3, 5000) if arguments.quick else (9, 50_000)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        # Memory is measured first, before Optuna has been imported.
        large = list(in_a_large_group(Path(name), rounds, size))
        found = [*against_peers(Path(name), rounds), *large, *at_once(Path(name), rounds)]
    titles = ("What is measured", "kstore", "Compared with", "Its figure", "Ratio")
    print(*markdown_table(titles, found), sep="\n")


if __name__ == "__main__":
    main()
