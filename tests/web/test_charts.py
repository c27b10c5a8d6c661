"""The dashboard and a series' chart in Chromium, and that they tell what `history` tells."""

import json
import random
import re

import pytest
from playwright.sync_api import expect

from kstore.core.model.units import format_change, format_quantity, format_ratio
from kstore.web.site import paths
from tests.bench.series.random_histories import NAMES, random_history
from tests.support.effort import EFFORT
from tests.support.importing import commit, data_js, go
from tests.web.helpers import chart_points, group_page, open_chart, results, table_cells

REPOSITORY = "https://example.org/codec"


@pytest.fixture
def tracked(store, folder):
    """Twelve commits on two testbeds: B improves at the seventh, and A doubles at the last."""
    for testbed, factor in (("x86", 1), ("arm", 3)):
        times = [
            {"A": (100 + n % 2) * (2 if n == 11 else 1), "B": (900 if n < 6 else 600) + n % 3}
            for n in range(12)
        ]
        rows = [
            [{"name": k, "value": factor * v, "unit": "ns"} for k, v in t.items()] for t in times
        ]
        data = json.loads(data_js(rows, "customSmallerIsBetter").partition(b"=")[2])
        for number, entry in enumerate(data["entries"]["Benchmark"]):
            entry["commit"]["message"] = f"Change {number}"
        text = f"window.BENCHMARK_DATA = {json.dumps({**data, 'repoUrl': REPOSITORY})}"
        store.import_results(text.encode(), testbed=testbed, checkout=".")
    store.site(folder, lean=True)
    return store


def test_the_front_page_has_the_verdict_the_changes_and_every_series(tracked, visit):
    page = visit()
    expect(page.locator(".outcome-word")).to_have_text("Regression")
    expect(page.locator("#latest")).to_contain_text("Change 11")
    expect(page.locator("#recent li > span > a")).to_have_text(["A", "A", "B", "B"])
    expect(page.locator(".small-chart svg")).to_have_count(4)
    page.get_by_label("Testbed").select_option("arm")
    expect(page.locator(".newest b")).to_have_text(["606 ns", "1.806 µs"])
    page.get_by_label("Search").fill("b")
    page.locator(".small-chart").click()
    expect(page.locator("#changes li")).to_contain_text("-33.3%")
    page.go_back()
    expect(page.locator(".newest b")).to_have_text(["1.806 µs"])


def test_yesterdays_regression_shows_although_it_is_no_change_point_yet(store, folder, visit):
    for number, time in enumerate([100, 101, 100, 101, 100, 101, 200, 201]):
        store.import_results(go(A=time), revision=f"v{number}")
    store.site(folder, lean=True)
    page = visit()
    expect(page.locator(".outcome-word")).to_contain_text("No regression")
    expect(page.locator("#recent li")).to_contain_text("regressed at v6, too new to know")
    page.locator("#recent a").click()
    expect(page.locator("#unconfirmed li")).to_contain_text("+98.0%v6")


def test_suites_and_metrics_are_filters(store, folder, visit):
    for revision in ("v1", "v2"):
        for suite in ("codec", "net"):
            store.import_results(go(A="5 ns/op 64 B/op"), revision=revision, suite=suite)
    store.site(folder, lean=True)
    page = visit()
    page.get_by_label("Suite").select_option("net")
    expect(page.locator(".small-chart")).to_have_count(2)
    page.get_by_label("Metric").select_option("latency")
    expect(page.locator(".newest b")).to_have_text(["5 ns"])


def test_a_point_tells_its_commit_by_keyboard_pointer_and_touch(tracked, visit):
    page = open_chart(visit, "Bx86", has_touch=True)
    point, plot = page.locator("#point"), page.locator("#plot")
    expect(point).to_contain_text("Change 11")
    plot.press("ArrowLeft")
    expect(point).to_contain_text("Change 10")
    dots = plot.locator(".own circle")
    dots.nth(3).hover(force=True)
    expect(point).to_contain_text("Change 3")
    dots.nth(6).tap(force=True)
    expect(point.get_by_role("link").first).to_have_attribute(
        "href", f"{REPOSITORY}/commit/{commit(6)}"
    )
    plot.press("Enter")
    expect(page.locator("h1")).to_have_text(f"{commit(5)[:7]} → {commit(6)[:7]}")
    page.locator("tr", has_text="B x86").get_by_role("link").click()
    expect(point).to_contain_text("Change 6")


