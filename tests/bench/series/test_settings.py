"""`kstore.toml`: budgets, renames and accepted slowdowns."""

import re
from pathlib import Path

import pytest

import kstore
from tests.support.importing import custom, go


def settings(text, name="kstore.toml"):
    Path(name).write_text(text, encoding="utf-8")


def compared(store, base, head, **options):
    for revision, output in (("v1", base), ("v2", head)):
        store.import_results(output, revision=revision, testbed="ci", better="lower", checkout=".")
    return store.compare("v1", "v2", checkout=".", **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('project = "a"\nmiror = "b"', "kstore.toml:2: miror: unknown key; did you mean 'mirror'"),
        ('[benchmarks.a]\nexact = true\n[benchmarks.b]\nexact = "yes"', ":4: benchmarks.b.exact"),
        ('[benchmarks.a]\n\nbugdet = "1 ms"', ":3: .*did you mean 'budget'"),
        ('[benchmarks.a]\nbudget = "1,5 ms"', ":2: .*not an amount"),
        ('[benchmarks.a]\nmirror = "b"', ":2: .*move it above the first table"),
        ('site = true\nfail-on = [\n"regresion",\n]', ":2: .*did you mean 'regression'"),
        ('\n[[accepted]]\nbenchmark = "a"\nup-to = "1 ms"', ":2: .*needs the key reason"),
        ("site = true\nproject = codec", ":2: not valid TOML"),
        ("threshold = 5", ":1: .*write a percentage"),
        ('[renamed]\na = "b"\nb = "a"', ":2: .*circle"),
    ],
)
def test_an_error_gives_the_line_and_suggests_the_key(store, text, message):
    settings(text)
    with pytest.raises(kstore.InvalidInputError, match=message):
        store.history(checkout=".")


def test_settings_are_found_at_the_top_of_the_checkout(store, project, monkeypatch):
    settings('[tool.kstore]\nproject = "named"\n'.replace("\n", "\r\n"), "pyproject.toml")
    (project.folder / "inner").mkdir()
    monkeypatch.chdir("inner")
    assert store.import_results(go(A=1), checkout=".").projects == ("named",)
    assert store.import_results(go(A=1), project="flag", checkout=".").projects == ("flag",)
    (project.folder / "kstore.toml").write_text('project = "own"', encoding="utf-8-sig")
    assert store.import_results(go(A=1), checkout=".").projects == ("own",)


def test_flags_win_over_the_file(store):
    settings('[benchmarks."BenchmarkA"]\nthreshold = "10%"')
    assert compared(store, go(A=100), go(A=120)).fails()
    assert not store.compare("v1", "v2", threshold="50%", checkout=".").fails()


def test_a_budget_fails_the_gate_whatever_the_history(store, cli):
    settings('[benchmarks."size*"]\nbudget = "150 KiB"')
    base = custom(size=(153_000, "B"), size_ok=(1, "B"))
    head = custom(size=(153_601, "B"), size_ok=(1, "B"), size_new=(1, "MB"))
    rows = compared(store, base, head).rows
    over = [row.benchmark for row in rows if (row.verdict, row.basis) == ("regressed", "budget")]
    assert sorted(over) == ["size", "size_new"]
    shown = cli("compare", "v2", "v2", "--fail-on", "regression", code=1).stdout
    assert "over its budget of 150 KiB" in shown
    assert "To accept" not in shown


def test_a_budget_applies_to_its_own_unit_and_direction(store):
    settings('[benchmarks.BenchmarkA]\nbudget = "2 MB/s"\n[benchmarks.BenchmarkB]\nbudget = "1 B"')
    output = go(A="9 ns/op 1 MB/s", B=5)
    comparison = compared(store, output, output)
    assert [row.reason for row in comparison.rows] == [
        "under its budget of 2 MB/s",
        "its budget of 1 B is in a unit that none of its results has",
        None,
    ]


