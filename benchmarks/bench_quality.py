"""Measures how often `bench` is right, with real processes and a real git repository.

    python benchmarks/bench_quality.py [--trials N] [--hyperfine-trials N] [--bursts]

A trial is one `bench` of at most 20 rounds. Few trials say little about a rate of 2%, so their
rounds are also drawn again at random and replayed through the code that decides. The figures are
in docs/guides/measuring.md.
"""

import argparse
import json
import math
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median, variance
from tempfile import TemporaryDirectory
from typing import NamedTuple

import kstore
from kstore.bench.formats.results import Origin, Result
from kstore.bench.measuring.rounds import LAST_LOOK_RISK, Criteria, Pair, PairedRounds
from kstore.bench.noise import robust_deviation, t_quantile
from kstore.bench.series.subjects import SubjectSettings
from kstore.bench.series.verdicts import DEFAULT_THRESHOLD
from kstore.bench.settings import Settings

ROUNDS = 20
REPLAYS = 1000
PYTHON = [sys.executable, "-S", "-E"]
CALLS = {"Loop": 2500, "Sort": 500, "Dict": 400, "Join": 300, "Calls": 220, "Float": 1200}
"""The first and the last take about 0.1 s and get the slowdowns. The others take about 25 ms."""
NAMES = tuple(CALLS)
SUITE = """
import sys, time
numbers = [n * 7919 % 1009 for n in range(1000)]
words = list(map(str, numbers))
def Loop():
    total = 0
    for n in numbers: total += n * n
def Sort(): sorted(numbers)
def Dict(): {word: n for word, n in zip(words, numbers)}
def Join(): " ".join(words).upper().split()
def Calls(): list(map(lambda n: n + 1, numbers))
def Float(): sum(n ** 0.5 for n in numbers)
for line in open("work.txt"):
    name, calls = line.split()
    if name in sys.argv[1:]:
        function, started = globals()[name], time.perf_counter_ns()
        for _ in range(int(calls)): function()
        print(f"Benchmark{name} 1 {time.perf_counter_ns() - started} ns/op")
"""
BURSTS = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    until = time.monotonic() + random.expovariate(1)
    while time.monotonic() < until: pass
    time.sleep(random.expovariate(1))
"""


class Slowdown(NamedTuple):
    factor: float
    threshold: str = "5%"

    def __str__(self) -> str:
        return f"{self.factor:g}× caught at --threshold {self.threshold}"


MODES = {
    "together": (Slowdown(1.1), Slowdown(1.05, "2%")),
    "in turn": (Slowdown(1.5), Slowdown(1.1)),
}
Round = Sequence[Pair]
"""A pair for each benchmark, with the slowed ones first."""


class Project:
    """A repository whose working tree does more work than its commit in some benchmarks."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        (folder / "suite.py").write_text(SUITE, encoding="utf-8")
        self.slow_down({})
        identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.org")
        for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]):
            subprocess.run(["git", *arguments], cwd=folder, check=True)

    def slow_down(self, factors: dict[str, float]) -> None:
        lines = (f"{name} {round(CALLS[name] * factors.get(name, 1)):05}\n" for name in NAMES)
        (self.folder / "work.txt").write_text("".join(lines), encoding="utf-8")

    def bench(self, names: Sequence[str], **options: object) -> tuple[kstore.Comparison, dict]:
        """The comparison, and the pairs that the store kept of it."""
        command = [*PYTHON, "suite.py", *names]
        with kstore.Store.memory() as store:
            found = store.bench(
                "HEAD", command=command, rounds=ROUNDS, checkout=self.folder, **options
            )
            (artifact,) = store.show(found.rows[0].head_run).artifacts
            return found, json.loads(store.cat(artifact.digest))


def thresholds(names: Sequence[str], slowdowns: Sequence[Slowdown]) -> dict[str, str]:
    return {f"Benchmark{n}": s.threshold for n, s in zip(names, slowdowns, strict=False)}


def suite_trial(project: Project, mode: str, slowdowns: Sequence[Slowdown]) -> tuple[list, list]:
    """Whether each benchmark was said to have regressed, and the rounds."""
    names = [*random.sample([NAMES[0], NAMES[-1]], 2), *NAMES[1:-1]]
    project.slow_down({name: s.factor for name, s in zip(names, slowdowns, strict=False)})
    found, kept = project.bench(
        NAMES, together=mode == "together", threshold=thresholds(names, slowdowns)
    )
    verdicts = {row.benchmark: row.verdict for row in found.rows}
    pairs = {entry["row"]["benchmark"]: entry["pairs"] for entry in kept["rows"]}
    labels = [f"Benchmark{name}" for name in names]
    rounds = list(zip(*(pairs[label] for label in labels), strict=True))
    return [verdicts[label] == "regressed" for label in labels], rounds


def decide(
    draw: Callable[[bool], Round], slowdowns: Sequence[Slowdown], rng: random.Random, most: int
) -> tuple[list[bool], int]:
    """Gives rounds to the code that decides. Returns what it called regressed, and its rounds."""
    names, origin = list(map(str, range(len(slowdowns)))), Origin("replay")
    criteria = Criteria(SubjectSettings(Settings(), thresholds(names, slowdowns), None))

    def run_pair(head_first: bool) -> tuple[list[Result], ...]:
        return tuple(
            [Result(f"Benchmark{n}", origin, v, "ns", better="lower") for n, v in enumerate(side)]
            for side in zip(*draw(head_first), strict=True)
        )

    rounds = PairedRounds(criteria)
    rounds.run(run_pair, most, rng)
    rows = sorted((judged.row for judged in rounds.judged()), key=lambda r: int(r.benchmark[9:]))
    return [row.verdict == "regressed" for row in rows], len(rounds.head_first)


