import random

import pytest

import kstore
from kstore import Store
from kstore.core.model.envelope import check_envelope
from tests.support import manifests as make
from tests.support.statements import envelope


def _ranks(store):
    return {row.name: row.rank or row.ineligible for row in store.rank("rival")}


def test_a_strangers_retraction_or_ref_changes_nothing_and_shows_as_untrusted(board, keys, cli):
    digest = board.show("claim").digest
    for key in (keys.stranger, keys.runner):
        board.add(envelope(key, "retraction", digest, reason="spite"))
        board.add(envelope(key, "ref", digest, name="best", pointsAt="run", replaces=[]))
        with pytest.raises(kstore.NotMaintainerError):
            board.retract("claim", reason="spite", key=key)
    assert _ranks(board) == {"claim": 1, "rival": 2}
    assert [statement.trusted for statement in board.show("claim").statements] == [False] * 4
    assert "retraction, untrusted" in cli("show", "claim").stdout
    assert board.refs("best") == []
    assert "untrusted" in cli("ref", "log", "best").stdout


def test_a_retracted_run_leaves_ranks_and_records_and_stays_readable(board, keys, cli):
    board.retract("claim", reason="it skips the last row", key=keys.root)
    assert _ranks(board) == {"rival": 1, "claim": ("RETRACTED",)}
    assert [row.name for row in board.log(records=True)] == ["rival"]
    assert "it skips the last row" in cli("show", "claim").stdout


def test_a_cycle_of_supersessions_is_refused_here_and_harmless_from_elsewhere(board, keys):
    board.supersede("claim", "rival", reason="measured again", key=keys.root)
    assert _ranks(board) == {"rival": 1, "claim": ("SUPERSEDED",)}
    for old, new in (("rival", "claim"), ("rival", "rival")):
        with pytest.raises(kstore.InputError, match=r"cycle|itself"):
            board.supersede(old, new, reason="back", key=keys.root)
    board.add(
        envelope(
            keys.root,
            "supersession",
            board.show("rival").digest,
            by=board.show("claim").digest,
            reason="back",
        )
    )
    assert _ranks(board) == {"rival": ("SUPERSEDED",), "claim": ("SUPERSEDED",)}
    board.add(make.run("third", 5))
    assert board.supersede("third", "claim", reason="into the cycle", key=keys.root).trusted


def test_relabel_changes_the_shown_variant_and_a_later_one_replaces_it(board, keys):
    original = board.show("claim")
    for name in ("second-name", "third-name", "claim"):
        board.relabel(make.with_metadata(original.manifest, name=name), key=keys.root)
        assert board.show(original.digest).name == board.rank("rival")[0].name == name
    with pytest.raises(kstore.NotFoundError, match="only metadata"):
        board.relabel(make.run("claim", 999), key=keys.root)


def test_of_concurrent_relabellings_the_lowest_digest_wins(board, keys):
    original, names = board.show("claim").manifest, {}
    for name in ("left", "right"):
        with Store.memory() as elsewhere:
            elsewhere.add(original)
            elsewhere.trust_root(keys.root)
            signed = elsewhere.relabel(make.with_metadata(original, name=name), key=keys.root)
            board.add(elsewhere.cat(signed.digest), elsewhere.export())
            names[signed.digest] = name
    assert board.show("claim").name == names[min(names)]


def test_a_named_ref_points_at_a_run_a_group_or_a_revision_and_keeps_a_log(board, keys):
    key = board.show("claim").comparison_key
    for target, kind in (
        ("claim", "BenchmarkRun"),
        (key, "Group"),
        ("kernel-1", "ImplementationRevision"),
    ):
        board.ref_set("baseline/main", target, key=keys.root)
        assert board.show("baseline/main").kind == kind
    board.ref_delete("baseline/main", key=keys.root)
    assert board.refs("baseline") == []
    log = board.ref_log("baseline/main")
    assert [update.target for update in log] == [
        None,
        board.show("kernel-1").digest,
        key,
        board.show("claim").digest,
    ]
    assert [update.current for update in log] == [True, False, False, False]


