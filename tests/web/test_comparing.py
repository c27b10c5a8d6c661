"""The comparison of two revisions, and the list of revisions, in Chromium."""

import pytest
from playwright.sync_api import expect

from kstore.web.site import paths
from tests.support.importing import commit, data_js, go
from tests.web.helpers import results, table_cells


@pytest.fixture
def doubling(store):
    """Twelve versions of the project `demo`, each twice as slow as the one before."""
    for day in range(1, 13):
        store.add(results({"parse": 2**day}, f"v{day}", day=day))
    return store


def test_any_two_can_be_picked_and_their_address_outlasts_later_pushes(doubling, folder, visit):
    doubling.site(folder, lean=True)
    page = visit()
    page.get_by_role("link", name="Compare any two").click()
    expect(page.locator("h1")).to_have_text("v11 → v12")
    page.get_by_label("Head").fill("v5")
    expect(page.locator("h1")).to_have_text("v4 → v5")
    page.get_by_label("Base").fill("v2")
    expect(page.locator("#outcome")).to_contain_text("without verdicts")
    expect(page.locator("#base-about")).to_contain_text("picked by hand; compare chooses v4")
    doubling.add(results({"parse": 1}, "v13", day=13))
    doubling.site(folder, lean=True)
    page.reload()
    assert table_cells(page, "base", "head", "change") == [("4 ns", "32 ns", "8.00×")]
    page.get_by_label("Base").fill("v99")
    expect(page.locator("#outcome")).to_contain_text("No single revision with results is named")
    expect(page.locator("#comparison")).to_be_hidden()


def test_a_server_judges_any_pair_with_the_projects_settings(doubling, project, visit):
    settings = '[benchmarks.parse]\nbudget = "10ns"\n'
    (project.folder / "kstore.toml").write_text(settings, encoding="utf-8")
    (row,) = doubling.compare("v2", "v5", project="demo", checkout=".").rows
    assert row.basis == "budget"
    with doubling.serve(port=0, checkout=".") as server:
        page = visit(paths.comparison("demo", base="v2", head="v5"), server.url)
        assert table_cells(page, "verdict", "basis") == [("regressed", row.reason)]


def test_a_servers_missing_page_leads_to_its_front(doubling, browser):
    with doubling.serve(port=0, title="Ours") as server, browser.new_page() as page:
        assert page.goto(f"{server.url}/runs/deep/absent.html").status == 404
        page.get_by_role("link", name="the front page").click()
        expect(page.locator(".small-chart")).to_have_count(1)
        assert page.title().endswith("Ours")


def test_the_addresses_of_single_pairs_stay(doubling, folder, visit):
    doubling.site(folder)
    page = visit(paths.pair("demo", "v5", "v12"))
    expect(page.locator("#outcome p").first).to_have_text(doubling.compare("v5", "v12").summary)
    page.get_by_role("link", name="32 ns").click()
    expect(page.locator(".figure b")).to_have_text("32 ns")


def test_a_branch_has_the_base_that_compare_chooses(store, folder, visit):
    for day, branch in enumerate(["main", "feature", "main", "main"], 1):
        store.add(results({"parse": 100}, f"v{day}", day=day, branch=branch))
    store.site(folder)
    links = visit("revisions/index.html").locator("tbody a")
    chosen = [f"{store.compare(head).base.id} → {head}" for head in ("v4", "v3", "v2")]
    expect(links).to_have_text([*chosen, "Choose a base"])


def test_revisions_are_found_by_commit_beyond_those_listed(store, folder, visit):
    store.import_results(data_js([[{"name": "A", "value": 1, "unit": "ns/op"}]] * 60))
    store.site(folder, lean=True)
    page = visit("revisions/index.html")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_label("Search").fill(commit(2)[:9])
    page.get_by_role("link", name=f"{commit(1)[:7]} → {commit(2)[:7]}").click()
    assert table_cells(page, "change") == [("1.00×",)]


def test_rows_sort_from_worst_to_best_across_directions(store, folder, visit):
    before = go(Slow=100, Fast=100, Pipe="100 ns/op 100 MB/s")
    store.import_results(before, revision="v1", project="demo")
    store.import_results(
        go(Slow=300, Fast=50, Pipe="100 ns/op 20 MB/s"), revision="v2", project="demo"
    )
    store.site(folder, lean=True)
    page = visit(paths.comparison("demo"))
    page.get_by_role("button", name="Ratio").click()
    assert table_cells(page, "change") == [("0.20×",), ("3.00×",), ("1.00×",), ("0.50×",)]
    page.keyboard.press("Enter")
    assert table_cells(page, "change")[0] == ("0.50×",)
    page.get_by_label("Verdict").select_option("regressed")
    assert table_cells(page, "change") == [("3.00×",), ("0.20×",)]


def test_a_phrase_filters_1420_rows_and_back_keeps_all_of_it(store, shared_data, folder, visit):
    store.import_results(shared_data / "results" / "gab-comment" / "lux-1041.txt", project="lux")
    store.site(folder, lean=True)
    page = visit()
    expect(page.locator(".small-chart")).to_have_count(1420)
    assert page.locator(".small-chart svg").count() < 100
    page.get_by_role("link", name="See the comparison").click()
    expect(page.locator("h1")).to_have_text("900c21c → ba4dc25")
    assert len(table_cells(page, "name")) == 1420
    page.locator("[name=q]").fill("CPU/1 thread(s)")
    page.locator("th.head").click()
    rows, link = table_cells(page, "name"), page.locator("td.name a").nth(150)
    assert len(rows) == 287
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    link.click()
    expect(page.locator("#point")).to_contain_text("ba4dc25")
    page.go_back()
    assert table_cells(page, "name") == rows
    assert page.evaluate("scrollY") == top > 1000
