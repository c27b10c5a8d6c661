"""Formats from other packages, which pip installs. The one that works is the docs' example."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest

from kstore.bench.formats.tools import FORMATS
from tests.support import REPOSITORY

PAGE = (REPOSITORY / "docs/reference/formats.md").read_text(encoding="utf-8")
FAULTY = """
from kstore import Format, Origin, Result

def format_that_reads(read):
    return Format(read.__name__, lambda file: False, read, syntax="log")

@format_that_reads
def raising(file):
    raise KeyError("laps")

@format_that_reads
def mistyped(file):
    yield Result("a", Origin("tool"), "12", "ms")
"""
COMPARE = """
import sys, kstore
with kstore.Store.memory() as store:
    try:
        for revision, text in enumerate(sys.argv[2:]):
            imported = store.import_results(
                text.encode(), format=sys.argv[1] or None, revision=f"v{revision}"
            )
        print(imported.format, [problem.line for problem in imported.problems])
        print(*sorted(row.verdict for row in store.compare("v0", "v1", threshold="10%").rows))
    except kstore.InputError as error:
        print(error)
print("loaded:", *sorted({"lapwatch_kstore", "xml.parsers.expat"} & set(sys.modules)))
"""
LAPS = ("LAP a 1.5 ms\nLAP b 2 ms", "LAP a 4.5 ms\nLAP b failed\nLAP c soon")


def install(folder, module, source, entry_points):
    wheel, info = folder / f"{module}-1.0-py3-none-any.whl", f"{module}-1.0.dist-info"
    points = "".join(f"{name} = {value}\n" for name, value in entry_points.items())
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{module}.py", source)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/entry_points.txt", f"[kstore.formats]\n{points}")
        archive.writestr(f"{info}/RECORD", "")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*pip, "--target", folder / "site", wheel], check=True, capture_output=True)
    return folder / "site"


@pytest.fixture(scope="module")
def lapwatch(tmp_path_factory):
    source, settings = (
        re.search(rf"(?s)```{kind}\n(.*?)```", PAGE)[1] for kind in ("python", "toml")
    )
    points = tomllib.loads(settings)["project"]["entry-points"]["kstore.formats"]
    return install(tmp_path_factory.mktemp("lapwatch"), "lapwatch_kstore", source, points)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    points = {name: f"faulty:{name}" for name in ("raising", "mistyped", "absent")}
    return install(tmp_path_factory.mktemp("faulty"), "faulty", FAULTY, points)


def compare(sites, texts, named=""):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sites))}
    command = [sys.executable, "-c", COMPARE, named, *texts]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout


def test_an_installed_packages_format_is_detected_and_compared(lapwatch):
    assert compare([lapwatch], LAPS) == "lapwatch [3]\nfailed regressed\nloaded: lapwatch_kstore\n"


def test_a_built_in_format_loads_no_package_and_no_xml_parser(lapwatch, faulty):
    go = ["BenchmarkA-4\t100\t5 ns/op"] * 2
    assert compare([lapwatch, faulty], go) == "go []\nunchanged\nloaded:\n"


def test_a_broken_package_does_not_hide_a_format_that_is_named(lapwatch, faulty):
    assert compare([lapwatch, faulty], LAPS, "lapwatch").startswith("lapwatch [3]\n")


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("", "'absent' of the package faulty cannot be loaded: AttributeError"),
        ("raising", "'raising' of the package faulty failed: KeyError: 'laps'"),
        ("mistyped", "'mistyped' of the package faulty failed: TypeError: 'a' has '12'"),
    ],
)
def test_a_broken_format_gives_an_error_that_names_its_package(faulty, named, message):
    assert message in compare([faulty], LAPS, named)


def test_the_docs_list_exactly_the_built_in_formats():
    table = PAGE.partition("\n## ")[0]
    cells = re.findall(r"(?m)^\| (`[a-z].*?) \|", table)
    assert set(re.findall(r"`(.*?)`", " ".join(cells))) == {known.name for known in FORMATS}
