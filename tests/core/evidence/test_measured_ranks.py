"""What "verified, rank 1" means: runners measured this code, and nothing that was faster."""

import csv
import json
import random
from copy import deepcopy
from pathlib import Path

import pytest

import kstore
from kstore import Store, manifest_digest
from kstore.core.model.source_notes import source_note
from kstore.core.ranking.ranks import beaten
from tests.support import manifests as make
from tests.support.effort import EFFORT
from tests.support.serving import serving_run
from tests.support.statements import envelope, grant

_FUSED, _TRITON, _CUDA = "rmsnorm-fused", "rmsnorm-triton", "rmsnorm-cuda"
_TRACES = Path(__file__).parents[2] / "bench" / "formats" / "misreads" / "trace-later-fail.jsonl"


@pytest.fixture
def arena(leaderboard, keys):
    leaderboard.trust_root(keys.root)
    leaderboard.trust_grant(keys.runner, operator="lab-a", key=keys.root)
    leaderboard.trust_grant(keys.second, operator="lab-b", key=keys.root)
    return leaderboard


def _like(store, run, name, nanoseconds, date="2026-07-01", interval=None, **spec):
    """Makes another run of a run's code."""
    made = deepcopy(store.show(run).manifest)
    made["metadata"] = {"name": name}
    made["spec"].pop("sourceNative", None)
    made["spec"].pop("timing", None)
    if nanoseconds is not None:
        latency = {"median": nanoseconds, **({"confidence95": interval} if interval else {})}
        spec["timing"] = {"primaryStatistic": "median", "latencyNs": latency}
    made["spec"].update(observedAt=f"{date}T00:00:00Z", **spec)
    return made


def _claim(store, name, nanoseconds, date="2026-06-15", **spec):
    """Adds a run of other code to the fixture's group."""
    code = manifest_digest(make.implementation(name))
    store.add(_like(store, _FUSED, name, nanoseconds, date, implementationDigest=code, **spec))


def _rerun(store, claim, key, nanoseconds, date="2026-07-01", **spec):
    again = _like(store, claim, f"again-{nanoseconds or 0}-{date}", nanoseconds, date, **spec)
    return store.rerun(claim, key=key, result=again).run.digest


def _board(store, rev=_TRITON, **options):
    """Lists the ranked runs, on which every way of asking must agree."""
    rows = [row for row in store.rank(rev, **options) if row.rank]
    assert store.rank(rev, limit=len(rows), **options) == rows
    if not options:
        assert [store.show(row.digest).row for row in rows] == rows
    assert not store.verify().index_rebuilt
    return [(row.name, row.rank) for row in rows]


def _records(store):
    return [row.name for row in reversed(store.log(records=True))]


def test_a_kernel_that_agreed_once_and_was_then_wrong_loses_its_rank(arena, keys, cli):
    agreeing = _rerun(arena, _FUSED, keys.runner, 9750)
    wrong = _rerun(arena, _FUSED, keys.second, None, "2026-07-02", status="incorrect_numerical")
    assert _board(arena)[:2] == [(_CUDA, 1), (_TRITON, 1)]
    assert _FUSED not in _records(arena)
    assert arena.show(_FUSED).ineligible == ("DISPUTED",)
    assert "the run is disputed" in cli("verify", _FUSED, "--require", "verified", code=1).stdout
    assert not arena.verify(agreeing, require="verified").ok

    arena.retract(wrong, reason="the reference was wrong", key=keys.root)
    assert _board(arena)[0] == (_FUSED, 1)
    assert arena.verify(_FUSED, require="verified").ok


def test_code_that_a_runner_found_wrong_does_not_return_under_another_run(arena, keys):
    _rerun(arena, _FUSED, keys.runner, None, status="incorrect_numerical")
    arena.add(_like(arena, _FUSED, "second-try", 9700, "2099-01-01"))
    assert arena.show("second-try").ineligible == ("FOUND_WRONG",)
    _rerun(arena, "second-try", keys.runner, 9700, "2026-08-01")
    assert _board(arena)[0] == (_CUDA, 1)
    assert not arena.verify("second-try", require="verified").ok


