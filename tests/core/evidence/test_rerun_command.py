import json
import os
import signal
import subprocess
import sys

import pytest

import kstore
from tests.support import manifests as make
from tests.support.damage import flip_byte
from tests.support.needs import sandboxing
from tests.support.program import KSTORE

_AGREES = json.dumps(make.run("again", 1010, day=9))


@pytest.fixture
def rerun(board, cli, keys):
    def run(*arguments, **settings):
        return cli(
            "rerun",
            "claim",
            *arguments,
            env={"KSTORE_KEY": keys.runner.openssh().decode()},
            **settings,
        )

    return run


@sandboxing
def test_the_commands_output_is_the_new_run_and_it_gets_no_key(board, rerun):
    check = f'[ -z "$KSTORE_KEY" ] && [ "$KSTORE_CLAIM" = {board.show("claim").digest} ]'
    assert "is now verified" in rerun("--", "sh", "-c", f"{check} && echo '{_AGREES}'").stdout


def test_a_rerun_that_disagrees_exits_1_and_is_stored(board, rerun):
    assert rerun("--result", "-", "--json", stdin=json.dumps(make.run("slow", 2000)), code=1).json[
        "disputes"
    ]
    assert (board.show("claim").rank, board.show("slow").rank) == (None, 2)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["sh", "-c", f"echo '{_AGREES}'; exit 3"], "failed with exit code 3"),
        (["sh", "-c", f"echo '{_AGREES}'; kill -9 $$"], "exit code 137"),
        (["true"], "printed no result"),
        (["echo", "all done"], "the command's output"),
        (["echo", json.dumps(make.protocol())], "holds no run"),
        (["echo", json.dumps(make.run("claim", 1000))], "the claim"),
        (["yes"], "more than the limit"),
        (["no-such-program"], "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@sandboxing
def test_a_command_without_a_result_signs_nothing(board, rerun, command, cause):
    before = board.status()
    assert cause in rerun("--", *command, code=2).stderr
    assert board.status() == before


@sandboxing
def test_a_command_that_times_out_signs_nothing(board, rerun):
    assert (
        "timed out"
        in rerun(
            "--timeout", "0.2", "--", "sh", "-c", f"echo '{_AGREES}'; sleep 600", code=2
        ).stderr
    )
    assert board.show("claim").statements == ()


def test_select_picks_one_of_several_results(board, keys):
    results = [make.run("a", 1001, day=9), make.run("b", 5000, day=9)]
    with pytest.raises(kstore.AmbiguousError, match="--select"):
        board.rerun("claim", key=keys.runner, result=results)
    assert board.rerun("claim", key=keys.runner, result=results, select="a").agrees
    assert board.status().runs == 3


def test_show_and_verify_say_whether_artifacts_are_present_and_intact(store):
    (digest,) = store.add_blob(b"samples", dry_run=True).digests
    store.add(make.run(evidence={"rawSamples": {"uri": "samples.csv", "digest": digest}}))
    (first_pack,) = (store.path / "packs").iterdir()

    def state():
        (artifact,) = store.show("run").artifacts
        assert store.verify("run").artifacts == (artifact,)
        return artifact.state, store.verify("run").ok

    assert state() == ("absent", True)
    store.add_blob(b"samples")
    assert state() == ("intact", True)
    flip_byte(next(pack for pack in (store.path / "packs").iterdir() if pack != first_pack), 40)
    assert state() == ("damaged", False)


@pytest.mark.parametrize("name", ["KSTORE_KEY_PASSPHRASE", "KSTORE_TOKEN", "KSTORE_SERVE_TOKENS"])
@sandboxing
def test_the_command_gets_no_other_secret_either(rerun, monkeypatch, name):
    monkeypatch.setenv(name, "secret")
    rerun("--", "sh", "-c", f"[ -z \"${name}\" ] && echo '{_AGREES}'")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@sandboxing
def test_the_command_ends_with_a_rerun_that_is_ended(board, keys, name, tmp_path):
    number, pipe = getattr(signal, name), tmp_path / "pipes" / "pipe"
    pipe.parent.mkdir()
    os.mkfifo(pipe)
    arguments = ["--store", board.path, "rerun", "claim", "--mount", pipe.parent, "--", "sh", "-c"]
    with (
        subprocess.Popen(
            [*KSTORE, *arguments, f"exec >{pipe}; echo started; sleep 10; echo survived"],
            env={**os.environ, "KSTORE_KEY": keys.runner.openssh().decode()},
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        ) as process,
        pipe.open("rb") as printed,
    ):
        assert printed.readline() == b"started\n"
        process.send_signal(number)
        assert (printed.read(), process.wait()) == (b"", 128 + number)


def test_a_pattern_selects_among_manifests(board, keys):
    results = [make.run("first-try", 1001), make.run("second-try", 1002)]
    done = board.rerun("claim", key=keys.runner, result=results, select="sec*")
    assert done.run.name == "second-try"


@sandboxing
def test_output_that_is_no_result_gets_advice_for_a_rerun(rerun):
    message = rerun("--", "echo", "compiling", code=2).stderr
    assert ("send logs to standard error" in message, "kstore import" in message) == (True, False)


def _printing(board, keys, printed, **options):
    command = [sys.executable, "-c", f"print({json.dumps(printed)!r})"]
    return board.rerun("claim", key=keys.runner, command=command, sandbox=False, **options)


def test_a_printed_manifest_of_another_implementation_is_not_signed(board, keys):
    other, before = make.implementation("2"), board.status()
    run = make.run("other", 900, implementationDigest=kstore.manifest_digest(other))
    with pytest.raises(kstore.InputError, match="another implementation"):
        _printing(board, keys, [other, run])
    assert board.status() == before


def test_a_printed_manifest_chooses_no_name_and_no_date_and_brings_nothing_along(board, keys):
    printed = make.run("rival", 1001, observedAt="1999-01-01T00:00:00Z")
    done = _printing(board, keys, [printed, make.implementation("2")])
    assert (done.agrees, done.run.name) == (True, "claim-rerun")
    assert done.run.observed_at > "2026"
    assert len(board.query("kind:ImplementationRevision")) == 1


_CLAIMED = {"name": "rmsnorm", "unit": "us", "value": 18.5}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "softmax"}, "named 'softmax', and the claim 'rmsnorm'"),
        ({"name": "rmsnorm_backward"}, "named 'rmsnorm_backward'"),
        ({"params": {"rows": 64}}, "rows is 64, and the claim has 2048"),
        ({"params": {"width": 64}}, "width is 64, and the claim has 4096"),
        ({"statistic": "p99"}, "is a p99, and the claim a median"),
        ({"metric": "compile_time"}, "metric is compile_time"),
    ],
)
def test_a_close_number_for_something_else_verifies_nothing(leaderboard, keys, change, cause):
    before = leaderboard.status()
    with pytest.raises(kstore.InputError, match=cause):
        leaderboard.rerun("rmsnorm-triton", key=keys.runner, result=[_CLAIMED | change])
    assert leaderboard.status() == before


@pytest.mark.parametrize(
    ("results", "select"),
    [
        ([_CLAIMED | {"name": "RMS_Norm", "params": {"rows": 2048, "block": 64}}], None),
        ([_CLAIMED | {"statistic": "p99", "value": 90}, _CLAIMED | {"statistic": "median"}], None),
        ([_CLAIMED | {"params": {"rows": n}, "value": 18.5 * n / 2048} for n in (64, 2048)], None),
        ([_CLAIMED | {"name": "BM_Forward"}], "BM_Forward"),
    ],
)
def test_the_claims_own_result_is_found_among_others(leaderboard, keys, results, select):
    done = leaderboard.rerun("rmsnorm-triton", key=keys.runner, result=results, select=select)
    assert (done.agrees, done.run.value) == (True, 18500)
