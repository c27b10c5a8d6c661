"""From a stranger's submission to a verified rank."""

import base64
import json
import re
import socket
import subprocess
import sys

import pytest

import kstore
from kstore.bench.measuring import rerunning
from kstore.core.model.hardware import Hardware
from tests.support import FIXTURES, REPOSITORY
from tests.support.needs import program, sandboxing

_RMSNORM = FIXTURES / "rmsnorm"
_RUNS_THE_SOURCE = [
    sys.executable,
    "-c",
    "import os; exec(open(os.getenv('KSTORE_SOURCE')).read())",
]
_NOSY = """
import os, socket

def works(look):
    try:
        return look() is not None
    except OSError:
        return False

found = [path for path in {paths!r} if works(lambda: open(path))]
found += ["variable"] * ("MADE_UP_TOKEN" in os.environ or "KSTORE_KEY" in os.environ)
found += ["listener"] * works(lambda: socket.create_connection({listener!r}, 5))
print("found:", found)
"""


def _printing(nanoseconds):
    return f"print({json.dumps([{'name': 'softmax', 'unit': 'ns', 'value': nanoseconds}])!r})"


@pytest.fixture
def submit(store, tmp_path):
    """Takes in a source under a name, and returns its run's digest."""

    def take(name, code, like="claim", **stated):
        source, sent = tmp_path / f"{name}.py", tmp_path / f"{name}.json"
        source.write_bytes(code.encode())
        digest = store.submit(source, like=like, output=sent, **stated).digest
        store.add(sent, submission=True)
        return digest

    return take


@pytest.fixture
def work(board, keys):
    """Works through the queue with a harness that only runs the source."""

    def run(*terms, key=keys.runner, **options):
        options = {"command": _RUNS_THE_SOURCE, "sandbox": False, **options}
        return {a.name: a for a in board.rerun(terms, pending=True, key=key, **options)}

    return run


def _pending(store):
    return sorted(row.name for row in store.query("pending:true"))


def _predicate(store, run):
    (statement,) = store.show(run).statements
    envelope = json.loads(store.cat(statement.digest))
    return json.loads(base64.b64decode(envelope["payload"]))["predicate"]


@sandboxing
@pytest.mark.slow
def test_of_five_kernels_a_reader_sees_the_quick_one_first(store, cli, keys, submit, tmp_path):
    key, harness = tmp_path / "runner", [sys.executable, _RMSNORM / "harness.py"]
    key.write_bytes(keys.runner.openssh())
    store.trust_root(keys.root)
    store.trust_grant(keys.runner, operator="lab", key=keys.root)
    kernels = {p.stem: p.read_text(encoding="utf-8") for p in _RMSNORM.glob("kernels/*.py")}
    store.import_results(subprocess.check_output([*harness, _RMSNORM / "kernels/plain.py"]))
    (baseline,) = store.query()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        looking = _NOSY.format(
            paths=[str(key), str(store.path / "head")], listener=listener.getsockname()
        )
        kernels["nosy"] = kernels.pop("plain") + looking
        for name, code in kernels.items():
            submit(name, code, like=baseline.digest, author=f"author of {name}")
        variables = {"KSTORE_KEY": str(key), "MADE_UP_TOKEN": "made-up"}
        done = cli("rerun", "--pending", "--timeout", 5, "--json", "--", *harness, env=variables)

    attempts = {attempt["name"]: attempt for attempt in done.json}
    assert {name: (a["status"], a["agrees"], bool(a["run"])) for name, a in attempts.items()} == {
        "quick": ("passed", True, True),
        "nosy": ("passed", True, True),
        "wrong": ("incorrect_numerical", False, True),
        "crashing": ("pending", False, False),
        "hanging": ("pending", False, False),
    }
    assert attempts["nosy"]["log"] == "found: []"
    assert "ValueError" in attempts["crashing"]["log"]
    assert "timed out" in attempts["hanging"]["why"]
    assert store.show("crashing").statements == store.show("hanging").statements == ()

    store.seal(keys.root)
    store.push(tmp_path / "mirror")
    trust = {"trust": [keys.root.public], "sealed": True}
    with kstore.Store.clone(tmp_path / "mirror", tmp_path / "reader", **trust) as reader:
        first = reader.rank(baseline.digest)[0]
        assert (first.name, first.rank, first.evidence) == ("quick", 1, "verified")
        assert first.measured == reader.show(attempts["quick"]["run"]).value
        assert reader.show("wrong").rank is None
        assert reader.source("quick").decode() == kernels["quick"]
        assert _pending(reader) == ["crashing", "hanging"]