def replay(trials: Sequence[Sequence[Round]], slowdowns: Sequence[Slowdown]) -> list[list[bool]]:
    """Draws from the rounds of all trials. Unchanged sides are alike, so they may swap."""
    rng, pool = random.Random(1), [one for rounds in trials for one in rounds]

    def draw(head_first: bool) -> Round:
        drawn = rng.choice(pool)
        return drawn if slowdowns or rng.random() < 0.5 else [pair[::-1] for pair in drawn]

    return [decide(draw, slowdowns, rng, ROUNDS)[0] for _ in range(REPLAYS)]


def measure_suites(project: Project, mode: str, trials: int, saved: Path | None) -> None:
    for slowdowns in ((), MODES[mode]):
        outcomes, rounds = [], []
        for _ in range(trials):
            regressed, measured = suite_trial(project, mode, slowdowns)
            outcomes.append(regressed)
            rounds.append(measured)
            print("".join("x" if r else "." for r in regressed), end=" ", flush=True)
        if saved:
            with saved.open("a", encoding="utf-8") as file:
                print(json.dumps([mode, slowdowns, rounds]), file=file)
        noise = robust_deviation([math.log(r[0][1] / r[0][0]) for t in rounds for r in t])
        print(
            f"\n{mode}: {fmean(map(len, rounds)):.1f} rounds; a long pair deviates by {noise:.1%}"
        )
        replayed = replay(rounds, slowdowns)
        questions = {str(s): lambda found, n=n: found[n] for n, s in enumerate(slowdowns)}
        for name, answer in (questions or {"unchanged suites that fail": any}).items():
            real, again = sum(map(answer, outcomes)), fmean(map(answer, replayed))
            print(f"  {name}: {real} of {trials} trials, {again:.1%} of replays", flush=True)


def hyperfine_trial(project: Project, base: Path) -> tuple[float, bool]:
    """The ratio of the means. hyperfine gives no verdict, so Welch's t-test stands in for one."""
    export = base / "times.json"
    lines = [f"env -C {side} {' '.join(PYTHON)} suite.py Loop" for side in (base, project.folder)]
    flags = ["-N", "--warmup=1", f"--runs={ROUNDS}", f"--export-json={export}"]
    subprocess.run(["hyperfine", *flags, *lines], capture_output=True, check=True)
    old, new = (result["times"] for result in json.loads(export.read_bytes())["results"])
    variances = [variance(times) / ROUNDS for times in (old, new)]
    degrees = sum(variances) ** 2 / sum(v**2 / (ROUNDS - 1) for v in variances)
    bar = t_quantile(LAST_LOOK_RISK, degrees) * math.sqrt(sum(variances))
    ratio = fmean(new) / fmean(old)
    return ratio, fmean(new) - fmean(old) > bar and ratio >= 1 + DEFAULT_THRESHOLD


def measure_beside_hyperfine(project: Project, trials: int) -> None:
    def timed(together: bool) -> tuple[float, bool]:
        found, _ = project.bench(["Loop"], time=True, together=together)
        return found.rows[0].ratio, found.fails()

    project.slow_down({})
    base = shutil.copytree(project.folder, project.folder.with_name("base"))
    tools = {
        "hyperfine": lambda: hyperfine_trial(project, base),
        "bench --time": lambda: timed(False),
        "bench --time --together": lambda: timed(True),
    }
    for factor in (1, 1.2):
        project.slow_down({"Loop": factor})
        ratios: dict[str, list[float]] = {name: [] for name in tools}
        slower: Counter[str] = Counter()
        for _ in range(trials):
            for name, tool in tools.items():
                ratio, is_slower = tool()
                ratios[name].append(ratio)
                slower[name] += is_slower
        for name, found in ratios.items():
            print(
                f"{factor:g}× the work, {name}: slower in {slower[name]} of {trials}; ratios "
                f"{min(found):.3f} to {max(found):.3f}, median {median(found):.3f}",
                flush=True,
            )


@contextmanager
def bursts_of_load(processes: int) -> Iterator[None]:
    """Each process is busy and idle by turns, for a second on average."""
    started = [subprocess.Popen([*PYTHON, "-c", BURSTS]) for _ in range(processes)]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20, help="for each mode and each case")
    parser.add_argument("--hyperfine-trials", type=int, default=10)
    parser.add_argument("--mode", choices=MODES, action="append", help="by default, both")
    parser.add_argument("--bursts", action="store_true", help="add bursts of load on every core")
    parser.add_argument("--save", type=Path, help="append the measured rounds to this file")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder, bursts_of_load(arguments.bursts * os.cpu_count()):
        project = Project(Path(folder) / "head")
        for mode in (arguments.mode or MODES) if arguments.trials else ():
            measure_suites(project, mode, arguments.trials, arguments.save)
            print(f"  load average of the last five minutes: {os.getloadavg()[1]:.1f}")
        if arguments.hyperfine_trials:
            measure_beside_hyperfine(project, arguments.hyperfine_trials)


if __name__ == "__main__":
    main()
