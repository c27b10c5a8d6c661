"""Times `best`, also over HTTP and MCP, and the export of a table, and prints Markdown.

python benchmarks/asking.py best --catalog EXPORT...
python benchmarks/asking.py served --catalog EXPORT...
python benchmarks/asking.py export [--runs 1000000] [--benchmarks 1000]
"""

import argparse
import compileall
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import urllib3
from manifests import Manifest, made_up
from timing import Cost, in_turn, median_ratio, median_seconds, run

import kstore
import kstore_cli
from kstore.core.model.kinds import manifest_of
from kstore.core.model.text import markdown_table

Row = Sequence[str]

_ROUNDS = 15
_QUESTIONS = (
    "rmsnorm 4096 bf16 B200",
    "op:gemm m=128 n=4096 k=4096",
    "rmsnorm batch_size=100 hidden_size=4096",
    "model:llama2-70b B200",
)
_BROAD_QUESTIONS = (
    "llama-3.1-8b H100",
    "llama2-70b ttft_ms:p99<=500",
    "gemm m>=1024",
    "grouped query attention prefill",
    "gemm",
)
_Ask = Callable[[list[str]], object]


def best(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    _fill(folder, options.catalog)
    asking = (partial(run, _command(folder, "best", *words.split())) for words in _QUESTIONS)
    *costs, python = in_turn(_ROUNDS, *asking, partial(run, [sys.executable, "-c", "pass"]))
    yield "Question", "best", "python -c pass", "Ratio"
    for words, cost in zip(_QUESTIONS, costs, strict=True):
        yield _versus(words, cost, python)


def served(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    """Times whole calls from a client. The first one reads what the later ones find in memory.

    The last column is the processor time of client and server together, which load changes little.
    """
    _fill(folder, options.catalog)
    yield "Question", "HTTP, first", "HTTP, warm", "MCP, first", "MCP, warm", "HTTP, processor"
    with (
        _over_http(folder) as http,
        _over_mcp(folder) as mcp,
        kstore.Store.open(folder) as store,
        store.serve(port=0) as here,
    ):
        for words in (*_QUESTIONS, *_BROAD_QUESTIONS):
            _, processor = _first_and_warm(partial(_get, here.url), words, time.process_time)
            times = (*_first_and_warm(http, words), *_first_and_warm(mcp, words), processor)
            yield words, *(f"{seconds * 1000:.0f} ms" for seconds in times)


def _first_and_warm(
    ask: _Ask, words: str, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, float]:
    seconds = []
    for _ in range(1 + _ROUNDS):
        start = clock()
        rows = ask(words.split())
        seconds.append(clock() - start)
        assert rows, words
    return seconds[0], statistics.median(seconds[1:])


def _get(url: str, terms: list[str]) -> object:
    reply = urllib3.request("GET", f"{url}/api/v1/best", fields=[("q", term) for term in terms])
    return reply.status == 200 and reply.json()


@contextmanager
def _over_http(folder: Path) -> Iterator[_Ask]:
    command = _command(folder, "serve", "--port", "0", "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout is not None
            yield partial(_get, json.loads(b"".join(islice(server.stdout, 4)))["url"])
        finally:
            server.terminate()


@contextmanager
def _over_mcp(folder: Path) -> Iterator[_Ask]:
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    program, *arguments = map(str, _command(folder, "mcp"))
    started = Client(StdioServerParameters(command=program, args=arguments))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(started) as client:
        call = partial(portal.call, client.call_tool, "best")
        yield lambda terms: call({"terms": terms}).structured_content["data"]["rows"]


def _fill(folder: Path, catalog: list[Path]) -> None:
    with kstore.Store.init(folder, workers=2) as store:
        store.add(catalog)
        store.query("gpu:B200", limit=1)  # The first query builds the word index.


def export(folder: Path, options: argparse.Namespace) -> Iterator[Row]:
    with kstore.Store.init(folder / "store", workers=2) as store:
        store.add(_history(options.runs, options.benchmarks))
    yield f"{options.runs:,} rows", "Time", "Peak memory", "File"
    for layout in options.formats:
        path = folder / f"runs.{layout}"
        cost = run(_command(folder / "store", "export", "--output", str(path)))
        size = path.stat().st_size / 1e6
        yield layout, f"{cost.seconds:.1f} s", f"{cost.megabytes:.0f} MB", f"{size:.0f} MB"
        path.unlink()


def _history(runs: int, benchmarks: int) -> Iterator[Manifest]:
    """A project's revisions, each of which ran every benchmark."""
    setup = {m["kind"]: m for m in islice(made_up(1), 4)}
    shared = {
        "protocolDigest": kstore.manifest_digest(setup["BenchmarkProtocol"]),
        "environmentDigest": kstore.manifest_digest(setup["ExecutionEnvironment"]),
        "status": "passed",
        "observedAt": "2026-01-01T00:00:00Z",
    }
    specs = (
        {"name": f"sort-{n}", "parameters": {"n": n}, "better": "lower"} for n in range(benchmarks)
    )
    workloads = [manifest_of("NamedWorkload", {"name": spec["name"]}, spec) for spec in specs]
    yield from (*setup.values(), *workloads)
    digests, chance = list(map(kstore.manifest_digest, workloads)), random.Random(1)
    for number in range(runs):
        if number % benchmarks == 0:
            spec = {"project": "codec", "commit": chance.randbytes(20).hex()}
            revision = manifest_of(
                "SourceRevision", {"name": "codec", "labels": {"branch": "main"}}, spec
            )
            shared["implementationDigest"] = kstore.manifest_digest(revision)
            yield revision
        timing = {"primaryStatistic": "median", "latencyNs": {"median": chance.randrange(10**9)}}
        spec = {**shared, "workloadDigest": digests[number % benchmarks], "timing": timing}
        metadata = {"name": f"run-{number}", "labels": {"job": str(number // 100)}}
        yield manifest_of("BenchmarkRun", metadata, spec)


def _command(store: Path, *arguments: str) -> list[str | Path]:
    return [Path(sys.executable).with_name("kstore"), "--store", store, *arguments]


def _versus(name: str, ours: Sequence[Cost], other: Sequence[Cost]) -> Row:
    times = (f"{median_seconds(costs) * 1000:.1f} ms" for costs in (ours, other))
    return name, *times, f"{median_ratio(ours, other):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    parsers = {job: jobs.add_parser(job.__name__) for job in (best, served, export)}
    for job, own in parsers.items():
        own.set_defaults(job=job)
    for job in (best, served):
        parsers[job].add_argument("--catalog", type=Path, nargs="+", required=True)
    parsers[export].add_argument("--runs", type=int, default=1_000_000)
    parsers[export].add_argument("--benchmarks", type=int, default=1000)
    parsers[export].add_argument("--formats", nargs="+", default=["parquet", "csv"])
    options = parser.parse_args()
    for package in (kstore, kstore_cli):
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        header, *rows = options.job(Path(folder), options)
    print(*markdown_table(header, rows), sep="\n")


if __name__ == "__main__":
    main()
