"""Times whole processes, and reads their memory from Linux's /proc."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

Command = Sequence[str | Path]


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0
    """The most that the peaks of the process and of its living children have added up to."""
    processor_seconds: float = 0
    """The time of all its processes together, which holds better on a busy machine."""


def run(*commands: Command, stdin: Path | None = None) -> Cost:
    """Runs the commands one after another."""
    os.sync()
    samples = [0]
    started, before = time.perf_counter(), _processor_seconds()
    for command in commands:
        with (stdin or Path(os.devnull)).open("rb") as source:
            process = subprocess.Popen(command, stdin=source, stdout=subprocess.DEVNULL)
        finished = threading.Event()
        threading.Thread(target=_watch, args=(process.pid, samples, finished)).start()
        code = process.wait()
        finished.set()
        if code:
            raise subprocess.CalledProcessError(code, command)
    seconds = time.perf_counter() - started
    return Cost(seconds, max(samples) * 1024 / 1e6, _processor_seconds() - before)


def in_turn(rounds: int, *contenders: Callable[[], Cost]) -> list[list[Cost]]:
    """Each contender's costs. Taking turns spreads the machine's moods over all of them."""
    results = [[contender() for contender in contenders] for _ in range(rounds)]
    return [list(costs) for costs in zip(*results, strict=True)]


def median_seconds(costs: Sequence[Cost]) -> float:
    return median(cost.seconds for cost in costs)


def median_ratio(ours: Sequence[Cost], theirs: Sequence[Cost]) -> float:
    return median(a.seconds / b.seconds for a, b in zip(ours, theirs, strict=True))


def _processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _watch(pid: int, samples: list[int], finished: threading.Event) -> None:
    while not finished.wait(0.05):
        with suppress(OSError):
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            status = "".join(Path(f"/proc/{p}/status").read_text() for p in (pid, *children))
            samples.append(sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status))))
