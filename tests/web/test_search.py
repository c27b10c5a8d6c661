"""The search page answers as `best` and `query` do, on a static site and when served."""

import random
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

import kstore
from kstore.core.model.spellings import words_in
from kstore.web.site import paths
from kstore.web.site.pages import Site, SiteOptions
from kstore.web.site.routes import page_at
from tests.support import manifests
from tests.support.effort import EFFORT
from tests.support.serving import serving_run
from tests.web.helpers import run_page

_ASK = """async (question) => {
  const answer = await find(byId("search").dataset, question).catch(refusalOf);
  const shown = answer.found?.map(({ run, differences }) => [run.href, !differences.length]);
  return answer.refusal ?? [shown, answer.runCount];
}"""


@pytest.fixture(params=["static", "served"])
def search(request, folder, visit):
    """Opens the search page of a store, and types a question."""
    with ExitStack() as servers:

        def typed(store, question):
            if request.param == "static":
                store.site(folder)
                page = visit("search.html")
            else:
                page = visit("search.html", servers.enter_context(store.serve(port=0)).url)
            page.get_by_label("Search").fill(question)
            return page

        yield typed


def test_a_version_is_not_mixed_with_a_longer_one(store, search):
    for name in ("llama2-70b-99", "llama2-70b-99.9"):
        run = serving_run(
            name.replace(".", "-"), {"output_tokens_per_second:mean": (9, "tokens_s")}
        )
        native = {"source": "mlperf", "benchmark": name, "scenario": "server", "externalId": name}
        native |= {"division": "closed", "category": "available"}
        store.add(
            run | {"spec": run["spec"] | {"sourceNative": native, "qualityPolicy": f"q{len(name)}"}}
        )
    page = search(store, "llama2-70b-99")
    expect(page.locator("#groups .name a")).to_have_text(["llama2-70b-99 · Server"])
    page.get_by_label("Search").fill("llama2-70b-99.9")
    expect(page.locator("#groups .name a")).to_have_text(["llama2-70b-99.9 · Server"])


def test_a_number_finds_the_run_that_it_names(contest, search):
    contest.add(manifests.run("submission-26280", 5000, day=6))
    link = search(contest, "26280").get_by_role("link", name="Run submission-26280")
    expect(link).to_have_attribute("href", run_page(contest, "submission-26280"))


def test_a_retracted_run_is_marked_and_leads_nothing(contest, search):
    root = kstore.PrivateKey.generate()
    contest.trust_root(root.public)
    contest.retract("fast", reason="a wrong clock", key=root)
    page = search(contest, "fast")
    expect(page.locator("#runs-found li")).to_contain_text("Run fast not ranked: retracted")
    expect(page.get_by_role("status")).to_have_text("none found")


def test_a_filter_shows_the_run_that_matched_and_not_the_leader(contest, search):
    code = manifests.manifest("SourceRevision", "code", project="tuned", version="v1")
    code = manifests.with_metadata(code, labels={"language": "triton"})
    run = manifests.run("late", 3000, day=9, implementationDigest=kstore.manifest_digest(code))
    contest.add([code, manifests.with_metadata(run, labels={"team": "red one"})])
    page = search(contest, "")
    for question in ("lang:triton", "since:2026-01-08", "label:team=red one", "project:tuned"):
        page.get_by_label("Search").fill(f"{question} not:gpu:B200")
        expect(page.locator("#groups .value a")).to_have_text(["3 µs"])
        expect(page.locator("#groups .value a")).to_have_attribute(
            "href", run_page(contest, "late")
        )
        page.get_by_label("Search").fill("latency:<2us")
        expect(page.locator("#groups .value a")).to_have_text(["1 µs"])


@pytest.mark.parametrize("term", ["pending:true", "ttft_ms:p99<=500", "since:yesterday", "gup:x"])
def test_a_term_that_a_static_page_cannot_read_is_not_ignored(contest, folder, visit, term):
    contest.site(folder)
    page = visit()
    page.get_by_label("Search").fill(f"fast {term}")
    expect(page.get_by_role("status")).to_contain_text(f"can read {term}")
    expect(page.locator("#groups tr")).to_have_count(0)


