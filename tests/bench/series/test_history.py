import csv
import io
import random

import pytest

import kstore
from kstore.bench.series.change_points import search_windows
from tests.support.importing import commit, data_js, go

SAME = {"project": "p", "testbed": "ci"}


def noisy(levels, seed=1):
    rng = random.Random(seed)
    return [level * rng.lognormvariate(0, 0.03) for level in levels]


def history_of(times):
    return data_js([[{"name": "BenchmarkA", "value": time, "unit": "ns/op"}] for time in times])


@pytest.mark.parametrize(
    ("history", "fresh", "name"),
    [
        (
            "ndnd-go",
            b"cpu: X\npkg: a/b\nBenchmarkDataEncodeSmall-8 100 720 ns/op 648 B/op 9 allocs/op",
            "BenchmarkDataEncodeSmall-8",
        ),
        (
            "gab-2021",
            {
                "machine_info": {},
                "benchmarks": [{"fullname": "bench.py::test_fib_10", "stats": {"mean": 3e-5}}],
            },
            "bench.py::test_fib_10",
        ),
        (
            "lux-old",
            [
                {"Julia": "1.10.4"},
                [
                    [
                        "BenchmarkGroup",
                        {
                            "data": {
                                "Dense(2 => 2)/cpu/reverse/Zygote/(2, 128)": [
                                    "Trial",
                                    {"times": [7400, 7300]},
                                ]
                            }
                        },
                    ]
                ],
            ],
            "Dense(2 => 2)/cpu/reverse/Zygote/(2, 128)",
        ),
    ],
    ids=["go", "pytest", "julia"],
)
def test_fresh_output_continues_a_migrated_history(store, results, history, fresh, name):
    store.import_results(results / "gab-datajs" / f"{history}.data.js", **SAME)
    (before,) = store.history(name.removesuffix("-8"), "metric:latency")
    store.import_results(fresh, revision="fresh", **SAME)
    (after,) = store.history(name, "metric:latency")
    assert after.points[:-1] == before.points
    rows = store.compare(before.points[-1].revision, "fresh").rows
    assert {row.basis for row in rows if row.head is not None and row.is_timing} == {"history"}
    (row,) = [row for row in rows if (row.benchmark, row.unit) == (name, "ns")]
    assert 0.5 < row.ratio < 2


def test_a_migrated_name_does_not_guess_between_two_packages(store):
    store.import_results(history_of([1, 1]), **SAME)
    store.import_results(b"pkg: a\n" + go(A=1) + b"\npkg: b\n" + go(A=9), revision="v", **SAME)
    assert sorted(len(series.points) for series in store.history("BenchmarkA")) == [1, 1, 2]


def test_a_chart_marks_where_the_level_changed(store, cli):
    store.import_results(history_of(noisy([100] * 10 + [150] * 10)))
    (series,) = cli.json("history", "BenchmarkA")
    (change,) = series["changes"]
    assert (change["index"], change["revision"], change["verdict"]) == (10, commit(10), "regressed")
    lines = cli("history", "BenchmarkA").stdout.splitlines()
    assert sum(line.count("•") for line in lines) == 20
    axis = next(line for line in lines if "└" in line)
    assert any(line[axis.index("▲") :].startswith("•") for line in lines[1:4])
    assert lines[-1].startswith(f"▲ {commit(10)[:7]} 2020-09-23")
    rows = list(csv.DictReader(io.StringIO(cli("history", "--format", "csv").stdout)))
    assert [row["change"] for row in rows] == [""] * 10 + ["regressed"] + [""] * 9
    assert store.history(threshold="80%")[0].changes == ()


def change_points(values):
    return [change for window in search_windows(values) for change in window.changes]


def test_a_step_is_found_once_wherever_the_windows_meet():
    for at in range(3, 198):
        values = [(100 if number < at else 130) + number % 3 for number in range(200)]
        assert [change.index for change in change_points(values)] == [at]


def test_noise_and_spikes_are_no_change_points():
    flat = [noisy([100] * 20 + [300] + [100] * 20, seed) for seed in range(50)]
    assert sum(bool(change_points(series)) for series in flat) <= 1


def test_a_change_that_was_undone_gives_two_points():
    found = change_points(noisy([100] * 30 + [140] * 5 + [100] * 30))
    assert [change.index for change in found] == [30, 35]


def test_history_follows_the_main_branch_and_shows_failures(store, cli):
    outputs = [
        ("main", go(A=1)),
        ("pr", go(A=9)),
        ("main", b"--- FAIL: BenchmarkA"),
        ("main", go(A=2)),
    ]
    for day, (branch, output) in enumerate(outputs, 1):
        store.import_results(
            output, revision=f"v{day}", branch=branch, observed_at=f"2026-01-0{day}"
        )

    def points(*terms, **options):
        (series,) = store.history(*terms, **options)
        return [point.value for point in series.points]

    assert points("BenchmarkA") == [1, None, 2]
    assert points("BenchmarkA", "since:2026-01-04") == [2]
    assert points(branch="pr") == [9]
    assert "×" in cli("history").stdout
    with pytest.raises(kstore.NotFoundError, match="no benchmark matches 'Other'"):
        store.history("Other")
    with pytest.raises(kstore.NotFoundError, match="did you mean 'BenchmarkA'"):
        store.history("marka")
    with pytest.raises(kstore.NotFoundError, match="did you mean 'BenchmarkA'"):
        store.history("Bench*")
    with pytest.raises(kstore.NotFoundError, match="on the branch 'nope'; there are: main, pr"):
        store.history("BenchmarkA", branch="nope")
    with pytest.raises(kstore.NotFoundError, match="in the project 'nope'; there are: "):
        store.history("BenchmarkA", project="nope")


def test_many_series_get_a_line_each(store, cli):
    for revision in ("v1", "v2"):
        store.import_results(go(**{f"B{n}": int(revision[1]) for n in range(9)}), revision=revision)
    assert cli("history").stdout.count("▁█") == 9
