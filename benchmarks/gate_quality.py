"""Measures the regression gate on real histories and on simulated suites.

    python benchmarks/gate_quality.py DATA_JS...

Each argument is a `data.js` of github-action-benchmark. The figures are in spec/comparison.md.
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from attrs import evolve

from kstore.importers.files import ResultFile
from kstore.importers.formats.gab_json import read_history
from kstore.importers.quantities import normalised, unit_of
from kstore.importers.results import Result
from kstore.rules.noise import step_noise
from kstore.rules.verdicts import HISTORY_WINDOW, Estimate, MetricValues, Verdict, judge

LEAST_EARLIER = 8
SLOWDOWN = 1.5
SUITE_SIZE = 1420

Series = list[float | None]
Suite = dict[tuple[str, str], Series]
"""The timings of one suite by name and direction, each with a value or a gap for every entry."""


def read_suites(path: Path) -> list[Suite]:
    entries: dict[object, dict[object, dict[tuple[str, str], float | None]]] = {}
    for entry in read_history(ResultFile.open(path)):
        result = normalised(entry) if isinstance(entry, Result) else None
        if result is not None and result.unit in ("ns", "ops_s"):
            origin, better = result.origin, unit_of(entry.unit).better
            timings = entries.setdefault(origin.suite, {}).setdefault(origin.observed_at, {})
            timings[result.name, better] = result.value
    return [
        {
            key: [timings.get(key) for timings in suite.values()]
            for key in dict.fromkeys(key for timings in suite.values() for key in timings)
        }
        for suite in entries.values()
    ]


def track_of(values: Sequence[float | None], better: str = "lower") -> MetricValues:
    *earlier, base, head = values
    return MetricValues(
        Estimate(base), Estimate(head), better, earlier[-HISTORY_WINDOW:], cohort="suite"
    )


def fails(tracks: list[MetricValues]) -> bool:
    judgements, shifts = judge(tracks)
    return any(outcome.verdict is Verdict.REGRESSED for outcome in (*judgements, *shifts))


def slowed(track: MetricValues) -> MetricValues:
    factor = SLOWDOWN if track.better == "lower" else 1 / SLOWDOWN
    return evolve(track, head=Estimate(track.head.value * factor))


def worsening(track: MetricValues) -> float:
    ratio = track.head.value / track.base.value
    return ratio if track.better == "lower" else 1 / ratio


def steps(suite: Suite) -> Iterator[tuple[list[MetricValues], list[int]]]:
    """Each revision against the one before, and which timings have enough history to count."""
    for end in range(2, len(next(iter(suite.values()))) + 1):
        pasts = [(key, v[:end]) for key, v in suite.items() if v[end - 1] and v[end - 2]]
        counted = [
            at for at, (_, past) in enumerate(pasts) if sum(map(bool, past[:-1])) >= LEAST_EARLIER
        ]
        if counted:
            yield [track_of(past, better) for (_, better), past in pasts], counted


def replay(suites: list[Suite]) -> Counter[str]:
    tally: Counter[str] = Counter()
    for tracks, counted in (step for suite in suites for step in steps(suite)):
        judgements, _ = judge(tracks)
        tally.update(revisions=1, failed=fails(tracks), all_slowed=fails([*map(slowed, tracks)]))
        for at in counted:
            one_slowed = [*tracks[:at], slowed(tracks[at]), *tracks[at + 1 :]]
            tally.update(
                steps=1,
                alarms=judgements[at].verdict is Verdict.REGRESSED,
                caught=judge(one_slowed)[0][at].verdict is Verdict.REGRESSED,
                flat_alarms=worsening(tracks[at]) > 1.05,
                twice_caught=worsening(one_slowed[at]) > 2,
            )
    return tally


def report_replay(label: str, tally: Counter[str]) -> None:
    step, revision = 1 / tally["steps"], 1 / tally["revisions"]
    print(f"{label}: {tally['steps']:,} steps in {tally['revisions']} comparisons")
    print(f"  regressed on real steps      {tally['alarms'] * step:6.1%}", end="")
    print(f"  (a flat 5% gate: {tally['flat_alarms'] * step:.1%})")
    print(f"  caught one 1.5× slower       {tally['caught'] * step:6.1%}", end="")
    print(f"  (a 2× gate: {tally['twice_caught'] * step:.1%})")
    print(f"  real comparisons that fail   {tally['failed'] * revision:6.1%}")
    print(f"  caught all 1.5× slower       {tally['all_slowed'] * revision:6.1%}")


def residuals(suites: list[Suite]) -> list[list[float]]:
    """For each long series, every value's distance from the median of its neighbours."""
    found = []
    for values in (series for suite in suites for series in suite.values()):
        logs = [math.log(value) for value in values if value]
        if len(logs) > 2 * LEAST_EARLIER:
            around = (logs[max(at - 4, 0) : at] + logs[at + 1 : at + 5] for at in range(len(logs)))
            found.append([log - median(near) for log, near in zip(logs, around, strict=True)])
    return found


def simulate(
    noises: list[Callable[[], float]], earlier: int, trials: int, rng: random.Random
) -> tuple[float, float, float]:
    """How often an unchanged suite passes, how often a slowdown in it is caught, and the factor
    that a slowdown of its median benchmark needs."""
    passed = caught = 0
    factors = []
    for _ in range(trials):
        hosts = [rng.gauss(0, 0.03) for _ in range(earlier + 1)]
        tracks = [
            track_of([math.exp(host + noise()) for host in hosts])
            for noise in rng.choices(noises, k=SUITE_SIZE)
        ]
        passed += not fails(tracks)
        judgements, _ = judge([*map(slowed, tracks[:10]), *tracks[10:]])
        caught += sum(judgement.verdict is Verdict.REGRESSED for judgement in judgements[:10])
        factors.append(1 + median(judgement.noise for judgement in judgements))
    return passed / trials, caught / trials / 10, median(factors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", nargs="+", type=Path, metavar="DATA_JS")
    parser.add_argument("--trials", type=int, default=200, help="for each simulated suite")
    arguments = parser.parse_args()
    suites: list[Suite] = []
    total: Counter[str] = Counter()
    for path in arguments.histories:
        own = read_suites(path)
        tally = replay(own)
        report_replay(path.name, tally)
        suites += own
        total += tally
    report_replay("together", total)

    rng = random.Random(1)
    real = residuals(suites)
    models = {
        "5% log-normal": [partial(rng.gauss, 0, 0.05)],
        "fitted log-normal": [partial(rng.gauss, 0, step_noise(own)) for own in real],
        "resampled": [partial(rng.choice, own) for own in real],
    }
    for model, noises in models.items() if arguments.trials else ():
        for earlier in (LEAST_EARLIER, HISTORY_WINDOW):
            passed, caught, factor = simulate(noises, earlier, arguments.trials, rng)
            print(
                f"{SUITE_SIZE:,} unchanged benchmarks, {model} noise, {earlier} earlier results: "
                f"{passed:.1%} pass; {caught:.1%} of 1.5× slowdowns caught; "
                f"the median benchmark needs {factor:.2f}×"
            )


if __name__ == "__main__":
    main()
