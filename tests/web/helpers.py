"""Reads a built site, and makes the stores that several tests need."""

import html
import posixpath
import re

from playwright.sync_api import expect

from kstore import manifest_digest
from kstore.web.site import paths
from kstore.web.site.routes import LiveSite
from tests.support import manifests

_WALK = """() => {
  const press = (key) => byId("plot").dispatchEvent(new KeyboardEvent("keydown", { key }));
  const found = new Map();
  for (press("Home"); !found.has(choices().get("at")); press("ArrowRight")) {
    found.set(choices().get("at"), document.querySelector("#point b").textContent);
  }
  return [...found];
}"""


def run_page(store, name):
    return paths.run(store.show(name).digest)


def group_page(store, name, number=1):
    return paths.group(store.show(name).row.group, number)


def pages_in(folder):
    """The files that are not the mirror's, by their path in the site."""
    files = (path for path in folder.rglob("*") if path.suffix in (".html", ".css", ".js"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def live_page(store, path, site=None):
    """Asks for a page as a server does."""
    return store._repository.read(lambda view: (site or LiveSite()).page(view, path))


def stamps(folder):
    """For each file, something that changes whenever it is written."""
    files = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    return {
        path.relative_to(folder).as_posix(): (status.st_ino, status.st_mtime_ns)
        for path, status in files.items()
    }


def text_of(path):
    return " ".join(
        html.unescape(re.sub(r"<[^>]*>", " ", path.read_text(encoding="utf-8"))).split()
    )


def reachable(pages):
    """The paths that links lead to from the front page. A broken link raises KeyError."""
    found, pending = set(), ["index.html"]

    def html_of(path):
        return re.sub(r"(?s)<template.*?</template>", "", pages[path].decode())

    while pending:
        path = pending.pop()
        if path not in found:
            found.add(path)
            links = re.findall(r'(?:href|src|data-series)="([^":#?]+)["#?]', html_of(path))
            pending += [posixpath.normpath(posixpath.join(path, "..", link)) for link in links]
    return found


def chart_points(page):
    """Walks a series' chart with the keyboard, and gives each point's revision and value."""
    expect(page.locator("#point b")).to_be_visible()
    return [tuple(point) for point in page.evaluate(_WALK)]


def open_chart(visit, name, front="index.html", **options):
    page = visit(front, **options)
    page.locator(".small-chart", has_text=name).click()
    return page


def table_cells(page, *classes):
    """Gives the comparison's rows once it has any, as the texts of the cells of these classes."""
    expect(page.locator("#comparison tbody tr").first).to_be_visible()
    script = (
        "(rows, names) => rows.map(r => names.map(n => r.querySelector('td.' + n).textContent))"
    )
    return list(map(tuple, page.locator("#comparison tbody tr").evaluate_all(script, classes)))


def results(values_by_benchmark, version, *, day=1, project="demo", branch=None):
    """The manifests of one revision's results, in nanoseconds."""
    revision = manifests.manifest("SourceRevision", "revision", project=project, version=version)
    if branch:
        revision = manifests.with_metadata(revision, labels={"branch": branch})
    found = [manifests.protocol(), manifests.environment(), revision]
    for name, value in values_by_benchmark.items():
        workload = manifests.manifest("NamedWorkload", "workload", name=name, better="lower")
        digests = {
            "workloadDigest": manifest_digest(workload),
            "implementationDigest": manifest_digest(revision),
        }
        found += [workload, manifests.run(f"run-{day}-{len(found)}", value, day=day, **digests)]
    return found
