"""The examples run, and print what the docs say. In their output, `…` stands for anything."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from kstore_cli.group import cli as program
from tests.support import FIXTURES, REPOSITORY
from tests.support.commands import all_commands
from tests.support.shell import Shell

_PAGES = [
    REPOSITORY / "README.md",
    *sorted(REPOSITORY.glob("docs/**/*.md")),
    *sorted(REPOSITORY.glob("spec/*.md")),
]
_EXAMPLE = re.compile(r"(?ms)^```(console|python)\n(.*?)^```")
_WITH_KEYS = """
kstore init && kstore add fixtures/leaderboard && kstore key create keys/root &&
kstore key create keys/runner && kstore trust root keys/root.pub &&
kstore ref set baseline/main rmsnorm-cuda --key keys/root
"""
_STAND_ALONE = [
    (name, command)
    for name, command in all_commands("Most used", "Store", "Evidence")
    if name not in ("ci", "bench")
]


def _text(page):
    return page.read_text(encoding="utf-8")


def _name(page):
    return str(page.relative_to(REPOSITORY))


@pytest.mark.parametrize(
    "page", [page for page in _PAGES if _EXAMPLE.search(_text(page))], ids=_name
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    with Shell(tmp_path) as shell:
        for language, example in _EXAMPLE.findall(_text(page)):
            if language == "python":
                exec(example, variables)
                continue
            for command, shown in re.findall(
                r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", example
            ):
                output = shell.run(command)
                pattern = ".*".join(map(re.escape, shown.strip("\n").split("…")))
                assert not pattern or re.fullmatch(pattern, output, re.DOTALL), (
                    f"{command}\n{output}"
                )


def test_every_command_has_docs_and_an_example():
    reference = _text(REPOSITORY / "docs/reference/commands.md")
    for name, command in all_commands():
        assert re.search(f"`{name}[ `]", reference), name
        assert f"kstore {name}" in command.help.partition("Example")[2], name


@pytest.mark.parametrize("group", ["", "key", "trust", "ref", "remote"])
def test_no_summary_of_a_command_is_cut_short(group):
    listing = CliRunner().invoke(program, [*group.split(), "--help"], terminal_width=78).output
    assert "Usage:" in listing
    assert not re.search(r"(?m)^  .*\.\.\.$", listing)


@pytest.fixture(scope="module")
def folder_with_keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    with Shell(folder) as shell:
        shell.run(_WITH_KEYS.strip())
    return folder


@pytest.mark.parametrize(("name", "command"), _STAND_ALONE, ids=lambda name: str(name)[:20])
def test_the_example_in_a_commands_help_runs(name, command, folder_with_keys, tmp_path):
    with Shell(tmp_path) as shell:
        shell.run(f"cp -R {folder_with_keys}/.kstore {folder_with_keys}/keys .")
        assert "error" not in shell.run(command.help.partition("Example:")[2].strip()).replace(
            "0 errors", ""
        )


def test_the_demo_shows_a_rerun_that_verifies_and_one_that_contradicts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for _ in range(2):
        shown = subprocess.check_output(["sh", FIXTURES / "demo.sh", tmp_path], encoding="utf-8")
        assert "rmsnorm-triton is now verified" in shown
        assert "rmsnorm-fused is now reported, disputed" in shown
        assert ("Signed 2 reruns, and left 1 pending" in shown) != ("No sandbox can start" in shown)
