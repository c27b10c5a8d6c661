"""The catalog's pages in Chromium: search, standings, serving, and what a reader must not miss."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

import kstore
from tests.support import manifests
from tests.support.importing import go
from tests.support.serving import serving_run
from tests.web.helpers import group_page, run_page

PHONE = {"viewport": {"width": 360, "height": 640}}


@pytest.fixture
def root(contest):
    key = kstore.PrivateKey.generate()
    contest.trust_root(key.public)
    return key


@pytest.mark.slow
def test_the_catalog_has_one_choice_for_each_thing_and_runs_say_what_they_are(catalog, visit):
    with catalog.serve(port=0) as server:
        page = visit("", server.url)
        choices = page.locator("[name=product] option, [name=operation] option").all_text_contents()
        assert [c for c in choices if re.search(r"\bB200|gqa-paged", c)] == ["B200", "gqa-paged"]

        run = catalog.show("sol-submission-26280")
        page.get_by_label("Search").fill("26280")
        page.get_by_role("link", name=f"Run {run.name}").click()
        strip = page.locator(".strip")
        expect(strip).to_contain_text(", ".join(run.facts.dtypes))
        expect(strip).to_contain_text(f"Licence{run.license or 'unknown'}")
        expect(strip.get_by_role("link")).to_have_attribute("href", run.url)


def test_a_run_shows_its_shapes(contest, folder, visit):
    contest.site(folder)
    expect(visit(run_page(contest, "fast")).locator(".strip")).to_contain_text("Shapesx 8")


def test_lists_can_be_sorted(contest, folder, visit):
    contest.site(folder)
    page = visit(group_page(contest, "fast"))
    for _ in range(2):
        page.get_by_role("button", name="Observed").click()
    page.reload()
    expect(page.locator(".board .name small")).to_have_text(["fast", "tied-b", "tied-a", "slow"])
    for address in ("search.html", "groups/index.html"):
        page = visit(address)
        page.get_by_role("button", name="Runs").click()
        expect(page.locator("td.runs")).to_have_text(["1", "4"])


def test_a_suite_has_the_standings_of_score(store, folder, visit):
    for revision, times in (("v1", {"A": 1, "B": 1, "C": 9}), ("v2", {"A": 2, "B": 2, "C": 2})):
        store.import_results(go(**times), revision=revision, suite="level1")
    store.site(folder)
    page = visit(group_page(store, store.query()[0].digest))
    page.get_by_role("link", name="standings").click()
    scored = store.score("op:level1")
    expect(page.locator("td.name")).to_have_text([standing.contender for standing in scored])
    expect(page.locator("td[data-label=wins]")).to_have_text(["2", "1"])


def test_a_serving_group_plots_its_frontier_and_keeps_its_gpu_count(store, folder, visit):
    points = {"quick": (100, 20), "beaten": (90, 50), "bulk": (400, 80)}
    for name, (rate, wait) in points.items():
        metrics = {"output_tokens_per_second:mean": (rate, "tokens_s"), "ttft_ms:p99": (wait, "ms")}
        store.add(serving_run(name, metrics))
    store.site(folder)
    page = visit(**PHONE)
    cell = page.get_by_text("H100 × 8").first
    assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    page.locator("#groups a").click()
    expect(page.locator("#frontier .record-dots circle")).to_have_count(2)
    chart, told = page.locator("#frontier svg"), []
    for key in ("Home", "ArrowRight", "ArrowRight"):
        chart.press(key)
        told.append(page.locator("#frontier .point").text_content())
    assert told == ["100 tokens/squick20 ms", "90 tokens/sbeaten50 ms", "400 tokens/sbulk80 ms"]
    chart.press("Enter")
    expect(page).to_have_url(re.compile(run_page(store, "bulk")))


def test_a_finger_chooses_a_run_in_a_groups_history(contest, folder, visit):
    contest.site(folder)
    page = visit(group_page(contest, "fast"), has_touch=True, **PHONE)
    expect(page.locator("#history .point")).to_have_text("1 µsfast2026-01-04")
    page.locator("#history .dots circle").tap(force=True)
    page.locator("#history .point").get_by_role("link", name="tied-b").tap()
    expect(page).to_have_url(re.compile(run_page(contest, "tied-b")))


def test_corrections_and_disputes_are_at_the_top_on_a_phone(contest, root, folder, visit):
    runner = kstore.PrivateKey.generate()
    contest.trust_grant(runner.public, operator="lab", key=root)
    contest.rerun("fast", key=runner, result=manifests.run("again", 3000, day=9))
    contest.retract("slow", reason="a wrong clock", key=root)
    contest.supersede("tied-a", "tied-b", reason="measured again", key=root)
    contest.site(folder)
    for name, text in (
        ("fast", "Disputed"),
        ("slow", "Retracted: a wrong clock"),
        ("tied-a", "Superseded"),
    ):
        page = visit(run_page(contest, name), **PHONE)
        expect(page.locator(".intro .alert", has_text=text)).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="See the run that replaces it").click()
    assert page.url.endswith(run_page(contest, "tied-b"))
    page = visit(group_page(contest, "fast"), **PHONE)
    expect(page.locator(".unranked .disputed")).to_be_visible()
    expect(page.locator(".unranked").get_by_text("claimed 1 µs")).to_be_visible()
    expect(page.locator("td.ratio", has_text="1.46×")).to_be_visible()


def test_the_keys_page_has_the_succession_and_the_policy(contest, root, folder, visit):
    heir = kstore.PrivateKey.generate()
    contest.trust_delegate(heir.public, key=root)
    contest.trust_retire(root.public, key=heir)
    contest.policy_set(tolerance="2.5%", rank_from="verified", key=heir)
    contest.site(folder)
    main = visit("keys.html").locator("main")
    expect(main).to_contain_text(f"made a root by {root.public.fingerprint}")
    expect(main).to_contain_text(f"retired by {heir.public.fingerprint}")
    expect(main).to_contain_text("a rerun within 2.5% of it")
    expect(main).to_contain_text("count runs that are at least verified")


class _CachedForADay(SimpleHTTPRequestHandler):
    def send_head(self):
        # Files that were written within one second would count as unchanged.
        del self.headers["If-Modified-Since"]
        return super().send_head()

    def end_headers(self):
        self.send_header("Cache-Control", "max-age=86400")
        super().end_headers()


def test_a_reload_behind_a_host_that_caches_shows_the_rebuilt_site(contest, root, folder, browser):
    for revision in ("v1", "v2"):
        contest.import_results(go(A=1), revision=revision)
    contest.site(folder)
    handler = partial(_CachedForADay, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as host, browser.new_context() as reader:
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        charts, found, unused = reader.new_page(), reader.new_page(), browser.new_page()
        url = f"http://127.0.0.1:{host.server_port}"
        charts.goto(url)
        found.goto(f"{url}/search.html#q=softmax")
        unused.goto(f"{url}/search.html")
        expect(found.locator("#groups .value span")).to_have_text(["1 µs"])
        expect(charts.locator(".newest b")).to_have_text("1 ns")
        contest.retract("fast", reason="wrong", key=root)
        contest.add(manifests.run("next", 1500, day=7))
        contest.import_results(go(A=5), revision="v3")
        contest.site(folder)
        # This tab is from before the rebuild, and asks for a file that no cache has.
        unused.get_by_label("Search").fill("fast")
        expect(unused.get_by_role("alert")).to_contain_text("may have been rebuilt")
        unused.close()
        charts.reload()
        found.reload()
        expect(found.locator("#groups .value span")).to_have_text(["1.5 µs"])
        expect(charts.locator(".newest b")).to_have_text("5 ns")
        host.shutdown()
