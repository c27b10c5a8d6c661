"""`import --like`, `Store.record`, and what an import says about the group that it missed."""

import json
from datetime import UTC, datetime

import numpy
import pytest

import kstore
from tests.support import manifests as make
from tests.support.importing import custom, data_js, go

PUBLISHED = "1159777aece5"
"""The catalog's run of a suite of 14 cases of RMSNorm on a B200, at 5.755 µs."""


def trace(size, milliseconds, definition="025_rmsnorm_h4096", solution="mine", **environment):
    return {
        "definition": definition,
        "solution": solution,
        "workload": {"axes": {"batch_size": size}, "inputs": {}, "uuid": "u", "tolerance": {}},
        "evaluation": {
            "status": "PASSED",
            "environment": {"hardware": "NVIDIA B200", "libs": {}, **environment},
            "timestamp": "2026-09-01T09:00:00",
            "performance": {"latency_ms": milliseconds},
        },
    }


def test_traces_join_a_published_suite_unless_they_contradict_it(catalog):
    published = catalog.show(PUBLISHED)
    suite = catalog.show(published.manifest["spec"]["workloadDigest"]).manifest["spec"]
    sizes = [case["axes"]["batch_size"] for case in suite["cases"]]
    refusals = {
        "other hardware": {"hardware": "NVIDIA H100"},
        "the trace is of 'layernorm'": {"definition": "layernorm"},
        "evaluation_stack v1.0": {"libs": {"evaluation_stack": "v1.0"}},
    }
    for message, change in refusals.items():
        with pytest.raises(kstore.InputError, match=message):
            catalog.import_results([trace(n, 0.004, **change) for n in sizes], like=PUBLISHED)
    with pytest.raises(kstore.InputError, match="1 have no result"):
        catalog.import_results([trace(n, 0.004) for n in sizes[1:]], like=PUBLISHED)

    rivals = [trace(n, ms, solution=s) for s, ms in (("fast", 0.001), ("slow", 9)) for n in sizes]
    done = catalog.import_results(rivals, like=PUBLISHED)
    fast, slow = (placement.run for placement in done.placements)
    assert (fast.value, fast.rank, slow.value) == (1000, 1, 9e6)
    assert fast.group == slow.group == published.row.group

    row = catalog.record("my-kernel", [0.002, 0.002, 0.005], "ms", like=PUBLISHED)
    assert (row.value, row.statistic, row.group) == (3000, "mean", fast.group)
    with pytest.raises(kstore.InputError, match="hidden_size is 2048, and that run has 4096"):
        catalog.record("other", 1, "ms", like=PUBLISHED, parameters={"hidden_size": 2048})


@pytest.fixture
def first(store):
    store.import_results(go(A=100), revision="v1", testbed="ci")
    return store.query()[0]


def test_the_command_says_where_the_run_landed_and_what_it_left_out(cli, store, first):
    outcome = cli("import", "-", "--like", first.digest, "--revision", "v2", stdin=go(A=50, B=1))
    assert "50 ns, rank 1 of 2 in group" in outcome.stdout
    assert "1 of its results are not of that group" in outcome.stderr
    assert store.status().groups == 1


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (go(B=1), {}, "no result is that run's 'BenchmarkA-4'"),
        (go(A="5 B/op"), {}, "that run is in ns"),
        (
            b"test BenchmarkA-4 ... bench: 5 ns/iter (+/- 1)",
            {},
            "from cargo-bench, and that run from go",
        ),
        (
            {"results": [{"command": "BenchmarkA-4", "mean": 1}]},
            {},
            "is a mean, and that run a median",
        ),
        (go(A=1), {"testbed": "other"}, "leave out --testbed"),
    ],
    ids=range(5),
)
def test_a_file_that_contradicts_the_run_is_refused(store, first, source, options, message):
    with pytest.raises(kstore.InputError, match=message):
        store.import_results(source, like=first.digest, **options)
    assert len(store.query()) == 1


def test_a_new_group_names_the_nearest_only_where_that_helps(cli, store, first):
    suite = go(**{f"N{number}": 1 for number in range(30)})
    assert store.import_results(suite, revision="v2", testbed="ci").placements == ()
    said = cli("import", "-", "--revision", "v3", "--testbed", "cl", stdin=suite).stdout
    assert said.splitlines()[2:] == [
        "The testbed is new for these benchmarks, so they start new groups "
        '(hardware.product: "ci" → "cl").'
    ]
    rows = b"name,value,unit\n" + b"".join(b"N%d,1,ms\n" % number for number in range(30))
    for number in range(5):
        store.record(f"N{number}", 1, "ms", statistic="mean", testbed="ci")
    said = cli("import", "-", "--testbed", "ci", stdin=rows).stdout
    assert said.count("The nearest group") == 3


