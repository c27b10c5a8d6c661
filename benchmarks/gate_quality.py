"""Measures the regression gate on real histories and on simulated suites.

    python benchmarks/gate_quality.py DATA_JS...

Each argument is a `data.js` of github-action-benchmark. The figures are in spec/comparison.md.
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from attrs import evolve

from kstore import Store
from kstore.bench.noise import step_noise
from kstore.bench.series.departures import lasting_rises
from kstore.bench.series.lasting import LEAST_LASTING
from kstore.bench.series.verdicts import HISTORY_WINDOW, Estimate, MetricValues, Verdict, judge

LEAST_EARLIER = 8
SLOWDOWN, SMALL_SLOWDOWN = 1.5, 1.2
MOST_SLOWED = 4
LATER = 3
SUITE_SIZE = 1420

Series = list[float | None]
Suite = dict[tuple[str, str], Series]
"""The timings of one suite by name and direction, each with a value or a gap for every entry."""


def read_suites(path: Path) -> list[Suite]:
    """Imports a history, and reads its timings from the series table."""
    with Store.memory() as store, TemporaryDirectory() as nowhere:
        store.import_results(path, checkout=nowhere)
        timings = [series for series in store.history(checkout=nowhere) if series.is_timing]
    suites = []
    for name in dict.fromkeys(series.suite for series in timings):
        own = [series for series in timings if series.suite == name]
        points = sorted((point for series in own for point in series.points), key=lambda p: p.time)
        revisions = dict.fromkeys(point.revision for point in points)
        suite = {}
        for series in own:
            values = {point.revision: point.value for point in series.points}
            suite[f"{series.label}:{series.metric}", series.better] = [*map(values.get, revisions)]
        suites.append(suite)
    return suites


def values_of(values: Sequence[float | None], better: str = "lower") -> MetricValues:
    *earlier, base, head = values
    return MetricValues(
        Estimate(base), Estimate(head), better, earlier[-HISTORY_WINDOW:], cohort="suite"
    )


def fails(metrics: list[MetricValues]) -> bool:
    judgements, shifts = judge(metrics)
    return any(outcome.verdict is Verdict.REGRESSED for outcome in (*judgements, *shifts))


def slowed(metric: MetricValues) -> MetricValues:
    factor = SLOWDOWN if metric.better == "lower" else 1 / SLOWDOWN
    return evolve(metric, head=Estimate(metric.head.value * factor))


def is_gone(metric: MetricValues, later: Series) -> bool:
    """Tells whether one of the next three values is back nearer to the base than to the head."""
    base, head = math.log(metric.base.value), math.log(metric.head.value)
    return any(abs(math.log(v) - base) < abs(math.log(v) - head) for v in filter(None, later))


def replay(suites: list[Suite]) -> Counter[str]:
    """Judges each revision against the one before, as it was and with some timings slowed."""
    tally: Counter[str] = Counter()
    rng = random.Random(1)
    for suite, end in ((s, end) for s in suites for end in range(2, max(map(len, s.values())) + 1)):
        own = [(better, v) for (_, better), v in suite.items() if v[end - 1] and v[end - 2]]
        known = [
            at for at, (_, v) in enumerate(own) if sum(map(bool, v[: end - 1])) >= LEAST_EARLIER
        ]
        if known:
            chosen = rng.sample(known, min(len(known), MOST_SLOWED))
            # A few slowed timings do not show in a large suite's host, so they can share a trial.
            trials = [chosen] if len(own) >= 100 else [[at] for at in chosen]
            metrics = [values_of(values[:end], better) for better, values in own]
            later = [values[end : end + LATER] for _, values in own]
            tally.update(comparisons=1, slowed=len(chosen))
            tally += replay_at_once(metrics, later, trials)
            tally += replay_lasting(metrics, later, trials)
    return tally


def replay_at_once(
    metrics: list[MetricValues], later: list[Series], trials: list[list[int]]
) -> Counter[str]:
    gone = [*map(is_gone, metrics, later)]
    judgements, shifts = judge(metrics)
    alarms = [gone[at] for at, j in enumerate(judgements) if j.verdict is Verdict.REGRESSED]
    alarms += [2 * sum(gone) > len(gone) for s in shifts if s.verdict is Verdict.REGRESSED]
    tally = Counter(failed=int(bool(alarms)), spikes=int(any(alarms)))
    tally.update(all_slowed=fails([*map(slowed, metrics)]))
    tally.update(timings=len(metrics), suspects=sum(j.suspect for j in judgements))
    for trial in trials:
        found, _ = judge([slowed(m) if at in trial else m for at, m in enumerate(metrics)])
        tally.update(caught=sum(found[at].verdict is Verdict.REGRESSED for at in trial))
        tally.update(suspected=sum(found[at].suspect for at in trial))
    return tally


def replay_lasting(
    metrics: list[MetricValues], later: list[Series], trials: list[list[int]]
) -> Counter[str]:
    """Counts an added step as found only if the range that is reported has its revision."""

    def costs(metric: MetricValues, values: Sequence[float | None]) -> Series:
        sign = 1 if metric.better == "lower" else -1
        return [sign * math.log(value) if value else None for value in values]

    suite = [costs(m, [*m.earlier, m.base.value, m.head.value]) for m in metrics]
    least, step = [math.log1p(LEAST_LASTING)] * len(suite), len(suite[0]) - LATER
    passing = [
        median(following) < (rise.before + rise.after) / 2
        for rise, metric, values in zip(lasting_rises(suite, least), metrics, later, strict=True)
        if rise and (following := [cost for cost in costs(metric, values) if cost is not None])
    ]
    tally = Counter(passing=int(any(passing)))
    for trial, factor in product(trials, (SMALL_SLOWDOWN, SLOWDOWN)):
        changed = [*suite]
        for at in trial:
            raised = (None if c is None else c + math.log(factor) for c in suite[at][step:])
            changed[at] = [*suite[at][:step], *raised]
        rises = filter(None, map(lasting_rises(changed, least).__getitem__, trial))
        tally[f"found {factor}"] += sum(rise.previous < step <= rise.reached for rise in rises)
    return tally


def report_replay(label: str, tally: Counter[str]) -> None:
    shares = [
        *(tally[name] / tally["comparisons"] for name in ("failed", "spikes")),
        tally["caught"] / tally["slowed"],
        tally["all_slowed"] / tally["comparisons"],
        tally["suspects"] / tally["timings"],
        tally["suspected"] / tally["slowed"],
        tally["passing"] / tally["comparisons"],
        *(tally[f"found {factor}"] / tally["slowed"] for factor in (SMALL_SLOWDOWN, SLOWDOWN)),
    ]
    print(f"| {label} | {tally['comparisons']:,} |", *(f"{share:.1%} |" for share in shares))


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
        metrics = [
            values_of([math.exp(host + noise()) for host in hosts])
            for noise in rng.choices(noises, k=SUITE_SIZE)
        ]
        passed += not fails(metrics)
        judgements, _ = judge([*map(slowed, metrics[:10]), *metrics[10:]])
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
