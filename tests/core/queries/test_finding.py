"""Names, queries, differences, templates and exports."""

import json
import re

import attrs
import pytest

import kstore
from kstore import Store, manifest_digest
from tests.support import manifests as make


def _names(rows):
    return {row.name.removeprefix("rmsnorm-") for row in rows}


def test_a_rev_is_a_digest_a_prefix_or_a_name_and_the_run_wins(leaderboard):
    digest = leaderboard.show("rmsnorm-triton").digest
    for rev in (
        digest,
        digest[7:],
        digest[:15],
        digest[7:13].upper(),
        "BenchmarkRun/rmsnorm-triton",
    ):
        assert leaderboard.show(rev).digest == digest
    assert leaderboard.show(digest).kind == "BenchmarkRun"
    assert (
        leaderboard.show("ImplementationRevision/rmsnorm-triton").kind == "ImplementationRevision"
    )
    with pytest.raises(kstore.NotFoundError):
        leaderboard.show("rmsnorm-tri")


def test_an_ambiguous_name_lists_its_candidates(store):
    digests = store.add(make.run("twin", 1), make.run("twin", 2)).digests
    with pytest.raises(kstore.AmbiguousError) as refusal:
        store.show("twin")
    assert {line[:12] for line in refusal.value.candidates} == {digest[7:19] for digest in digests}
    assert {line.split("  ")[3] for line in refusal.value.candidates} == {"1 ns", "2 ns"}
    assert len(store.rank("twin")) == 2


def test_a_runs_dossier_has_every_member_of_its_row(leaderboard):
    dossier = leaderboard.show("rmsnorm-triton")
    row = attrs.asdict(dossier.row, recurse=False)
    assert {name: getattr(dossier, name) for name in row} == row


def test_both_variants_are_kept_and_the_first_is_shown(store):
    first = make.run("first")
    store.add(first)
    added = store.add(make.with_metadata(first, name="second"), first)
    assert (added.added, added.existing, added.variants) == (1, 1, 1)
    shown = store.show("second")
    assert (shown.name, shown.variants) == ("first", ({"name": "second"},))
    assert [row.name for row in store.query("second")] == ["first"]
    assert (store.status().runs, len(list(store.export()))) == (1, 2)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        (["gpu:h100", "op:RMSNorm", "latency:<18.4us"], {"cuda", "fused"}),
        (["gpu:H100 latency:>=24.9us"], {"compiled", "eager"}),
        (["gpu:H10"], set()),
        (["since:2026-05-06", "until:2026-05-11"], {"overflow", "cuda"}),
        (["status:failed"], {"overflow"}),
        (["evidence:reproducible"], {"triton"}),
        (["triton", "h100"], {"triton"}),
        (["kind:ExecutionEnvironment"], {"h100-node"}),
        (["'; DROP TABLE runs; --"], set()),
        (['"triton" OR NEAR(*'], set()),
        (["%"], set()),
    ],
)
def test_a_run_must_match_every_term(leaderboard, terms, names):
    assert _names(leaderboard.query(terms)) == names


@pytest.mark.parametrize(
    "term",
    ["triton", "triton h100", "gpu:h100", "latency:<20us", "status:failed", "label:x", "op:none"],
)
def test_a_negated_term_finds_exactly_the_other_runs(leaderboard, term):
    found, others = (_names(leaderboard.query(given)) for given in (term, f"not:{term}"))
    assert others == _names(leaderboard.query()) - found


def test_a_label_matches_its_own_key_only(store):
    store.add(make.with_metadata(make.run(), labels={"worker": "node-7", "rack": "east"}))
    found = [
        bool(store.query(f"label:{term}"))
        for term in ("worker=node-7", "worker", "worker=east", "work")
    ]
    assert found == [True, True, False, False]


@pytest.mark.parametrize(
    ("term", "hint"),
    [
        ("gpus:H100", "did you mean 'gpu'"),
        ("latency:1ms", "latency:<1ms"),
        ("since:may", "2026-07-01"),
        ("evidence:verifed", "did you mean 'verified'"),
        ("kind:run", "kind: cannot be"),
        ("gpu:", "needs a value"),
        ("not:", "needs a term"),
        ("not:gpu:*", "needs a term"),
    ],
)
def test_a_bad_term_gets_a_suggestion(store, term, hint):
    with pytest.raises(kstore.InputError, match=hint):
        store.query(term)


def test_diff_gives_the_ratio_or_the_field_that_parts_two_runs(store):
    other = make.environment("NVIDIA B200")
    store.add(
        make.setup(),
        other,
        make.run("a", 100),
        make.run("b", 150),
        make.run("c", environmentDigest=manifest_digest(other)),
    )
    assert (store.diff("a", "b").comparable, store.diff("a", "b").ratio) == (True, 1.5)
    apart = store.diff("a", "c")
    assert (apart.comparable, apart.ratio) == (False, None)
    assert apart.reasons == ('environment hardware.product: "NVIDIA H100" → "NVIDIA B200"',)


def test_a_dry_run_names_the_nearest_group_and_stores_nothing(store):
    store.add(make.setup(), make.run("a"))
    before, other = store.status(), make.protocol("wall_clock")
    added = store.add(make.run("b", protocolDigest=manifest_digest(other)), other, dry_run=True)
    (placement,) = added.placements
    assert (added.added, placement.opens_group, placement.nearest_group) == (
        2,
        True,
        store.refs()[0].name,
    )
    assert placement.differences == ('protocol measurement.timer: "cuda_events" → "wall_clock"',)
    assert store.status() == before


def test_a_filled_template_joins_the_group_and_an_unfilled_one_is_refused(leaderboard):
    template = leaderboard.template("rmsnorm-triton")
    with pytest.raises(kstore.InvalidInputError, match="FILL IN"):
        leaderboard.add(template)
    answers = {"a name": "mine", "a time": "5 us", "the commit": "a" * 40, "a language": "cuda"}
    filled = re.sub(
        f'FILL IN ({"|".join(answers)})[^"]*', lambda blank: answers[blank[1]], json.dumps(template)
    )
    leaderboard.add(filled.encode())
    assert leaderboard.rank("rmsnorm-triton")[0].name == "mine"


def test_export_and_add_lose_nothing(leaderboard):
    leaderboard.add(make.with_metadata(leaderboard.show("rmsnorm-cuda").manifest, name="renamed"))
    with Store.memory() as copy:
        copy.add(leaderboard.export())
        assert copy.status().fingerprint == leaderboard.status().fingerprint
        assert copy.log() == leaderboard.log()


def test_a_statement_is_something_that_export_leaves_out(leaderboard):
    assert not leaderboard.has_statements_or_blobs()
    leaderboard.sign("rmsnorm-eager", key=kstore.PrivateKey.generate())
    leaderboard.gc()
    assert leaderboard.has_statements_or_blobs()


def test_a_filtered_export_brings_what_its_runs_refer_to(leaderboard):
    with Store.memory() as copy:
        assert copy.add(leaderboard.export("triton")).added == 6
        assert copy.verify().incomplete == ()


def test_a_ratio_that_overflows_is_absent_since_json_has_no_infinity(store):
    for name, value in (("tiny", 1e-300), ("huge", 1e300)):
        run = make.run(name)
        del run["spec"]["timing"]
        measurement = {"metric": "time", "unit": "ns", "statistic": "mean", "value": value}
        store.add({**run, "spec": {**run["spec"], "measurements": [measurement]}})
    found = store.diff("tiny", "huge")
    assert (found.comparable, found.ratio) == (True, None)
