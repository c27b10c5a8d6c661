"""A search keeps each candidate's source, config and parent, and finds them again."""

import ctypes
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import kstore
from kstore.bench.importing import matching, recording
from kstore.core.model.candidates import config_of
from kstore.core.model.hardware import Hardware, visible_difference
from kstore.core.system import machine
from tests.support import FIXTURES, REPOSITORY, needs

CODE = "def kernel(x):\n\treturn x + 1  # é\n"
XEON = Hardware("Intel(R) Xeon(R) Gold 6230 CPU", "x86_64")
EPYC = Hardware("AMD EPYC 7763 64-Core Processor", "x86_64")


@pytest.fixture
def move_to(monkeypatch):
    def move(hardware):
        monkeypatch.setattr(recording, "this_machine", lambda: hardware)

    move(XEON)
    return move


@pytest.fixture(params=["named", "kernel"])
def base(request, leaderboard, move_to):
    """A run of a benchmark that has only a name, or of a kernel's group."""
    if request.param == "kernel":
        return leaderboard.show("rmsnorm-eager").digest
    return leaderboard.record("matmul", [1, 1], "ms", parameters={"rows": 2048}).digest


def implementation(store, row):
    return store.show(row.digest).manifest["spec"]["implementationDigest"]


def digests(rows):
    return [row.digest for row in rows]


def test_a_candidate_is_its_source_and_config_whatever_it_is_called(store, base, tmp_path):
    (tmp_path / "k.py").write_bytes(CODE.encode())
    first = store.record("a", 1, "us", like=base, source=CODE, config={"B": 32, "x": None})
    same = {"source": tmp_path / "k.py", "config": {"x": None, "B": 32.0}, "language": "triton"}
    again = store.record("b", 2, "us", like=base, **same)
    other = store.record("a", 3, "us", like=base, source=CODE.encode(), config={"B": "32"})
    assert implementation(store, first) == implementation(store, again)
    assert implementation(store, first) != implementation(store, other)
    assert (first.name, first.group, store.status().roots) == ("a", store.show(base).group, 0)
    assert store.show(first.digest).config == {"B": 32, "x": None}
    assert store.show(other.digest).config == {"B": "32"}
    assert store.source(again.digest) == CODE.encode()
    assert not store.verify(first.digest).incomplete


def test_a_kernels_candidate_is_an_implementation_revision(leaderboard, move_to):
    row = leaderboard.record("k", 1, "us", like="rmsnorm-eager", source=CODE, language="Triton")
    found = leaderboard.show(row.digest)
    assert found.related["implementation"]["kind"] == "ImplementationRevision"
    assert (found.origin.language, leaderboard.status().blobs) == ("triton", 1)
    assert row.digest in digests(leaderboard.query("lang:triton"))


def test_measured_lists_what_was_tried_in_the_group_also_if_it_failed(store, base):
    candidate = {"like": base, "source": CODE, "config": {"B": 1}}
    assert store.measured(**candidate) == []
    failed = store.record("k", None, status="compile_error", **candidate)
    passed = store.record("k", 1, "us", **candidate)
    store.record("k", 1, "us", testbed="elsewhere", **candidate)
    bare = store.record("k", 1, "us", like=base, config={"B": 1})
    store.record("k", 1, "us", like=base, config={"B": 1, "C": 2})
    assert digests(store.measured(**candidate)) == [passed.digest, failed.digest]
    assert store.measured(like=base, source=CODE, config={"B": True}) == []
    assert store.measured(like=base, source=CODE + " ", config={"B": 1}) == []
    assert digests(store.measured(like=base, config={"B": 1})) == [bare.digest]


def test_parameters_that_the_group_lacks_are_the_config(store, base):
    small, large = (
        store.record("k", 1, "us", like=base, parameters={"BLOCK": size, "rows": 2048})
        for size in (32, 64)
    )
    assert implementation(store, small) != implementation(store, large)
    assert digests(store.query("config:BLOCK=32")) == [small.digest]
    assert store.show(large.digest).config == {"BLOCK": 64}
    with pytest.raises(kstore.InputError, match="different values"):
        store.record("k", 1, "us", like=base, parameters={"BLOCK": 1}, config={"BLOCK": 2})


