"""With a `command`, a job measures its suspects again, in pairs with the true base."""

import json
import re
import sys
import venv
from importlib.util import find_spec
from random import Random

import pytest

from kstore.bench.measuring.plan import EVERY_BENCHMARK, filter_for
from tests.bench.ci.project import USUAL, results, verdicts
from tests.support import REPOSITORY
from tests.support.needs import lacking

_SLOW = {**USUAL, "Decode": 3000}
_FILTERING = """
import json, re, sys
rows = [row for row in json.load(open("bench.json")) if re.search(sys.argv[1], row["name"])]
print(json.dumps(rows))
print(json.dumps([row["name"] for row in rows]), file=open(sys.argv[2], "a"))
"""


@pytest.mark.parametrize("placeholder", ["{filter}", "'{filter}'", '"{filter}"'])
def test_only_the_suspects_are_measured_again(project, tmp_path, placeholder):
    odd, log = "sort<it's *>/[a|b] (`x` $y) 5%", tmp_path / "log"
    usual = {odd: 100, f"{odd}0": 100, **USUAL}
    settings = f"command = '''{sys.executable} run.py {placeholder} {log}'''"
    project.run(project.push(usual, files={"run.py": _FILTERING}, kstore=settings), files=())
    outcome = project.run(project.propose(usual | {odd: 300}), "--json", files=(), code=1)
    assert (outcome.json["rows"][0]["benchmark"], outcome.json["rows"][0]["basis"]) == (
        odd,
        "pairs",
    )
    first, second, *again = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    assert (first, second, {tuple(names) for names in again}) == ([*usual], [*usual], {(odd,)})


def test_a_renamed_suspect_is_measured_under_each_sides_name(project, tmp_path):
    command = f"command = '{sys.executable} run.py {{filter}} {tmp_path / 'log'}'\n"
    project.run(project.push(files={"run.py": _FILTERING}, kstore=command), files=())
    renaming = command + 'renamed = { Decode = "Read" }'
    proposal = project.propose({"Read": 3000, "Encode": 2000}, kstore=renaming)
    assert project.run(proposal, "--json", files=(), code=1).json["rows"][0]["basis"] == "pairs"


@pytest.mark.parametrize(("time", "verdict"), [(2000, "unchanged"), (5000, "regressed")])
def test_an_acceptance_whose_commit_has_no_results_yet_covers_no_other_change(
    project, time, verdict
):
    command = 'command = "cat bench.json"\n'
    project.run(project.push(kstore=command), files=())
    accepting = '[[accepted]]\nbenchmark = "Decode"\nup-to = "6 us"\nreason = "safer"'
    project.push({**USUAL, "Decode": 2000}, kstore=command + accepting)
    proposal = project.propose({**USUAL, "Decode": time})
    outcome = project.run(proposal, "--json", files=(), code=int(verdict == "regressed"))
    assert verdicts(outcome)["Decode"] == verdict


def _go(processor, time):
    return f"goos: linux\ngoarch: amd64\ncpu: {processor}\nBenchmarkA 1 {time} ns/op\nPASS\n"


@pytest.mark.parametrize(("time", "verdict"), [(100, "unchanged"), (130, "regressed")])
def test_on_another_processor_both_sides_are_measured(project, tmp_path, time, verdict):
    settings, first = 'command = "cat go.txt"', tmp_path / "go.txt"
    project.run(project.push(files={"go.txt": _go("Fast", 100)}, kstore=settings), files=())
    first.write_text(_go("Slow", 130), encoding="utf-8")
    proposal = project.propose(USUAL, files={"go.txt": _go("Slow", time)})
    (row,) = project.run(proposal, "--json", files=[first], code=int(time > 100)).json["rows"]
    assert (row["verdict"], row["basis"], row["ratio"]) == (verdict, "pairs", time / 100)


def test_the_pairs_are_of_medians_where_the_tool_gives_them(project, tmp_path):
    def output(mean, median):
        row = {"fullname": "test_a", "stats": {"mean": mean, "median": median}}
        return json.dumps({"machine_info": {}, "benchmarks": [row]})

    settings, first = 'command = "cat out.json"', tmp_path / "out.json"
    project.run(project.push(files={"out.json": output(1.5, 1)}, kstore=settings), files=())
    first.write_text(output(3, 3), encoding="utf-8")
    proposal = project.propose(USUAL, files={"out.json": output(3, 1)})
    (row,) = project.run(proposal, "--json", files=[first]).json["rows"]
    assert (row["basis"], row["base"], row["head"]) == ("pairs", 1e9, 1e9)