def test_concurrent_updates_diverge_until_the_ref_is_set_again(board, keys):
    board.ref_set("best", "claim", key=keys.root)
    board.add(
        envelope(
            keys.root, "ref", board.show("rival").digest, name="best", pointsAt="run", replaces=[]
        )
    )
    assert board.refs("best")[0].diverged
    with pytest.raises(kstore.AmbiguousError, match="diverged"):
        board.show("best")
    board.ref_set("best", "rival", key=keys.root)
    assert board.show("best").name == "rival"


@pytest.mark.parametrize(
    "name", ["groups/x", "../up", "a b", "", "0123456789ab", "BenchmarkRun/x", "\udcff"]
)
def test_a_ref_name_that_is_malformed_or_would_hide_something_is_refused(board, keys, name):
    with pytest.raises(kstore.InputError):
        board.ref_set(name, "claim", key=keys.root)


@pytest.mark.parametrize("remedy", ["retract", "relabel"])
def test_a_root_can_free_a_name_that_a_stranger_has_taken(board, keys, remedy):
    published, squatter = board.show("claim").digest, make.run("claim", 1)
    (digest,) = board.add(squatter).digests
    with pytest.raises(kstore.AmbiguousError):
        board.show("claim")
    if remedy == "retract":
        board.retract(digest, reason="spam", key=keys.root)
    else:
        board.relabel(make.with_metadata(squatter, name="spam"), key=keys.root)
    assert board.show("claim").digest == board.show("BenchmarkRun/claim").digest == published


def test_other_metadata_for_a_known_run_takes_no_name(board):
    board.add(make.with_metadata(board.show("rival").manifest, name="claim"))
    assert board.show("claim").row.value == 1000


def test_the_verdict_on_a_retracted_run_says_so(board, keys, cli):
    board.retract("claim", reason="it skips the last row", key=keys.root)
    assert "retracted" in cli("verify", "claim").stdout.splitlines()[-1]
    assert cli.json("verify", "claim")["retracted"]
    required = cli("verify", "claim", "--require", "reported", code=1)
    assert "retracted" in required.stdout.splitlines()[-1]


def test_all_runs_that_match_are_retracted_at_once(board, keys, cli):
    spam = [make.with_metadata(run, labels={"team": "spam"}) for run in make.runs(3, first=30)]
    board.add(spam)
    board.sign("run-30", key=keys.runner)
    terms = ("--matching", "label:team=spam", "--matching", "not:evidence:verified")
    arguments = ("retract", *terms, "--reason", "spam", "--key", keys.root.openssh().decode())
    assert "Retracted 2 runs" in cli(*arguments).stdout
    assert {row.name for row in board.log() if row.ineligible} == {"run-31", "run-32"}
    assert "retracted already" in cli(*arguments, code=2).stderr


@pytest.mark.parametrize(
    "terms", [[], [""], ["claim", " "], ["not:"], ["absent"], ["kind:WorkloadCase"]]
)
def test_terms_that_are_empty_or_match_no_run_retract_nothing(board, keys, terms):
    with pytest.raises(kstore.InputError):
        board.retract(matching=terms, reason="spam", key=keys.root)
    assert _ranks(board) == {"claim": 1, "rival": 2}


@pytest.mark.parametrize("seed", range(6))
def test_a_refs_updates_give_one_answer_in_any_order_of_arrival(board, keys, seed):
    """Each replaces the one before, and the links in the middle are a stranger's."""
    updates, replaces = [], []
    signers = (keys.root, keys.stranger, keys.stranger, keys.root, keys.stranger)
    for signer, target in zip(signers, ("rival", "rival", "rival", "claim", "rival"), strict=True):
        fields = {"name": "best", "pointsAt": "run", "replaces": replaces}
        updates.append(envelope(signer, "ref", board.show(target).digest, **fields))
        replaces = [check_envelope(updates[-1]).digest]
    for update in random.Random(seed).sample(updates, len(updates)):
        board.add(update)
        assert not board.verify().index_rebuilt
    assert board.show("best").name == "claim"
