import json
import shutil
import sys
import venv
from importlib.util import find_spec

import pytest

import kstore
from kstore.core.system.processes import Launch, pinnable_cores, run_commands
from tests.bench.measuring.support import BENCH, verdicts
from tests.support.needs import lacking

_SLOWER = {"costs": "A 150\nB 200\n"}
_SETTINGS = """
build = "cp bench.sh built.sh"
command = "sh built.sh"
renamed = { BenchmarkOld = "BenchmarkNew" }
benchmarks = { BenchmarkB = { threshold = "60%" }, BenchmarkD = { budget = "9 ns" } }
accepted = [{ benchmark = "BenchmarkC", up-to = "25 ns", reason = "checks bounds" }]
"""
_DRIFTING = """
echo "$PWD" >> "$BENCH_LOG"
run=$(wc -l < "$BENCH_LOG")
echo "BenchmarkA 1 $((1000 + 25 * run + run * run * 7919 % 23)) ns/op"
"""


@pytest.fixture
def pinning():
    return pinnable_cores() or lacking("this system cannot pin processes")


def _noted(comparison, words):
    return any(words in note for note in comparison.notes)


def test_it_compares_the_working_tree_with_the_merge_base_and_needs_no_store(project, cli):
    fork = project.git("rev-parse", "HEAD")
    project.commit({"costs": "A 900\nB 900\n"})
    project.git("checkout", "-qb", "feature", fork)
    project.write(_SLOWER)
    arguments = ("bench", "--json", "--fail-on", "regression", "--", *BENCH)
    outcome = cli(*arguments, env={"KSTORE_DIR": ""}, code=1)
    slower, same = outcome.json["rows"]
    assert [slower[k] for k in ("verdict", "ratio", "low", "high", "rounds", "basis")] == [
        *("regressed", 1.5, 1.5, 1.5, 6, "pairs")
    ]
    assert (same["verdict"], same["headRun"]) == ("unchanged", None)
    assert (outcome.json["base"]["id"], outcome.json["head"]["id"]) == (fork, "working tree")
    assert "Building the base" in outcome.stderr
    assert "Measuring the head" in outcome.stderr


@pytest.mark.parametrize("layout", ["table", "markdown", "csv"])
def test_it_has_compares_formats(project, cli, layout):
    project.write(_SLOWER)
    assert "regressed" in cli("bench", "--rounds", 3, "--format", layout, "--", *BENCH).stdout


def test_each_side_is_built_once_warmed_up_and_run_in_both_orders(project, bench, tmp_path):
    bench(rounds=4, build=f"pwd >> {tmp_path}/builds")
    base, head = (tmp_path / "builds").read_text().split()
    warm_up, *rounds = zip(project.runs()[::2], project.runs()[1::2], strict=True)
    assert warm_up == (base, head)
    assert sorted(rounds) == sorted([(base, head), (head, base)] * 2)


def test_drift_that_fools_one_side_after_the_other_does_not_fool_it(project, bench):
    project.commit({"bench.sh": _DRIFTING})
    sides = [b"".join(run_commands([Launch(BENCH)])[0].stdout for _ in range(20)) for _ in range(2)]
    with kstore.Store.memory() as store:
        assert store.compare(*sides).fails()
    project.log.unlink()
    (row,) = bench(rounds=20).rows
    assert row.verdict == "unchanged"
    assert row.low < 1 < row.high


def test_thresholds_directions_and_patterns_apply(project, bench):
    project.write({"costs": "A 150\nB 300\n"})
    found = bench(threshold=["*A=60%", "Absent=1%"], better="*B=higher")
    assert verdicts(found) == {"A": "unchanged", "B": "improved"}
    assert _noted(found, "'Absent' matches no benchmark")
    assert verdicts(bench(benchmark="*B")) == {"B": "regressed"}
    with pytest.raises(kstore.InputError, match="did you mean 'BenchmarkB'"):
        bench(benchmark="BenchmarkBb")


