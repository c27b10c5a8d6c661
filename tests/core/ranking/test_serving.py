"""Bounds on serving runs, and the Pareto frontier."""

import random

import pytest

from kstore import InputError
from tests.support import manifests as make
from tests.support.serving import serving_run, serving_workload


@pytest.fixture
def served(store):
    workload = serving_workload(("ttft_ms:p99", "<=", 900, "ms"), ("tpot_ms:p99", "<=", 0.04, "s"))
    for name, rate, wait in (
        ("quick", 10, (0.3, "s")),
        ("even", 20, (500, "ms")),
        ("wide", 30, (800, "ms")),
    ):
        metrics = {"throughput:mean": (rate, "tokens_s"), "ttft_ms:p99": wait}
        store.add(workload, serving_run(name, metrics, workload))
    return store


@pytest.mark.parametrize(
    ("where", "within", "reason"),
    [
        (["ttft_ms:p99<=500"], ["even", "quick"], "OUTSIDE_BOUND:ttft_ms:p99"),
        (["ttft_ms < 0.5 s"], ["quick"], "OUTSIDE_BOUND:ttft_ms:p99"),
        (["ttft_ms<=900", "throughput>=20"], ["wide", "even"], "OUTSIDE_BOUND:throughput:mean"),
        (["tpot_ms:p99<=40"], ["wide", "even", "quick"], None),
        (["tpot_ms:p99<40"], [], "METRIC_NOT_REPORTED:tpot_ms:p99"),
        (["tpot_ms:p99>=1"], [], "METRIC_NOT_REPORTED:tpot_ms:p99"),
        (["ttft_ms:p50<=900"], [], "METRIC_NOT_REPORTED:ttft_ms:p50"),
    ],
)
def test_a_bound_is_met_by_a_value_or_else_by_the_workloads_limit(served, where, within, reason):
    rows = served.rank("quick", where=where)
    assert [(row.name, row.rank) for row in rows if row.rank] == [
        (name, rank) for rank, name in enumerate(within, 1)
    ]
    assert [row.ineligible for row in rows if not row.rank] == [(reason,)] * (3 - len(within))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("ttft_ms", "is not a bound"),
        ("throughput<5ms", "is in tokens_s"),
        ("x<=nan", "not a bound"),
    ],
)
def test_a_bad_bound_is_refused(served, where, message):
    with pytest.raises(InputError, match=message):
        served.rank("quick", where=where)


def test_a_bound_on_a_kernels_group_is_refused(store):
    store.add(make.run())
    with pytest.raises(InputError, match="serving groups"):
        store.rank("run", pareto=True)


def test_the_leaderboard_shows_every_metric(cli, served):
    header, first = cli("rank", "quick", "--where", "ttft_ms<=500").stdout.splitlines()[2:4]
    assert "ttft_ms:p99" in header
    assert first.split()[:6] == ["1", "20", "tokens/s", "1.00×", "500", "ms"]


@pytest.mark.parametrize("seed", range(4))
def test_the_pareto_set_equals_a_brute_force_one(store, seed):
    chance = random.Random(seed)
    points = {f"run-{n}": [chance.randint(1, 4 + 9 * seed) for _ in range(3)] for n in range(60)}
    for_store = [
        serving_run(
            name,
            {
                "throughput:mean": (100 - loss, "tokens_s"),
                "ttft_ms:p99": chance.choice([(first * 100, "ms"), (first / 10, "s")]),
                "tpot_ms:p99": (each, "ms"),
                "requests:total": (chance.random(), "count"),
            },
        )
        for name, (loss, first, each) in points.items()
    ]
    unbeatable = {"throughput:mean": (999, "tokens_s"), "requests:total": (1, "count")}
    unbeatable |= {"ttft_ms:p99": (0, "ms"), "tpot_ms:p99": (0, "ms")}
    store.add(for_store, serving_run("invalid", unbeatable, status="invalid"))

    def frontier(among):
        def beats(a, b):
            return a != b and all(x <= y for x, y in zip(a, b, strict=True))

        return {name for name, p in among.items() if not any(beats(q, p) for q in among.values())}

    assert {row.name for row in store.rank("run-0", pareto=True)} == frontier(points)
    within = {name: point for name, point in points.items() if point[2] >= 3}
    rows = store.rank("run-0", pareto=True, where="tpot_ms>=3")
    assert {row.name for row in rows} == frontier(within)
