"""What whole jobs conclude from misleading histories, bounds, statistics and platforms."""

import json
import random
import re

import pytest

import kstore
from kstore.bench.project import Workspace
from kstore.bench.settings import settings_from
from tests.bench.ci.project import verdicts

SUITE = {"Decode": 1000, "Encode": 2000, "Hash": 300, "Sort": 5000}


def _noisy(step, values):
    rng = random.Random(step)
    return {name: value * rng.uniform(0.99, 1.01) for name, value in values.items()}


def _history(project, series, **files):
    """Pushes a commit for each set of values, stores its results, and lists the commits."""
    commits = []
    options = {"testbed": "ci", "better": "lower", "project": "codec", "checkout": project.work}
    # A job for each commit would store the same, and take far longer.
    with kstore.Store.memory() as store:
        for step, values in enumerate(series):
            commits.append(project.push(_noisy(step, values), **files).commit)
            store.import_results(project.work / "bench.json", **options)
        store.push(f"git+{project.origin}")
    return commits


def _run(project, job, code=0, **options):
    return project.run(job, "--json", "--testbed", "ci", code=code, **options)


def _slower(factor, name="Decode"):
    return {**SUITE, name: SUITE[name] * factor}


@pytest.mark.parametrize("since", [1, 3])
def test_a_slowdown_that_was_reverted_is_no_noise(project, since):
    _history(project, [SUITE] * 6 + [_slower(2)] * 4 + [SUITE] * since)
    assert verdicts(_run(project, project.propose(_slower(1.9)), 1))["Decode"] == "regressed"


@pytest.mark.parametrize("size", [2, 4])
def test_a_base_on_a_slow_host_hides_no_slowdown(project, size):
    usual = dict([*SUITE.items()][:size])
    _history(project, [usual] * 6 + [{name: 3 * value for name, value in usual.items()}])
    found = verdicts(_run(project, project.propose({**usual, "Decode": 2500}), 1))
    assert found == {**dict.fromkeys(usual, "unchanged"), "Decode": "regressed"}
    assert re.search(r"2\.[45]\d× the recent level", project.summary)


def test_a_real_slowdown_at_the_base_fails_no_other_change(project):
    _history(project, [SUITE] * 6 + [_slower(3)])
    assert set(verdicts(_run(project, project.propose(_slower(3)))).values()) == {"unchanged"}


def test_a_lone_benchmark_behind_a_slow_base_is_a_suspect_until_that_is_ignored(project):
    commits = _history(project, [{"Decode": 1000}] * 6 + [{"Decode": 3000}])
    (row,) = _run(project, project.propose({"Decode": 2500})).json["rows"]
    assert (row["verdict"], row["suspect"]) == ("inconclusive", True)

    project.push({"Decode": 1000}, kstore=f'ignore = ["{commits[-1][:7]}"]')
    report = _run(project, project.propose({"Decode": 2500}), 1).json
    assert (report["base"]["id"], report["earlier"]) == (commits[-2], 5)
    with kstore.Store.memory() as store:
        store.pull(f"git+{project.origin}")
        (series,) = store.history(checkout=project.work)
    assert [point.revision for point in series.points] == commits[:-1]


def test_four_quiet_results_are_evidence(project):
    _history(project, [SUITE] * 4)
    assert verdicts(_run(project, project.propose(_slower(1.9)), 1))["Decode"] == "regressed"


def _accepting(project):
    return re.search(r"(?s)```toml\n(.*)```", project.summary)[1].replace("say why", "is safer")


def test_an_acceptance_lapses_once_it_is_merged(project):
    _history(project, [SUITE] * 6)
    _run(project, project.propose(_slower(5)), 1)
    lines = _accepting(project)
    assert verdicts(_run(project, project.push(_slower(5), kstore=lines)))["Decode"] == "accepted"
    for _ in range(2):
        _run(project, project.push(SUITE))

    for job in (project.propose(_slower(5)), project.propose(_slower(5), kstore=f"\n{lines}")):
        _run(project, job, 1)
        assert "its acceptance was for an earlier change" in project.summary
    _run(project, project.propose(_slower(5), kstore=lines + lines.replace("safer", "new")))
    _run(project, project.push(_slower(5)), 1)


@pytest.mark.parametrize("others", [0, 20])
def test_away_from_the_checkout_an_acceptance_lapses_as_it_did_in_the_job(project, store, others):
    entry = '[[accepted]]\nbenchmark = "{}"\nup-to = "{}"\nreason = "safer"\n'
    lines = entry.format("Decode", "6 us") + entry.format("Hash", "1e12 s") * others
    _history(project, [SUITE] * 6)
    _run(project, bringing := project.push(_slower(5), kstore=lines))
    for _ in range(2):
        _run(project, project.push(SUITE))
    _run(project, later := project.push(_slower(5)), 1)

    store.pull(f"git+{project.origin}")
    away = Workspace.of_settings(settings_from({"kstore.toml": lines.encode()}.get))
    first, second = (store.compare(job.commit, checkout=away) for job in (bringing, later))
    assert first.rows[0].verdict == "accepted"
    if others:
        assert any("old acceptances may still count" in note for note in second.notes)
    else:
        assert second.rows[0].verdict == "regressed"
        assert second.rows[0].reason == "its acceptance was for an earlier change"


def test_the_lines_for_one_name_accept_no_other(project):
    usual = {**SUITE, "BM_Sort<int*>": 100, "BM_Sort<int64>": 100}
    _history(project, [usual] * 6)
    _run(project, project.propose(slower := {**usual, "BM_Sort<int*>": 300}), 1)
    job = project.propose({**slower, "BM_Sort<int64>": 300}, kstore=_accepting(project))
    found = verdicts(_run(project, job, 1))
    assert (found["BM_Sort<int*>"], found["BM_Sort<int64>"]) == ("accepted", "regressed")


