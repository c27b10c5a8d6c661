"""Whatever is done to a real file, it gives results that can be shown, or one of our errors."""

import json
import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

import kstore
from kstore.bench.formats.tools import FORMATS
from kstore.bench.series.wording import markdown
from kstore_cli import history_text
from tests.bench.formats.test_reference_files import FOLDERS

ROUNDS = int(os.environ.get("KSTORE_TEST_FUZZ_ROUNDS", "12"))
ODD_VALUES = [
    *(None, True, 0, -1, 1e308, -1e308, 5e-324, 2**63, float("nan"), float("inf")),
    *("", " ", "x", "NaN", "1e999", "\x00\x1b|", "é" * 3000, "0001-01-01T00:00:00+23:00"),
    *([], [[]], [None], [1e308, 1e308], {}, {"": {}}),
]
ODD_WORDS = [
    "",
    "0",
    "-1",
    "1e308",
    "1e-320",
    "NaN",
    "²",
    "|",
    '"',
    "\n",
    "\t",
    ",",
    "[",
    "9" * 400,
]


def shortened(value):
    """The first members of each collection, so that a round is quick and its damage is read."""
    if isinstance(value, list):
        return [shortened(item) for item in value[:3]]
    if isinstance(value, dict):
        members = list(value.items())
        return {
            key: shortened(item) for key, item in (members if len(members) < 35 else members[:3])
        }
    return value


def places(value):
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def seed_of(path):
    text = path.read_text(encoding="utf-8").removeprefix("window.BENCHMARK_DATA =")
    with suppress(ValueError):
        lines = path.suffix == ".jsonl"
        parsed = [*map(json.loads, text.splitlines())] if lines else json.loads(text)
        return json.dumps(shortened(parsed))
    return "\n".join(text.splitlines()[:40])


def damaged(text, rng):
    with suppress(ValueError):
        value = json.loads(text)
        for container, key in rng.sample(list(places(value)), rng.choice((1, 1, 3))):
            container[key] = rng.choice(ODD_VALUES)
        return json.dumps(value).encode()
    words = re.split(r"([\s,|]+)", text)
    for _ in range(6):
        words[rng.randrange(len(words))] = rng.choice(ODD_WORDS)
    return "".join(words).encode()


def compares(store, base, head):
    """Whether the two revisions could be compared. Whatever is stored can be shown."""
    list(history_text.charts(store.history()))
    try:
        comparison = store.compare(base, head)
    except kstore.InputError:
        return False
    json.dumps(kstore.as_json(comparison), allow_nan=False)
    markdown(comparison)
    return any(row.base is not None and row.head is not None for row in comparison.rows)


def fuzz(paths, rng, rounds, families=()):
    """Counts the rounds in which both damaged files were imported and then compared."""
    seeds, compared = {path: seed_of(path) for path in paths}, 0
    for _ in range(rounds):
        path = rng.choice([path for path in paths if path.stem != "benchmarks"])
        # A trace is read together with its definition and its solution.
        family = [p for p in paths if p.parent == path.parent and p.parent in families] or [path]
        forced = rng.choice(FORMATS).name if rng.random() < 0.1 else None
        options = {"better": "lower", "unit": "ms", "testbed": "t", "project": "p"}
        with kstore.Store.memory() as store:
            try:
                for revision in ("old", "new"):
                    files = [
                        damaged(seeds[p], rng) if p == path else seeds[p].encode() for p in family
                    ]
                    done = store.import_results(*files, format=forced, revision=revision, **options)
            except kstore.InputError:
                continue
            # A history keeps its own revisions' names.
            sides = done.revisions[:2] if done.revisions[1:] else ("old", "new")
            compared += compares(store, *sides)
    return compared


@pytest.mark.parametrize("folder", FOLDERS)
def test_damaged_files_raise_only_our_errors(folder, results):
    paths = sorted(path for path in (results / folder).rglob("*") if path.is_file())
    families = {path.parent for path in paths} - {results / folder}
    assert fuzz(paths, random.Random(folder), ROUNDS, families)


def test_damaged_samples_of_our_own_raise_only_our_errors():
    paths = sorted((Path(__file__).parent / "samples").iterdir())
    assert fuzz(paths, random.Random(0), 4 * ROUNDS) >= ROUNDS