@sandboxing
def test_a_submission_that_floods_or_forks_stops_no_other(board, submit, work, monkeypatch):
    monkeypatch.setattr("kstore.core.system.sandbox.MOST_PROCESSES", 20)
    forks = "import time\nfor _ in range(40):\n    if not os.fork(): break\ntime.sleep(30)"
    submit("floods", "while True: print('x' * 10**6)")
    submit("forks", forks)
    submit("babbles", "print('all done')")
    submit("good", _printing(900))
    done = work(sandbox=True)
    assert _pending(board) == ["babbles", "floods", "forks"]
    assert "more than the limit" in done["floods"].why
    assert "more than 20 processes" in done["forks"].why


def test_a_queue_has_a_time_limit_by_default(submit, work, monkeypatch):
    monkeypatch.setattr(rerunning, "QUEUE_TIMEOUT_SECONDS", 0.2)
    submit("hangs", "import time; time.sleep(60)")
    assert "timed out after 0.2 s" in work()["hangs"].why


def test_the_harness_gets_the_claim_its_manifests_and_its_source(board, submit, work):
    code = (
        "import json, sys; manifests = json.load(open(os.environ['KSTORE_MANIFESTS']))\n"
        "kinds = {role: manifest['kind'] for role, manifest in manifests.items()}\n"
        "name = os.path.basename(os.environ['KSTORE_SOURCE'])\n"
        "print(json.dumps([os.environ['KSTORE_CLAIM'], name, kinds]), file=sys.stderr)\n"
    ) + _printing(900)
    digest = submit("mine", code)
    attempt = work()["mine"]
    assert json.loads(attempt.log) == [
        digest,
        "source.py",
        {
            "run": "BenchmarkRun",
            "implementation": "ImplementationRevision",
            "workload": "WorkloadCase",
            "operation": "OperationSpec",
            "protocol": "BenchmarkProtocol",
            "environment": "ExecutionEnvironment",
        },
    ]
    (source,) = board.add_blob(code.encode(), dry_run=True).digests
    assert _predicate(board, attempt.run)["sourceDigest"] == source


def test_a_run_is_pending_until_a_runner_that_counts_has_measured_it(board, keys, submit, work):
    submit("mine", _printing(900))
    board.rerun("mine", key=keys.stranger, command=_RUNS_THE_SOURCE, sandbox=False)
    board.retract("mine-rerun", reason="a stranger's", key=keys.root)
    assert _pending(board) == ["mine"]
    assert "mine" not in [row.name for row in board.query("pending:false")]

    first = work()["mine"].run
    assert (_pending(board), work()) == ([], {})
    board.retract(first, reason="the clocks were not locked", key=keys.root)
    assert _pending(board) == ["mine"]
    work(key=keys.second)
    board.trust_revoke(keys.second, key=keys.root)
    assert "mine" in _pending(board)
    board.retract("mine", reason="spam", key=keys.root)
    assert "mine" not in _pending(board)


def test_a_key_that_counts_for_nothing_or_an_absent_harness_starts_no_queue(keys, submit, work):
    submit("mine", _printing(900))
    with pytest.raises(kstore.InputError, match="not a granted runner"):
        work(key=keys.stranger)
    with pytest.raises(kstore.InputError, match="No such file"):
        work(command=["no-such-harness"])


def test_terms_and_a_limit_narrow_the_queue(board, cli, keys, submit, work):
    for number, name in enumerate(("one", "two", "three", "four")):
        submit(name, _printing(900 + number))
    key = {"KSTORE_KEY": keys.runner.openssh().decode()}
    shown = cli("rerun", "--pending", "two", "--no-sandbox", "--", *_RUNS_THE_SOURCE, env=key)
    assert re.fullmatch(
        r"\w+  two  passed: .*\nSigned 1 rerun, and left 0 pending.\n", shown.stdout
    )
    assert (len(work(limit=2)), len(_pending(board))) == (2, 1)


def test_an_interrupted_queue_keeps_what_it_finished_and_shows_progress(board, keys, submit):
    for number in range(3):
        submit(f"kernel{number}", _printing(900 + number))
    steps = []

    def progress(task, done, total):
        if task.startswith("Measuring"):
            steps.append((done, total))
            if done == 2:
                raise KeyboardInterrupt

    with (
        kstore.Store.open(board.path, progress=progress) as store,
        pytest.raises(KeyboardInterrupt),
    ):
        store.rerun(pending=True, key=keys.runner, command=_RUNS_THE_SOURCE, sandbox=False)
    assert (steps, len(_pending(board))) == ([(0, 3), (1, 3), (2, 3)], 1)


