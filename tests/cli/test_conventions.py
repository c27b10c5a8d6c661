import csv
import io
import json
import os
import subprocess
import sys
from hashlib import sha256

import pytest

from tests.support import FIXTURES
from tests.support import manifests as make
from tests.support.program import KSTORE

_ROW_MEMBERS = {
    "digest",
    "name",
    "status",
    "observedAt",
    "comparisonKey",
    "metric",
    "statistic",
    "unit",
    "value",
    "rank",
    "evidence",
    "disputed",
    "ineligible",
    "benchmark",
}
_HOSTILE = "=cmd|\x1b[31m\n<b>@all</b>\u202e"


@pytest.mark.parametrize(
    ("arguments", "members"),
    [
        (["add", FIXTURES / "leaderboard"], {"added", "existing"}),
        (["show", "rmsnorm-cuda"], {"kind", "manifest", "statements", *_ROW_MEMBERS}),
        (["show", "h100-node"], {"digest", "kind", "manifest"}),
        (["log"], _ROW_MEMBERS),
        (["query", "cuda"], _ROW_MEMBERS),
        (["rank", "rmsnorm-cuda"], _ROW_MEMBERS),
        (["refs"], {"name", "target"}),
        (["digest", FIXTURES / "leaderboard"], {"digest", "kind", "name"}),
        (["diff", "rmsnorm-cuda", "rmsnorm-eager"], {"comparable", "ratio"}),
        (["status"], {"manifests", "runs", "groups", "fingerprint"}),
        (["verify"], {"ok", "problems", "incomplete"}),
        (["verify", "rmsnorm-cuda"], {"ok", "problems", "incomplete"}),
        (["validate", FIXTURES / "leaderboard"], {"errors"}),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_json_is_one_document_with_the_promised_members(leaderboard, cli, arguments, members):
    document = cli.json(*arguments)
    for item in document if isinstance(document, list) else [document]:
        assert members <= item.keys()
    assert document


def test_every_format_lists_the_same_rows(leaderboard, cli):
    rows = cli.json("log")
    text = {
        name: cli("log", "--format", name).stdout for name in ("jsonl", "csv", "markdown", "table")
    }
    assert list(map(json.loads, text["jsonl"].splitlines())) == rows
    assert [row["digest"] for row in csv.DictReader(io.StringIO(text["csv"]))] == [
        row["digest"] for row in rows
    ]
    assert [len(text[name].splitlines()) for name in ("markdown", "table")] == [8, 7]
    assert cli.json("log", "-n", 2) == rows[:2]
    assert cli.json("log", "--limit", 0) == cli.json("query", "nothing") == []


def test_users_text_stays_text(store, cli):
    named = make.manifest("NamedWorkload", "w", name=_HOSTILE, better="lower")
    (digest,) = store.add(named).digests
    store.add(make.with_metadata(make.run(workloadDigest=digest), title=_HOSTILE))
    for arguments in (
        ["show", "run"],
        ["show", "w"],
        ["rank", "run"],
        ["show", "run", "--json"],
        ["show", _HOSTILE],
    ):
        outcome = cli.process(*arguments, code=None)
        assert "cmd|" in outcome.stdout + outcome.stderr
        assert not {"\x1b", "\u202e"} & set(outcome.stdout + outcome.stderr)
    (row,) = csv.DictReader(io.StringIO(cli("log", "--format", "csv").stdout))
    assert row["benchmark"].startswith("'=cmd")


def test_cat_piped_to_sha256_is_the_digest(leaderboard, cli):
    digest = leaderboard.show("rmsnorm-cuda").digest
    assert sha256(cli.process("cat", digest).stdout_bytes).hexdigest() == digest[7:]


def test_export_piped_to_add_fills_another_store(leaderboard, cli, tmp_path):
    cli("init", tmp_path / "copy")
    assert (
        cli.process(
            "--store", tmp_path / "copy", "add", "-", "--json", stdin=cli("export").stdout_bytes
        ).json["added"]
        == 16
    )


def test_export_says_what_it_leaves_behind(leaderboard, cli):
    assert cli("export").stderr == ""
    leaderboard.add_blob(b"samples")
    assert "kstore bundle" in cli("export").stderr
    assert "kstore bundle" in cli("export", "triton").stderr


@pytest.mark.parametrize(
    ("better", "ratios"), [("lower", ["1.02×", "1.00×"]), ("higher", ["0.98×", "1.00×"])]
)
def test_vs_best_is_against_the_best_value_of_a_tie(store, cli, better, ratios):
    (workload,) = store.add(make.manifest("NamedWorkload", "w", name="w", better=better)).digests
    values = {"old": 1000, "new": 1020 if better == "lower" else 980}
    for day, (name, value) in enumerate(values.items(), 1):
        store.add(make.run(name, value, day=day, interval=[900, 1100], workloadDigest=workload))
    rows = cli("rank", "old").stdout.splitlines()[-2:]
    assert [row.split()[3:5] for row in rows] == [[ratios[1], "old"], [ratios[0], "new"]]


def test_the_store_is_the_flag_then_the_variable_then_the_nearest(cli, store, tmp_path):
    (tmp_path / "project" / "deep").mkdir(parents=True)
    unset = {"KSTORE_DIR": ""}
    assert "kstore init" in cli.process("status", env=unset, cwd=tmp_path, code=3).stderr
    cli.process("init", env=unset, cwd=tmp_path / "project")
    deep, nearest = tmp_path / "project" / "deep", str(tmp_path / "project" / ".kstore")
    assert nearest in cli.process("status", env=unset, cwd=deep).stdout
    assert str(store.path) in cli.process("status", cwd=deep).stdout
    assert nearest in cli.process("--store", "..", "status", cwd=deep).stdout


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["stats"], 2, "did you mean 'status'"),
        (["show", "absent"], 2, "kstore query"),
        (["log", "--json", "--format", "csv"], 2, "contradict"),
        (["sign", "x"], 2, "KSTORE_KEY"),
        (["--store", "/dev/null/x", "init"], 3, "Not a directory"),
    ],
)
def test_an_error_is_a_short_message_on_standard_error(cli, arguments, code, message):
    outcome = cli(*arguments, code=code)
    assert (outcome.stdout, message in outcome.stderr) == ("", True), outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["log"], 0), (["export"], 0), (["verify", "run-0", "--require", "verified"], 1)],
)
def test_a_closed_pipe_is_quiet_and_keeps_the_exit_code(store, arguments, code):
    store.add(make.runs(500))
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [*KSTORE, "--store", store.path, *arguments], stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (code, b"")


