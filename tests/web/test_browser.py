"""The pages in Chromium, from file:// unless a test says otherwise."""

import os
import shlex
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

import kstore
from kstore.web.site import search as search_index
from tests.support import manifests
from tests.support.program import KSTORE
from tests.web.helpers import group_page, pages_in, results, run_page

MARKUP = """</script></title><script>alert(1)</script>"'><img src=x onerror=alert(2)>{{7*7}}$(id)"""


def names(page):
    return page.locator("#groups .name a")


def on(product, name):
    environment = manifests.environment(product)
    return [environment, manifests.run(name, environmentDigest=kstore.manifest_digest(environment))]


def comparison_page(folder):
    (page,) = folder.glob("revisions/*-*.html")
    return f"revisions/{page.name}"


def test_search_and_filters_narrow_groups_and_records(contest, folder, visit):
    contest.add(on("NVIDIA B200", "first") + on("NVIDIA GB200", "second"))
    contest.site(folder)
    page = visit()
    page.get_by_label("Search").fill("b200")
    expect(page.locator("#groups .setup span")).to_have_text(["NVIDIA B200"])
    expect(page.locator("#records li")).to_have_count(1)
    page.get_by_label("Search").fill("tied-a")
    expect(page.locator("#groups .runs")).to_have_text(["4"])
    page.get_by_label("Search").fill(contest.show("second").comparison_key)
    expect(page.locator("#groups .setup span")).to_have_text(["NVIDIA GB200"])
    page.get_by_label("Search").fill("")
    page.get_by_label("Hardware").select_option("H100")
    expect(names(page)).to_have_count(2)
    page.get_by_label("Evidence").select_option("verified")
    expect(page.get_by_role("status")).to_have_text("none found")


def test_the_keyboard_gets_from_the_front_page_to_a_group_and_back(contest, folder, visit):
    contest.site(folder)
    page = visit()
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    page.keyboard.type("/fast")
    expect(names(page)).to_have_count(1)
    for _ in range(page.locator("select, #runs-found a, th button").count() + 1):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Leaderboard")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("fast")
    expect(names(page)).to_have_count(1)


def test_a_search_reads_all_parts_and_loads_none_before(store, folder, visit, monkeypatch):
    monkeypatch.setattr(search_index, "_PART_BYTES", 12_000)
    store.add(results({f"case n{n:03}": 100 for n in range(150)}, "v1"))
    store.site(folder)
    page = visit()
    expect(page.locator("script[src^='search/']")).to_have_count(0)
    page.get_by_label("Search").fill("case")
    expect(page.get_by_role("status")).to_have_text("150 found")
    page.get_by_role("button", name="Show more").click()
    expect(names(page)).to_have_count(120)
    page.get_by_label("Search").fill("case n149")
    expect(names(page)).to_have_text(["case n149"])


def test_users_text_stays_text_on_every_page(store, folder, visit):
    links = [{"url": 'https://example.org/"onclick="alert(4)'}]
    notice = {"slug": "source", "name": MARKUP, "url": "javascript:alert(3)", "license": MARKUP}
    store.add(manifests.manifest("DataSource", "source", **notice))
    store.add(manifests.run("credited", sourceNative={"source": "source"}))
    for day in (1, 2):
        made = results({MARKUP: 100 * day}, f"-{day} {MARKUP}", day=day, project=MARKUP)
        described = {"title": MARKUP, "description": "a\u202eb", "sourceRefs": links}
        store.add([manifests.with_metadata(manifest, **described) for manifest in made])
    store.add(on(MARKUP, "elsewhere"))
    store.attest("run-1-3", type="reproduced", note=MARKUP, key=kstore.PrivateKey.generate())
    store.site(folder, title=MARKUP)

    page = visit()
    for path in filter(lambda path: path.endswith(".html"), pages_in(folder)):
        page.goto((folder / path).as_uri())
        assert page.title().endswith(MARKUP)
        assert page.locator("img, [onerror], [onclick], body script, a[href*=':']").count() == 0
        assert "\u202e" not in page.content()
    expect(visit(run_page(store, "run-1-3")).get_by_text("a\\u202eb", exact=True)).to_be_visible()
    expect(visit(run_page(store, "credited")).get_by_text("javascript:alert(3)")).to_be_visible()
    command = visit(comparison_page(folder)).locator("#outcome code").text_content()
    assert shlex.split(command)[2:] == [f"--project={MARKUP}", "--", f"-1 {MARKUP}", f"-2 {MARKUP}"]

    page = visit()
    expect(page.locator(".small-chart .title")).to_have_text(MARKUP)
    page.locator(".small-chart").click()
    expect(page.locator("#point")).to_contain_text(f"-2 {MARKUP}")
    assert page.locator("img").count() == 0

    page = visit("search.html")
    page.get_by_label("Search").fill(MARKUP)
    expect(names(page)).to_have_count(len(store.best(MARKUP)))
    page.get_by_label("Search").fill("onerror")
    expect(page.get_by_role("status")).to_have_text(f"{len(store.best('onerror'))} found")
    expect(names(page).first).to_have_text(MARKUP)
    page.get_by_label("Search").fill("")
    page.get_by_label("Hardware").select_option(MARKUP)
    expect(names(page)).to_have_count(1)


