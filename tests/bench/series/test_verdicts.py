import json
import random

import pytest

import kstore
from kstore.bench.noise import t_quantile
from kstore.bench.series.verdicts import Estimate, MetricValues, judge
from tests.support.importing import commit, custom, data_js, go


def compared(store, base, head, better=None, **options):
    for revision, output in (("v1", base), ("v2", head)):
        store.import_results(output, revision=revision, testbed="ci", better=better)
    return store.compare("v1", "v2", **options)


def verdicts(comparison):
    return {(row.benchmark, row.unit): row.verdict for row in comparison.rows}


def after_history(store, noise, *factors, size=1, hosts=0.0, **options):
    """Twelve revisions, then one in which the first benchmarks are slower by `factors`."""
    rng = random.Random(5)

    def entry(slowdowns=()):
        host = rng.lognormvariate(0, hosts)
        times = [100 * host * rng.lognormvariate(0, noise) for _ in range(size)]
        times[: len(slowdowns)] = (100 * factor for factor in slowdowns)
        return [{"name": f"b{n}", "value": time, "unit": "ns"} for n, time in enumerate(times)]

    store.import_results(data_js([*(entry() for _ in range(12)), entry(factors)], "julia"))
    return store.compare(commit(11), commit(12), **options)


def test_zero_is_a_value_on_either_side(store):
    base, head = (
        go(Stays="0 allocs/op", Starts=f"{a} allocs/op", Stops=f"{b} allocs/op")
        for a, b in ((0, 3), (3, 0))
    )
    comparison = compared(store, base, head)
    assert [(row.benchmark, row.ratio, row.verdict) for row in comparison.rows] == [
        ("BenchmarkStarts-4", None, "regressed"),
        ("BenchmarkStops-4", 0, "improved"),
        ("BenchmarkStays-4", 1, "unchanged"),
    ]


def test_units_of_one_kind_compare_and_others_never_merge(store):
    base = custom(time=(990, "ns"), other=(5, "ms"))
    head = custom(time=(1.1, "µs"), other=(5, "MB"))
    comparison = compared(store, base, head, "lower", threshold="5%")
    assert verdicts(comparison) == {
        ("time", "ns"): "regressed",
        ("other", "ns"): "removed",
        ("other", "bytes"): "added",
    }
    assert comparison.rows[0].ratio == 1100 / 990


def test_where_higher_is_better_half_the_rate_is_twice_as_slow(store):
    base, head = (
        go(A="100 MB/s", B="100 MB/s", C="100 MB/s"),
        go(A="50 MB/s", B="200 MB/s", C="60 MB/s"),
    )
    comparison = compared(store, base, head, threshold="100%")
    assert [(row.ratio, row.verdict) for row in comparison.rows] == [
        (0.5, "regressed"),
        (2, "improved"),
        (0.6, "unchanged"),
    ]
    assert comparison.geomean == pytest.approx((1 / 0.6) ** (1 / 3))


def test_added_removed_failed_and_repaired(store):
    base = go(Same=1, Gone=1, **{"Breaks/size-10": 1}) + b"\n--- FAIL: BenchmarkRepaired"
    head = go(Same=1, New=1, Repaired=1) + b"\n--- FAIL: BenchmarkBreaks/size-10"
    comparison = compared(store, base, head)
    assert verdicts(comparison) == {
        ("BenchmarkBreaks/size-10-4", "ns"): "failed",
        ("BenchmarkGone-4", "ns"): "removed",
        ("BenchmarkNew-4", "ns"): "added",
        ("BenchmarkRepaired-4", "ns"): "added",
        ("BenchmarkSame-4", "ns"): "unchanged",
    }
    assert (comparison.rows[0].base, comparison.rows[0].head) == (1, None)
    assert comparison.fails()
    assert comparison.fails("removal")


def test_a_benchmark_that_failed_before_is_no_regression(store):
    output = go(A=1) + b"\n--- FAIL: BenchmarkB"
    comparison = compared(store, output, output)
    assert (comparison.fails("regression"), comparison.fails("failure")) == (False, True)


