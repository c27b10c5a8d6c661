"""Runs kstore and git in turn, as whole processes, and prints Markdown tables.

python benchmarks/speed.py [--catalog EXPORT] [--size N] [--only bulk short scale group ...]
"""

import argparse
import compileall
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median

from contenders import Git, Kstore
from manifests import Manifest, made_up, rivals, varied
from timing import Cost, in_turn, median_ratio, median_seconds, run

import kstore
import kstore_cli
from kstore.core.model.text import markdown_table
from kstore.core.model.units import format_quantity

Source = Callable[[], Iterator[Manifest]]
Row = Sequence[str]

_QUICK_ROUNDS = 15


def contenders(folder: Path, source: Source, size: int) -> tuple[Kstore, Git]:
    ours, git = Kstore(folder / "kstore"), Git(folder / "git")
    ours.prepare(islice(source(), size))
    git.prepare(ours.prepared())
    return ours, git


def bulk_jobs(ours: Kstore, git: Git, source: Source, rounds: int) -> Iterator[Row]:
    yield _versus("add", "git fast-import", *in_turn(rounds, ours.load, git.load))
    packs, whole = ours.sizes()
    yield _sized("packs", packs, git)
    yield _sized("the whole store, before any search", whole, git)
    quick, full, fsck = in_turn(
        rounds, _job(ours, "verify", "--quick"), _job(ours, "verify"), git.fsck
    )
    yield _versus("verify --quick", "git fsck --full", quick, fsck)
    yield _versus("verify", "git fsck --full", full, fsck)
    yield _versus("clone", "git clone --bare --no-local", *in_turn(rounds, ours.clone, git.clone))
    first_query = [_reads(ours, _example_run(source))["query"]()]
    yield "the first `query` after that `add`", _time(first_query), "", "", "", "", ""
    yield _sized("the whole store, with its words", ours.sizes()[1], git)


def short_jobs(ours: Kstore, git: Git, source: Source) -> Iterator[Row]:
    example = _example_run(source)
    if not ours.store.exists():
        for job in (ours.load, git.load, ours.clone, git.clone, _reads(ours, example)["query"]):
            job()
    reads = {**_reads(ours, example), "pull of nothing": ours.pull}
    *costs, python = in_turn(
        _QUICK_ROUNDS, *reads.values(), partial(run, [sys.executable, "-c", "pass"])
    )
    for name, cost in zip(reads, costs, strict=True):
        yield _versus(name, "python -c pass", cost, python)

    new_runs = rivals(example, seed=2)
    git.check_out()

    def pull_of_100(contender: Kstore | Git) -> Cost:
        contender.add(list(islice(new_runs, 100)))
        return contender.pull()

    pulls = in_turn(_QUICK_ROUNDS, partial(pull_of_100, ours), partial(pull_of_100, git))
    yield _versus("pull of 100 runs", "git fetch", *pulls)
    adds = in_turn(
        _QUICK_ROUNDS, lambda: ours.add([next(new_runs)]), lambda: git.add([next(new_runs)])
    )
    yield _versus("add of one run", "git add, git commit", *adds)


def at_scale(folder: Path, source: Source, sizes: list[int], rounds: int) -> Iterator[Row]:
    stores = [Kstore(folder / str(size)) for size in sizes]
    for store, size in zip(stores, sizes, strict=True):
        store.prepare(islice(source(), size))
    bulk = {
        "add": Kstore.load,
        "verify": lambda s: _job(s, "verify")(),
        "clone": Kstore.clone,
        "export": lambda s: _job(s, "export")(),
    }
    for name, job in bulk.items():
        yield _growth(name, in_turn(rounds, *(partial(job, store) for store in stores)), base=1)
    example = _example_run(source)
    for name in ("show", "rank"):
        yield _growth(
            name, in_turn(_QUICK_ROUNDS, *(_reads(s, example)[name] for s in stores)), base=0
        )
    new_runs = rivals(example, seed=2)
    adds = in_turn(_QUICK_ROUNDS, *(lambda s=store: s.add([next(new_runs)]) for store in stores))
    yield _growth("add of one run", adds, base=0)