def test_benchmarks_that_come_go_or_fail_get_compares_verdicts(project, bench):
    project.commit({"costs": "A 1\nB 2\nC 3\n", "extra": ""})
    project.write({"costs": "A 1\nD 4\n", "extra": "--- FAIL: BenchmarkC\n"})
    found = bench(command="sh bench.sh; cat extra")
    assert verdicts(found) == {"A": "unchanged", "B": "removed", "C": "failed", "D": "added"}
    assert found.fails()


def test_sides_with_nothing_in_common_are_refused_after_one_round(project, bench):
    project.write({"costs": "C 1\n"})
    with pytest.raises(kstore.InputError, match=r"no benchmark in common.*BenchmarkC"):
        bench(rounds=None)
    assert len(project.runs()) == 4


def test_results_may_be_written_to_a_file_and_be_named_by_their_path(project, bench):
    script = 'echo chatter; set -C; echo "Benchmark$PWD/x 1 $(wc -c < costs) ns/op" > "$0"'
    project.write({"costs": "longer than it was before\n"})
    assert verdicts(bench(command=["sh", "-c", script, "{out}"])) == {"./x": "regressed"}
    in_folder = "mkdir {out}; sh bench.sh > {out}/results.txt; echo chatter > {out}/log.txt"
    assert set(verdicts(bench("HEAD", "HEAD", command=in_folder))) == {"A", "B"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"build": "echo compiling; ! cat new 2>/dev/null >&2 || { cat new >&2; exit 3; }"},
            r"(?s)the head \(working tree\) failed to build: .*exit code 3\n  compiling\n  oops",
        ),
        ({"command": ["cat", "new"]}, r"(?s)the base \(\w{7}\) failed to run.*new is in your fo"),
        ({"command": ["no-such-program"]}, "could not be started: No such file"),
        ({"command": ["echo", "hello"]}, r"(?s)no usable results: .*--time .*\n  hello"),
        ({"command": ["true", "{out}"]}, "wrote nothing to {out}"),
        ({"command": ["sleep", "600"], "max_time": "0.1s"}, "the base .*timed out.*--max-time"),
    ],
    ids=["build", "run", "start", "output", "out", "hang"],
)
def test_a_side_that_fails_is_named_with_its_output(project, bench, options, message):
    project.write({"new": "oops\n"})
    with pytest.raises(kstore.SideError, match=message):
        bench(**options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent", "--", "true"], "git knows no revision 'absent'"),
        (["--base-branch", "absent", "--", "true"], "there is no branch absent"),
        (["sh", "bench.sh", "more"], "the command after `--`"),
        ([], "give the command"),
        (["--max-time", "soon", "--", "true"], "not a length of time"),
        (["--threshold", "5", "--", "true"], "not a threshold"),
        (["--from", "og", "--", "true"], "unknown format"),
    ],
    ids=str,
)
def test_wrong_usage_is_refused_before_anything_is_built(project, cli, arguments, message):
    stderr = cli("bench", *arguments, code=2).stderr
    assert (message in stderr, "Building" in stderr) == (True, False), stderr


def test_commands_get_no_key_and_no_hidden_variable(project, bench, monkeypatch):
    for name in ("KSTORE_KEY", "COMMENT_TOKEN"):
        monkeypatch.setenv(name, "secret")
    check = '[ -z "$KSTORE_KEY$COMMENT_TOKEN" ]'
    assert bench(build=check, command=check, time=True, hidden_variables=["COMMENT_TOKEN"]).rows


def test_the_projects_settings_apply_and_flags_win(project, bench, monkeypatch):
    project.commit({"costs": "Old 100\nB 200\nC 10\nD 10\n", "sub/x": ""})
    # An acceptance that the base had already would have lapsed.
    project.write({"kstore.toml": _SETTINGS, "costs": "New 150\nB 300\nC 20\nD 10\n"})
    monkeypatch.chdir("sub")
    expected = {"New": "regressed", "B": "unchanged", "C": "accepted", "D": "regressed"}
    assert verdicts(bench(command=None)) == expected
    assert verdicts(bench(command=None, threshold="10%"))["B"] == "regressed"


