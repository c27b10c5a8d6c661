"""Standings over many groups."""

import json
from statistics import geometric_mean

import pytest

import kstore
from kstore import manifest_digest
from tests.support import manifests as make


def _enter(store, version, times, variant=None):
    """`times` has a time for each problem, or None where the contender failed."""
    more = {"variant": variant} if variant else {}
    revision = make.manifest("SourceRevision", version, project="p", version=version, **more)
    for problem, time in enumerate(times, 1):
        digests = {
            "implementationDigest": manifest_digest(revision),
            "workloadDigest": manifest_digest(make.workload(problem)),
        }
        status = "passed" if time else "runtime_error"
        store.add(
            revision, make.workload(problem), make.run(version, time, status=status, **digests)
        )


@pytest.fixture
def contest(store):
    _enter(store, "base", [100, 100, 100, None])
    _enter(store, "new", [25, 100, None, 70])
    return store


def test_wins_need_no_baseline(contest):
    assert [(s.contender, s.groups, s.wins, s.unopposed, s.fast_p) for s in contest.score()] == [
        ("p new", 4, 3, 1, None),
        ("p base", 4, 2, 1, None),
    ]


def test_failures_count_against_fast_p_and_the_terms_may_leave_the_baseline_out(contest, cli):
    (standing,) = kstore.as_json(contest.score("revision:new", baseline="base"))
    assert standing["fastP"] == {"0": 0.75, "1": 0.25, "2": 0.25}
    assert (standing["compared"], standing["geomean"]) == (2, pytest.approx(2))
    assert "no value for 1 result" in cli("score", "--baseline", "base").stderr


def test_a_contender_that_never_meets_the_baseline_has_no_fast_p(contest):
    _enter(contest, "apart", [None, None, None, 5])
    last = contest.score(baseline="base")[-1]
    assert (last.contender, last.compared, last.fast_p) == ("p apart", 0, None)


def test_a_baseline_that_is_unclear_or_elsewhere_is_refused(contest):
    _enter(contest, "torch", [80], "eager")
    _enter(contest, "torch", [50], "compiled")
    with pytest.raises(kstore.AmbiguousError, match="torch:compiled"):
        contest.score(baseline="torch")
    assert contest.score("revision:new", baseline="torch:compiled")[0].geomean == pytest.approx(2)
    with pytest.raises(kstore.NotFoundError, match="no value in any"):
        contest.score("rows=2", baseline="torch:eager")
    with pytest.raises(kstore.NotFoundError, match="no revision"):
        contest.score(baseline="nobody")


@pytest.mark.parametrize("name", ["gemini-l1-dict", "codex-l1-list"])
def test_fast_p_equals_a_count_made_from_kernelbenchs_files(store, shared_data, name):
    evaluation = shared_data / "results" / "kernelbench-eval" / f"{name}.json"
    baseline = shared_data / "results" / "kernelbench-baseline" / "h100-modal-eager.json"
    where = {"project": "kernelbench", "testbed": "h100"}
    store.import_results(baseline, revision="eager", **where)
    store.import_results(evaluation, revision="model", suite="level1", **where)

    level = json.loads(baseline.read_text())["level1"]
    eager = {int(file.split("_")[0]): stats["mean"] for file, stats in level.items() if stats}
    results = json.loads(evaluation.read_text())
    if isinstance(results, dict):
        each = ((n, found if isinstance(found, list) else [found]) for n, found in results.items())
        results = [{**sample, "problem_id": int(n)} for n, samples in each for sample in samples]
    speed_ups = [
        eager[result["problem_id"]] / result["runtime"]
        for result in results
        if result["compiled"] and result["correctness"] and result["runtime"] > 0
    ]

    (standing,) = store.score("revision:model", baseline="eager")
    assert standing.groups == len(results)
    assert standing.fast_p == {
        str(p): sum(speed_up > p for speed_up in speed_ups) / len(results) for p in (0, 1, 2)
    }
    assert standing.geomean == pytest.approx(geometric_mean(speed_ups))
    assert standing in store.score("level1", baseline="eager")


def test_a_run_without_a_direction_makes_no_contender(store):
    """The runs that `bench` keeps are such runs."""
    store.record("load", 1, "ms", project="p", revision="v1")
    store.record("load pairs", 1.1, "ratio", project="p", revision="v0..v1", better="unknown")
    assert [standing.contender for standing in store.score()] == ["p v1"]
    assert [row.benchmark for row in store.best("load")] == ["load"]