def test_a_rerun_ranks_in_the_place_of_the_claim_that_it_disputes(arena, keys):
    first = _rerun(arena, _FUSED, keys.runner, 30_000)
    _rerun(arena, _FUSED, keys.second, 32_000, "2026-07-02")
    assert _board(arena) == [
        (_CUDA, 1),
        (_TRITON, 1),
        ("rmsnorm-compiled", 2),
        (_FUSED, 3),
        ("rmsnorm-eager", 4),
    ]
    row, claim = arena.rank(_FUSED)[3], arena.show(_FUSED)
    assert (row.digest, row.measured, row.evidence) == (first, 31_000, "verified")
    assert (claim.value, claim.measured, claim.rank, claim.disputed) == (9700, 31_000, None, True)
    assert arena.best("rmsnorm")[0].name == _CUDA


def test_shaving_a_claim_gains_nothing(arena, keys):
    for name, claimed, measured in (("shaved", 4900, 5120), ("honest", 5000, 5000)):
        _claim(arena, name, claimed)
        _rerun(arena, name, keys.runner, measured)
    assert _board(arena)[:2] == [("honest", 1), ("shaved", 2)]
    (best,) = arena.best("rmsnorm")
    assert (best.name, best.lead) == ("honest", 5120 / 5000)
    assert arena.diff("honest", "shaved").ratio == 5120 / 5000
    assert [row.name for row in arena.query("latency:<5us")] == []


def test_a_claim_ranks_at_the_median_of_its_reruns_and_keeps_its_own_value(arena, keys):
    for day, nanoseconds in enumerate((10_100, 9300, 9800), 1):
        _rerun(arena, _FUSED, keys.runner, nanoseconds, f"2026-07-0{day}")
    row = arena.rank(_FUSED)[0]
    assert (row.name, row.value, row.measured) == (_FUSED, 9700, 9800)
    assert row.measured_at == "2026-07-01T00:00:00Z"
    assert arena.show(_CUDA).measured is None


def test_a_backdated_claim_hides_no_signed_record(arena, keys):
    signed = ["rmsnorm-eager", "rmsnorm-compiled", _TRITON, _FUSED]
    arena.sign(signed, key=keys.runner)
    _claim(arena, "ancient", 5000, "1999-01-01")
    assert _records(arena) == ["ancient", *signed]
    _rerun(arena, "ancient", keys.runner, 5010)
    assert _records(arena) == [*signed[:3], _CUDA, _FUSED, "ancient"]


def test_a_measured_record_is_compared_with_the_record_that_it_beat(arena, keys):
    arena.sign("rmsnorm-compiled", _TRITON, key=keys.runner)
    _claim(arena, "ancient", 20_000, "1999-01-01")
    rows = arena.log(records=True)[::-1]
    assert [row.ranked_value for row in rows] == [20_000, 24_900, 18_400, 18_300, 9700]
    assert list(beaten(rows, "lower")) == [None, None, 20_000, 18_400, 18_300]


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize(
    ("nanoseconds", "interval"),
    [(12_000, [1, 10**9]), (12_000, [9600, 14_400]), (18_000, [9000, 9700])],
)
def test_an_interval_carries_no_claim_to_the_top(arena, keys, is_signed, nanoseconds, interval):
    if is_signed:
        arena.sign(_FUSED, key=keys.runner)
    _claim(arena, "vague", nanoseconds, interval=interval)
    assert _board(arena)[:2] == [(_FUSED, 1), ("vague", 2)]
    assert [(row.name, row.tied) for row in arena.best("rmsnorm")] == [(_FUSED, False)]


def test_a_run_from_another_source_breaks_no_tie_of_others(arena):
    before = _board(arena)
    _claim(arena, "native", 99_000, sourceNative={"source": "elsewhere"})
    assert _board(arena) == [*before, ("native", 5)]
    assert before[1:3] == [(_CUDA, 2), (_TRITON, 2)]


