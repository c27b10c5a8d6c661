"""Measures the regression gate on real histories and on simulated suites.

    python benchmarks/gate_quality.py DATA_JS... --held-out DATA_JS...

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
from unittest.mock import patch

from attrs import asdict, evolve

from kstore import Comparison, ComparisonRow, Revision, Store, SuiteShift
from kstore.bench.ci import judging
from kstore.bench.ci.job import MOST_ROUNDS
from kstore.bench.formats.results import Origin, Result
from kstore.bench.measuring.rounds import Criteria, PairedRounds
from kstore.bench.series.comparison import assemble
from kstore.bench.series.departures import lasting_rises
from kstore.bench.series.lasting import LEAST_LASTING
from kstore.bench.series.subjects import SubjectSettings
from kstore.bench.series.verdicts import HISTORY_WINDOW, Estimate, MetricValues, Verdict, judge
from kstore.bench.settings import Settings

LEAST_EARLIER = 8
SLOWDOWN, SMALL_SLOWDOWN = 1.5, 1.2
MOST_SLOWED = 4
LATER = 3
SUITE_SIZE, SLOWED_IN_SUITE = 1420, 10
REVISION = Revision(project="simulated", id="0" * 40, time="", runs=0, variants={})
REPLAY_HEADER = (
    "| History | Comparisons | Fail | For a spike | One at 1.5× | All at 1.5× | Suspects "
    "| 1.5× is a suspect | Passing alarms | Lasting 1.2× | Lasting 1.5× | In range |"
)
SIMULATION_HEADER = (
    "| Earlier results | Fail at once | Caught at once | Suspects | At most | Fail | Caught |"
)

Noise = Callable[[], float]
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
    """Adds a step to the last three values of the timings that have no lasting slowdown yet."""

    def costs(metric: MetricValues, values: Sequence[float | None]) -> Series:
        sign = 1 if metric.better == "lower" else -1
        return [sign * math.log(value) if value else None for value in values]

    suite = [costs(m, [*m.earlier, m.base.value, m.head.value]) for m in metrics]
    least, step = [math.log1p(LEAST_LASTING)] * len(suite), len(suite[0]) - LATER
    as_it_was = lasting_rises(suite, least)
    passing = [
        median(following) < (rise.before + rise.after) / 2
        for rise, metric, values in zip(as_it_was, metrics, later, strict=True)
        if rise and (following := [cost for cost in costs(metric, values) if cost is not None])
    ]
    tally = Counter(passing=int(any(passing)))
    trials = [level for trial in trials if (level := [at for at in trial if not as_it_was[at]])]
    tally.update(stepped=sum(map(len, trials)))
    for trial, factor in product(trials, (SMALL_SLOWDOWN, SLOWDOWN)):
        changed = [*suite]
        for at in trial:
            raised = (None if c is None else c + math.log(factor) for c in suite[at][step:])
            changed[at] = [*suite[at][:step], *raised]
        for rise in filter(None, map(lasting_rises(changed, least).__getitem__, trial)):
            tally.update([f"found {factor}", "found"])
            tally.update(located=rise.previous < step <= rise.reached)
    return tally


def report_replay(label: str, tally: Counter[str]) -> None:
    shares = [
        *(tally[name] / tally["comparisons"] for name in ("failed", "spikes")),
        tally["caught"] / tally["slowed"],
        tally["all_slowed"] / tally["comparisons"],
        tally["suspects"] / tally["timings"],
        tally["suspected"] / tally["slowed"],
        tally["passing"] / tally["comparisons"],
        *(tally[f"found {factor}"] / tally["stepped"] for factor in (SMALL_SLOWDOWN, SLOWDOWN)),
        tally["located"] / tally["found"],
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


def simulate(noises: list[Noise], earlier: int, trials: int, rng: random.Random) -> Counter[str]:
    """Runs jobs with a `command` on a large suite, unchanged and with ten benchmarks slowed."""
    tally = Counter(trials=trials, slowed=trials * SLOWED_IN_SUITE)
    for _ in range(trials):
        hosts = [rng.gauss(0, 0.03) for _ in range(earlier + 1)]
        own = rng.choices(noises, k=SUITE_SIZE)
        metrics = [values_of([math.exp(host + noise()) for host in hosts]) for noise in own]
        first = from_history(metrics)
        suspects = sum(row.suspect for row in first.rows)
        tally["most suspects"] = max(tally["most suspects"], suspects)
        tally.update(suspects=suspects, failed_at_once=first.fails())
        tally.update(failed=measured_again(first, own, 0, rng).fails())

        first = from_history([*map(slowed, metrics[:SLOWED_IN_SUITE]), *metrics[SLOWED_IN_SUITE:]])
        second = measured_again(first, own, SLOWED_IN_SUITE, rng)
        for name, found in (("caught_at_once", first), ("caught", second)):
            regressed = (row for row in found.rows if row.verdict is Verdict.REGRESSED)
            tally[name] += sum(int(row.benchmark) < SLOWED_IN_SUITE for row in regressed)
    return tally


def from_history(metrics: list[MetricValues]) -> Comparison:
    """Compares benchmarks that are named by their positions."""
    judgements, shifts = judge(metrics)
    job = {"suite": None, "testbed": "local", "metric": "latency"}
    alike = job | {"parameters": {}, "variant": None, "statistic": None, "unit": "ns"}
    rows = [
        ComparisonRow(
            benchmark=str(at),
            label=str(at),
            better="lower",
            ratio=metric.head.value / metric.base.value,
            **alike,
            **asdict(judgement),
        )
        for at, (metric, judgement) in enumerate(zip(metrics, judgements, strict=True))
    ]
    moved = [SuiteShift(**job, **asdict(s, filter=lambda f, _: f.name != "cohort")) for s in shifts]
    return assemble(REVISION, REVISION, rows, None, shifts=moved)


def measured_again(
    first: Comparison, noises: list[Noise], slow: int, rng: random.Random
) -> Comparison:
    """Takes a job's second step, with draws of noise in place of the command's results.

    Each side of a pair is as noisy as a result on another host, which real pairs seldom are.
    """
    suspects, origin = [int(row.benchmark) for row in first.rows if row.suspect], Origin("any")

    def side(factor: float) -> list[Result]:
        times = {at: 100 * math.exp(noises[at]()) * (factor if at < slow else 1) for at in suspects}
        return [
            Result(str(at), origin, time, "ns", metric="latency", better="lower")
            for at, time in times.items()
        ]

    def bench(*_: object) -> Comparison:
        rounds = PairedRounds(Criteria(SubjectSettings(Settings())))
        rounds.run(lambda _: (side(1), side(SLOWDOWN)), MOST_ROUNDS, rng)
        return assemble(REVISION, REVISION, [judged.row for judged in rounds.judged()], None)

    with patch.object(judging, "bench", bench):
        return judging.remeasured(first, REVISION.id, Settings(), lambda *_: None)


def report_simulation(earlier: int, tally: Counter[str]) -> None:
    shares = [
        tally["failed_at_once"] / tally["trials"],
        tally["caught_at_once"] / tally["slowed"],
        tally["suspects"] / tally["trials"] / SUITE_SIZE,
        tally["most suspects"] / SUITE_SIZE,
        tally["failed"] / tally["trials"],
        tally["caught"] / tally["slowed"],
    ]
    print(f"| {earlier} |", *(f"{share:.1%} |" for share in shares), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", nargs="+", type=Path, metavar="DATA_JS")
    parser.add_argument("--held-out", nargs="+", default=[], type=Path, metavar="DATA_JS")
    parser.add_argument("--trials", type=int, default=100, help="for each simulated suite")
    arguments = parser.parse_args()
    suites: list[Suite] = []
    total: Counter[str] = Counter()
    print(REPLAY_HEADER)
    for label, paths in (
        ("used for tuning", arguments.histories),
        ("held out", arguments.held_out),
    ):
        part: Counter[str] = Counter()
        for path in paths:
            suites += (own := read_suites(path))
            report_replay(path.name, tally := replay(own))
            part += tally
        if paths:
            report_replay(label, part)
        total += part
    report_replay("all", total)

    print(SIMULATION_HEADER)
    for earlier in (LEAST_EARLIER, HISTORY_WINDOW) if arguments.trials else ():
        rng = random.Random(earlier)
        noises = [partial(rng.choice, own) for own in residuals(suites)]
        report_simulation(earlier, simulate(noises, earlier, arguments.trials, rng))


if __name__ == "__main__":
    main()