def test_a_rename_does_not_merge_two_benchmarks_of_one_side(project, bench):
    project.commit({"kstore.toml": _SETTINGS, "costs": "Old 100\nNew 100\n"})
    project.write({"costs": "Old 300\nNew 100\n"})
    assert verdicts(bench()) == {"Old": "regressed", "New": "unchanged"}


@pytest.mark.parametrize(("cost", "verdict"), [(8, "unchanged"), (90, "regressed")])
def test_on_a_shared_core_a_budget_holds_for_the_time_alone(project, bench, pinning, cost, verdict):
    if len(pinning) < 2:
        lacking("a command cannot tell that it is pinned to the only core")
    script = f'echo "BenchmarkD 1 $(($(nproc) > 1 ? {cost} : 2 * {cost})) ns/op"'
    project.commit({"kstore.toml": _SETTINGS, "bench.sh": script})
    (row,) = bench(together=True).rows
    assert (row.verdict, row.base, row.head) == (verdict, cost, cost)


def test_outside_a_checkout_it_says_so(bench, tmp_path):
    with pytest.raises(kstore.InputError, match="needs a git checkout"):
        bench(checkout=tmp_path)


def test_when_the_time_is_up_it_reports_the_rounds_so_far(project, bench, monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 100.0 * len(project.runs()))
    found = bench(rounds=None, max_time=750)
    assert found.rows[0].rounds == 4
    assert _noted(found, "the time was up after 4 rounds")


def test_too_few_rounds_give_no_verdict(project, bench):
    project.write(_SLOWER)
    found = bench(rounds=2)
    assert set(verdicts(found).values()) == {"inconclusive"}
    assert _noted(found, "at least 3 rounds")


def test_where_noise_blocks_a_verdict_it_suggests_together(project, bench, pinning):
    project.commit({"bench.sh": _DRIFTING.replace("% 23", "% 997")})
    assert _noted(bench(rounds=4), "--together cuts the noise")


def test_together_runs_both_sides_at_once_on_one_core(project, bench, pinning, tmp_path):
    # After the warm-up, each run waits until the other side has started too.
    meet = 'while n=$(wc -l < "$BENCH_LOG"); [ $n -gt 2 ] && [ $((n % 2)) = 1 ]; do :; done'
    cores = f"grep Cpus_allowed_list /proc/self/status >> {tmp_path}/cores"
    found = bench(command=f"sh bench.sh; {meet}; {cores}", together=True)
    (core,) = {line.split()[1] for line in (tmp_path / "cores").read_text().splitlines()[2:]}
    assert int(core) in pinning
    assert pinnable_cores() == pinning
    assert _noted(found, "the sides shared one core")


def test_the_side_that_ends_last_never_has_the_core_alone(pinning):
    waiting = "until pgrep -P $PPID -f 'kill -[0]' > /dev/null; do :; done"
    finished = run_commands([Launch("true"), Launch(waiting)], 60, pinning[0])
    assert [one.failure for one in finished] == [None, None]


def test_together_warns_of_a_side_that_uses_several_cores(project, bench, pinning, monkeypatch):
    def on_two_cores(*arguments):
        return [f._replace(seconds=1, processor_seconds=2) for f in run_commands(*arguments)]

    assert not _noted(bench(together=True), "several cores")
    monkeypatch.setattr("kstore.bench.measuring.sides.run_commands", on_two_cores)
    assert _noted(bench(together=True), "used several cores (2.0")


