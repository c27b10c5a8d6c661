"""`action.yml`: its scripts run here as a runner would run them."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from tests.bench.ci.project import USUAL
from tests.bench.ci.stand_ins import WRITES
from tests.support import REPOSITORY
from tests.support.needs import program

_ACTION = YAML(typ="safe").load(REPOSITORY / "action.yml")
_SET_UP, _INSTALL, _RUN = _ACTION["runs"]["steps"]


def _run_step(step, context, folder, variables):
    def filled(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: str(context[found[1]]), text)

    own = {name: filled(value) for name, value in step["env"].items()}
    return subprocess.run(
        [program("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
        cwd=folder / filled(step.get("working-directory", ".")),
        env={**os.environ, **variables, **own},
        capture_output=True,
        encoding="utf-8",
    )


def _run_action(project, job, **inputs):
    checkout, variables = project.check_out(job)
    shutil.copy(checkout / "bench.json", checkout / "my results.json")
    (checkout / "out" / "a" / "b").mkdir(parents=True)
    shutil.copy(checkout / "bench.json", checkout / "out" / "a" / "b")
    # A module of the user's must not stand in for one of kstore's.
    (checkout / "click.py").write_text("raise SystemExit(9)", encoding="utf-8")
    defaults = {name: found.get("default", "") for name, found in _ACTION["inputs"].items()}
    given = defaults | {"token": variables.pop("GITHUB_TOKEN"), "better": "lower"} | inputs
    context = {f"inputs.{name}": value for name, value in given.items()}
    context |= {
        "steps.install.outputs.python": sys.executable,
        "steps.install.outputs.libraries": "",
        "strategy.job-index": 0,
    }
    return _run_step(_RUN, context, checkout, variables), checkout


def test_the_action_pushes_on_the_default_branch_and_comments_on_a_pull_request(project, host):
    testbed = '$(touch injected) `touch injected`"; touch injected #'
    done, checkout = _run_action(project, project.push(), files="my*.json\n", testbed=testbed)
    assert (done.returncode, bool(project.mirror)) == (0, True), done.stderr
    assert not (checkout / "injected").exists()

    proposal = project.propose({**USUAL, "Decode": 1300, "Encode": 2600})
    inputs = {"files": "my results.json", "testbed": testbed, "threshold": "10%\nEnc*=50%"}
    done, _ = _run_action(project, proposal, **inputs)
    assert done.returncode == 1, done.stderr
    assert "1 regressed, 1 unchanged" in host.bodies[0]
    assert WRITES not in done.stdout + done.stderr


@pytest.mark.parametrize(("push", "code"), [("false", 0), ("no", 2)])
def test_the_action_can_leave_the_mirror_alone(project, push, code):
    done, _ = _run_action(project, project.push(), files="bench.json", push=push)
    assert (done.returncode, project.mirror) == (code, "")


@pytest.mark.parametrize("pattern", ["out/**/*.json", "out/**"])
def test_two_stars_in_files_span_folders(project, pattern):
    done, _ = _run_action(project, project.push(), files=pattern)
    assert "Nothing to compare yet: 2 results" in done.stdout, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux runs jobs in containers")
def test_a_python_that_misses_its_library_is_told_where_that_is(tmp_path):
    (tmp_path / "bin").mkdir()
    python, output = tmp_path / "bin" / "python", tmp_path / "output"
    python.write_text(
        f'#!/bin/sh\n[ "$LD_LIBRARY_PATH" = "/theirs:{tmp_path}/lib" ] || exit 127\n'
        '[ "$3" != venv ] || { mkdir -p "$4/bin" && cp "$0" "$4/bin"; }\n',
        encoding="utf-8",
    )
    python.chmod(0o755)
    context = {"steps.python.outputs.python-path": python, "github.action_path": tmp_path}
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(output)}
    done = _run_step(_INSTALL, context, tmp_path, variables | {"LD_LIBRARY_PATH": "/theirs"})
    assert done.returncode == 0, done.stderr
    assert f"libraries=/theirs:{tmp_path}/lib\n" in output.read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_install_step_gives_a_python_that_has_kstore(tmp_path):
    if not os.environ.get("KSTORE_TEST_STRICT"):
        pytest.skip("this installs from a package index, which only the strict run may need")
    context = {"steps.python.outputs.python-path": sys.executable, "github.action_path": REPOSITORY}
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
    done = _run_step(_INSTALL, context, tmp_path, variables)
    assert done.returncode == 0, done.stderr
    python = (tmp_path / "output").read_text(encoding="utf-8").strip().removeprefix("python=")
    shown = subprocess.check_output([python, "-I", "-m", "kstore_cli", "ci", "--help"])
    assert b"--testbed" in shown


def test_no_expression_is_pasted_into_a_script_and_every_input_is_used():
    assert not any("${{" in step.get("run", "") for step in _ACTION["runs"]["steps"])
    used = re.findall(r"inputs\.([\w-]+)", str(_RUN))
    assert sorted(used) == sorted(_ACTION["inputs"])


def test_actionlint_accepts_the_action_and_the_workflows_of_the_docs(tmp_path):
    """It checks a composite action's steps only as a workflow's, so they are given as one too."""
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    shutil.copy(REPOSITORY / "action.yml", tmp_path)
    workflows = tmp_path / ".github" / "workflows"
    workflows.mkdir(parents=True)
    page = (REPOSITORY / "docs/guides/ci.md").read_text(encoding="utf-8")
    examples = re.findall(r"(?ms)^```yaml\n(name: .*?)^```", page)
    assert len(examples) == 3
    for number, example in enumerate(examples):
        local = example.replace("OWNER/kstore@COMMIT", "./")
        (workflows / f"example-{number}.yml").write_text(local, encoding="utf-8")
    inputs = {name: {"type": "string"} for name in _ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": [_SET_UP, _INSTALL, _RUN]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    YAML(typ="safe").dump(steps, workflows / "steps.yml")
    done = subprocess.run([program("actionlint")], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
