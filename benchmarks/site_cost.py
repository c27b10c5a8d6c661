"""Measures lean pages of a long history: their size, and what one more revision costs.

Every revision is a real commit, imported from Go's output. Times are the processor time of whole
commands, each the median over a few further revisions.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from ci_cost import commit, git
from manifests import made_up, rivals

import kstore
from kstore.web.site import paths
from kstore.web.site.files import read_data
from kstore.web.site.projects.index import ProjectIndex
from kstore.web.site.projects.revisions import RECENT_REVISIONS

FURTHER_REVISIONS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", type=int, default=1420)
    parser.add_argument("--revisions", type=int, nargs="+", default=[30, 300])
    parser.add_argument(
        "--group", type=int, metavar="RUNS", help="time a large group's page instead"
    )
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if given.group:
            small, large = (live_seconds(Path(scratch, str(n)), n) for n in (20, given.group))
            print(f"20 runs: {small * 1e3:.1f} ms; {given.group:,} runs: {large * 1e3:.1f} ms")
        else:
            measure(Path(scratch), given.benchmarks, sorted(given.revisions))


def live_seconds(folder: Path, runs: int) -> float:
    """Gives the processor time that a server and its client spend on the page of one group."""
    with kstore.Store.init(folder) as store:
        setup = list(islice(made_up(0), 40))
        run = next(manifest for manifest in setup if manifest["kind"] == "BenchmarkRun")
        store.add(chain(setup[: setup.index(run) + 1], islice(rivals(run, 0), runs - 1)))
        (member,) = store.query(limit=1)
        times = []
        with store.serve(port=0) as server:
            for _ in range(31):
                start = time.process_time()
                with urlopen(f"{server.url}/{paths.group(member.group or '')}") as response:
                    response.read()
                times.append(time.process_time() - start)
    return median(times)


def measure(scratch: Path, benchmarks: int, sizes: list[int]) -> None:
    checkout, results = scratch / "codec", scratch / "results.txt"
    whole, recent, site, other = (scratch / name for name in ("whole", "recent", "site", "other"))
    git(scratch, "init", "--initial-branch=main", checkout)
    revisions = 0

    def run(store: Path, *arguments: str | Path) -> float:
        command = [Path(sys.executable).with_name("kstore"), "--store", store, *arguments]
        return seconds(
            lambda: subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        )

    for size in sizes:
        with kstore.Store.init(whole) as store:
            while revisions < size:
                revisions += 1
                commit(checkout, results, benchmarks, revisions)
                store.import_results(results, testbed="ci", checkout=checkout)
        first = run(whole, "site", site, "--lean")
        pages = [file for file in site.rglob("*") if file.is_file() and file.parent.name != "packs"]
        print(
            f"{size:,} revisions: {sum(file.stat().st_size for file in pages) / 1e6:.1f} MB in "
            f"{len(pages):,} files beside the packs, built in {first:.1f} s; "
            f"the dashboard loads {dashboard_bytes(site) / 1e3:,.0f} kB",
            flush=True,
        )
        shutil.copytree(site, other)
        times = []
        for _ in range(FURTHER_REVISIONS):
            revisions += 1
            commit(checkout, results, benchmarks, revisions)
            with kstore.Store.init(recent) as store:
                store.pull(other, recent=RECENT_REVISIONS, checkout=checkout)
            imports = [run(own, "import", results, "--testbed", "ci") for own in (whole, recent)]
            builds = run(whole, "site", site, "--lean"), run(recent, "site", other, "--lean")
            times.append((*imports, *builds))
            shutil.rmtree(recent)
        assert len(index_of(other).revisions) == revisions, "no older revision may be lost"
        shutil.rmtree(other)
        medians = list(map(median, zip(*times, strict=True)))
        for name, imported, built in (("whole", *medians[::2]), ("recent", *medians[1::2])):
            print(
                f"  one more in a {name} store: import {imported:.1f} s, "
                f"rebuild {built:.1f} s ({built / imported:.1f} times)",
                flush=True,
            )


def seconds(work: Callable[[], object]) -> float:
    before = os.times()
    work()
    return sum(os.times()[2:4]) - sum(before[2:4])


def front_page_loads(site: Path) -> list[str]:
    front = (site / "index.html").read_text(encoding="utf-8")
    return re.findall(r'"((?:assets|history)/[\w.]+)', front)


def index_of(site: Path) -> ProjectIndex:
    path = front_page_loads(site)[-1]
    return ProjectIndex.of_data(read_data(path, (site / path).read_bytes()))


def dashboard_bytes(site: Path) -> int:
    """Adds up the files that a test in Chromium shows to be all that the dashboard asks for."""
    index = index_of(site)
    loaded = ["index.html", *front_page_loads(site), index.series, *index.chunks[-2:]]
    return sum((site / path).stat().st_size for path in loaded)


if __name__ == "__main__":
    main()