def one_large_group(folder: Path, source: Source) -> Iterator[Row]:
    ours, small, example = Kstore(folder / "group"), Kstore(folder / "small"), _example_run(source)
    new_runs = rivals(example, seed=3)
    small.prepare([example, *islice(new_runs, 29)])
    ours.prepare([example, *islice(new_runs, 99_999)])
    small.load()
    yield "100,000 runs in one group: add", _time([ours.load()])
    reads = _reads(ours, example)
    reads["query"]()
    for name, job in {**reads, "add of one run": lambda: ours.add([next(new_runs)])}.items():
        yield f"100,000 runs in one group: {name}", _time(*in_turn(3, job))
    top = ("rank", kstore.manifest_digest(example), "-n", "20")
    costs = in_turn(_QUICK_ROUNDS, _job(ours, *top), _job(small, *top))
    yield (
        "100,000 runs in one group: rank -n 20",
        f"{_time(costs[0])}, {median_ratio(*costs):.2f} times that of a group of 30",
    )


def many_statements(folder: Path, source: Source) -> Iterator[Row]:
    """Compares the medians of the 21 calls around the 20th and around the 1,000th."""
    root, example = kstore.PrivateKey.generate(), _example_run(source)
    digest = kstore.manifest_digest(example)
    jobs: dict[str, Callable[[kstore.Store], object]] = {
        "seal": lambda store: store.seal(root),
        "ref update": lambda store: store.ref_set("baseline", digest, key=root),
        "attestation": lambda store: store.attest(digest, type="reproduced", key=root),
    }
    for name, job in jobs.items():
        with kstore.Store.init(folder / name) as store:
            store.trust_root(root)
            store.add(example)
            costs = [_in_process(partial(job, store)) for _ in range(1010)]
        early, late = costs[9:30], costs[989:]
        yield (
            f"the 1,000th {name}",
            f"{_time(late)}, {median_seconds(late) / median_seconds(early):.2f} times the 20th "
            f"({_processor(late) / _processor(early):.2f} in processor time)",
        )


def single_adds(folder: Path, source: Source) -> Iterator[Row]:
    with kstore.Store.init(folder / "single") as store:
        costs = [_in_process(partial(store.add, manifest)) for manifest in islice(source(), 10_000)]
        packs = store.status().packs
    first, last, slowest = _time(costs[:1000]), _time(costs[-1000:]), _time([max(costs)])
    yield (
        "10,000 `Store.add` calls in a row",
        f"{first} each at first, {last} at last, {slowest} at worst; {packs} packs",
    )


def site_build(folder: Path, source: Source) -> Iterator[Row]:
    ours = Kstore(folder / "site")
    ours.prepare(islice(source(), 18_792))
    sites = (folder / f"site-{number}" for number in count())
    adds, builds = in_turn(3, ours.load, lambda: run(ours.command("site", next(sites))))
    yield (
        "site of 18,792 manifests",
        f"{_time(builds)}, {median_ratio(builds, adds):.1f} times their `add`",
    )


def signed_runs(folder: Path, source: Source) -> Iterator[Row]:
    plain, signed = Kstore(folder / "plain"), Kstore(folder / "signed")
    for contender in (plain, signed):
        contender.prepare(islice(source(), 40_000))
        contender.load()
    root, runner = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    with kstore.Store.open(signed.store) as store:
        store.trust_root(root)
        store.trust_grant(runner, operator="lab", key=root)
        runs = [row.digest for row in store.query("status:passed", limit=10_000)]
        for digest in runs:
            store.sign(digest, key=runner)
    costs = in_turn(2 * _QUICK_ROUNDS, _job(signed, "show", runs[0]), _job(plain, "show", runs[0]))
    yield (
        f"show, with {len(runs):,} runs signed one by one",
        f"{_time(costs[0])}, {median_ratio(*costs):.2f} times its time with none",
    )


def _in_process(job: Callable[[], object]) -> Cost:
    started, before = time.perf_counter(), time.process_time()
    job()
    return Cost(time.perf_counter() - started, processor_seconds=time.process_time() - before)


