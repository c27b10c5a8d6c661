"""Imports a long history and a file of blank lines, and prints a Markdown table.

python benchmarks/importing.py [--benchmarks 1420] [--revisions 75 300]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import Command, run

from kstore.core.model.text import markdown_table

_KSTORE = (sys.executable, "-m", "kstore_cli")


def history(benchmarks: int, revisions: int) -> str:
    """A `data.js` of Julia's results, with names about as long as a real suite's."""
    rng = random.Random(1)
    names = [f"Dense({n} => {n}, relu)/forward/CPU/{n % 8} thread(s)" for n in range(benchmarks)]
    entries = [
        {
            "commit": {"id": rng.randbytes(20).hex(), "message": f"Change {number} 🚀"},
            "date": 1_700_000_000_000 + number * 3_600_000,
            "tool": "julia",
            "benches": [
                {"name": name, "value": rng.randrange(2000, 4_000_000) / 2, "unit": "ns"}
                for name in names
            ],
        }
        for number in range(revisions)
    ]
    document = json.dumps({"entries": {"Benchmark": entries}}, ensure_ascii=False)
    return f"window.BENCHMARK_DATA = {document}"


def measure(label: str, store: Path, *arguments: str | Path) -> tuple[str, ...]:
    subprocess.run([*_KSTORE, "init", store], check=True, capture_output=True)
    command: Command = [*_KSTORE, "--store", store, *arguments]
    seconds, megabytes, processor = run(command)
    return label, f"{seconds:.1f} s", f"{processor:.1f} s", f"{megabytes:.0f} MB"


def rows(folder: Path, benchmarks: int, lengths: list[int]) -> Iterator[tuple[str, ...]]:
    for revisions in lengths:
        source, exported = folder / "data.js", folder / "runs.jsonl"
        source.write_text(history(benchmarks, revisions), encoding="utf-8")
        store, runs = folder / f"imported-{revisions}", f"{benchmarks * revisions:,} runs"
        size = f"{source.stat().st_size / 1e6:.0f} MB"
        yield measure(f"import of {runs} ({size})", store, "import", source, "--project", "p")
        with exported.open("wb") as output:
            subprocess.run([*_KSTORE, "--store", store, "export"], stdout=output, check=True)
        yield measure(f"add of the same {runs}", folder / f"added-{revisions}", "add", exported)
    blank = folder / "blank.txt"
    blank.write_bytes(b"\n" * 15_000_000 + b"BenchmarkA 1 5 ns/op\n")
    yield measure("import of 15 MB of blank lines and a result", folder / "blank", "import", blank)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", type=int, default=1420)
    parser.add_argument("--revisions", type=int, nargs="+", default=[75, 300])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = list(rows(Path(folder), arguments.benchmarks, arguments.revisions))
    print(*markdown_table(("Job", "Time", "Processor time", "Peak memory"), found), sep="\n")


if __name__ == "__main__":
    main()
