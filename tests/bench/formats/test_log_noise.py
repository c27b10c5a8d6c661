"""A log reads the same whatever a CI service and a terminal have added to it."""

import random
import re
from pathlib import Path

import pytest

import kstore
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.options import ImportOptions
from kstore.bench.importing.reading import read_files
from tests.support import REPOSITORY

_HERE = Path(__file__).parent
_TEXT_SUFFIXES = (".txt", ".csv", ".md", ".xml", ".js", ".jsonl")
_OPTIONS = ImportOptions(unit="ms", better="lower")
_INSTANT = "2026-03-01T10:00:{0:02}"
_PREFIXES = {
    "none": "",
    "github": _INSTANT + ".1234567Z ",
    "gh": "bench (ubuntu)\tRun benchmarks\t" + _INSTANT + ".1234567Z ",
    "gitlab": _INSTANT + ".123456Z 01O ",
    "jenkins": "[" + _INSTANT + ".123Z] ",
    "jenkins-page": "10:00:{0:02}  ",
}


def noisy(text, prefix, rng):
    """Each line gets the prefix, and some words a colour."""

    def coloured(word):
        return f"\x1b[1;32m{word[0]}\x1b[0m" if rng.random() < 0.2 else word[0]

    lines = [
        (prefix.format(number % 60) + re.sub(r"\S+", coloured, line)).encode()
        for number, line in enumerate(text.split("\n"))
    ]
    lines[0] = rng.choice((b"\x1b[0K", b"\x1b[8mha:////4LmJ\x1b[0m")) + lines[0]
    return lines


def runs(data):
    readings = read_files([ResultFile(data, "log")], _OPTIONS)
    return [(r.format.name, r.results, r.skipped) for r in readings.files]


def check(path):
    clean = path.read_bytes()
    text = clean.decode("utf-16" if clean[:2] == b"\xff\xfe" else "utf-8-sig").replace("\r\n", "\n")
    text = text.removesuffix("\n") + "\n"
    if re.match(r"[0-9-]{10}T[0-9:.]+Z ", text):
        return False
    try:
        expected = runs(clean)
    except kstore.InputError:
        return False
    rng = random.Random(path.name)
    for name, prefix in _PREFIXES.items():
        line_end = rng.choice((b"\n", b"\r\n"))
        assert runs(line_end.join(noisy(text, prefix, rng))) == expected, (path.name, name)
    return True


def texts(folder):
    found = (path for path in folder.rglob("*") if path.suffix in _TEXT_SUFFIXES)
    return sorted(path for path in found if path.stat().st_size < 40_000)


@pytest.mark.parametrize("folder", [_HERE / "samples", _HERE / "faults", REPOSITORY / "fixtures"])
def test_our_own_text_fixtures(folder):
    assert sum(map(check, texts(folder))) >= 3


@pytest.mark.parametrize("folder", ["results", "more-results"])
def test_the_reference_data(folder, shared_data):
    assert sum(map(check, texts(shared_data / folder))) >= 10


def test_gitlab_continues_a_line_that_was_written_in_parts():
    stamp = "2026-03-01T10:00:00.123456Z 01O"
    log = f"{stamp} BenchmarkA \t\n{stamp}+5\t7 ns/op\n"
    assert runs(log.encode()) == runs(b"BenchmarkA 5 7 ns/op")


def test_brackets_that_begin_a_name_are_no_jobs_name():
    log = b"[u8] a  time: [1 ns 2 ns 3 ns]\n[u16] a  time: [1 ns 2 ns 3 ns]\n"
    assert [result.name for result in runs(log)[0][1]] == ["[u8] a", "[u16] a"]
