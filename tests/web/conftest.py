import shutil

import pytest

from tests.support import manifests
from tests.support.importing import outside_any_checkout, project
from tests.support.needs import program

__all__ = ["outside_any_checkout", "project"]

_QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def folder(tmp_path):
    """Where the site goes."""
    return tmp_path / "site"


@pytest.fixture
def contest(store):
    """`store`, with a leader, a tie for second place, a fourth run and a failed one."""
    store.add(
        [
            *manifests.setup(),
            manifests.run("slow", 4000, day=1),
            manifests.run("tied-a", 2000, day=2, interval=[1900, 2100]),
            manifests.run("tied-b", 2050, day=3, interval=[1950, 2150]),
            manifests.run("fast", 1000, day=4, interval=[990, 1010]),
            manifests.run("broken", None, day=5, status="compile_error"),
        ]
    )
    return store


# Playwright keeps an event loop running in this thread, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser():
    # The shell is the same engine without the browser around it, and takes half the time.
    chromium = shutil.which("chromium-headless-shell") or program("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET_BROWSER)


@pytest.fixture
def visit(browser, folder):
    """Opens a page. The test fails if any page has an error, a dialog or a request to elsewhere."""
    trouble, contexts = [], []

    def opened(path="index.html", site=folder, **settings):
        base = site if isinstance(site, str) else site.as_uri()
        contexts.append(browser.new_context(**settings))
        page = contexts[-1].new_page()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda asked: asked.url.startswith(base) or trouble.append(asked.url))
        page.goto(f"{base}/{path}")
        return page

    yield opened
    for context in contexts:
        context.close()
    assert trouble == []