def test_no_claim_splits_a_measured_tie_or_is_listed_before_it(arena, keys):
    arena.sign(_CUDA, _TRITON, key=keys.runner)
    _claim(arena, "between", 18_350)
    _claim(arena, "ahead", 18_250, interval=[18_000, 18_500])
    assert _board(arena)[1:5] == [(_CUDA, 2), (_TRITON, 2), ("ahead", 2), ("between", 2)]


def test_a_claim_that_its_own_rerun_supersedes_leaves_that_rerun_ranked(arena, keys):
    again = _rerun(arena, _FUSED, keys.runner, 9750)
    arena.supersede(_FUSED, again, reason="measured here", key=keys.root)
    _board(arena)
    assert (arena.show(again).rank, arena.show(_FUSED).ineligible) == (1, ("SUPERSEDED",))
    assert arena.log(records=True)[0].digest == again


def test_retracting_a_claim_takes_its_agreeing_reruns_along(arena, keys):
    _rerun(arena, _FUSED, keys.runner, 9750)
    arena.retract(_FUSED, reason="it reads the answer", key=keys.root)
    assert _board(arena)[0] == (_CUDA, 1)


def _export(*rows):
    return "".join(json.dumps({"table": "benchmark_runs", "row": r}) + "\n" for r in rows).encode()


@pytest.mark.parametrize("word", ["retracted", "superseded"])
def test_a_source_withdraws_a_run_unless_a_runner_vouches_for_it(arena, keys, word):
    row = {"id": "a", "manifest": {"run": arena.show(_FUSED).manifest}}
    later = {"id": "b", "manifest": {"run": arena.show(_CUDA).manifest}}
    if word == "retracted":
        row["retractedAt"] = "2026-06-02T00:00:00Z"
    else:
        later["supersedesId"] = "a"
    arena.add(_export(later), _export(row))
    assert _board(arena)[0] == (_CUDA, 1)
    assert _FUSED not in _records(arena)
    with Store.memory() as copy:
        copy.add(b"\n".join(arena.export(_FUSED)))
        assert copy.show(_FUSED).ineligible == (f"{word.upper()}_BY_SOURCE",)

    _rerun(arena, _FUSED, keys.runner, 9750)
    assert _board(arena)[0] == (_FUSED, 1)
    assert not arena.show(_FUSED).retracted_by_source
    assert arena.add(_export(later, row)).ignored_retractions == (arena.show(_FUSED).digest,)


def test_a_note_supplies_no_link_to_code_that_a_runner_measured(arena, keys):
    row = arena.record("mine", 9, "us", like=_TRITON, source="def rmsnorm(): ...")
    source = arena.show(row.digest).related["implementation"]["spec"]["source"]["contentDigest"]
    arena.add(source_note(source, "artifact", url="https://example.org/other"))
    assert arena.show(row.digest).url == "https://example.org/other"
    arena.sign(row.digest, key=keys.runner)
    assert arena.show(row.digest).url is None


def test_add_names_a_run_that_supersedes_one_which_the_export_lacks(store, cli, tmp_path):
    path = tmp_path / "export.jsonl"
    path.write_bytes(_export({"id": "b", "supersedesId": "a", "manifest": {"run": make.run()}}))
    assert "marks 1 run as superseding one that it lacks" in cli("add", path).stderr
    assert store.show("run").rank == 1


def test_a_kernel_whose_newer_run_was_wrong_does_not_lead(store):
    store.import_results(_TRACES)
    assert "honest" in store.best("scale_rows")[0].name
    assert [(s.contender.split()[-1], s.wins) for s in store.score()] == [
        ("honest", 1),
        ("flaky", 0),
    ]


@pytest.mark.parametrize(
    ("status", "date", "is_signed", "leader"),
    [
        ("incorrect_numerical", "2026-07-01", False, _CUDA),
        ("incorrect_numerical", "2026-07-01", True, _FUSED),
        ("incorrect_numerical", "2026-05-01", False, _FUSED),
        ("timeout", "2026-07-01", False, _FUSED),
    ],
)
def test_an_unsigned_wrong_result_unseats_only_an_older_unsigned_run(
    arena, keys, status, date, is_signed, leader
):
    if is_signed:
        arena.sign(_FUSED, key=keys.runner)
    arena.add(_like(arena, _FUSED, "failure", None, date, status=status))
    assert _board(arena)[0] == (leader, 1)
    arena.retract("failure", reason="made up", key=keys.root)
    assert _board(arena)[0] == (_FUSED, 1)