def test_a_chart_has_noise_changes_a_range_and_other_testbeds(tracked, visit):
    page = open_chart(visit, "Bx86")
    expect(page.locator(".noise")).to_have_count(2)
    expect(page.locator("#plot .cut")).to_have_text("-33.3%")
    page.get_by_label("arm").check()
    expect(page.locator("#point")).to_contain_text("1.806 µs arm")
    dots = page.locator(".own circle")
    dots.nth(2).drag_to(dots.nth(5), force=True)
    page.reload()
    assert [name for name, _ in chart_points(page)] == list(map(commit, range(2, 6)))
    expect(page.locator(".overlay circle")).to_have_count(4)
    page.get_by_role("button", name="All").click()
    expect(dots).to_have_count(12)


@pytest.mark.parametrize("seed", range(2 * EFFORT))
def test_charts_and_comparisons_agree_with_history_and_compare(store, project, folder, visit, seed):
    """The histories have branches, dates out of order, reruns, failures and two counts."""
    expected = random_history(store, project, seed)
    store.site(folder, lean=bool(seed % 2))

    def spelled(value):
        return "failed" if value is None else format_quantity(value, "ns")

    for name in NAMES:
        (series,) = (own for own in store.history() if own.benchmark.startswith(name))
        page = open_chart(visit, name)
        told = [(p.revision, spelled(p.value) if p.value else p.status) for p in series.points]
        assert chart_points(page) == told
        assert [revision for revision, _ in told] == expected.main
        assert page.locator("#plot .failure").count() == sum(p.value is None for p in series.points)
        assert page.locator("#changes code").all_text_contents() == [
            c.place for c in series.changes[::-1]
        ]
    for head, base in expected.bases.items():
        comparison = store.compare(head)
        page.goto(f"{folder.as_uri()}/{paths.comparison('codec', head=head)}")
        expect(page.locator("h1")).to_have_text(f"{base[:7]} → {head[:7]}")
        expect(page.locator("#outcome p").first).to_have_text(comparison.summary)
        expect(page.locator("#base-about")).to_contain_text(comparison.base_choice)
        assert table_cells(page, "change", "verdict") == [
            (format_ratio(row.ratio) if row.ratio else "", row.verdict) for row in comparison.rows
        ]


def test_versions_that_start_alike_are_two_points_and_a_later_failure_stands(store, folder, visit):
    outputs = [("20260102", go(A=100)), ("2026010202", go(A=300)), ("v3", go(A=1))]
    for revision, output in (*outputs, ("v3", b"--- FAIL: BenchmarkA")):
        store.import_results(output, revision=revision)
    store.site(folder, lean=True)
    status = store.history()[0].points[-1].status
    points = [("20260102", "100 ns"), ("2026010202", "300 ns"), ("v3", status)]
    assert chart_points(open_chart(visit, "BenchmarkA")) == points


def test_the_real_default_branch_is_charted(store, project, folder, visit):
    (project.folder / "kstore.toml").write_text('default-branch = "next"', encoding="utf-8")
    for number, branch in enumerate(["next", "main", "next"]):
        store.import_results(go(A=1), revision=f"v{number}", branch=branch, checkout=".")
    store.site(folder, lean=True, checkout=".")
    assert [name for name, _ in chart_points(open_chart(visit, "BenchmarkA"))] == ["v0", "v2"]


def test_two_projects_have_a_dashboard_each(store, folder, visit):
    for name, time in (("a", 1), ("b", 5)):
        store.import_results(go(A=time), project=name, revision="v1")
    store.site(folder, lean=True)
    page = visit()
    for name, value in (("a", "1 ns"), ("b", "5 ns")):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator(".newest b")).to_have_text([value])


def test_a_migrated_history_and_fresh_results_are_one_chart(store, folder, visit):
    store.import_results(data_js([[{"name": "BenchmarkA", "value": 1, "unit": "ns/op"}]] * 2))
    store.import_results(go(A=2), revision="v1")
    store.import_results(go(A=3).replace(b"-4", b"-8"), revision="v2")
    store.site(folder)
    points = [(commit(0), "1 ns"), (commit(1), "1 ns"), ("v1", "2 ns"), ("v2", "3 ns")]
    assert chart_points(open_chart(visit, "BenchmarkA")) == points
    page = visit()
    for path in {group_page(store, run.digest) for run in store.query()}:
        page.goto(f"{folder.as_uri()}/{path}")
        page.locator("dt:text('Chart over revisions') + dd a").click()
        assert chart_points(page) == points