def test_long_configs_do_not_share_a_series(store):
    for last in (1, 2):
        config = {**{f"a_long_setting_{n}": n for n in range(20)}, "z": last}
        store.record("k", last, "ms", config=config, revision="v1")
    assert len(store.history()) == 2


@pytest.mark.parametrize("text", ['"\\ud800"', "1e999", "[" * 190, "NaN"])
def test_a_strangers_odd_setting_stays_text(leaderboard, text):
    manifest = leaderboard.show("rmsnorm-eager").related["implementation"]
    build = {"name": "config", "install": {"kind": "source"}, "requirements": {"a": f"k={text}"}}
    manifest["spec"]["buildVariants"] = [build]
    leaderboard.add(manifest)
    assert len(leaderboard.query("kind:ImplementationRevision", "config:k")) == 1
    assert config_of(manifest) == {"k": text}


@pytest.mark.parametrize(
    ("name", "theirs", "other"),
    [
        ("metric", "latency", "compile_time"),
        ("better", "lower", "higher"),
        ("better", "lower", "unknown"),
        ("statistic", "median", "mean"),
    ],
)
def test_another_measure_is_refused_by_a_group(store, base, name, theirs, other):
    with pytest.raises(kstore.InputError, match=f"`{name}` is {other}, and that run's is {theirs}"):
        store.record("k", [1, 1, 4], "ns", like=base, **{name: other})
    assert store.record("k", [1, 1, 4], "ns", like=base, **{name: theirs}).value == 1


def test_a_group_of_no_stated_statistic_takes_one_only_for_samples(store):
    base = store.record("k", 1, "ns").digest
    assert store.record("b", [1, 1, 4], "ns", like=base, statistic="mean").value == 2
    with pytest.raises(kstore.InputError, match="`statistic` is p99"):
        store.record("b", 3, "ns", like=base, statistic="p99")


def test_another_dtype_than_a_kernels_is_no_config(leaderboard, move_to):
    with pytest.raises(kstore.InputError, match="dtype is fp8, and that run has bf16"):
        leaderboard.record("k", 1, "us", like="rmsnorm-eager", parameters={"dtype": "fp8"})
    same = {"dtype": "bfloat16"}
    assert leaderboard.record("k", 1, "us", like="rmsnorm-eager", parameters=same).rank == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"code": "x" * 5000}}, "labels.code.*200"),
        ({"config": {"tile": (1, 2)}}, "config.tile must be"),
        ({"config": {"lr": float("nan")}}, "NaN"),
        ({"config": {"a=b": 1}}, "without ="),
        ({"config": {"a": "x" * 500}}, "200"),
        ({"config": [1]}, "mapping"),
        ({"source": __file__}, "give a Path"),
        ({"source": Path("absent.py")}, "absent.py"),
        ({"source": 1}, "`source` must be"),
        ({"source": "-----BEGIN OPENSSH PRIVATE KEY-----\n"}, "private key"),
        ({"language": "cuda"}, "`source`"),
        ({"parent": "nobody"}, "nobody"),
    ],
)
def test_what_cannot_be_kept_whole_is_refused(store, options, message):
    with pytest.raises(kstore.InputError, match=message):
        store.record("k", 1, "ms", **options)
    assert store.status().manifests == 0


@pytest.mark.parametrize("term", ["label", "config"])
def test_a_term_with_a_key_and_a_value_matches_exactly(store, term):
    argument = "labels" if term == "label" else "config"
    values = (5, 0.5, -5, "5 5", "Five", "five", True, 1e-7)
    rows = {v: store.record("k", 1, "ms", **{argument: {"lr": v}}).digest for v in values}
    store.record("k", 1, "ms", **{argument: {"other": 5}})
    for value, digest in rows.items():
        assert digests(store.query(f"{term}:lr={value}")) == [digest]
    assert len(store.query(f"{term}:lr")) == len(values)


