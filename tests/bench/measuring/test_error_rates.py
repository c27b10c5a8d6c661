"""Seeded noise goes through the code that orders the rounds, stops them and judges them."""

import math
import random
from statistics import fmean

import pytest

from benchmarks.bench_quality import Slowdown, decide
from kstore.bench.measuring.rounds import early_look_risk, paired_changes

_TOGETHER = (0.044, 0.007, 0.015, 0.02, 0.03, 0.047)
_IN_TURN = (0.2, 0.03, 0.1, 0.15, 0.21, 0.27)


def _host(rng, deviations, factor=1.0, bursts=0.0):
    """Rounds in which the first benchmark is slower by `factor`, and bursts slow some runs."""

    def time(deviation):
        burst = 1 + 10 * deviation * rng.random() if rng.random() < bursts else 1
        return math.exp(rng.gauss(0, deviation / math.sqrt(2))) * burst

    return lambda head_first: [
        (time(d), time(d) * (1 if n else factor)) for n, d in enumerate(deviations)
    ]


def _outcomes(make_host, trials, threshold="5%", most=20, suite=6):
    rng, thresholds = random.Random(1), [Slowdown(1, threshold)] * suite
    return [decide(make_host(rng), thresholds, rng, most) for _ in range(trials)]


def _failing(outcomes):
    return fmean(any(regressed) for regressed, _ in outcomes)


@pytest.mark.parametrize(
    ("deviations", "threshold"), [(_TOGETHER, "2%"), (_IN_TURN, "5%")], ids=["together", "in turn"]
)
def test_few_unchanged_suites_fail(deviations, threshold):
    assert _failing(_outcomes(lambda rng: _host(rng, deviations, 1, 0.05), 400, threshold)) <= 0.02


@pytest.mark.parametrize(
    ("deviations", "factor", "threshold", "share"),
    [(_TOGETHER, 1.1, "5%", 0.95), (_TOGETHER, 1.05, "2%", 0.8), (_IN_TURN, 1.5, "5%", 0.95)],
)
def test_slowdowns_of_a_noisy_benchmark_are_caught(deviations, factor, threshold, share):
    outcomes = _outcomes(lambda rng: _host(rng, deviations, factor, 0.02), 150, threshold)
    assert fmean(regressed[0] for regressed, _ in outcomes) >= share


def test_looking_early_and_often_does_not_raise_false_alarms():
    """With one benchmark and no threshold, any look that errs stops the rounds with an alarm."""
    outcomes = _outcomes(lambda rng: _host(rng, [0.2]), 600, "0%", most=50, suite=1)
    assert _failing(outcomes) <= 0.02
    assert sum(filter(None, map(early_look_risk, range(5000)))) < 0.003


def test_a_clear_answer_stops_the_rounds_early():
    outcomes = _outcomes(lambda rng: _host(rng, [0.005] * 6, 1.5), 20, most=None)
    assert {tuple(regressed) for regressed, _ in outcomes} == {(True, *[False] * 5)}
    assert max(rounds for _, rounds in outcomes) <= 8


def test_a_change_right_at_the_threshold_still_ends():
    assert max(n for _, n in _outcomes(lambda r: _host(r, [0.02], 1.05), 5, most=999, suite=1)) < 99


def test_a_host_with_two_speeds_fails_few_suites():
    def host(rng):
        def time():
            return rng.choice((1, 1.5)) * rng.gauss(1, 0.002)

        return lambda head_first: [(time(), time()) for _ in range(6)]

    assert _failing(_outcomes(host, 400)) <= 0.02


def test_a_cost_of_going_first_favours_neither_side():
    def host(rng):
        return lambda head_first: [(1.0, 1.3) if head_first else (1.3, 1.0)]

    assert _failing(_outcomes(host, 200, most=7, suite=1)) == 0


def test_the_interval_holds_the_true_ratio():
    rng = random.Random(2)
    draw = _host(rng, [0.1], 1.2)
    changes = (paired_changes([[draw(False)[0] for _ in range(20)]], 0.05)[0] for _ in range(1000))
    assert 0.87 <= fmean(c.ratios[0] <= 1.2 <= c.ratios[1] for c in changes) <= 0.93


def test_outliers_do_not_move_the_ratio():
    (change,) = paired_changes([[(100, 110)] * 17 + [(100, 9000), (100, 700), (800, 110)]], 0.01)
    assert (change.base, change.head, change.ratios) == (100, 110, (1.1, 1.1))


@pytest.mark.parametrize(
    ("pair", "better", "verdict"),
    [
        ((0, 0), "lower", "unchanged"),
        ((0, 1), "lower", "regressed"),
        ((2, 0), "lower", "improved"),
        ((2, 0), "higher", "regressed"),
        ((-100, -101), "lower", "unchanged"),
        ((-1, -5), "higher", "regressed"),
        ((1e-300, 1e300), "lower", "regressed"),
        ((1, 5), "unknown", "inconclusive"),
    ],
)
def test_values_at_and_below_zero_are_judged_too(pair, better, verdict):
    assert paired_changes([[pair] * 3], 0.01)[0].verdict(better, 2.0) == verdict
