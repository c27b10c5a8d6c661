from copy import deepcopy
from itertools import permutations

import pytest

import kstore
from kstore import Store, manifest_digest
from tests.support import manifests as make
from tests.support import statements
from tests.support.statements import envelope, grant, revocation

_OTHER = "sha256:" + "1" * 64


def _standing(store, rev="claim"):
    """The level and the dispute, which every way of asking must agree on."""
    shown = store.show(rev)
    assert shown.row in store.log()
    assert shown.row in store.rank(rev)
    assert (shown.row in store.query("evidence:verified")) == shown.evidence.reaches("verified")
    checked = store.verify(rev)
    assert (checked.evidence, checked.disputed) == (shown.evidence, shown.disputed)
    return shown.evidence + (", disputed" if shown.disputed else "")


def _again(nanoseconds=1010, day=9, **spec):
    return make.run(f"again-{day}", nanoseconds, day=day, **spec)


def test_a_catalog_run_rises_to_replicated_and_falls_with_each_revocation(catalog, keys):
    claim = catalog.show("sol-submission-26280")
    catalog.trust_root(keys.root)
    levels = [_standing(catalog, claim.digest)]
    for day, runner in enumerate((keys.runner, keys.second), 1):
        catalog.trust_grant(runner, operator=f"lab-{day}", key=keys.root)
        again = deepcopy(claim.manifest)
        again["spec"]["observedAt"] = f"2026-09-0{day}T00:00:00Z"
        assert catalog.rerun(claim.digest, key=runner, result=again).agrees
        levels.append(_standing(catalog, claim.digest))
    for runner in (keys.runner, keys.second):
        catalog.trust_revoke(runner, key=keys.root)
        levels.append(_standing(catalog, claim.digest))
    assert levels == ["reported", "verified", "replicated", "verified", "reported"]


@pytest.mark.parametrize("revoked", [False, True])
def test_the_order_of_arrival_does_not_matter(keys, revoked):
    claim, again = make.run("claim"), _again()
    statement = envelope(keys.runner, "rerun", manifest_digest(again), claim=manifest_digest(claim))
    last = revocation(keys.root, keys.runner) if revoked else None
    for order in permutations([claim, again, statement, grant(keys.root, keys.runner), last]):
        with Store.memory() as store:
            if revoked:
                store.trust_root(keys.root)
            for arrival in order:
                store.trust_root(keys.root) if arrival is None else store.add(arrival)
            found = [(row.evidence, row.rank) for row in store.log()]
        assert found == (
            [("reported", 2), ("reported", 1)] if revoked else [("verified", None), ("verified", 1)]
        )


def test_reproducible_needs_both_the_source_and_raw_evidence(store):
    published = make.implementation("2", repository="https://example.org/kernels")
    logs = {"logs": {"uri": "run.log", "digest": _OTHER}}
    source = manifest_digest(published)
    store.add(make.setup(), make.run("both", implementationDigest=source, evidence=logs))
    store.add(make.run("logs", evidence=logs), make.run("source", implementationDigest=source))
    assert _standing(store, "both") == "reported"
    store.add(published)
    assert [_standing(store, name) for name in ("both", "logs", "source")] == [
        "reproducible",
        "reported",
        "reported",
    ]


def test_unpinning_the_root_takes_its_levels_away_at_once(board, keys):
    board.sign("claim", key=keys.runner)
    with Store.open(board.path) as other:
        assert _standing(other) == "verified"
        board.trust_remove(keys.root.public.fingerprint)
        assert _standing(other) == "reported"


def test_a_hundred_attestations_raise_nothing(board, keys):
    digest = board.show("claim").digest
    signers = [keys.root, keys.runner, *(kstore.PrivateKey.generate() for _ in range(98))]
    board.add(envelope(key, "attestation", digest, type="reproduced", note="") for key in signers)
    assert (_standing(board), len(board.show("claim").statements)) == ("reported", 100)


def test_keys_without_a_roots_grant_raise_nothing(board, keys):
    board.add(grant(keys.runner, keys.stranger), grant(keys.stranger, keys.stranger))
    for key in (keys.stranger, keys.root):
        assert not board.sign("claim", key=key).trusted
        board.rerun("claim", key=key, result=_again(5))
    assert _standing(board) == "reported"


def test_a_revocation_is_permanent(board, keys):
    board.trust_revoke(keys.runner, key=keys.root)
    board.add(grant(keys.root, keys.runner))
    board.sign("claim", key=keys.runner)
    assert _standing(board) == "reported"
    with pytest.raises(kstore.InputError, match="permanent"):
        board.trust_grant(keys.runner, operator="lab-a", key=keys.root)