def questions(store, number):
    """Makes questions from the words and facts of random runs, now and then with another's."""
    rng, rows = random.Random(0), store.query()
    by_group = list({row.group: row for row in rows}.values())
    served = [row for row in rows if row.configuration] or rows

    def terms_of(row):
        run = store.show(row.digest)
        facts, title = run.facts, words_in(run.facts.title)
        code = run.related.get("implementation", run.manifest)["metadata"]
        gpu = rng.choice(words_in(facts.gpu or "unknown"))
        names = [facts.operation or "gemm", rng.choice(title), facts.title.split()[0]]
        names += [
            f"op:{rng.choice(title)}",
            rng.choice(words_in(code["name"])),
            "rms norm",
            "matmul",
        ]
        more = [gpu, f"gpu:{gpu}", "hopper", "arch:sm100", "half", "not:dtype:fp32", "not:H100"]
        more += [
            rng.choice(["lang:triton", "lang:cuda", "lang:unknown"]),
            "triton",
            "license:mit",
            "status:passed",
        ]
        more += [f"{sign}:{row.observed_at[:10]}" for sign in ("since", "until")]
        more += [
            "latency:<50us",
            "evidence:reproducible",
            "source:kernelbench",
            f"metric:{row.metric}",
        ]
        more += [spelling for dtype in facts.dtypes for spelling in (dtype, f"dtype:{dtype}")]
        more += ["x".join(map(str, shape)) for shape in facts.shapes.values() if shape]
        for axis, size in facts.axes.items():
            more += [f"{axis}={size}", str(size), *[f"{axis}>={size}"] * isinstance(size, int)]
        more += [f"model:{facts.operation}", *words_in(row.configuration or "")[:3]]
        return names, more

    for _ in range(number):
        names, more = terms_of(rng.choice(rng.choice([rows, by_group, by_group, served])))
        chosen = [rng.choice(names), *rng.sample(more, rng.randrange(4))]
        chosen += [rng.choice(terms_of(rng.choice(rows))[1])] * (rng.random() < 0.15)
        yield " ".join(sorted(chosen, key=lambda term: ":" in term and rng.random() < 0.9))


def search_page_only(store, folder):
    """Writes what the search page loads, without the thousands of pages that it links to."""

    def write(view):
        site = Site(view, SiteOptions())
        for path in (*paths.ASSETS, *site.overview().search_index.files, paths.SEARCH):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(page_at(site, path).body)

    store._repository.read(write)


def disagreements(store, page, asked):
    found, kinds = [], set()
    for question in asked:
        try:
            rows = store.best(question)
        except kstore.InputError:
            continue
        answer = page.evaluate(_ASK, question)
        exact = [paths.run(row.digest) for row in rows if row.match == "exact"]
        kinds.add("exact" if exact else "near" if rows else "none")
        if isinstance(answer, str):
            found.append((question, answer))
            continue
        shown, runs = answer
        own = [href for href, is_exact in shown if is_exact]
        if sorted(own) != sorted(exact) or runs != store.count(question):
            found.append((question, len(own), len(exact), runs, store.count(question)))
        elif rows and paths.run(rows[0].digest) not in dict(shown):
            found.append((question, "lacks the first near fit"))
    assert kinds == {"exact", "near", "none"}
    return found


def test_generated_questions_get_the_answers_of_best_and_query(leaderboard, folder, visit):
    leaderboard.site(folder)
    asked = questions(leaderboard, 200 * EFFORT)
    assert disagreements(leaderboard, visit("search.html"), asked) == []


@pytest.mark.slow
def test_generated_questions_about_the_catalog_get_them_too(catalog, shared_data, folder, visit):
    catalog.add(shared_data / "catalog" / "serving.jsonl.zst")
    search_page_only(catalog, folder)
    asked = ["llama2-70b-99", "llama2-70b-99.9", "26280", "grouped query attention prefill"]
    asked += questions(catalog, 200 * EFFORT)
    assert disagreements(catalog, visit("search.html"), asked) == []