def _example_run(source: Source) -> Manifest:
    return next(manifest for manifest in source() if "timing" in manifest["spec"])


def _job(ours: Kstore, *arguments: str) -> Callable[[], Cost]:
    return partial(run, ours.command(*arguments))


def _reads(ours: Kstore, example: Manifest) -> dict[str, Callable[[], Cost]]:
    digest = kstore.manifest_digest(example)
    return {
        "show": _job(ours, "show", digest),
        "rank": _job(ours, "rank", digest),
        "log -n 20": _job(ours, "log", "-n", "20"),
        "query": _job(ours, "query", example["metadata"]["name"], "status:passed"),
    }


def _time(costs: Sequence[Cost]) -> str:
    return format_quantity(float(f"{median_seconds(costs):.3g}"), "s")


def _memory(costs: Sequence[Cost]) -> str:
    """Sampling misses the peak of a process that is over at once."""
    return f"{max(cost.megabytes for cost in costs):.0f} MB" if median_seconds(costs) > 0.5 else ""


def _versus(name: str, peer: str, ours: list[Cost], theirs: list[Cost]) -> Row:
    return (
        name,
        _time(ours),
        peer,
        _time(theirs),
        f"{median_ratio(ours, theirs):.2f}",
        f"{_processor(ours):.2f} s against {_processor(theirs):.2f} s",
        _memory(ours),
    )


def _processor(costs: Sequence[Cost]) -> float:
    return median(cost.processor_seconds for cost in costs)


def _sized(name: str, size: int, git: Git) -> Row:
    ours, theirs = (f"{number / 1e6:.1f} MB" for number in (size, git.size()))
    return name, ours, "git's pack and index", theirs, f"{size / git.size():.2f}", "", ""


def _growth(name: str, costs: list[list[Cost]], base: int) -> Row:
    growth = f"{median_ratio(costs[-1], costs[base]):.2f} times the {('small', 'medium')[base]}"
    return name, *map(_time, costs), growth, _memory(costs[-1])


def _print(header: Row, rows: Iterator[Row]) -> None:
    for line in markdown_table(header, ()):
        print(line)
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()


_SHAPES = {
    "group": one_large_group,
    "statements": many_statements,
    "single": single_adds,
    "signed": signed_runs,
    "site": site_build,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--catalog", type=Path, help="vary this export, instead of making manifests up"
    )
    parser.add_argument("--size", type=int, default=200_000, help="of the tables against git")
    parser.add_argument(
        "--sizes", type=int, nargs=3, default=[20_000, 200_000, 1_000_000], help="of `scale`"
    )
    parser.add_argument("--rounds", type=int, default=3, help="of each long job")
    parts = ("bulk", "short", "scale", *_SHAPES)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    settings = parser.parse_args()
    # An installed package has its bytecode; a checkout may be forbidden to write it.
    for package in (kstore, kstore_cli):
        compileall.compile_dir(package.__path__[0], quiet=1)
    source = partial(varied, settings.catalog, 1) if settings.catalog else partial(made_up, 1)
    if {"bulk", "short"}.intersection(settings.only):
        with tempfile.TemporaryDirectory() as folder:
            ours, git = contenders(Path(folder), source, settings.size)
            title = f"{settings.size:,} manifests"
            header = (title, "kstore", "Against", "Theirs", "Ratio", "Processor time", "Memory")
            if "bulk" in settings.only:
                _print(header, bulk_jobs(ours, git, source, settings.rounds))
            if "short" in settings.only:
                _print(header, short_jobs(ours, git, source))
    with tempfile.TemporaryDirectory() as folder:
        if "scale" in settings.only:
            header = (
                "Manifests",
                *(f"{size:,}" for size in settings.sizes),
                "The large takes",
                "Memory",
            )
            _print(header, at_scale(Path(folder), source, settings.sizes, settings.rounds))
        if shapes := [_SHAPES[name] for name in settings.only if name in _SHAPES]:
            _print(
                ("Shape", "Time"), (row for shape in shapes for row in shape(Path(folder), source))
            )


if __name__ == "__main__":
    main()
