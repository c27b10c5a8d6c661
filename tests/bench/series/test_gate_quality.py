"""The goals that `benchmarks/gate_quality.py` measures."""

import random
from functools import partial

import pytest

from benchmarks.gate_quality import read_suites, replay, simulate


@pytest.mark.slow
def test_on_real_histories_spikes_rarely_fail_and_slowdowns_are_caught(results, shared_data):
    paths = [results / "gab-datajs" / f"{name}.data.js" for name in ("gab-2021", "ndnd-go")]
    paths += sorted(shared_data.glob("histories/*.js"))
    tally = replay([suite for path in paths for suite in read_suites(path)])
    assert tally["comparisons"] > 1200
    assert tally["spikes"] / tally["comparisons"] <= 0.03
    assert tally["caught"] / tally["slowed"] >= 0.85


@pytest.mark.slow
def test_a_large_unchanged_suite_passes_and_a_slowdown_in_it_is_caught():
    rng = random.Random(1)
    passed, caught, _ = simulate([partial(rng.gauss, 0, 0.05)], earlier=8, trials=20, rng=rng)
    assert passed >= 0.95
    assert caught >= 0.85