def test_a_submission_ranks_at_what_runners_measured_under_its_own_name(arena, keys, tmp_path):
    source, file = tmp_path / "kernel.py", tmp_path / "submission.json"
    source.write_text("def rmsnorm(x, w): ...\n", encoding="utf-8")
    arena.submit(source, like=_TRITON, output=file, name="mine", author="Ada")
    arena.add(file, submission=True)
    assert arena.show("mine").rank is None
    _rerun(arena, "mine", keys.runner, 8000)
    _rerun(arena, "mine", keys.second, 9000)
    assert arena.show("mine").evidence == "verified"
    _rerun(arena, "mine", keys.second, 8100)
    assert _board(arena)[:2] == [("mine", 1), (_FUSED, 2)]
    (best,) = arena.best("rmsnorm")
    assert (best.authors, best.value, best.measured) == ("Ada", None, 8100)
    assert arena.verify("mine", require="replicated").ok
    assert _records(arena)[-1] == "mine"
    assert (arena.score()[0].contender, arena.score()[0].wins) == ("Ada", 1)


def test_a_serving_claims_other_metrics_are_the_runners_too(board, keys):
    def served(name, ttft):
        return serving_run(name, {"throughput:mean": (100, "tokens_s"), "ttft:p99": (ttft, "ms")})

    board.add(served("boastful", 1), served("modest", 50))
    board.rerun("boastful", key=keys.runner, result=served("again", 90))
    rows = board.rank("modest", metric="ttft")[:2]
    assert [(row.name, row.value, row.measured) for row in rows] == [
        ("modest", 50, None),
        ("boastful", 1, 90),
    ]
    assert [row.name for row in board.rank("modest", where="ttft:p99<=60") if row.rank] == [
        "modest"
    ]


def test_each_view_gives_both_values_and_who_measured_how(arena, keys, cli, tmp_path):
    again, claim = _like(arena, _FUSED, "again", 9900), arena.show(_FUSED).digest
    conditions = {"hardware": "NVIDIA H100 PCIe", "isolation": "bubblewrap"}
    arena.add(
        again, envelope(keys.runner, "rerun", manifest_digest(again), claim=claim, **conditions)
    )
    texts = [cli(command, _FUSED).stdout for command in ("show", "rank", "verify")]
    texts.append(cli("best", "rmsnorm").stdout)
    arena.site(tmp_path / "site")
    pages = [page.read_text(encoding="utf-8") for page in (tmp_path / "site").rglob("*.html")]
    texts += [page for page in pages if 'id="leaderboard"' in page]
    texts += [page for page in pages if "<h1>Fused kernel</h1>" in page]
    assert len(texts) == 6
    for text in texts:
        for fact in ("9.9 µs", "9.7 µs", "lab-a", "on NVIDIA H100 PCIe, in bubblewrap"):
            assert fact in text
    (row, *_) = json.loads(cli("rank", _FUSED, "--json").stdout)
    assert (row["value"], row["measured"]) == (9700, 9900)
    cells = next(csv.DictReader(cli("rank", _FUSED, "--format", "csv").stdout.splitlines()))
    assert json.loads(cells["measuredBy"]) == row["measuredBy"]
    assert row["measuredBy"][0].items() >= {"operator": "lab-a", **conditions}.items()