@pytest.mark.parametrize(
    ("head", "threshold", "verdict", "basis"),
    [
        (104, None, "unchanged", "none"),
        (190, None, "inconclusive", "none"),
        (200, None, "regressed", "none"),
        (110, "10%", "regressed", "threshold"),
        (190, 1.0, "unchanged", "threshold"),
    ],
)
def test_without_evidence_of_noise_only_a_threshold_or_a_doubling_decides(
    store, head, threshold, verdict, basis
):
    (row,) = compared(store, go(A=100), go(A=head), threshold=threshold).rows
    assert (row.verdict, row.basis) == (verdict, basis)


@pytest.mark.parametrize(
    ("head", "verdict"),
    [
        ([130, 130.1, 129.9, 130], "regressed"),
        ([107, 107.1, 106.9, 107], "inconclusive"),
        ([70, 190, 100, 160], "inconclusive"),
    ],
    ids=["clear", "within what two processes differ by", "scattered"],
)
def test_samples_are_evidence_but_understate_noise(store, head, verdict):
    (row,) = compared(store, go(A=[100, 100.1, 99.9, 100]), go(A=head)).rows
    assert (row.verdict, row.basis) == (verdict, "samples")


@pytest.mark.parametrize(
    ("noise", "verdict"), [(0.01, "regressed"), (0.08, "inconclusive"), (0.3, "inconclusive")]
)
def test_one_change_counts_in_a_quiet_history_and_not_in_a_noisy_one(store, noise, verdict):
    (row,) = after_history(store, noise, 1.3).rows
    assert (row.verdict, row.basis) == (verdict, "history")


def test_half_of_a_small_suite_cannot_hide_behind_its_own_scatter(store):
    base, head = (
        go(**{f"B{n}": [time * factor ** (n % 2) for time in (99, 100, 101)] for n in range(10)})
        for factor in (1, 1.8)
    )
    assert compared(store, base, head).counts["regressed"] == 5


def test_a_change_that_history_confirms_must_still_pass_the_threshold(store):
    assert after_history(store, 0.01, 1.3, threshold="50%").rows[0].verdict == "unchanged"


def test_a_suite_that_moves_together_says_so_first(store):
    base, head = (go(**{f"B{n}": time * (n + 1) for n in range(10)}) for time in (100, 130))
    comparison = compared(store, base, head)
    assert "whole suite moved together (10 of 10 timings, 1.30× slower)" in comparison.summary
    assert (comparison.fails("regression"), comparison.fails("shift")) == (False, True)


@pytest.mark.parametrize(("hosts", "fails"), [(0.01, True), (0.3, False)])
def test_a_common_slowdown_is_excused_only_as_far_as_hosts_have_varied(store, hosts, fails):
    comparison = after_history(store, 0.01, *[1.5] * 10, size=10, hosts=hosts)
    assert comparison.fails() == fails
    assert "moved together" in comparison.summary


def test_thresholds_and_directions_go_by_pattern(store):
    base, head = (go(IO=time, CPU=time, Cache=f"{time} hits/op") for time in (100, 120))
    settings = ["5%", "BenchmarkIO*=50%", "Typo*=1%"]
    comparison = compared(store, base, head, threshold=settings)
    assert verdicts(comparison) == {
        ("BenchmarkCPU-4", "ns"): "regressed",
        ("BenchmarkIO-4", "ns"): "unchanged",
        ("BenchmarkCache-4", "hits_per_op"): "inconclusive",
    }
    assert comparison.notes == ("the pattern 'Typo*' matches no benchmark",)
    directed = store.compare("v1", "v2", threshold="5%", better={"*Cache*": "higher"})
    assert verdicts(directed)["BenchmarkCache-4", "hits_per_op"] == "improved"


def test_repeated_runs_of_a_revision_give_their_median(store):
    for time in (100, 500):
        store.import_results(go(A=time), revision="v2", testbed="ci")
    assert compared(store, go(A=100), go(A=101)).rows[0].head == 101