@pytest.mark.parametrize(
    ("arguments", "code"), [(["export"], 0), (["show", "absent"], 2), (["stats"], 2)]
)
def test_a_closed_pipe_under_both_outputs_keeps_the_exit_code(leaderboard, arguments, code):
    leaderboard.add_blob(b"so that export has something to say")
    reading, writing = os.pipe()
    os.close(reading)
    command = [*KSTORE, "--store", leaderboard.path, *arguments]
    assert subprocess.run(command, stdout=writing, stderr=writing).returncode == code
    os.close(writing)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("log >&-", 0, ""),
        ("show absent <&- >&- 2>&-", 2, ""),
        ("add - <&-", 2, "the file is empty"),
        pytest.param(
            "--help >/dev/full",
            3,
            "No space left",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full"),
        ),
    ],
)
def test_a_stream_that_is_closed_or_full_gives_no_traceback(leaderboard, line, code, message):
    command = ["sh", "-c", f'"$@" {line}', "sh", *KSTORE, "--store", leaderboard.path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, bool(message))
    assert message in done.stderr


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_no_color_is_set(leaderboard, no_color):
    ours, theirs = pytest.importorskip("pty").openpty()
    subprocess.run(
        [*KSTORE, "--store", leaderboard.path, "log"],
        stdout=theirs,
        env={**os.environ, "NO_COLOR": no_color},
        check=True,
    )
    assert (b"\x1b[" in os.read(ours, 4096)) == (not no_color)
    os.close(ours)
    os.close(theirs)


def test_an_ascii_terminal_does_not_break_output(leaderboard, cli):
    assert "18.3" in cli.process("show", "rmsnorm-cuda", env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize(
    ("typed", "offered"), [("kstore sta", "status"), ("kstore show rmsnorm-tr", "rmsnorm-triton")]
)
def test_the_shell_completes_commands_and_names(leaderboard, cli, typed, offered):
    words = {
        "_KSTORE_COMPLETE": "bash_complete",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(typed.count(" ")),
    }
    assert cli.process(env=words).stdout.split() == [f"plain,{offered}"]


def test_reading_commands_load_no_heavy_package(leaderboard):
    command = [
        sys.executable,
        "-X",
        "importtime",
        *KSTORE[1:],
        "--store",
        leaderboard.path,
        "show",
        "rmsnorm-cuda",
    ]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in report.splitlines()}
    assert "sqlite3" in loaded
    assert not loaded & {
        "rich",
        "jsonschema_rs",
        "cryptography",
        "orjson",
        "ruamel",
        "jinja2",
        "urllib3",
        "ssl",
    }