def test_the_policy_stops_a_script_that_got_into_a_page(contest, folder, browser):
    contest.site(folder)
    with (folder / "index.html").open("a", encoding="utf-8") as front:
        front.write("<script>document.title = 'ran'</script>")
    with browser.new_page() as page:
        page.goto((folder / "index.html").as_uri())
        assert page.title() == "Benchmark results"


@pytest.fixture
def file_host(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("served", [False, True])
def test_a_runs_commands_verify_it_anew_each_time(contest, tmp_path, visit, file_host, served):
    root, runner = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    contest.trust_root(root.public)
    contest.trust_grant(runner.public, operator="lab-a", key=root)
    contest.sign("fast", key=runner)
    folder = tmp_path / ("results" if served else "it's $HOME")
    contest.site(folder)
    site = f"{file_host}/results" if served else folder
    page = visit(run_page(contest, "fast"), site, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy the commands").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    commands = page.evaluate("navigator.clipboard.readText()")
    assert commands.endswith("--require verified")
    script = f'kstore() {{ {shlex.join(KSTORE)} "$@"; }}\n{commands}'
    environment = {**os.environ, "no_proxy": "127.0.0.1"}
    paste = partial(subprocess.run, ["sh", "-c", script], env=environment | {"TMPDIR": tmp_path})
    assert paste(cwd=tmp_path).returncode == 0
    contest.retract("fast", reason="wrong clock", key=root)
    contest.site(folder)
    again = paste(cwd=tmp_path, capture_output=True, text=True)
    assert (again.returncode, "retracted" in again.stdout) == (1, True)


def test_serve_shows_the_pages_live(contest, visit):
    with contest.serve(port=0) as server:
        contest.add(on("NVIDIA B200", "newcomer"))
        page = visit("", server.url)
        page.get_by_label("Search").fill("newcomer")
        expect(names(page)).to_have_count(1)
        names(page).click()
        page.get_by_role("link", name="kernel-1").click()
        expect(page.get_by_text(f"kstore clone {server.url}/ ")).to_be_visible()


def test_no_page_is_wider_than_a_phone(contest, folder, visit):
    for day in (1, 2):
        contest.add(results({"x" * 300: 100 * day}, f"{day}" * 100, day=day))
    contest.trust_root(kstore.PrivateKey.generate().public)
    contest.site(folder, title="A long title " * 5)
    page = visit(viewport={"width": 320, "height": 640})
    for path in filter(lambda path: path.endswith(".html"), pages_in(folder)):
        page.goto((folder / path).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_the_colours_follow_the_system(contest, folder, visit, scheme, is_dark):
    contest.site(folder)
    colour = visit(color_scheme=scheme).evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(colour.removeprefix("rgb(").split(",")[0]) < 128) is is_dark


def test_pages_can_be_read_without_scripts(contest, folder, visit):
    contest.site(folder)
    page = visit(java_script_enabled=False)
    names(page).first.click()
    assert page.url.endswith(group_page(contest, "fast"))
