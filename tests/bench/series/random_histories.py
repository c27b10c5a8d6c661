"""Makes a random git history with results, and says what its series must be."""

import random
import subprocess
from statistics import median
from typing import NamedTuple

from tests.support.importing import go

NAMES = ("BenchmarkA", "BenchmarkB")


class Expected(NamedTuple):
    main: list[str]
    """These are the measured commits of the default branch, oldest first."""
    bases: dict[str, str]
    values: dict[str, dict[str, float | None]]
    """These are by commit and benchmark. A failure is None."""


def random_history(store, project, seed):
    """It has branches, dates out of order, gaps, reruns, failures and two processor counts."""
    rng = random.Random(seed)
    parents, branches = {1: None}, {1: "main"}
    for number in range(2, 15):
        tips = {branch: commit for commit, branch in branches.items()}
        branch = rng.choice(["main", "main", "main", f"topic-{number // 5}"])
        parents[number], branches[number] = tips.get(branch, tips["main"]), branch
    names = _commits(project, parents, branches, rng)
    measured = [1, *(number for number in list(parents)[1:] if rng.random() < 0.8)]
    imports = measured + rng.sample(measured, 3)
    rng.shuffle(imports)
    passes, values = {}, {}
    for serial, number in enumerate(imports):
        times = {"A": 100 * (1 + (number > 7)) + serial, "B": 50 + serial}
        fails = number > 1 and rng.random() < 0.15
        output = go(A=times["A"]) + b"\n--- FAIL: BenchmarkB" if fails else go(**times)
        output = output.replace(b"-4", b"-8" if number > 5 else b"-4") + b"\n%d" % serial
        store.import_results(
            output, revision=names[number], branch=branches[number], testbed="ci", checkout="."
        )
        for name, time in zip(NAMES, times.values(), strict=True):
            has_failed = fails and name == "BenchmarkB"
            own = passes.setdefault((number, name), [])
            own += [] if has_failed else [time]
            values.setdefault(names[number], {})[name] = None if has_failed else median(own)
    main = [number for number in measured if branches[number] == "main"]
    bases = {}
    for number in measured[1:]:
        base = parents[number]
        while base not in main:
            base = parents[base]
        bases[names[number]] = names[base]
    return Expected([names[number] for number in main], bases, values)


def _commits(project, parents, branches, rng):
    script = "".join(
        f"commit refs/heads/{branches[number]}\nmark :{number}\n"
        f"committer test <test@example.org> {1_700_000_000 + 86_400 * rng.randrange(4)} +0000\n"
        f"data <<END\ncommit {number}\nEND\n{f'from :{parent}' if parent else ''}\n"
        for number, parent in parents.items()
    )
    marks = project.folder / ".git" / "marks"
    command = ["git", "fast-import", "--quiet", f"--export-marks={marks}"]
    subprocess.run(command, input=script.encode(), cwd=project.folder, check=True)
    return {int(mark[1:]): name for mark, name in map(str.split, marks.read_text().splitlines())}