def test_runs_are_found_by_what_they_refer_to(store, base):
    child = store.record("child", 1, "us", like=base, source=CODE, parent=base, testbed="lab 2")
    found, spec = [child.digest], store.show(child.digest).manifest["spec"]
    source = store.table("testbed:lab 2")["source_digest"][0].as_py()
    for term in (
        *(f"parent:{base}", f"parent:{base[7:19]}", f"parent:{store.show(base).name}"),
        *(f"impl:{spec['implementationDigest'][:19]}", "testbed:lab 2", child.digest, source),
        *(spec["implementationDigest"], spec["environmentDigest"][7:19]),
    ):
        assert digests(store.query(term)) == found, term
    assert store.query("testbed:lab") == store.query(f"parent:{child.digest}") == []


def test_the_runs_of_two_machines_do_not_rank_against_each_other(store, move_to):
    first = store.record("k", 1, "ms")
    move_to(EPYC)
    second = store.record("k", 2, "ms")
    assert (first.rank, second.rank, store.describe(second.digest).gpu) == (1, 1, EPYC.processor)
    with pytest.raises(kstore.InputError, match=r"EPYC 7763.*Xeon.*testbed=") as refusal:
        store.record("rival", 1, "ms", like=first.digest)
    theirs = f"{XEON.processor} host"
    assert f"`testbed={theirs!r}`" in str(refusal.value)
    assert store.record("rival", 1, "ms", like=first.digest, testbed=theirs).group == first.group
    assert store.record("rival", 1, "ms", like=first.digest, testbed="mine").group != first.group


@pytest.mark.parametrize(
    ("stated", "gpu", "differs"),
    [
        ({"product": "NVIDIA H100", "formFactor": "SXM"}, "NVIDIA H100 80GB HBM3", False),
        ({"product": "H100 SXM5 80GB"}, "NVIDIA H100 80GB HBM3", False),
        ({"product": "NVIDIA H100", "formFactor": "PCIe"}, "NVIDIA H100 PCIe", False),
        ({"product": "NVIDIA H100"}, "NVIDIA H100 PCIe", True),
        ({"product": "NVIDIA H100"}, "NVIDIA H200", True),
        ({"product": "NVIDIA B200"}, "NVIDIA GB200", True),
        ({"product": "NVIDIA A100-SXM4-40GB"}, "NVIDIA A100-SXM4-80GB", True),
        ({"product": "NVIDIA H100"}, None, False),
        ({"product": f"NVIDIA L4 + {XEON.processor}"}, "NVIDIA L4", False),
        ({"product": f"NVIDIA L4 + {EPYC.processor}"}, "NVIDIA L4", True),
        ({"product": "Intel Xeon", "architecture": "x86_64"}, "NVIDIA L4", False),
        ({"product": "aarch64 processor", "architecture": "aarch64"}, None, True),
        ({"product": "nvidia box", "vendor": "unknown", "architecture": "unknown"}, "L4", False),
    ],
)
def test_only_another_model_is_a_visible_difference(stated, gpu, differs):
    seen = XEON._replace(gpus=(gpu,) if gpu else ())
    assert bool(visible_difference({"architecture": "sm_90", **stated}, seen)) == differs


def test_describing_the_machine_starts_no_process_and_names_no_host(store, monkeypatch):
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a process was started"))
    machine.this_machine.cache_clear()
    stated = store.show(store.record("k", 1, "ms").digest).related["environment"]
    assert stated["spec"]["hardware"]["product"] == machine.this_machine().product
    assert socket.gethostname() not in stated["metadata"]["title"].split()
    assert visible_difference(stated["spec"]["hardware"], machine.this_machine()) is None


_NVML = """
#include <stdio.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, long *h) { *h = (1L << 40) + i; return 0; }
int nvmlDeviceGetName(long h, char *s, unsigned n) {
    return snprintf(s, n, h == 1L << 40 ? "NVIDIA L4" : "NVIDIA H200") < 0;
}
int nvmlDeviceGetUUID(long h, char *s, unsigned n) {
    return snprintf(s, n, "GPU-%ldab", h & 1) < 0;
}
int nvmlSystemGetDriverVersion(char *s, unsigned n) { return snprintf(s, n, "580.1") < 0; }
"""