def test_what_another_runner_has_measured_meanwhile_is_passed_over(keys, submit, work):
    for number in range(3):
        submit(f"kernel{number}", _printing(900 + number))
    assert len(work(report=lambda attempt: work(key=keys.second))) == 1


def test_a_runner_with_another_gpu_leaves_the_run_for_one_that_fits(
    board, keys, submit, work, monkeypatch
):
    def install(gpu):
        machine = Hardware("AMD EPYC 9654", "x86_64", (gpu,), "570.86")
        monkeypatch.setattr(rerunning, "this_machine", lambda: machine)

    submit("mine", _printing(900))
    install("NVIDIA A100-SXM4-80GB")
    assert "A100" in work()["mine"].why
    with pytest.raises(kstore.InputError, match="another machine"):
        board.rerun("mine", key=keys.runner, command=_RUNS_THE_SOURCE, sandbox=False)
    assert _pending(board) == ["mine"]

    install("NVIDIA H100 80GB HBM3")
    said = _predicate(board, work()["mine"].run)
    assert (said["hardware"], said["driver"]) == ("NVIDIA H100 80GB HBM3 + AMD EPYC 9654", "570.86")


def test_actionlint_accepts_the_guides_workflow(tmp_path):
    page = (REPOSITORY / "docs/guides/verified-leaderboard.md").read_text(encoding="utf-8")
    (workflow,) = re.findall(r"(?ms)^```yaml\n(.*?)^```", page)
    done = subprocess.run(
        [program("actionlint"), "-"], input=workflow.encode(), capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


@pytest.fixture
def answer(board, keys):
    """Signs what a harness printed for a claim."""

    def sign(claim, **stated):
        result = json.dumps([{"name": "softmax", "unit": "ns", **stated}]).encode()
        return board.rerun(claim, key=keys.runner, result=result)

    return sign


def test_a_submission_has_passed_only_once_a_runner_says_so(board, submit, answer):
    good, wrong, flaky, waiting = (submit(n, n) for n in ("good", "wrong", "flaky", "waiting"))
    for claim in (good, flaky):
        answer(claim, value=500)
    for claim in (wrong, flaky):
        answer(claim, status="incorrect_numerical")
    rows = {row.digest: row.status for row in board.log()}
    assert [rows[d] for d in (good, wrong, flaky, waiting)] == ["passed", *["submitted"] * 3]
    for status in ("passed", "submitted"):
        found = {row.digest for row in board.query(f"status:{status}")}
        assert found == {digest for digest in rows if rows[digest] == status}
    assert {s.contender: s.passed for s in board.score() if s.passed == 0} == {
        "wrong": 0,
        "flaky": 0,
    }
    points = [point for series in board.history() for point in series.points]
    # The claim and its rival are of one revision, and so make one point.
    assert sorted(p.value for p in points if p.status == "passed") == [500, 1010]


def test_submissions_whose_samples_overlap_tie(board, submit, answer):
    for name, shift in (("one", 0), ("two", 1)):
        answer(submit(name, name), samples=[shift + time for time in (450, 480, 500, 520, 550)])
    assert [(row.name, row.rank) for row in board.rank("one")[:3]] == [
        ("one", 1),
        ("two", 1),
        ("claim", 2),
    ]


def test_a_signature_cannot_take_a_submission_off_the_queue(board, keys, submit):
    with pytest.raises(kstore.InputError, match="no result to sign"):
        board.sign(submit("mine", "code"), key=keys.runner)
    assert _pending(board) == ["mine"]


def test_a_copy_of_measured_code_is_told_the_originals_name(submit, answer):
    answer(submit("mine", "code"), value=500)
    with pytest.raises(kstore.InputError, match=r"already, as mine$"):
        submit("copy", "code")


def test_a_purged_submission_takes_its_reruns_and_its_source_is_pointed_out(
    board, keys, submit, answer
):
    spam = submit("spam", "a secret")
    answer(spam, value=500)
    rerun = answer("claim", value=1000).run.digest
    done = board.purge(spam, "claim", reason="spam", key=keys.root)
    assert {row.name for row in board.log()} == {"claim-rerun", "rival"}
    kept = {item.why: item.digest for item in done.kept}
    assert kept["a rerun of a purged run"] == rerun
    assert board.cat(kept["the source of a purged run"]) == b"a secret"


def test_a_listed_rerun_cannot_be_measured_in_its_claims_place(board, answer):
    listed = answer("claim", value=1000).run.digest
    with pytest.raises(kstore.InputError, match=r"is itself a rerun.*; rerun claim "):
        answer(listed, value=3000)
    heir = answer("rival", value=2000).run.digest
    assert answer(heir, value=2000).agrees