def test_a_change_across_unmeasured_commits_names_the_range(store, project, folder, visit):
    commits = []
    for at in range(8):
        for _ in range(2 * (at == 4)):
            project.commit()
        commits.append(project.commit())
        store.import_results(go(A=100 if at < 4 else 200), checkout=".")
    store.site(folder, lean=True)
    place = f"{commits[3][:7]}..{commits[4][:7]}"
    expect(visit().locator("#recent li")).to_contain_text(f"{place}, in one of 3 commits")
    expect(open_chart(visit, "BenchmarkA").locator("#changes code")).to_have_text(place)


def test_a_result_from_the_future_is_not_the_latest(store, folder, visit):
    store.import_results(go(A=100), revision="v1", branch="main")
    store.import_results(go(A=900), revision="wrong", branch="main", observed_at="2135-01-01")
    store.import_results(go(A=900), revision="pr", branch="topic")
    store.site(folder, lean=True)
    expect(visit().locator(".newest b")).to_have_text("100 ns")
    page = visit(paths.comparison(store.history()[0].project, head="pr"))
    expect(page.locator("h1")).to_have_text("v1 → pr")
    expect(page.locator("#outcome")).to_contain_text("wrong is dated 2135-01-01, in the future")


def test_the_dashboard_loads_only_the_newest_values(store, folder, visit):
    row = {"name": "BenchmarkA", "value": 1, "unit": "ns/op"}
    store.import_results(data_js([[row]] * 50))
    store.site(folder, lean=True)
    page = visit()
    expect(page.locator(".small-chart svg")).to_be_visible()
    # These are the index, the series and two of the four chunks.
    assert page.locator("script[src^='history/']").count() == 4


def test_a_series_that_has_ended_shows_its_last_value(store, folder, visit):
    kept, ended = ({"name": name, "value": 7, "unit": "ns/op"} for name in ("Kept", "Ended"))
    store.import_results(data_js([[kept, ended]] * 2 + [[kept]] * 48))
    store.site(folder, lean=True)
    expect(visit().locator(".newest")).to_have_text(["7 ns", f"7 nsat {commit(1)[:7]}"])


def test_scripts_spell_numbers_as_the_terminal_does(tracked, visit):
    rng = random.Random(0)
    values = [0, 0.5, 1.125, 999.97, 1000.5, 1001.5, 1062.5, 12345, 1e15, 1e-7, -2.5, 1.0007]
    values += [round(10 ** rng.uniform(-3, 13), rng.randrange(5)) for _ in range(300)]
    units = ["ns", "us", "s", "bytes", "bytes_s", "tokens_s"]
    script = """([values, units]) => values.map((v) =>
        [...units.map((unit) => formatQuantity(v, unit)), formatRatio(v), formatChange(8, v)])"""
    assert visit().evaluate(script, [values, units]) == [
        [*(format_quantity(v, unit) for unit in units), format_ratio(v), format_change(8, v)]
        for v in values
    ]


def migrated(store, times):
    rows = [[{"name": k, "value": v, "unit": "ns"} for k, v in own.items()] for own in times]
    data = json.loads(data_js(rows, "customSmallerIsBetter").partition(b"=")[2])
    text = f"window.BENCHMARK_DATA = {json.dumps({**data, 'repoUrl': REPOSITORY})}"
    store.import_results(text.encode())


def test_pypdfs_card_says_what_the_gate_says_and_names_a_range(store, shared_data, folder, visit):
    store.import_results(shared_data / "histories" / "pypdf.data.js")
    store.site(folder, lean=True)
    page, name = visit(), "test_read_string_from_stream_performance"
    expect(page.locator(".small-chart").first).to_contain_text(name)
    expect(page.locator(".small-chart .badge").first).to_have_text("+91.1% regressed")
    first = page.locator("#recent li").first
    expect(first).to_contain_text("regressed in ae0d27b..a512408")
    expect(first.get_by_role("link", name="ae0d27b..a512408")).to_have_attribute(
        "href", re.compile(r"https://github.com/\w+/pypdf/compare/ae0d27b\w+\.\.\.a512408\w+")
    )
    expect(page.locator("#recent")).not_to_contain_text("-48.7%")


