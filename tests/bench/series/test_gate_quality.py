"""The goals that `benchmarks/gate_quality.py` measures."""

import random
from functools import partial

import pytest

from benchmarks.gate_quality import SUITE_SIZE, read_suites, replay, simulate


@pytest.mark.slow
def test_on_real_histories_spikes_rarely_fail_and_slowdowns_are_caught(results, shared_data):
    paths = [*results.glob("gab-datajs/*.js"), *shared_data.glob("*histories/*.js")]
    tally = replay([suite for path in sorted(paths) for suite in read_suites(path)])
    assert tally["comparisons"] > 1400
    assert tally["spikes"] / tally["comparisons"] <= 0.03
    assert tally["caught"] / tally["slowed"] >= 0.85
    assert tally["passing"] / tally["comparisons"] <= 0.03
    assert tally["found 1.2"] / tally["stepped"] >= 0.7
    assert tally["found 1.5"] / tally["stepped"] >= 0.9


@pytest.mark.slow
def test_a_large_unchanged_suite_passes_and_a_slowdown_in_it_is_caught():
    rng = random.Random(1)
    tally = simulate([partial(rng.gauss, 0, 0.05)], earlier=8, trials=20, rng=rng)
    assert tally["failed_at_once"] <= 1
    assert tally["caught_at_once"] / tally["slowed"] >= 0.85
    assert tally["most suspects"] <= SUITE_SIZE / 10
    assert tally["failed"] <= 1
    assert tally["caught"] / tally["slowed"] >= 0.95
