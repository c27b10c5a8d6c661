"""Users' text is no command to a CI service, and stays one word in the commands that we advise."""

import json
import re
import shlex
import sys

import pytest

_NAMES = ["##vso[task.setvariable variable=a]b", "x ##teamcity[buildStatus text='c']", "##[error]d"]
_COMMAND = re.compile(r"##(vso|teamcity)?\[")


@pytest.fixture
def named(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for revision, value in (("v1", 1), ("v2", 3)):
        rows = [{"name": name, "unit": "ns", "value": value} for name in _NAMES]
        store.import_results(rows, revision=revision, better="lower")


@pytest.mark.parametrize(
    "line",
    [
        *("log", "log --json", "query --format csv", "history", "export", "export --format csv"),
        *(f"compare v1 v2 --format {name}" for name in ("table", "csv", "markdown", "jsonl")),
        *("show ##vso[setvariable]", "log --limit ##vso[setvariable]", "##vso[setvariable]"),
    ],
)
def test_no_output_holds_a_command_to_a_ci_service(named, cli, line):
    outcome = cli(*line.split(), code=None)
    assert "setvariable" in outcome.stdout + outcome.stderr
    assert not _COMMAND.search(outcome.stdout + outcome.stderr)


def test_an_export_with_escaped_commands_reads_back_as_it_was(named, cli, store):
    printed = cli("export").stdout.splitlines()
    assert list(map(json.loads, printed)) == list(map(json.loads, store.export()))


@pytest.mark.skipif(sys.platform == "win32", reason="it splits the advice as a POSIX shell does")
def test_advice_for_a_mirror_with_a_space_works_when_pasted(named, cli, tmp_path):
    mirror = tmp_path / "Bob's Drive"
    cli("push", mirror)
    (mirror / "head").unlink()
    (advice,) = re.findall("`kstore (.*?)`", cli("push", mirror, code=3).stderr)
    cli(*shlex.split(advice), code=None)
    cli("push", mirror)