def test_a_history_on_a_second_testbed_names_no_nearest_group(store):
    history = data_js([custom(BenchmarkA=(time, "ns/op")) for time in (1, 2)])
    store.import_results(history, testbed="x86")
    done = store.import_results(history, testbed="arm")
    assert (done.added, done.placements) == (2, ())


def test_record_gives_a_row_and_continues_a_series(store):
    options = {"parameters": {"tokens": 2048}, "testbed": "h100", "project": "p"}
    row = store.record("rmsnorm", 0.0069, "ms", revision="v1", labels={"tuned": False}, **options)
    assert (row.value, row.unit, row.better, row.rank) == (6900, "ns", "lower", 1)
    assert store.show(row.digest).manifest["metadata"]["labels"] == {"tuned": "False"}
    for value in (0.02, 0.02, 0.05):
        store.record("rmsnorm", value, "ms", revision="v2", **options)
    assert [point.value for point in store.history()[0].points] == [6900, 20_000]
    failed = store.record("rmsnorm", 0.001, "ms", status="incorrect_numerical", **options)
    assert (failed.value, failed.rank) == (None, None)


def test_numpys_numbers_and_datetimes_are_accepted(store):
    moment = datetime(2026, 3, 1, tzinfo=UTC)
    samples = numpy.array([1, 2, 9], dtype=numpy.float32)
    row = store.record("a", samples, "ms", parameters={"n": numpy.int64(4)}, observed_at=moment)
    assert (row.value, row.statistic, row.observed_at[:10]) == (2e6, "median", "2026-03-01")
    assert store.record("b", numpy.float32(0.5), "ms").value == 5e5
    assert store.record("b", numpy.array(0.5), "ms").value == 5e5
    rows = [{"name": "c", "unit": "ns", "samples": samples, "params": {"n": numpy.int32(1)}}]
    assert store.import_results(rows, better="lower", observed_at=moment).added == 1
    run = make.run("d", numpy.int64(7), observedAt=moment)
    plain = make.run("d", 7, observedAt="2026-03-01T00:00:00.000Z")
    assert store.add(run).digests == [kstore.manifest_digest(plain)]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("a", 1, "points"), {}, "`better`"),
        (("a", "1", "ms"), {}, "`value`"),
        (("a", float("nan"), "ms"), {}, "`value`"),
        (("a", None, "ms"), {}, "`value`"),
        (("a", [], "ms"), {}, "`value`"),
        (("a", -1, "ms"), {}, "`value`"),
        (("a", numpy.timedelta64(5, "ns"), "ms"), {}, "`value`"),
        ((1, 1, "ms"), {}, "`name`"),
        (("a", 1, "ms"), {"revision": 2}, "`revision`"),
        (("a", 1, "ms"), {"status": "timedout"}, "`status`.*'timeout'"),
        (("a", [1, 2], "ms"), {"statistic": "p99"}, "`statistic`"),
        (("a", 1, "ms"), {"observed_at": "today"}, "`observed_at`"),
        (("a", 1, "ms"), {"parameters": {"n": object()}}, r"parameters\.n"),
        (("a", 1, "ms"), {"labels": {"Not a token": 1}}, "labels"),
        (("a", 1, "ms"), {"like": "x", "suite": "t"}, "leave out `suite`"),
    ],
)
def test_records_errors_name_arguments_and_no_flags(store, arguments, options, message):
    with pytest.raises(kstore.InputError, match=message) as refusal:
        store.record(*arguments, **options)
    assert "--" not in str(refusal.value)
    assert store.status().manifests == 0


def test_a_purged_run_or_file_is_not_put_back(store):
    root, log = kstore.PrivateKey.generate(), b"token=secret\n" + go(A=1)
    store.trust_root(root)
    store.import_results(log, revision="v1", keep_file=True)
    (row,) = store.query()
    file = store.show(row.digest).manifest["metadata"]["labels"]["source_file"]
    store.purge(row.digest, file, reason="a token", key=root)
    again = store.import_results(log, revision="v1", keep_file=True)
    assert (again.added, again.purged, store.query()) == (0, 1, [])
    assert "purged" in again.notes[0]
    assert store.import_results(log, revision="v1").added == 1
    with pytest.raises(kstore.KstoreError):
        store.cat(file)


def test_the_projects_settings_give_a_direction(store, project):
    (project.folder / "kstore.toml").write_text('[benchmarks."fps*"]\nbetter = "higher"\n')
    store.import_results(
        json.dumps([{"name": "fps", "value": 60, "unit": "x"}]).encode(), checkout="."
    )
    assert store.query()[0].better == "higher"


def test_an_import_cannot_give_a_group_another_direction(store):
    base, result = store.record("k", 2, "ms").digest, [{"name": "k", "unit": "ms", "value": 1}]
    with pytest.raises(kstore.InputError, match="--better is higher, and that run's is lower"):
        store.import_results(result, like=base, better="higher")
    store.import_results(result, like=base, better="lower")
    assert store.show(base).rank == 2