def test_revoking_a_root_voids_its_grants(board, keys):
    board.sign("claim", key=keys.runner)
    board.trust_root(keys.stranger)
    board.trust_revoke(keys.root, key=keys.stranger)
    assert _standing(board) == "reported"
    with pytest.raises(kstore.NotMaintainerError, match="revoked"):
        board.retract("claim", reason="x", key=keys.root)


def test_a_statement_about_another_run_or_a_label_raises_nothing(board, keys):
    board.sign("rival", key=keys.runner)
    board.add(make.with_metadata(make.run("claim"), labels={"evidence": "verified"}))
    assert _standing(board) == "reported"


@pytest.mark.parametrize(
    ("again", "standing"),
    [
        (_again(1050), "verified"),
        (_again(950), "verified"),
        (_again(1051), "reported, disputed"),
        (_again(949), "reported, disputed"),
        (_again(status="incorrect_numerical"), "reported, disputed"),
        (_again(None, status="timeout"), "reported, disputed"),
    ],
)
def test_only_a_rerun_that_agrees_verifies(board, keys, again, standing):
    done = board.rerun("claim", key=keys.runner, result=again)
    assert (_standing(board), done.agrees) == (standing, standing == "verified")
    assert ("RERUN" in board.show("again-9").ineligible) == done.agrees


@pytest.mark.parametrize(
    "again",
    [
        _again(None),
        _again(timing={"primaryStatistic": "mean", "latencyNs": {"mean": 1000}}),
        *(
            _again(**{f"{part}Digest": _OTHER})
            for part in ("implementation", "workload", "protocol", "environment")
        ),
    ],
)
def test_a_run_of_something_else_is_not_signed_and_would_say_nothing(board, keys, again):
    before = board.status()
    with pytest.raises(kstore.InputError, match=r"has another .* than the claim"):
        board.rerun("claim", key=keys.runner, result=again)
    assert board.status() == before
    claim = board.show("claim").digest
    signed = statements.envelope(keys.runner, "rerun", kstore.manifest_digest(again), claim=claim)
    board.add(again, signed)
    assert _standing(board) == "reported"


@pytest.mark.parametrize("nanoseconds", [1010, 2000])
def test_a_retracted_rerun_neither_verifies_nor_disputes(board, keys, nanoseconds):
    board.rerun("claim", key=keys.runner, result=_again(nanoseconds))
    board.retract("again-9", reason="the clocks were not locked", key=keys.root)
    assert _standing(board) == "reported"


def test_a_failed_or_retracted_run_is_never_verified(board, keys):
    board.add(make.run("failed", status="timeout"))
    board.sign("claim", "failed", key=keys.runner)
    board.retract("claim", reason="wrong", key=keys.root)
    assert (_standing(board), _standing(board, "failed")) == ("reported", "reported")


def test_two_keys_of_one_operator_do_not_replicate(board, keys):
    board.trust_grant(keys.stranger, operator=" Lab-A", key=keys.root)
    board.sign("claim", key=keys.runner)
    board.sign("claim", key=keys.stranger)
    assert _standing(board) == "verified"


def test_one_key_granted_to_two_operators_does_not_replicate(board, keys):
    board.trust_grant(keys.runner, operator="lab-c", key=keys.root)
    board.sign("claim", key=keys.runner)
    board.rerun("claim", key=keys.runner, result=_again())
    assert _standing(board) == "verified"


def test_a_verified_leader_keeps_its_rank_and_holds_its_record_from_its_rerun_on(board, keys):
    board.rerun("claim", key=keys.runner, result=_again(990))
    assert [(row.name, row.rank) for row in board.rank("claim")] == [
        ("claim", 1),
        ("rival", 2),
        ("again-9", None),
    ]
    assert [row.name for row in board.log(records=True)] == ["claim", "rival"]
    assert [row.name for row in board.show("claim").reruns] == ["again-9"]


def test_a_required_level_ranks_only_those_that_reach_it(board, keys, cli):
    board.sign("rival", key=keys.runner)
    assert [(row.name, row.rank) for row in board.rank("claim", require="verified")] == [
        ("rival", 1),
        ("claim", None),
    ]
    assert "granted by root" in cli("verify", "rival", "--require", "verified").stdout
    assert (
        "replicated is required" in cli("verify", "rival", "--require", "replicated", code=1).stdout
    )


def test_reading_checks_no_signature(board, keys, monkeypatch):
    board.sign("claim", key=keys.runner)
    monkeypatch.delattr(kstore.PublicKey, "verifies")
    assert board.show("claim").evidence == board.rank("claim")[0].evidence == "verified"


def test_more_runs_than_one_statement_holds_are_signed_in_several(board, keys):
    digests = board.add(make.runs(5001, 100)).digests
    assert len(board.sign(digests, key=keys.runner).digests) == 2
    assert len(board.query("evidence:verified")) == 5001