@pytest.mark.skipif(ctypes.sizeof(ctypes.c_long) < 8, reason="the stand-in needs a 64-bit long")
def test_the_gpus_are_those_that_the_process_may_use(tmp_path, monkeypatch):
    command = [needs.program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "nvml.so"]
    subprocess.run(command, input=_NVML.encode(), check=True)
    monkeypatch.setattr(machine, "_NVML", str(tmp_path / "nvml.so"))
    monkeypatch.setattr(machine, "_amd_gpus", list)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    for visible, gpus in {
        "": (),
        "-1": (),
        "1": ("NVIDIA H200",),
        "GPU-0a": ("NVIDIA L4",),
        "0,1": ("NVIDIA H200", "NVIDIA L4"),
    }.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert machine.this_machine.__wrapped__()[2:] == (gpus, "580.1" if gpus else None)


def test_a_series_that_was_recorded_on_an_unknown_machine_continues(store, move_to):
    # A row without a machine gets the setup that `record` gave before it described machines.
    store.import_results([{"name": "k", "value": 1, "unit": "ms"}], revision="v1", better="lower")
    store.record("k", 2, "ms", revision="v2")
    assert [row.ratio for row in store.compare("v1", "v2").rows] == [2]
    move_to(EPYC)
    store.record("k", 3, "ms", revision="v3")
    values = sorted([point.value for point in series.points] for series in store.history())
    assert values == [[1e6, 2e6], [3e6]]


def test_candidates_are_no_revisions_of_a_project(store):
    row = store.record("k", 1, "ms", source=CODE, project="p", revision="v1")
    assert store.query("project:p") == []
    assert digests(store.query("label:revision=v1", "label:project=p")) == [row.digest]


@pytest.mark.parametrize("statistic", [None, "mean"])
def test_samples_tie_in_a_group_that_one_value_opened(store, statistic):
    base = store.record("k", 2, "ms").digest
    for last in (1.3, 1.301):
        store.record("b", [0.9, 0.95, 1 + last / 100, last], "ms", like=base, statistic=statistic)
    assert [row.rank for row in store.rank(base)] == [1, 1, 2]


def test_runs_whose_samples_overlap_tie(store):
    samples = [0.9 + step / 50 for step in range(11)]
    first = store.record("k", samples, "ms")
    close = store.record("b", [own - 0.001 for own in samples], "ms", like=first.digest)
    store.record("c", [own * 2 for own in samples], "ms", like=first.digest)
    assert close.interval[0] < close.value < close.interval[1]
    assert [row.rank for row in store.rank(first.digest)] == [1, 1, 2]


@pytest.mark.parametrize("statistic", ["median", "mean"])
@pytest.mark.parametrize("count", [6, 10, 50])
def test_an_interval_holds_the_true_value_19_times_in_20(statistic, count):
    draw, origin, held = random.Random(1).gauss, kstore.Origin("tool"), 0
    for _ in range(2000):
        samples = [draw(10, 1) for _ in range(count)]
        result = kstore.Result("k", origin, sum(samples) / count, "ns", statistic, samples=samples)
        low, high = matching.with_interval(result).spread.values()
        held += low <= 10 <= high
    assert 0.935 < held / 2000 < 0.99


def test_the_source_travels_in_bundles_and_pushes(store, base, tmp_path):
    row = store.record("mine", 1, "us", like=base, source=CODE, config={"B": 2}, parent=base)
    store.record("rival", 2, "us", like=base, source="other\n")
    store.bundle(tmp_path / "one.bundle", row.digest)
    store.push(tmp_path / "mirror")
    for remote, blobs in (("one.bundle", 1), ("mirror", store.status().blobs)):
        with kstore.Store.memory() as other:
            other.pull(tmp_path / remote)
            assert (other.source("mine"), other.status().blobs) == (CODE.encode(), blobs)
            assert digests(other.measured(like="mine", source=CODE, config={"B": 2})) == [
                row.digest
            ]


