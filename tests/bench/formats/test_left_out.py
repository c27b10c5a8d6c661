"""What an import cannot read is reported, and nothing else passes for a result."""

import json
import re
import subprocess
import sys

import pytest

import kstore
from kstore.bench.formats import tools as formats
from tests.support.importing import go, values

_HYPERFINE = "command,mean,stddev,median\na,1,0.1,1\nb,2,0.3,2\n"


@pytest.fixture
def store():
    with kstore.Store.memory() as made:
        yield made


def test_a_programs_own_lines_in_a_log_are_passed_over(store):
    log = go(A=5) + b'\n{"level": "info"}\n{"cut": [1,\nINFO: load: 1.5ms\nINFO: save: 2.5ms\n'
    assert store.import_results(log).problems == ()


def test_timers_beside_another_tool_are_read_on_request(store):
    log = go(A=5) + b"\nload: 12.345ms\n"
    assert store.import_results(log).format == "go"
    assert store.import_results(log, format="console-time").added == 1


def test_google_benchmarks_header_is_no_fault_of_go(store):
    table = b"\nBenchmark      Time       CPU   Iterations\nBM_a    10.5 ns    10.4 ns     1000\n"
    done = store.import_results(go(A=5) + table)
    assert (done.added, done.problems) == (3, ())


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-be"])
@pytest.mark.parametrize("text", [go(Größe=5).decode(), "name,value,unit\n日本,1,ms\n"])
def test_wide_text_without_a_byte_order_mark_is_refused(store, tmp_path, encoding, text):
    (tmp_path / "out.txt").write_bytes(text.encode(encoding))
    for source in (tmp_path / "out.txt", tmp_path):
        with pytest.raises(kstore.InputError, match=r"out\.txt:1: not UTF-8"):
            store.import_results(source)


def test_unrelated_wide_text_does_not_stop_a_folder(store, tmp_path):
    (tmp_path / "notes.txt").write_bytes("some notes".encode("utf-16-le"))
    (tmp_path / "out.txt").write_bytes(b"\0" * 9 + go(A=5))
    assert store.import_results(tmp_path).added == 1


def test_a_benchmark_may_be_called_total(store):
    store.import_results(f"{_HYPERFINE}total,3,0.2,3.1".encode())
    assert values(store)["total", "ns"] == 3e9


@pytest.mark.parametrize("value", [{1: 2.0}, {1.0, 2.0}, bytearray(b"ab")])
def test_record_takes_no_keys_or_bytes_for_samples(store, value):
    with pytest.raises(kstore.InputError, match="`value` must be"):
        store.record("load", value, "ms")


def test_every_deferred_pattern_compiles():
    modules = [m for name, m in sys.modules.items() if name.startswith(formats.__package__)]
    found = [v for m in modules for v in vars(m).values() if type(v).__name__ == "_LazyPattern"]
    assert len(found) > 50
    assert all(lazy.groups == re.compile(lazy.pattern).groups for lazy in found)


def test_a_plain_import_loads_nothing_that_only_others_need():
    program = (
        "import sys, kstore; "
        f"kstore.Store.memory().import_results({go(A=5)!r}); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    loaded = set(done.stdout.decode().split())
    needless = ("bench.importing.matching", "bench.importing.recording", "core.queries.diff")
    assert "kstore.bench.formats.tools.go" in loaded
    assert loaded.isdisjoint(f"kstore.{name}" for name in needless)


def test_compare_sends_serving_files_to_rank(cli, tmp_path):
    sample = tmp_path / "serve.json"
    counts = dict.fromkeys(("completed", "num_prompts", "request_throughput"), 9)
    totals = dict.fromkeys(("output_throughput", "total_input_tokens", "total_output_tokens"), 90)
    sample.write_text(json.dumps({"model_id": "m", **counts, **totals}))
    done = cli("compare", str(sample), str(sample), code=2)
    assert "`kstore rank`" in done.stderr
