"""Keys change hands, and readers follow without pinning anything new."""

import random
from types import SimpleNamespace

import pytest

import kstore
from kstore import PrivateKey
from kstore.core.model.statement import POLICY_SUBJECT
from tests.support import manifests as make
from tests.support.statements import delegation, envelope, grant, retirement, revocation


def _view(store):
    rows = {row.name: (row.evidence, row.rank, row.ineligible) for row in store.log()}
    return rows, store.refs("baseline"), store.policy_show().tolerance_percent


def _signing_roots(store):
    roots = (key for key in store.trust_list() if key.role == "root")
    return [key.fingerprint for key in roots if not (key.revoked or key.retired)]


def _reader(board, pinned, folder, **options):
    return kstore.Store.clone(board.path, folder / "reader", trust=[pinned.public], **options)


@pytest.fixture
def roots(keys):
    return SimpleNamespace(
        first=keys.root, second=PrivateKey.generate(), third=PrivateKey.generate()
    )


@pytest.fixture
def history(board, keys):
    """The first root has verified a run, retracted spam, set a ref and set a policy."""
    board.add(make.run("spam", 1))
    board.sign("claim", key=keys.runner)
    board.retract("spam", reason="spam", key=keys.root)
    board.ref_set("baseline/main", "claim", key=keys.root)
    board.policy_set(tolerance="7%", key=keys.root)
    board.seal(key=keys.root)
    return board


@pytest.fixture
def rotated(history, roots):
    """One root was retired by its successor, and the next retired itself."""
    before = _view(history)
    history.trust_delegate(roots.second, key=roots.first)
    history.trust_retire(roots.first, key=roots.second)
    history.trust_delegate(roots.third, key=roots.second)
    history.trust_retire(roots.second, key=roots.second)
    history.seal(key=roots.third)
    assert _view(history) == before
    assert before[0]["claim"] == ("verified", 1, ())
    return history


@pytest.mark.parametrize("sealed", [False, True])
def test_a_reader_who_pinned_only_the_first_root_sees_the_same_after_two_rotations(
    rotated, roots, tmp_path, sealed
):
    with _reader(rotated, roots.first, tmp_path, sealed=sealed) as reader:
        assert _view(reader) == _view(rotated)
        assert reader.verify("claim", require="verified").ok
        assert _signing_roots(reader) == [roots.third.public.fingerprint]
        assert reader.verify().index_rebuilt is False


def test_a_reader_who_pins_only_the_newest_root_inherits_the_past_and_ignores_old_keys(
    history, roots, tmp_path
):
    for old, new in ((roots.first, roots.second), (roots.second, roots.third)):
        history.trust_delegate(new, key=old)
        history.trust_retire(old, key=new)
    expected = _view(history)
    for thief in (roots.first, roots.second):
        history.add(revocation(thief, roots.third), retirement(thief, roots.third))
    assert _signing_roots(history) == []
    with _reader(history, roots.third, tmp_path) as reader:
        assert _view(reader) == expected
        assert _signing_roots(reader) == [roots.third.public.fingerprint]


def test_the_chain_shows_in_trust_list_and_verify(rotated, roots, cli):
    first, second, third = (key.public.fingerprint for key in vars(roots).values())
    for text in (cli("trust", "list").stdout, cli("verify", "claim").stdout):
        lines = [" ".join(line.split()) for line in text.splitlines()]
        assert any(f"{first} pinned, retired by {second}" in line for line in lines)
        assert any(f"{third} delegated by {second}" in line for line in lines)


def test_whatever_else_a_retired_root_signs_is_void_even_if_backdated(rotated, roots, keys):
    before, listed = _view(rotated), rotated.trust_list()
    rival, past = rotated.show("rival").digest, "2020-01-01T00:00:00.000Z"
    for old in (roots.first, roots.second):
        rotated.add(
            envelope(old, "retraction", rival, reason="spite", signedAt=past),
            envelope(old, "ref", rival, name="baseline/main", pointsAt="run", replaces=[]),
            grant(old, keys.stranger),
            delegation(old, keys.stranger),
            revocation(old, keys.runner),
            retirement(old, keys.runner),
        )
        with pytest.raises(kstore.NotMaintainerError, match="retired"):
            rotated.retract("rival", reason="spite", key=old)
    rotated.sign("rival", key=keys.stranger)
    assert (_view(rotated), rotated.trust_list()) == (before, listed)


def test_a_retired_runner_keeps_its_past_and_adds_nothing(board, keys):
    board.sign("claim", key=keys.runner)
    board.trust_retire(keys.runner.public.fingerprint, key=keys.root)
    assert not board.sign("rival", key=keys.runner).trusted
    board.add(envelope(keys.runner, "retraction", board.show("claim").digest, reason="no root"))
    assert [(row.evidence, row.rank) for row in board.rank("claim")] == [
        ("verified", 1),
        ("reported", 2),
    ]
    assert any("retired" in step.text for step in board.verify("rival").steps)