def test_a_system_that_cannot_pin_says_so(project, bench, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr("os.sched_setaffinity", refuse, raising=False)
    assert _noted(bench(together=True), "cannot pin processes")


def test_time_measures_the_command_itself(project, bench):
    (row,) = bench(command=["sleep", "0.01"], time=True).rows
    assert (row.benchmark, row.unit, row.better) == ("sleep 0.01", "ns", "lower")
    assert min(row.base, row.head) >= 1e7


@pytest.fixture
def python(project, tmp_path):
    """An environment's Python and its packages, for a project whose `codec` has become slower."""
    run = "from codec.speed import COST\nprint(f'BenchmarkA 1 {COST} ns/op')"
    project.commit({"src/codec/__init__.py": "", "src/codec/speed.py": "COST = 1", "run.py": run})
    project.write({"src/codec/speed.py": "COST = 3", ".gitignore": "__pycache__"})
    venv.create(tmp_path / "venv")
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    return tmp_path / "venv" / "bin" / "python", packages


@pytest.mark.parametrize("install", ["editable", "editable namespace", "copy", "by each build"])
def test_each_side_imports_its_own_checkout(project, bench, python, install):
    program, packages = python
    build = f"echo $PWD/src > {packages}/codec.pth" if install == "by each build" else None
    if install == "copy":
        shutil.copytree(project.top / "src" / "codec", packages / "codec")
    else:
        (packages / "codec.pth").write_text(str(project.top / "src"), encoding="utf-8")
    if install == "editable namespace":
        project.git("rm", "--quiet", "src/codec/__init__.py")
        project.git("commit", "--quiet", "-m", "Make a namespace")
    assert bench(command=[program, "run.py"], build=build).rows[0].ratio == 3


def test_an_import_that_cannot_be_turned_to_each_side_is_an_error(project, cli, python):
    program, packages = python
    first = f"import sys; sys.path.insert(0, {str(project.top / 'src')!r})"
    (packages / "codec.pth").write_text(first, encoding="utf-8")
    outcome = cli("bench", "--fail-on", "regression", "--", program, "run.py", code=2)
    assert "both sides would run the same code" in outcome.stderr


def test_a_path_into_the_users_own_tree_is_an_error(project, bench):
    project.commit({".gitignore": "built"})
    shutil.copy(shutil.which("sh"), "built")
    for command in (["sh", project.top / "bench.sh"], [project.top / "built", "bench.sh"]):
        with pytest.raises(kstore.InputError, match="both sides would run the same code"):
            bench(command=command)


def test_a_named_head_says_that_it_leaves_uncommitted_changes_out(project, bench):
    project.write(_SLOWER)
    found = bench("main", "HEAD")
    assert _noted(found, "uncommitted changes")
    assert _noted(found, "the same commit")


def test_the_pairs_are_evidence_that_can_be_signed_and_is_in_no_series_or_rank(project, store):
    project.write({"first.txt": "BenchmarkA 1 100 ns/op\n", **_SLOWER})
    store.import_results("first.txt", checkout=".")
    before = store.history()
    digest = store.bench(command=BENCH, rounds=3).rows[0].head_run
    root, runner = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    store.trust_root(root.public)
    store.trust_grant(runner.public, operator="lab", key=root)
    store.sign(digest, key=runner)
    run = store.show(digest)
    assert (run.evidence, run.rank, store.verify().ok) == ("verified", None, True)
    kept = json.loads(store.cat(run.artifacts[0].digest))
    assert kept["rows"][0]["pairs"] == [[100, 150]] * 3
    assert store.history() == before


def test_pytest_benchmark_from_end_to_end(project, cli):
    """Its clock is the project's own counter, so the result does not depend on this machine."""
    if not find_spec("pytest_benchmark"):
        lacking("pytest-benchmark is not installed")
    clock = "ticks = 0\ndef now():\n    global ticks\n    ticks += 1\n    return ticks / 1e6\n"
    work = "import clock\ndef encode():\n    clock.ticks += {}\n"
    test = (
        "import clock, codec, pytest\n@pytest.mark.benchmark(timer=clock.now)\n"
        "def test_encode(benchmark):\n    benchmark.pedantic(codec.encode, rounds=3)\n"
    )
    project.commit({"clock.py": clock, "codec.py": work.format(999), "test_codec.py": test})
    project.write({"codec.py": work.format(1499)})
    command = [sys.executable, "-m", "pytest", "-p", "pytest_benchmark.plugin"]
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_XDIST_WORKER": None}
    found = cli(
        "bench", "--json", "--rounds=3", "--", *command, "--benchmark-json={out}", env=alone
    )
    (row,) = found.json["rows"]
    assert (row["benchmark"], row["verdict"]) == ("test_codec.py::test_encode", "regressed")
    assert row["ratio"] == pytest.approx(1.5)
