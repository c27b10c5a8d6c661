"""What the pages say."""

import html
import json
import re

import pytest

import kstore
from tests.support import manifests
from tests.web.helpers import group_page, pages_in, reachable, results, run_page, text_of


def test_a_leaderboard_has_ranks_ties_intervals_and_reasons(contest, folder):
    contest.site(folder)
    text = text_of(folder / group_page(contest, "fast"))
    assert "1 kernel-1 fast 1 µs 990 ns to 1.01 µs 1.00× reported" in text
    assert "2 tie kernel-1 tied-b 2.05 µs" in text
    assert "2 tie kernel-1 tied-a 2 µs" in text
    assert "3 kernel-1 slow 4 µs 4.00×" in text
    assert "broken its status is compile_error, and it has no measurement" in text


def test_the_records_are_listed_newest_first_with_their_gains(contest, folder):
    contest.site(folder)
    records = text_of(folder / group_page(contest, "fast")).partition("Records")[2]
    assert re.findall(r"(\d µs) 2026-01-0\d (\S+)", records) == [
        ("1 µs", "-50.0%"),
        ("2 µs", "-50.0%"),
        ("4 µs", "first"),
    ]


def test_a_long_leaderboard_is_cut_into_pages_that_lose_no_run(store, folder):
    store.add([*manifests.setup(), *manifests.runs(650), manifests.run("bad", 5, status="timeout")])
    store.site(folder)
    texts = [text_of(folder / group_page(store, "run-0", number)) for number in (1, 2, 3)]
    listed = re.findall(r"(\d+) kernel-1 run-(\d+) ", " ".join(texts))
    assert listed == [(str(n + 1), str(n)) for n in range(650)]
    assert ["its status is timeout" in text for text in texts] == [False, False, True]


@pytest.mark.parametrize(
    "values", [(0, 0, 0), (-5, 0, 5), (-1.7e308, 1, 1.7e308), (5e-324, 1e-300, 1.7e308), (1, 1e20)]
)
def test_extreme_values_stay_inside_bars_and_charts(store, folder, visit, values):
    for day, value in enumerate(values, 1):
        # A time of zero would not rank, and so would have no bar.
        measured = {"metric": "memory", "statistic": "mean", "unit": "bytes", "value": value}
        store.add(manifests.run(f"run-{day}", None, day=day, measurements=[measured]))
    store.site(folder)
    page = (folder / group_page(store, "run-1")).read_text(encoding="utf-8")
    places = re.findall(r' (?:c?[xy][12]?|width)="([^"]*)%"', page)
    assert places
    assert all(0 <= float(place) <= 100 for place in places)
    chart = visit(group_page(store, "run-1")).locator(".chart")
    heights = chart.locator("g:not(.cursor) > circle").evaluate_all(
        "dots => dots.map((dot) => Number(dot.getAttribute('cy')))"
    )
    assert len(heights) == len(values)
    assert all(0 < height < chart.bounding_box()["height"] for height in heights)


def test_a_runs_page_has_the_record_that_add_reads(contest, folder):
    contest.site(folder)
    page = (folder / run_page(contest, "slow")).read_text(encoding="utf-8")
    record = json.loads(html.unescape(re.search(r"(?s)<code>(\{.*?)</code>", page)[1]))
    assert record["run"] == contest.show("slow").manifest
    assert contest.add(record).existing == 3


def test_a_runs_page_names_who_vouches_for_it(contest, folder):
    root, runner, stranger = (kstore.PrivateKey.generate() for _ in range(3))
    contest.trust_root(root.public)
    contest.trust_grant(runner.public, operator="lab-a", key=root)
    contest.rerun("fast", key=runner, result=manifests.run("again", 1020, day=9))
    contest.attest("fast", type="could_not_reproduce", note="Slower here", key=stranger)
    contest.site(folder)
    text = text_of(folder / run_page(contest, "fast"))
    assert "Evidence verified" in text
    assert f"The badges rest on 1 root key : {root.public.fingerprint}" in text
    assert "Rerun again : 1.02 µs" in text
    assert "could_not_reproduce: Slower here untrusted key" in text
    assert f"runner of lab-a {runner.public.fingerprint}" in text_of(folder / "keys.html")


def test_revisions_with_nothing_in_common_say_so(store, folder):
    store.add(results({"parse": 100}, "v1") + results({"print": 100}, "v2", day=2))
    store.site(folder)
    (page,) = folder.glob("revisions/*-*.html")
    assert "These two cannot be compared" in text_of(page)


def test_a_published_record_shows_what_its_source_shows(store, shared_data, folder):
    store.add(shared_data / "records" / "sol-26280.txt")
    store.site(folder)
    text = text_of(folder / run_page(store, "sol-submission-26280"))
    for expected in (
        "609.7 µs mean",
        "source-native comparison · observed 2026-07-20",
        "SOL 0.5868 · 1.49× reference · 12/16 cases faster",
        "sha256:393459bf3c83451cc199eaf",
        "SOL-ExecBench evaluation stack v1.1",
        "NVIDIA B200 (sm_100)",
        "No artifacts were published",
    ):
        assert expected in text


def test_serving_runs_have_pages(store, shared_data, folder):
    store.add(shared_data / "catalog" / "serving.jsonl.zst")
    store.site(folder)
    assert "362 runs in 135 groups" in text_of(folder / "index.html")
    assert sum(path.startswith("runs/") for path in reachable(pages_in(folder))) == 362