def test_a_past_too_long_for_one_statement_is_kept_whole(board, keys, monkeypatch):
    monkeypatch.setattr("kstore.core.evidence.signing.MOST_SUBJECTS", 2)
    names = [f"run-{n}" for n in range(1, 6)]
    board.add(make.runs(5, first=1))
    for name in names:
        board.sign(name, key=keys.runner)
    assert len(board.trust_retire(keys.runner, key=keys.root).digests) == 3
    assert sorted(row.name for row in board.query("evidence:verified")) == names


@pytest.mark.parametrize("who", ["stranger", "runner"])
def test_a_strangers_purge_delegation_retirement_or_policy_changes_nothing(history, keys, who):
    signer, before, listed = getattr(keys, who), _view(history), history.trust_list()
    claim = history.show("claim").digest
    settings = {"tolerancePercent": 0, "fasterDisputes": True, "rankFrom": "replicated"}
    history.add(
        envelope(signer, "purge", claim, objects=["0" * 64], scope="digest", reason="spite"),
        delegation(signer, keys.stranger),
        retirement(signer, keys.root),
        envelope(signer, "policy", POLICY_SUBJECT, **settings, replaces=[]),
    )
    assert (_view(history), history.trust_list()) == (before, listed)
    for refused in (history.trust_delegate, history.trust_retire):
        with pytest.raises(kstore.NotMaintainerError):
            refused(keys.second, key=signer)
    with pytest.raises(kstore.NotMaintainerError):
        history.policy_set(tolerance="1%", key=signer)


def test_revoking_a_delegate_voids_its_own_delegates(board, keys, roots):
    board.trust_delegate(roots.second, key=roots.first)
    board.trust_delegate(roots.third, key=roots.second)
    board.retract("claim", reason="spite", key=roots.third)
    board.trust_revoke(roots.second, key=roots.first)
    assert board.show("claim").rank == 1
    assert _signing_roots(board) == [roots.first.public.fingerprint]


def test_a_thief_cannot_escape_a_revocation_by_retiring_the_root_that_signed_it(board, roots):
    board.trust_delegate(roots.second, key=roots.first)
    board.trust_retire(roots.first, key=roots.second)
    board.add(revocation(roots.first, roots.second))
    assert _signing_roots(board) == []


def test_revoking_a_root_first_says_what_it_voids(history, roots, keys, cli, tmp_path):
    history.trust_root(roots.second)
    before = _view(history)
    arguments = ("trust", "revoke", roots.first.public.line)
    settings = {"env": {"KSTORE_KEY": roots.second.openssh().decode()}}

    voided = cli.json(*arguments, "--dry-run", **settings)
    once = ("execution", "retraction", "ref", "policy", "seal")
    assert voided["statements"] == {"grant": 2, **dict.fromkeys(once, 1)}
    assert sorted(voided["keys"]) == sorted(
        key.public.fingerprint for key in (keys.runner, keys.second)
    )
    assert (voided["runsLowered"], voided["runsRestored"], voided["rootsLeft"]) == (1, 1, 1)
    assert _view(history) == before

    text = cli(*arguments, **settings).stdout
    assert text.index("1 retracted or superseded run rank again") < text.index("Revoked the key")
    assert history.show("spam").rank == 1


def test_mistakes_that_would_leave_no_root_or_do_nothing_are_refused(board, keys):
    for act, key, message in (
        (board.trust_retire, keys.root, "last root"),
        (board.trust_retire, keys.stranger, "neither a root nor a runner"),
        (board.trust_delegate, keys.root, "itself"),
    ):
        with pytest.raises(kstore.InputError, match=message):
            act(key, key=keys.root)
    board.trust_retire(keys.runner, key=keys.root)
    for act in (board.trust_retire, board.trust_delegate):
        with pytest.raises(kstore.InputError, match="retired, which is permanent"):
            act(keys.runner, key=keys.root)


@pytest.mark.parametrize("seed", range(5))
def test_any_statements_about_keys_give_one_answer_in_any_order(seed):
    chance = random.Random(seed)
    keys = [PrivateKey.generate() for _ in range(5)]
    makers = (delegation, delegation, delegation, grant, revocation, retirement)
    statements = [chance.choice(makers)(*chance.sample(keys, 2)) for _ in range(12)]
    answers = []
    for _ in range(3):
        with kstore.Store.memory() as store:
            store.trust_root(keys[0])
            for statement in chance.sample(statements, len(statements)):
                store.add(statement)
            answers.append(store.trust_list())
    assert answers[0] == answers[1] == answers[2]
