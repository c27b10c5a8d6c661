import random

import pytest

from kstore import InputError, Store, manifest_digest
from tests.support import manifests as make
from tests.support.manifests import run
from tests.support.serving import serving_run


def _ranks(store, *runs):
    store.add(runs)
    board = store.rank(manifest_digest(runs[0]))
    # Listings apply the rules in SQL, and a whole leaderboard in Python. The two must never part.
    assert {row.digest: row for row in store.log()}.items() >= {
        row.digest: row for row in board
    }.items()
    return [(row.name, row.rank) for row in board]


def _measured(name, value, metric, unit, **spec):
    return run(
        name,
        None,
        measurements=[{"metric": metric, "unit": unit, "statistic": "mean", "value": value}],
        **spec,
    )


def test_ranks_are_dense_and_a_tie_puts_the_newer_first(store):
    assert _ranks(store, run("old", 10), run("new", 10, day=2), run("slow", 11)) == [
        ("new", 1),
        ("old", 1),
        ("slow", 2),
    ]


def test_intervals_tie_only_if_each_overlaps_all_before_it(store):
    chain = (
        run("a", 10, interval=[8, 12], day=3),
        run("b", 13, interval=[11, 15], day=2),
        run("c", 16, interval=[14, 18]),
    )
    assert _ranks(store, *chain, run("no-interval", 17)) == [
        ("a", 1),
        ("b", 1),
        ("c", 2),
        ("no-interval", 3),
    ]


def test_the_interval_of_a_source_native_run_ties_nothing(store):
    native = {"sourceNative": {"source": "x"}}
    overlapping = run("a", 10, interval=[8, 12], **native), run("b", 11, interval=[9, 13], **native)
    assert _ranks(store, *overlapping) == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    ("metric", "unit", "ranks"),
    [
        ("score", "s", [("small", 1), ("large", 2)]),
        ("memory", "bytes", [("small", 1), ("large", 2)]),
        ("error_rate", "ratio", [("small", 1), ("large", 2)]),
        ("decode", "tokens_s", [("large", 1), ("small", 2)]),
        ("speedup", "ratio", [("large", 1), ("small", 2)]),
        ("score", "points", [("large", None), ("small", None)]),
    ],
)
def test_direction_follows_metric_and_unit_and_is_never_guessed(store, metric, unit, ranks):
    assert (
        _ranks(
            store, _measured("small", 1, metric, unit), _measured("large", 2, metric, unit, day=2)
        )
        == ranks
    )


@pytest.mark.parametrize(
    ("metric", "unit", "value", "is_possible"),
    [
        ("latency", "ms", 0, False),
        ("cpu_time", "ns", 0, False),
        ("duration", "seconds", 1e-13, False),
        ("duration", "seconds", 1e-11, True),
        ("build_time", "min", -1, False),
        ("system_time", "ns", 0, True),
        ("gc_pause", "ms", 0, True),
        ("gc_pause", "ms", -1, False),
        ("memory", "bytes", 0, True),
    ],
)
def test_an_impossible_time_does_not_rank_whatever_its_metric(
    store, metric, unit, value, is_possible
):
    runs = _measured("real", 5, metric, unit), _measured("least", value, metric, unit, day=2)
    expected = [("least", 1), ("real", 2)] if is_possible else [("real", 1), ("least", None)]
    assert _ranks(store, *runs) == expected
    assert store.show("least").ineligible == (() if is_possible else ("IMPOSSIBLE_TIME",))
    assert store.rank("real", limit=1)[0].name == store.log(records=True)[0].name == expected[0][0]


def test_a_named_workload_states_its_direction(store):
    named = make.manifest("NamedWorkload", "uptime", suite="s", name="uptime", better="higher")
    store.add(named)
    spec = {"workloadDigest": manifest_digest(named)}
    assert _ranks(store, run("short", 1, **spec), run("long", 2, **spec)) == [
        ("long", 1),
        ("short", 2),
    ]


def test_ineligible_runs_are_listed_with_their_reasons(store):
    store.add(make.setup())
    wrong = run("wrong", 1, day=2, implementationDigest=manifest_digest(make.protocol()))
    _ranks(store, run("fine", 9), run("crashed", None, status="runtime_error", day=3), wrong)
    assert [(row.name, row.ineligible) for row in store.rank("fine")] == [
        ("fine", ()),
        ("crashed", ("STATUS_RUNTIME_ERROR", "MISSING_PRIMARY_METRIC")),
        ("wrong", ("WRONG_REFERENCE_KIND",)),
    ]