def test_the_commands_give_the_source_its_changes_and_the_parents(cli, store, base, tmp_path):
    store.record("one", 3, "us", like=base, source=CODE, parent=base)
    store.record("two", 2, "us", like=base, source=CODE.replace("1", "2")[:-1], parent="one")
    store.record("three", 1, "us", like=base, source=b"\0", config={"B": 8}, parent="two")
    assert cli("source", "one").stdout_bytes == CODE.encode()
    cli("source", "three", "--output", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"\0"
    assert "https://example.org/kernels" in cli("source", "rmsnorm-triton", code=2).stderr
    assert cli("diff", "--source", "one", "two").stdout.splitlines()[3:] == [
        " def kernel(x):",
        "-\treturn x + 1  # é",
        "+\treturn x + 2  # é",
        "\\ No newline at end of file",
    ]
    assert cli("diff", "--source", "one", "one").stdout == ""
    assert "Binary files" in cli.json("diff", "--source", "two", "three")["diff"]
    assert [row.name for row in store.show("three").parents][:2] == ["two", "one"]
    shown = cli("show", "three").stdout
    assert "B  8" in shown
    assert shown.index("Derived from") < shown.index("two  2 µs") < shown.index("one  3 µs")


def test_a_runs_page_shows_the_code_as_text(store, base, tmp_path):
    row = store.record("k", 1, "us", like=base, source="\tif a < b: '</code>\u202e'\n")
    store.site(tmp_path / "site")
    (page,) = (tmp_path / "site").rglob(f"*{row.digest[9:19]}*.html")
    assert "\tif a &lt; b: '&lt;/code&gt;\\u202e'" in page.read_text(encoding="utf-8")


def test_a_data_frame_has_a_column_of_numbers_for_each_setting(store, base):
    for block, rate in ((32, 1), (64, 0.5)):
        config = {"BLOCK": block, "rate": rate, "fused": True, "mode": block == 32 or "auto"}
        store.record("k", block, "us", like=base, source=CODE, config=config, parent=base)
    frame = store.table().to_pandas()
    (row,) = frame[(frame["config.BLOCK"] > 40) & (frame["parameters.rows"] == 2048)].to_dict(
        "records"
    )
    assert (row["value"], row["config.rate"], row["parent"]) == (64_000, 0.5, base)
    assert row["config"] == {"BLOCK": 64, "rate": 0.5, "fused": True, "mode": "auto"}
    assert store.cat(row["source_digest"]) == CODE.encode()
    assert row["implementation"] in b"".join(store.export(format="csv")).decode()


def test_the_guide_shows_the_tuner_that_is_tested():
    guide = (REPOSITORY / "docs/guides/library.md").read_text(encoding="utf-8")
    assert (FIXTURES / "matmul/tune.py").read_text(encoding="utf-8") in guide


@needs.sandboxing
def test_a_killed_search_resumes_and_its_winner_is_verified_elsewhere(tmp_path):
    folder = shutil.copytree(FIXTURES / "matmul", tmp_path / "matmul")
    command = [sys.executable, folder / "tune.py"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True
    ) as killed:
        before = [killed.stdout.readline() for _ in range(3)]
        os.killpg(killed.pid, signal.SIGKILL)
    assert all(line.startswith(b"measured") for line in before)
    with kstore.Store.open(tmp_path / "search") as search:
        kept = len(search.query("tiled", "label:parent"))
        assert 3 <= kept < 25
        after = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
        assert after.count(b"measured") == 25 - kept
        configs = search.table("label:parent")["config"].to_pylist()
        assert len(set(map(json.dumps, configs))) == len(configs) == 25
        assert search.verify().ok
    shutil.rmtree(tmp_path / "search")
    (folder / "kernel.py").unlink()

    root, runner = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    with kstore.Store.init(tmp_path / "other") as other:
        other.pull(tmp_path / "winner.bundle")
        other.trust_root(root.public)
        other.trust_grant(runner.public, operator="lab", key=root)
        other.policy_set(tolerance="100%", key=root)
        (winner,) = other.query()
        done = other.rerun(
            winner.digest, key=runner, command=[sys.executable, folder / "harness.py"]
        )
        assert (done.run.status, done.run.group) == ("passed", winner.group)
        assert other.verify(done.run.digest, require="verified").ok
        # Other tests load the machine, so the rerun may take even twice as long.
        is_close = done.run.value <= 2 * winner.value
        assert other.verify(winner.digest, require="verified").ok == is_close
