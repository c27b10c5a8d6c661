"""Series continue although an import has been corrected since they were stored.

`earlier_store` was written by kstore at the commit 1676b8c. Each project in it has one import as
the revision `old` on the testbed `ci`: the file of its name in `faults`, or the rows below.
"""

import shutil
from pathlib import Path

import pytest

import kstore

HERE = Path(__file__).parent
ROWS = [{"name": "k", "value": 6, "unit": "ns", "params": {"n": 1}}]
TABLE = b"name,value,unit,status\nk,6,ns,passed\n"


@pytest.fixture
def earlier(tmp_path):
    with kstore.Store.open(shutil.copytree(HERE / "earlier_store", tmp_path / "earlier")) as store:
        yield store


@pytest.mark.parametrize(
    ("project", "source", "continued", "ended"),
    [
        ("go-units-before", "go-units-after.txt", 3, 0),
        ("go-rate-before", "go-rate-after.txt", 2, 0),
        ("dup-a", "dup-b.txt", 1, 0),
        ("jmh-mode-a", "jmh-mode-b.json", 1, 0),
        ("jmh-gc", "jmh-gc.json", 2, 0),
        ("jmh-error-a", "jmh-error-b.csv", 1, 0),
        ("sol-trace", "sol-trace.json", 1, 0),
        ("criterion-units", "criterion-units.txt", 7, 0),
        ("kernelbench-level1", "kernelbench-level1.json", 1, 0),
        ("asv-version-before", "asv-version-before.json", 1, 0),
        ("nvbench-before", "nvbench-before.json", 2, 0),
        # The row of the mean was a benchmark of its own, which it should never have been.
        ("gab-gbench-aggregates", "gbench-aggregates.json", 1, 1),
        ("rows", ROWS, 1, 0),
        ("table", TABLE, 1, 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_its_series_continue(earlier, project, source, continued, ended):
    source = HERE.parent / "formats" / "faults" / source if isinstance(source, str) else source
    earlier.import_results(source, project=project, revision="new", testbed="ci", better="lower")
    rows = earlier.compare("old", "new", project=project).rows
    assert sum(row.base is not None and row.head is not None for row in rows) == continued
    assert sum(row.verdict == "removed" for row in rows) == ended
    assert sum(len(s.points) == 2 for s in earlier.history(project=project)) == continued


def test_a_file_that_it_has_is_not_imported_again(earlier):
    file = HERE.parent / "formats" / "faults" / "nvbench-before.json"
    done = earlier.import_results(file, project=file.stem, revision="old", testbed="ci")
    assert (done.added, done.existing) == (0, 2)