def test_a_retracted_run_does_not_count(store):
    key = kstore.PrivateKey.generate()
    store.trust_root(key.public)
    store.import_results(go(A=900), revision="v2", testbed="ci")
    store.retract(store.query()[0].digest, reason="the host was busy", key=key)
    assert compared(store, go(A=100), go(A=101)).rows[0].head == 101


def test_namesakes_are_labelled_by_what_tells_them_apart(store):
    output = b"pkg: a\n" + go(X=1, Y=1) + b"\npkg: b\n" + go(X=2)
    assert [row.label for row in compared(store, output, output).rows] == [
        "BenchmarkX-4 [package=a]",
        "BenchmarkX-4 [package=b]",
        "BenchmarkY-4",
    ]


@pytest.mark.parametrize(
    ("base", "head", "why"),
    [
        (b"cpu: Old\n" + go(A=1), b"cpu: New\n" + go(A=1), 'hardware.product: "Old" → "New"'),
        (b"pkg: a\n" + go(A=1), b"pkg: b\n" + go(A=1), 'parameters.package: "a" → "b"'),
        (go(A=1), go(A="1 B/op"), "another metric or unit"),
        (go(A=1), go(B=1), "no benchmark has the same name"),
    ],
)
def test_nothing_in_common_is_an_error_that_says_why(store, base, head, why):
    with pytest.raises(kstore.InputError, match=why):
        store.compare(base, head)


def after_values(store, values, unit="B"):
    entries = [[{"name": "size", "value": value, "unit": unit}] for value in values]
    store.import_results(data_js(entries, "customSmallerIsBetter"))
    return store.compare(commit(len(values) - 1)).rows[0]


@pytest.mark.parametrize("shrunk", [1, 2, 6])
def test_a_size_that_has_only_moved_by_lasting_steps_is_exact(store, shrunk):
    row = after_values(store, [214_400] * 4 + [114_400] * shrunk + [214_400])
    assert (row.verdict, row.basis) == ("regressed", "exact")


def test_a_count_that_flickers_is_not_exact(store):
    row = after_values(store, [10, 10, 10, 12, 10, 10, 10, 12, 10, 10, 12], "allocs")
    assert (row.verdict, row.basis) == ("unchanged", "history")


@pytest.mark.parametrize(
    ("scatter", "improved", "verdict"),
    [(0.2, 0, "inconclusive"), (0.01, 0, "regressed"), (0.01, 30, "regressed")],
    ids=["noisy", "quiet", "with real improvements"],
)
def test_without_history_a_large_suites_scatter_is_evidence(scatter, improved, verdict):
    rng = random.Random(1)
    ratios = [2.1, *[0.3] * improved, *(rng.lognormvariate(0, scatter) for _ in range(1000))]
    judgements, _ = judge([MetricValues(Estimate(1), Estimate(r), cohort="a") for r in ratios])
    assert judgements[0].verdict == verdict


def test_the_noise_that_is_shown_explains_the_verdict():
    rng, seen = random.Random(2), set()
    for _ in range(300):
        hosts = [rng.lognormvariate(0, 0.15) for _ in range(12)]
        suite = [[host * rng.lognormvariate(0, 0.02) for host in hosts] for _ in range(4)]
        suite[0][-1] *= rng.lognormvariate(0, 0.3)
        better = rng.choice(["lower", "higher"])
        metrics = [
            MetricValues(Estimate(base), Estimate(head), better, earlier, cohort="a")
            for *earlier, base, head in suite
        ]
        for values, judgement in zip(suite, judge(metrics)[0], strict=True):
            seen.add(judgement.verdict)
            if judgement.verdict != "unchanged":
                is_beyond_noise = abs(values[-1] / values[-2] - 1) > judgement.noise
                assert is_beyond_noise == (judgement.verdict != "inconclusive")
    assert seen == {"regressed", "improved", "inconclusive", "unchanged"}