@pytest.mark.slow
def test_a_slowdown_too_small_for_history_to_fail_in_a_large_suite_is_caught(project, tmp_path):
    noise, log = Random(1), tmp_path / "log"

    def measured():
        return {f"case {n}": round(1000 * noise.lognormvariate(0, 0.05)) for n in range(300)}

    command = f"command = '{sys.executable} run.py {{filter}} {log}'"
    for _ in range(6):
        project.run(project.push(measured(), files={"run.py": _FILTERING}), code=None)
    steady = dict.fromkeys(measured(), 1000)
    project.run(project.push(steady, kstore=command), code=None)
    proposal = project.propose(steady | {"case 7": 1300})
    assert (
        verdicts(project.run(proposal, "--fail-on", "failure", "--json"))["case 7"] != "regressed"
    )
    assert verdicts(project.run(proposal, "--json", code=1))["case 7"] == "regressed"
    assert json.loads(log.read_text(encoding="utf-8").splitlines()[-1]) == ["case 7"]


@pytest.mark.parametrize("cause", ["the host", "the change", "unknown"])
def test_a_few_benchmarks_tell_a_slow_host_from_a_slower_suite(project, tmp_path, cause):
    usual, first = {f"case {n}": 1000 + n for n in range(60)}, tmp_path / "first.json"
    slow = {name: 2 * value for name, value in usual.items()}
    first.write_text(results(slow), encoding="utf-8")
    project.run(project.push(usual, kstore='command = "cat bench.json"'))
    proposal = project.propose({"the host": usual, "the change": slow}.get(cause, {"other": 1}))
    gates = ("--fail-on", "shift", "--fail-on", "regression", "--json")
    found = project.run(proposal, *gates, files=[first], code=int(cause != "the host")).json
    assert bool(found["shifts"]) == (cause != "the host")


def test_a_filter_that_no_command_line_could_hold_matches_everything():
    assert filter_for(f"Benchmark{n}" for n in range(20_000)) == EVERY_BENCHMARK


@pytest.mark.parametrize("can_be_turned", [True, False])
def test_an_editable_install_does_not_clear_a_regression(project, tmp_path, can_be_turned):
    venv.create(tmp_path / "venv")
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    settings = f"command = '{tmp_path / 'venv' / 'bin' / 'python'} run.py'"

    def files(values):
        return {"run.py": "import codec", "src/codec.py": f"print({results(values)!r})"}

    project.run(project.push(files=files(USUAL), kstore=settings))
    checkout, variables = project.check_out(project.propose(_SLOW, files=files(_SLOW)))
    source = str(checkout / "src")
    line = source if can_be_turned else f"import sys; sys.path.insert(0, {source!r})"
    (packages / "codec.pth").write_text(line, encoding="utf-8")
    outcome = project.run_in(checkout, variables, "--json", files=(), code=1)
    assert verdicts(outcome)["Decode"] == "regressed"
    assert (outcome.json["rows"][0]["basis"] == "pairs") == can_be_turned
    assert ("would run the same code" in project.summary) != can_be_turned


@pytest.mark.slow
def test_the_guides_recipe_for_pytest_benchmark(project, tmp_path):
    """Its clock is the project's own counter, so the result does not depend on this machine."""
    if not find_spec("pytest_benchmark"):
        lacking("pytest-benchmark is not installed")
    guide = (REPOSITORY / "docs" / "guides" / "ci.md").read_text(encoding="utf-8")
    (recipe,) = re.findall(r"(?m)^command = .*--benchmark-json.*", guide)
    recipe = recipe.replace("pytest ", f"{sys.executable} -m pytest -p pytest_benchmark.plugin ")

    def files(cost):
        test = f"""
import pytest
ticks = [0]
@pytest.mark.benchmark(timer=lambda: ticks[0] / 1e6)
@pytest.mark.parametrize("name", ["a b", "a bc"])
def test_codec(benchmark, name):
    def work():
        ticks[0] += {cost} if name == "a b" else 1000
    print(name, file=open({str(tmp_path / "log")!r}, "a"))
    benchmark.pedantic(work, rounds=3)
"""
        return {"test_codec.py": test}

    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_XDIST_WORKER": None}
    project.run(project.push(files=files(1000), kstore=recipe), files=(), env=alone)
    proposal = project.propose(USUAL, files=files(3000))
    found = project.run(proposal, "--json", files=(), env=alone, code=1).json
    assert found["rows"][0]["basis"] == "pairs"
    assert (tmp_path / "log").read_text(encoding="utf-8").count("a bc") == 2