def test_the_present_comes_before_larger_changes_that_are_past(store, folder, visit):
    times = {
        "Undone": [100] * 6 + [900] * 6 + [100] * 8,
        "Faster": [900] * 12 + [100] * 8,
        "Slower": [100] * 12 + [150] * 8,
        "Newest": [100] * 19 + [130],
        "Spike": [100] * 18 + [800, 100],
    }
    migrated(store, [{name: own[n] + n % 2 for name, own in times.items()} for n in range(20)])
    store.site(folder, lean=True)
    page = visit()
    names = page.locator("#recent li > span > a").all_text_contents()
    assert (names[:2], names[-1]) == (["Newest", "Slower"], "Undone")
    expect(page.locator("#recent li.past")).to_contain_text("it has changed since")
    for name, verdict in (("Slower", "regressed"), ("Undone", "improved"), ("Faster", "improved")):
        expect(page.locator(".small-chart", has_text=name).locator(".badge")).to_contain_text(
            verdict
        )
    expect(page.locator(".small-chart.regressed .title")).to_have_text(["Newest", "Slower"])


def test_creep_is_shown_with_its_range_of_commits(store, folder, visit):
    migrated(store, [{"A": 1000 * 1.03 ** max(n - 14, 0) + n % 2} for n in range(24)])
    (creep,) = store.compare(commit(23)).lasting
    store.site(folder, lean=True)
    page = visit()
    place = f"{creep.previous[:7]}..{creep.last[:7]}"
    expect(page.locator("#recent li")).to_contain_text(f"in {place}, little by little")
    page.locator(".small-chart.regressed").click()
    expect(page.locator("#unconfirmed").get_by_text("see the commits").first).to_have_attribute(
        "href", f"{REPOSITORY}/compare/{creep.previous[:12]}...{creep.last[:12]}"
    )


def test_skipping_to_the_content_keeps_the_filter_and_the_zoom(tracked, visit):
    chart = open_chart(visit, "Bx86")
    chart.get_by_label("From").select_option(commit(3))
    for page in (visit("index.html#q=b&testbed=arm"), chart):
        address = page.url
        page.get_by_text("Skip to the content").press("Enter")
        expect(page.locator("main")).to_be_focused()
        assert page.url == address


def test_a_run_of_a_project_named_after_its_remote_links_to_its_chart(store, folder, visit):
    store.add(results({"A": 100}, "v1", project="user@nas:repo"))
    store.add(results({"A": 200}, "v2", day=2, project="repo"))
    store.site(folder)
    page = visit(group_page(store, "run-1-3"))
    page.locator("dt:text('Chart over revisions') + dd a").click()
    assert chart_points(page) == [("v1", "100 ns"), ("v2", "200 ns")]


@pytest.mark.parametrize("is_migrated_first", [True, False])
@pytest.mark.parametrize("testbed", [None, "ci"])
def test_an_import_that_parts_from_a_migrated_history_gives_the_line_that_joins_them(
    store, project, folder, visit, is_migrated_first, testbed
):
    history = data_js([[{"name": "BenchmarkA", "value": 1, "unit": "ns/op"}]] * 2)
    fresh = b"cpu: AMD EPYC 7763 64-Core Processor\n" + go(A=2)
    imports = [(history, {}), (fresh, {"revision": "v1", "testbed": testbed})]
    for data, options in imports if is_migrated_first else imports[::-1]:
        notes = store.import_results(data, project="codec", **options).notes
    (line,) = (note.rpartition("kstore.toml: ")[2] for note in notes if "two series" in note)
    assert len(store.history()) == 2

    (project.folder / "kstore.toml").write_text(f"[renamed-testbeds]\n{line}", encoding="utf-8")
    store.site(folder, lean=True, checkout=".")
    points = [(commit(0), "1 ns"), (commit(1), "1 ns"), ("v1", "2 ns")]
    assert chart_points(open_chart(visit, "BenchmarkA")) == points
    other = store.import_results(
        go(A=3), project="codec", revision="v2", testbed="arm", checkout="."
    )
    assert not any("two series" in note for note in other.notes)