@pytest.mark.parametrize("job", ["suite", "testbed"])
def test_a_job_does_not_report_other_jobs_benchmarks_as_removed(store, job):
    store.import_results(go(A=1, Gone=1), revision="v1", **{job: "ours"})
    store.import_results(go(B=1), revision="v1", **{job: "theirs"})
    store.import_results(go(A=1), revision="v2", **{job: "ours"})
    comparison = store.compare("v1", "v2")
    assert [row.benchmark for row in comparison.rows if row.verdict == "removed"] == [
        "BenchmarkGone-4"
    ]
    assert "theirs" in comparison.notes[0]


@pytest.mark.parametrize(
    ("tail", "degrees", "t"), [(1e-5, 2.5, 87.643), (0.025, 1, 12.706), (0.025, 10, 2.2281)]
)
def test_students_t_takes_fractional_degrees_of_freedom(tail, degrees, t):
    assert t_quantile(tail, degrees) == pytest.approx(t, rel=1e-4)


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        (100, 0, "inconclusive"),
        (100, "0.0000004", "inconclusive"),
        (0, 0, "unchanged"),
        (0, 100, "regressed"),
    ],
)
def test_a_time_that_no_timer_gives_is_no_improvement(store, base, head, verdict):
    (row,) = store.compare(go(A=f"{base} ns/op"), go(A=f"{head} ns/op")).rows
    assert row.verdict == verdict


def test_two_files_of_unlike_runtimes_get_no_verdict(store, shared_data):
    files = (shared_data / "misreads" / f"runtime-{side}.json" for side in ("base", "head"))
    comparison = store.compare(*files, testbed="ci")
    assert [row.verdict for row in comparison.rows] == ["inconclusive"]
    assert "the base ran on Python 3.11 and the head on Python 3.14" in comparison.notes[0]


def _dotnet(time, runtime=".NET 8.0.1 (8.0.123)", processor="EPYC"):
    host = {"RuntimeVersion": runtime, "ProcessorName": processor}
    row = {"FullName": "A.B", "Statistics": {"Mean": time}}
    row["Memory"] = {"BytesAllocatedPerOperation": time}
    return json.dumps({"HostEnvironmentInfo": host, "Benchmarks": [row]}).encode()


@pytest.mark.parametrize(
    ("head", "time", "size"),
    [
        ({"runtime": ".NET 8.0.7 (8.0.724)"}, "regressed", "regressed"),
        ({"runtime": ".NET 9.0.0 (9.0.24)"}, "inconclusive", "inconclusive"),
        ({"processor": "Xeon"}, "inconclusive", "regressed"),
    ],
)
def test_a_processor_bears_on_times_and_a_runtime_on_sizes_too(store, head, time, size):
    found = verdicts(compared(store, _dotnet(100), _dotnet(300, **head)))
    assert found == {("A.B", "ns"): time, ("A.B", "bytes"): size}


def test_what_lasted_is_of_the_heads_past_whichever_base_is_named(store):
    after_values(store, [100] * 8 + [108] * 3)
    for base in (None, commit(0), commit(10)):
        (found,) = store.compare(base, commit(10)).lasting
        assert (found.first, found.last, found.ratio) == (commit(8), commit(8), pytest.approx(1.08))
    assert store.compare(commit(10), commit(9)).lasting == ()


def test_a_few_timings_are_the_suspects_for_a_suite_that_slowed_together(store):
    comparison = after_history(store, 0.01, *[1.3] * 60, size=60, hosts=0.3)
    assert comparison.fails("shift")
    assert 10 <= sum(row.suspect for row in comparison.rows) <= 15


@pytest.mark.parametrize(("better", "step"), [("lower", 9), ("higher", 1 / 9)])
def test_a_step_that_the_head_repeats_is_not_shown_as_noise(better, step):
    earlier = [100, 101, 99, 100, 101, 100]
    sides = Estimate(100 * step), Estimate(100.2 * step)
    (found,), _ = judge([MetricValues(*sides, better, earlier, cohort="host")])
    assert (found.verdict, found.level) == ("unchanged", None)
    assert 0.01 < found.noise < 0.15