def test_the_mean_is_primary_only_when_it_is_the_statistic(store):
    def timed(name, statistic, **latency):
        return run(name, timing={"primaryStatistic": statistic, "latencyNs": latency})

    store.add(
        timed("a", "mean", mean=1, median=2),
        timed("b", "p95", mean=1, median=2),
        timed("c", "median", mean=3),
    )
    assert {row.name: (row.value, row.rank) for row in store.log()} == {
        "a": (1, 1),
        "b": (2, 1),
        "c": (3, 1),
    }


def test_records_follow_instants_and_need_a_strictly_better_value(store):
    store.add(
        run("first", 10, observedAt="2026-01-01T00:00Z"),
        run("equal", 10, observedAt="2026-01-01T00:00:00.5Z"),
        run("same-instant-worse", 9, observedAt="2026-01-01T00:00:01Z"),
        run("same-instant-better", 8, observedAt="2026-01-01T00:00:01.000Z"),
        run("failed", 1, day=2, status="timeout"),
    )
    assert [row.name for row in store.log(records=True)] == ["same-instant-better", "first"]


@pytest.mark.parametrize("seed", range(8))
def test_the_top_of_a_leaderboard_is_the_start_of_the_whole(seed):
    chance, runs = random.Random(seed), []
    better = ("lower", "higher")[seed % 2]
    named = make.manifest("NamedWorkload", "named", name="named", better=better)
    for number in range(300):
        value, width = chance.randint(100, 100 + 40 ** (1 + seed % 3)), chance.randint(0, 30)
        spec = {"workloadDigest": manifest_digest(named), "day": chance.randint(1, 28)}
        spec["interval"] = [value - width, value + width] if number % 50 else None
        spec["status"] = "passed" if number % 7 else "timeout"
        if seed >= 6 and number % 100 == 1:
            spec["sourceNative"] = {"source": "x"}
        runs.append(run(f"run-{number}", value, **spec))
    with Store.memory() as store:
        store.add(named, runs)
        whole = store.rank("named")
        for limit in (0, 1, 20, 33, 250, 280, 400):
            assert store.rank("named", limit=limit) == whole[:limit]


def test_the_leader_shows_its_margin(cli, store):
    store.add(run("fast", 100), run("slow", 125))
    assert (store.show("fast").lead, store.show("slow").lead) == (1.25, None)
    assert "1.25× better than the runner-up's 125 ns" in cli("show", "fast").stdout


def test_a_group_gets_its_key_when_its_workload_arrives(store):
    store.add(run())
    (pending,) = store.refs()
    assert pending.name.startswith("groups/pending/")
    store.add(make.workload())
    (ref,) = store.refs()
    assert (ref.name, ref.target) == (f"groups/{store.show('run').comparison_key}", pending.target)
    assert store.rank(ref.name) == store.rank(pending.name) == store.rank("run")
    store.add(run("second", 2))
    assert store.refs()[0].target != ref.target


def _serving(name, throughput, latency, unit="tokens_s"):
    return serving_run(name, {"ttft:p99": (latency, "ms"), "throughput:mean": (throughput, unit)})


def test_a_first_token_in_no_time_does_not_lead_its_metric(store):
    store.add(_serving("real", 10, 5), _serving("silent", 20, 0))
    board = [(row.name, row.rank, row.ineligible) for row in store.rank("real", metric="ttft")]
    assert board == [("real", 1, ()), ("silent", None, ("IMPOSSIBLE_TIME",))]


def test_serving_runs_rank_on_one_metric_and_within_one_unit(store):
    runs = _serving("quick", 10, 5), _serving("wide", 20, 9), _serving("other", 1, 7, "samples_s")
    assert _ranks(store, *runs) == [("other", 1), ("wide", 1), ("quick", 2)]
    assert [row.name for row in store.rank("quick", metric="ttft")] == ["quick", "other", "wide"]
    with pytest.raises(InputError, match="it has throughput:mean, ttft:p99"):
        store.rank("quick", metric="cost")
