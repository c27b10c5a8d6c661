import csv
import io
import re

import pytest

from tests.support.importing import custom, go

LUX = ("900c21c", "ba4dc25")


@pytest.fixture
def lux_table(results):
    """The rows of the real comment, read without kstore: name, head, base and ratio."""
    text = (results / "gab-comment" / "lux-1041.txt").read_text(encoding="utf-8")
    return re.findall(r"(?m)^(.+) \|\n([\d.]+) ns \|\n([\d.]+) ns \|\n([\d.]+)", text)


def test_a_real_comment_gives_its_own_ratios_and_one_regression(cli, results, lux_table):
    cli("import", results / "gab-comment" / "lux-1041.txt")
    rows = cli.json("compare", *LUX, "--threshold", "100%", "--fail-on", "regression", code=1)[
        "rows"
    ]
    ratios = {row["benchmark"]: row["ratio"] for row in rows}
    assert len(rows) == len(lux_table) == 1420
    for name, _, _, ratio in lux_table:
        assert ratios[name] == pytest.approx(float(ratio), abs=0.00501)
    regressed = [(row["head"], row["base"]) for row in rows if row["verdict"] == "regressed"]
    assert regressed == [(3000, 1417)]


def test_the_comment_as_markdown_gives_the_same_rows_and_fits_a_comment(cli, lux_table):
    lines = ["| Benchmark suite | Current: ba4dc25 | Previous: 900c21c | Ratio |", "|-|-|-|-|"]
    lines += ["| `{}` | `{}` ns | `{}` ns | `{}` |".format(*row) for row in lux_table]
    cli("import", "-", stdin="\n".join(lines))
    rows = cli.json("compare", *LUX)["rows"]
    assert {(row["benchmark"], row["head"], row["base"]) for row in rows} == {
        (name, float(head), float(base)) for name, head, base, _ in lux_table
    }
    assert cli.json("compare", *LUX)["summary"].startswith("No regression")
    comment = cli("compare", *LUX, "--threshold", "100%", "--format", "markdown").stdout
    assert 60_000 < len(comment.encode()) <= 65_536
    assert re.match(r"\*\*Regression: 1 regressed.*Geometric mean", comment)
    assert comment.index("| regressed |") < comment.index("<details>")
    left_out = int(re.search(r"([\d,]+) rows left out", comment)[1].replace(",", ""))
    assert len(re.findall(r"(?m)^\| (?!verdict)", comment)) + left_out == 1420


def test_a_comment_fits_even_if_everything_regressed_under_long_names(store, cli):
    for revision, time in (("v1", 1), ("v2", 9)):
        output = custom(**{f"{n}{'|😀' * 900}": (time, "ms") for n in range(200)})
        store.import_results(output, revision=revision, better="lower")
    comment = cli("compare", "v1", "v2", "--format", "markdown").stdout
    assert len(comment.encode()) <= 65_536
    assert re.search(r"left out to fit a comment \(\d+ regressed\)", comment)


def test_names_stay_text_everywhere(store, cli):
    name = "=cmd|' /C x'!A0 <img src=x> @team [a](b)\n\x1b[2J"
    for revision in ("v1", "v2"):
        store.import_results(custom(**{name: (1, "ms")}), revision=revision, better="lower")
    table, markdown, sheet = (
        cli("compare", "v1", "v2", "--format", layout).stdout
        for layout in ("table", "markdown", "csv")
    )
    assert "\x1b" not in table + markdown + sheet + cli("history").stdout
    (row,) = [line for line in markdown.splitlines() if "cmd" in line]
    assert len(re.findall(r"(?<!\\)\|", row)) == 8
    assert not re.search(r"(?<!\\)<img|@team|(?<!\\)\[", row)
    assert next(csv.DictReader(io.StringIO(sheet)))["benchmark"].startswith("'=cmd")
    assert cli.json("compare", "v1", "v2")["rows"][0]["benchmark"] == name


def test_two_files_need_no_store_and_only_a_gate_sets_the_exit_code(cli, tmp_path):
    (tmp_path / "old.txt").write_bytes(go(A=100))
    (tmp_path / "new.txt").write_bytes(go(A=300))
    nowhere = {"KSTORE_DIR": str(tmp_path / "nowhere")}
    (row,) = cli.json("compare", "old.txt", "new.txt", env=nowhere)["rows"]
    expected = {"benchmark": "BenchmarkA-4", "metric": "latency", "unit": "ns", "base": 100}
    assert row.items() >= (expected | {"head": 300, "ratio": 3, "verdict": "regressed"}).items()
    cli("compare", "old.txt", "new.txt", "--fail-on", "regression", code=1)
    cli("compare", "new.txt", "old.txt", "--fail-on", "regression")
    assert "two files that exist" in cli("compare", "old.txt", "typo.txt", code=2).stderr
    assert "percentage" in cli("compare", "old.txt", "new.txt", "--threshold", "5", code=2).stderr


def test_a_long_table_says_what_it_leaves_out(store, cli):
    for revision in ("v1", "v2"):
        store.import_results(go(**{f"B{n}": 1 for n in range(60)}), revision=revision)
    assert "and 10 unchanged; --all" in cli("compare", "v1", "v2").stdout
    assert cli("compare", "v1", "v2", "--all").stdout.count("BenchmarkB") == 60
    assert len(cli("compare", "v1", "v2", "--format", "jsonl").stdout.splitlines()) == 60


@pytest.mark.parametrize(
    ("revisions", "words"),
    [(3, "History is too short to show the noise"), (4, "Noise is known from 2 earlier revisions")],
)
def test_a_report_claims_history_only_if_a_verdict_used_it(store, cli, tmp_path, revisions, words):
    for n in range(1, revisions + 1):
        store.import_results(go(A=100 + n % 2), revision=f"v{n}", observed_at=f"2026-01-0{n}")
    assert words in cli("compare", f"v{revisions}").stdout
    store.site(tmp_path / "site")
    pages = (page.read_text("utf-8") for page in (tmp_path / "site").glob("revisions/*-*.html"))
    assert words in next(text for text in pages if f"<h1>v{revisions - 1} → v{revisions}" in text)


def test_a_name_is_no_reference_and_no_command_to_a_runner(store, cli):
    name = "::stop-commands::x ##[error] GH-26 %milestone"
    for revision, time in (("v1", 1), ("v2", 3)):
        store.import_results(custom(**{name: (time, "ms")}), revision=revision, better="lower")
    (row,) = re.findall(r"(?m)^\| regressed.*", cli("compare", "v2", "--format", "markdown").stdout)
    assert not re.search(r"GH-26|(?<!\\)%milestone", row)
    printed = cli("history").stdout + cli("compare", "v2", "--json").stdout
    assert not re.search(r"(?m)^\s*::|##\[", printed)
    assert cli.json("compare", "v2")["rows"][0]["benchmark"] == name