def test_a_budget_in_the_wrong_unit_fails(project):
    _run(project, project.push(SUITE, kstore='[benchmarks.Decode]\nbudget = "50 KiB"'), 1)
    assert "its budget of 50 KiB is in a unit that none of its results has" in project.summary


def test_a_large_change_in_a_noisy_series_is_inconclusive(project):
    _history(project, [{"Decode": value} for value in (900, 2000, 500, 1500, 600, 2200, 1000)])
    (row,) = _run(project, project.propose({"Decode": 2200})).json["rows"]
    assert (row["verdict"], row["suspect"]) == ("inconclusive", True)
    assert "No regression shown" in project.summary


@pytest.mark.parametrize("names", [["Decode"], [*SUITE]], ids=["one", "all"])
def test_creep_is_reported_with_its_commits_and_fails_nothing(project, names):
    crept = [SUITE | {name: SUITE[name] * 1.04**step for name in names} for step in range(1, 13)]
    commits = _history(project, [SUITE] * 6 + crept[:-1])
    job = project.push(crept[-1])
    for report in (_run(project, job).json, _run(project, project.propose(crept[-1])).json):
        assert sorted(found["benchmark"] for found in report["lasting"]) == sorted(names)
        for found in report["lasting"]:
            assert found["ratio"] == pytest.approx(1.6, abs=0.06)
            assert found["first"] in commits[5:8]
            assert found["last"] in (commits[-1], job.commit, report["head"]["id"])
    assert re.search(
        r"Lasting: Decode \(latency\) gradually became 1\.\d+× slower", project.summary
    )


def test_a_step_is_reported_once_it_has_lasted_with_the_commits_that_have_no_results(project):
    before = _history(project, [SUITE] * 8)
    unmeasured = project.push(_slower(1.3)).commit
    first, _ = _history(project, [_slower(1.3)] * 2)
    assert _run(project, project.propose(SUITE)).json["lasting"] == []
    (found,) = _run(project, project.push(_slower(1.3))).json["lasting"]
    assert (found["previous"], found["last"], found["isCreep"]) == (before[-1], first, False)
    assert found["first"] == unmeasured
    assert f"slower between {unmeasured[:7]} and {first[:7]}" in project.summary


def _pytest(mean=1.0, median=None, cpu="EPYC 7763", python="3.11.4"):
    stats = {"mean": mean / 1000, "stddev": 1e-5, "rounds": 100}
    stats |= {"median": median / 1000} if median else {}
    host = {"cpu": {"brand_raw": cpu}, "python_version": python}
    rows = [{"name": "test_fit", "fullname": "t.py::test_fit", "stats": stats}]
    return {"bench.json": json.dumps({"machine_info": host, "benchmarks": rows})}


def _pytest_history(project, *outputs):
    return [commit for files in outputs for commit in _history(project, [{}], files=files)]


def _row(project, files, code=0):
    report = _run(project, project.propose({}, files=files), code).json
    return report["rows"][0]


def test_stalled_rounds_that_leave_the_median_alone_pass(project):
    _pytest_history(project, *[_pytest(1.1 + n / 200, 1 + n % 2 / 100) for n in range(5)])
    row = _row(project, _pytest(3.3, 1))
    assert (row["verdict"], row["statistic"], row["base"]) == ("unchanged", "median", 1e6)
    assert _row(project, _pytest(1.1, 1.5), 1)["basis"] == "history"


def test_a_history_of_means_continues_and_meets_no_median(project):
    _pytest_history(project, *[_pytest(2 + n % 2 / 100) for n in range(5)])
    row = _row(project, _pytest(2, 1))
    assert (row["verdict"], row["statistic"], row["basis"]) == ("unchanged", "mean", "history")
    _pytest_history(project, _pytest(2, 1))
    row = _row(project, _pytest(2, 1.9), 1)
    assert (row["statistic"], row["base"], row["basis"]) == ("median", 1e6, "samples")


def test_another_processor_gets_no_verdict_until_it_has_results(project):
    _pytest_history(project, *[_pytest(1 + n % 2 / 100) for n in range(5)])
    row = _row(project, _pytest(1.3, cpu="Xeon 8370C"))
    assert (row["verdict"], row["suspect"]) == ("inconclusive", True)
    assert "the base ran on EPYC 7763 and the head on Xeon 8370C" in project.summary

    older, _ = _pytest_history(project, _pytest(1.3, cpu="Xeon 8370C"), _pytest())
    assert _row(project, _pytest(1.3, cpu="Xeon 8370C"))["verdict"] == "unchanged"
    assert f"so {older[:7]}, which ran on the same, is the base" in project.summary
    assert _row(project, _pytest(1.3), 1)["basis"] == "history"


def test_an_old_result_on_the_same_processor_blames_no_change_for_what_was_merged(project):
    fast, slow = _pytest(1.3, cpu="Xeon 8370C"), _pytest(2.6, cpu="Xeon 8370C")
    _pytest_history(project, _pytest(), *[fast] * 3, _pytest(2))
    assert _row(project, slow)["verdict"] == "inconclusive"


def test_a_new_runtime_is_named_and_a_patch_release_is_the_same_one(project):
    _pytest_history(project, _pytest(python="3.11.4"))
    assert _row(project, _pytest(3, python="3.14.0"))["verdict"] == "inconclusive"
    assert "the base ran on Python 3.11 and the head on Python 3.14" in project.summary
    _row(project, _pytest(3, python="3.11.9"), 1)