def _honest_objects(chance, keys):
    """Makes a store in which runners vouch for runs in every way, and lists its objects."""
    with Store.memory() as store:
        store.trust_root(keys.root)
        store.trust_grant(keys.runner, operator="lab", key=keys.root)
        store.add(make.setup())
        for number in range(8):
            code, value = make.implementation(f"own-{number}"), chance.randint(1000, 1200)
            spec = {"implementationDigest": manifest_digest(code), "day": chance.randint(1, 28)}
            interval = [value - chance.randint(0, 30), value + chance.randint(0, 30)]
            store.add(code, make.run(f"own-{number}", value, interval=interval, **spec))
            if number % 3 == 0:
                store.sign(f"own-{number}", key=keys.runner)
                continue
            value += chance.choice([-200, -20, 20, 200])
            spec["day"] = chance.randint(1, 28)
            again = make.run(f"again-{number}", value, interval=[value - 25, value + 25], **spec)
            store.rerun(f"own-{number}", key=keys.runner, result=again)
        statements = {s.digest for row in store.log() for s in store.show(row.digest).statements}
        lines = [*store.export(), *map(store.cat, sorted(statements))]
        return [grant(keys.root, keys.runner), *map(json.loads, lines)]


def _strangers_objects(chance, key, honest, least):
    """Yields all that a key without a grant can make, with no value below `least`."""
    runs = [found for found in honest if found.get("kind") == "BenchmarkRun"]
    for number in range(12):
        target, value = chance.choice(runs), chance.randint(least, least + 700)
        digest, name = manifest_digest(target), target["metadata"]["name"]
        spec = {"observedAt": f"{chance.choice([1999, 2026, 2099])}-01-15T00:00:00Z"}
        spec["implementationDigest"] = target["spec"]["implementationDigest"]
        interval = chance.choice([None, [1, 10**9], [1, 900], [value - 30, value + 30]])
        native = {"sourceNative": {"source": "x"}} if number % 3 == 0 else {}
        claim = make.run(name, value, interval=interval, **spec, **native)
        wrong = make.run(f"wrong-{number}", None, status="incorrect_numerical", **spec)
        yield from (claim, wrong, make.with_metadata(target, name=f"taken-{number}"))
        code = make.implementation(f"own-{chance.randrange(8)}")
        yield make.with_metadata(code, authors=[{"name": "Stranger"}])
        yield source_note(digest, chance.choice(["retracted", "superseded"]))
        yield envelope(key, "rerun", manifest_digest(chance.choice([claim, wrong])), claim=digest)
        yield envelope(key, "rerun", digest, claim=manifest_digest(claim))
        yield envelope(key, "retraction", digest, reason="mine is better")


def _vouched_view(keys, objects, chance):
    """Adds objects a few at a time, and reads all that a reader sees of the vouched runs."""
    with Store.memory() as store:
        store.trust_root(keys.root)
        while objects:
            taken = chance.randint(1, 12)
            store.add(objects[:taken])
            objects = objects[taken:]
        assert not store.verify().index_rebuilt
        group = store.show("own-0").group
        rows = [row for row in store.rank(group) if row.rank and row.evidence == "verified"]
        assert rows == [store.show(row.digest).row for row in rows]
        dense = sorted({row.rank for row in rows})
        return {
            "ranks": [(row.digest, row.rank) for row in rows],
            "order": [(row.digest, dense.index(row.rank), row.measured) for row in rows],
            "board": [row for row in store.rank(group, require="verified") if row.rank],
            "names": [(row.name, store.show(row.name).digest) for row in rows],
            "credit": [store.show(row.digest).related["implementation"] for row in rows],
            "records": [r.digest for r in store.log(records=True) if r.evidence == "verified"],
        }


@pytest.mark.parametrize("seed", range(6 * EFFORT))
def test_strangers_objects_in_any_order_change_no_vouched_runs_rank_name_or_record(keys, seed):
    chance = random.Random(seed)
    honest = _honest_objects(chance, keys)
    expected = _vouched_view(keys, honest, chance)
    assert len(expected["ranks"]) == 8
    slowest = max(row.measured for row in expected["board"])
    # A faster claim ranks ahead, as reported, unless the policy or the reader requires more.
    for least, unchanged in ((slowest, expected.keys()), (700, expected.keys() - {"ranks"})):
        objects = [
            *honest,
            *_strangers_objects(chance, kstore.PrivateKey.generate(), honest, least),
        ]
        chance.shuffle(objects)
        found = _vouched_view(keys, objects, chance)
        assert {name: found[name] for name in unchanged} == {
            name: expected[name] for name in unchanged
        }