def test_a_budget_in_one_unit_leaves_that_in_another_in_force(store):
    settings('[benchmarks."*"]\nbudget = "5 ns"\n[benchmarks.BenchmarkA]\nbudget = "9 B"')
    output = go(A="9 ns/op 1 B/op")
    assert [row.verdict for row in compared(store, output, output).rows] == [
        "regressed",
        "unchanged",
    ]


def test_a_renamed_benchmark_or_testbed_keeps_its_series(store):
    outputs = [("old", go(**{"A/x": 1})), ("old", go(**{"B/x": 2})), ("new", go(**{"C/x": 9}))]
    for number, (testbed, output) in enumerate(outputs):
        store.import_results(output, revision=f"v{number}", testbed=testbed)
    settings(
        '[renamed]\nBenchmarkA = "BenchmarkB"\nBenchmarkB = "BenchmarkC"\n'
        '[renamed-testbeds]\nold = "new"'
    )
    (series,) = store.history("BenchmarkC/x", checkout=".")
    assert [point.value for point in series.points] == [1, 2, 9]
    (row,) = store.compare("v2", checkout=".").rows
    assert (row.benchmark, row.testbed, row.ratio) == ("BenchmarkC/x-4", "new", 4.5)


@pytest.mark.parametrize("name", ["kstore.toml", "pyproject.toml"])
def test_the_printed_lines_accept_a_slowdown_up_to_its_bound(store, cli, name):
    settings("[tool.kstore]" * (name == "pyproject.toml"), name)
    odd = {'Q"\\µ\x7f[1]': 1}
    base = go(A="1000 ns/op 2 allocs/op 900 MB/s", **odd)
    head = go(A="2345678 ns/op 5 allocs/op 1.5 MB/s", **dict.fromkeys(odd, 3))
    assert compared(store, base, head).counts["regressed"] == 4
    comment = cli("compare", "v2", "--format", "markdown").stdout
    lines = re.search(r"(?s)```toml\n(.*)\n```", comment)[1]
    assert lines in cli("compare", "v2").stdout
    settings(lines.replace("say why", "checks bounds"), name)
    shown = cli("compare", "v2", "--fail-on", "regression").stdout
    assert shown.startswith("No regression: 4 accepted")
    assert "up to 2.465 ms: checks bounds" in shown
    store.import_results(go(A=3_000_000), revision="v3", testbed="ci", checkout=".")
    comparison = store.compare("v1", "v3", checkout=".")
    assert (comparison.fails(), comparison.rows[0].reason) == (True, "beyond the accepted 2.465 ms")


def test_a_slowdown_of_the_whole_suite_can_be_accepted(store):
    for number, time in enumerate([100, 101, 100, 99, 100, 101, 100, 150]):
        store.import_results(go(A=time, B=time, C=time, D=time), revision=f"v{number}")
    settings(store.compare("v7", checkout=".").to_accept)
    comparison = store.compare("v7", checkout=".")
    assert not comparison.fails("regression", "shift")
    assert [shift.verdict for shift in comparison.shifts] == ["accepted"]


def test_a_rename_never_merges_two_benchmarks_of_one_revision(store):
    settings('[renamed]\nBenchmarkA = "BenchmarkB"')
    comparison = compared(store, go(A=100, B=100), go(A=300, B=100))
    assert [(row.benchmark, row.ratio) for row in comparison.rows] == [
        ("BenchmarkA-4", 3),
        ("BenchmarkB-4", 1),
    ]
    assert "'BenchmarkA' is not renamed" in comparison.notes[0]


def test_an_acceptance_in_another_unit_says_so(store):
    settings('[[accepted]]\nbenchmark = "BenchmarkA"\nup-to = "1 KiB"\nreason = "none"')
    comparison = compared(store, go(A=100), go(A=300))
    assert comparison.fails()
    assert "accepted bound of 'BenchmarkA' is in a unit" in comparison.notes[0]
