"""What a root's policy changes."""

from itertools import permutations

import pytest

import kstore
from tests.support import manifests as make


def _settings(store):
    policy = store.policy_show()
    return policy.tolerance_percent, policy.faster_disputes, policy.rank_from


def test_an_unchecked_backdated_run_neither_leads_nor_hides_the_records(board, keys, cli):
    board.add(make.run("better", 900, day=3))
    board.sign("claim", "better", key=keys.runner)
    board.add(make.run("cheat", 1, observedAt="2001-01-01T00:00:00Z"))
    assert [row.name for row in board.log(records=True)] == ["better", "claim", "cheat"]

    cli("policy", "set", "--rank-from", "verified", "--key", keys.root.openssh().decode())
    below = ("BELOW_REQUIRED_EVIDENCE",)
    expected = {"better": 1, "claim": 2, "rival": below, "cheat": below}
    for rows in (board.rank("claim"), board.rank("claim", require="reported"), board.log()):
        assert {row.name: row.rank or row.ineligible for row in rows} == expected
    assert [row.name for row in board.log(records=True)] == ["better", "claim"]
    assert board.show("cheat").rank is None


def test_the_tolerance_applies_to_reruns_that_were_signed_before_it(board, keys):
    board.rerun("claim", key=keys.runner, result=make.run("again", 1075, day=9))
    for tolerance, standing in (("7.4%", ("reported", True)), ("7.5%", ("verified", False))):
        board.policy_set(tolerance=tolerance, key=keys.root)
        for found in (board.show("claim"), board.verify("claim")):
            assert (found.evidence, found.disputed) == standing
    assert any("within 7.5%" in step.text for step in board.verify("claim").steps)


@pytest.mark.parametrize(("nanoseconds", "disputed"), [(500, False), (2000, True)])
def test_a_faster_rerun_need_not_dispute(board, keys, nanoseconds, disputed):
    board.policy_set(faster_disputes=False, key=keys.root)
    done = board.rerun("claim", key=keys.runner, result=make.run("again", nanoseconds, day=9))
    assert (done.agrees, done.disputes, done.claim.disputed) == (False, disputed, disputed)
    assert (done.claim.evidence, done.run.evidence) == ("reported", "verified")


def test_settings_that_are_not_given_stay(board, keys, cli):
    assert _settings(board) == (5, True, "reported")
    assert "defaults" in cli("policy", "show").stdout
    board.policy_set(tolerance="10%", key=keys.root)
    board.policy_set(rank_from="verified", key=keys.root)
    assert _settings(board) == (10, True, "verified")
    assert len(cli.json("policy", "show")["statements"]) == 1


@pytest.mark.parametrize("tolerance", ["0.1", 0.1, "-1%", "101%", "nan%", "", "5 %%"])
def test_a_tolerance_is_a_percentage_with_its_sign(board, keys, tolerance):
    with pytest.raises(kstore.InputError, match="such as 10%"):
        board.policy_set(tolerance=tolerance, key=keys.root)


def test_concurrent_policies_give_the_strictest_values_until_one_is_set_again(
    board, keys, tmp_path
):
    with kstore.Store.clone(board.path, tmp_path / "other", trust=[keys.root.public]) as other:
        board.policy_set(tolerance="2%", faster_disputes=False, key=keys.root)
        other.policy_set(tolerance="10%", rank_from="verified", key=keys.root)
        for store, source in permutations((board, other)):
            store.pull(source.path)
        assert _settings(board) == _settings(other) == (2, True, "verified")
        other.policy_set(tolerance="20%", key=keys.root)
        board.pull(other.path)
    assert _settings(board) == (20, True, "verified")


def test_a_revoked_roots_policy_gives_way_to_the_one_before(board, keys):
    board.policy_set(tolerance="8%", key=keys.root)
    board.trust_delegate(keys.stranger, key=keys.root)
    board.policy_set(tolerance="99%", key=keys.stranger)
    board.trust_revoke(keys.stranger, key=keys.root)
    assert _settings(board)[0] == 8
