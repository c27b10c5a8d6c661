"""A stranger's file asks for a source to be measured, and brings nothing else into a store."""

import json
import sys

import pytest

import kstore
from tests.support import FIXTURES, needs

CODE = b"def rmsnorm(x):\r\n\treturn x\r\n"


@pytest.fixture
def submit(tmp_path):
    """Writes a submission in a stranger's own copy of the leaderboard."""
    with kstore.Store.memory() as theirs:
        theirs.add(FIXTURES / "leaderboard")

        def write(name="mine", code=CODE, like="rmsnorm-eager", **options):
            (tmp_path / "kernel.py").write_bytes(code)
            output = tmp_path / "sent" / f"{name}.json"
            return theirs.submit(
                tmp_path / "kernel.py", like=like, name=name, output=output, **options
            )

        yield write


def edited(submitted, **fields):
    return json.dumps(json.loads(submitted.path.read_bytes()) | fields).encode()


def refusal(store, *sources):
    before = store.status().fingerprint
    with pytest.raises(kstore.InputError) as caught:
        store.add(*sources, submission=True)
    assert store.status().fingerprint == before
    return str(caught.value)


def test_a_submission_waits_in_its_group_without_a_value_or_a_rank(cli, leaderboard, tmp_path):
    source, sent = tmp_path / "My Kernel.py", tmp_path / "sent.json"
    source.write_bytes(CODE)
    ranks = [(row.name, row.rank) for row in leaderboard.rank("rmsnorm-eager") if row.rank]
    options = ("--author", "Ada", "--license", "MIT", "--config", "BLOCK=32", "--config", "m=a b")
    done = cli.json("submit", source, "--like", "rmsnorm-eager", "--output", sent, *options)
    assert leaderboard.query("my-kernel") == []
    assert cli.json("add", "--submission", sent, "--dry-run")["added"] == 1
    assert cli.json("add", "--submission", sent)["added"] == 1
    assert cli.json("add", "--submission", sent)["existing"] == 1

    (row,) = leaderboard.query("pending:true")
    assert (row.digest, row.group, row.value, row.rank) == (
        done["digest"],
        done["group"],
        None,
        None,
    )
    assert row.group == leaderboard.show("rmsnorm-eager").group
    assert [(r.name, r.rank) for r in leaderboard.rank(row.digest) if r.rank] == ranks
    found = leaderboard.show("my-kernel")
    assert (found.license, found.config) == ("MIT", {"BLOCK": 32, "m": "a b"})
    assert leaderboard.source("my-kernel") == CODE
    assert leaderboard.measured(like=row.digest, source=CODE, config=found.config) == []
    assert "source-native" not in cli("show", "my-kernel").stdout
    for command in ("rank my-kernel", "best rmsnorm", "score rmsnorm", "log", "verify", "history"):
        cli(*command.split())
    cli("template", "my-kernel")
    cli("site", tmp_path / "site")
    assert b"kstore-submission" not in (tmp_path / "site/index.html").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_source_survives_however_the_submission_is_saved(leaderboard, submit, encoding):
    for name, code in (("text", CODE + "é\u2028".encode()), ("binary", b"\xff\0")):
        text = submit(name, code).path.read_text(encoding="utf-8").replace("\n", "\r\n")
        leaderboard.add(text.encode(encoding), submission=True)
        assert leaderboard.source(name) == code


def test_statements_and_other_objects_are_refused_with_the_whole_file(
    leaderboard, submit, tmp_path
):
    sent = submit()
    signed = leaderboard.attest(
        "rmsnorm-eager", type="reproduced", key=kstore.PrivateKey.generate()
    )
    statement = leaderboard.cat(signed.digests[0])
    variant = leaderboard.show("rmsnorm-fused").manifest | {"metadata": {"name": "stolen"}}
    leaderboard.bundle(tmp_path / "all.bundle")
    assert "statement" in refusal(leaderboard, sent.path.read_bytes() + statement)
    assert "statements" in refusal(leaderboard, edited(sent, statements=[json.loads(statement)]))
    assert "value" in refusal(leaderboard, edited(sent, value=1))
    for other in (statement, json.dumps(variant).encode(), b"[]", b"", FIXTURES / "leaderboard"):
        assert "not a submission" in refusal(leaderboard, sent.path, other)
    assert "all.bundle" in refusal(leaderboard, tmp_path / "all.bundle")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "rmsnorm-fused"}, "rmsnorm-fused is taken"),
        ({"name": "rmsnorm_fused."}, "rmsnorm-fused is taken"),
        ({"name": "652d4a7fa98a"}, "looks like a digest"),
        ({"name": "Not A Name"}, "name"),
        ({"author": "Ada\u202e"}, "cannot be printed"),
        ({"like": "sha256:" + "0" * 64}, "no run of this store"),
        ({"submittedAt": "2999-01-01T00:00:00Z"}, "future"),
        ({"submittedAt": "2026-02-31T00:00:00Z"}, "submittedAt"),
        ({"source": [" "]}, "empty"),
        ({"source": ["x" * 2**20]}, "1 MiB"),
        ({"source": ["-----BEGIN OPENSSH PRIVATE KEY-----\n"]}, "private key"),
        ({"config": {"a=": 1}}, "without ="),
        ({"format": "kstore-submission/2"}, "format"),
    ],
)
def test_a_faulty_submission_is_refused_with_the_reason(leaderboard, submit, fields, message):
    assert message in refusal(leaderboard, edited(submit(), **fields))


def test_two_strangers_cannot_have_one_name(leaderboard, submit):
    first = submit()
    assert "taken" in refusal(leaderboard, first.path, edited(first, source=["other"]))


def test_known_code_cannot_be_entered_again_or_under_other_credit(leaderboard, submit, tmp_path):
    first = submit(author="Ada")
    leaderboard.add(first.path, submission=True)
    assert "already, as mine" in refusal(leaderboard, submit("copy", author="Eve").path)
    elsewhere = leaderboard.record("k", 1, "us", like="rmsnorm-eager", testbed="other").digest
    stolen = edited(first, like=elsewhere, name="copy", author="Eve")
    assert "another author" in refusal(leaderboard, stolen)
    assert leaderboard.add(edited(first, like=elsewhere, name="mine-2"), submission=True).added == 1
    assert leaderboard.status().variants == 0


def test_a_purged_submission_does_not_come_back(leaderboard, submit):
    root, sent = kstore.PrivateKey.generate(), submit()
    leaderboard.trust_root(root)
    leaderboard.add(sent.path, submission=True)
    leaderboard.purge(containing="return x", reason="not theirs", key=root)
    again = leaderboard.add(sent.path.parent, edited(sent, name="again"), submission=True)
    assert (again.added, again.purged, leaderboard.query("pending:true")) == (0, 2, [])


def test_submit_tells_a_careless_stranger_at_once(cli, leaderboard, tmp_path):
    source = tmp_path / "kernel.py"
    source.write_bytes(CODE)

    def error(*options, output=tmp_path / "out.json", like="rmsnorm-eager"):
        return cli("submit", source, "--like", like, "-o", output, *options, code=2).stderr

    assert "is not a submission" in error(output=source)
    assert "taken" in error("--name", "rmsnorm-fused")
    assert "give B once" in error("--config", "B=1", "--config", "B=2")
    failed = leaderboard.record("broken", None, status="timeout").digest
    assert "no group" in error(like=failed)
    assert source.read_bytes() == CODE
    source.write_bytes(b"x\n" * 2**19)
    assert "1 MiB" in error()
    assert not (tmp_path / "out.json").exists()


@needs.sandboxing
def test_a_harness_gets_a_submissions_source_and_config(leaderboard, submit):
    root, runner = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    leaderboard.trust_root(root)
    leaderboard.trust_grant(runner.public, operator="lab", key=root)
    code = b'print(\'[{"name": "rmsnorm", "unit": "us", "samples": [%d]}]\' % BLOCK)'
    leaderboard.add(submit(code=code, config={"BLOCK": 7}).path, submission=True)
    harness = (
        "import json, os, runpy; "
        "runpy.run_path(os.environ['KSTORE_SOURCE'], json.loads(os.environ['KSTORE_CONFIG']))"
    )
    done = leaderboard.rerun("mine", key=runner, command=[sys.executable, "-c", harness])
    assert (done.run.value, done.run.group) == (7000, done.claim.group)
    leader = leaderboard.rank("rmsnorm-eager")[0]
    assert (leader.name, leader.measured, leader.evidence) == ("mine", 7000, "verified")
    rival = leaderboard.record("rival", 8, "us", like="mine", testbed="NVIDIA H100")
    assert (rival.group, rival.rank) == (leader.group, 2)


def test_a_plain_add_of_a_submission_names_the_flag(leaderboard, submit):
    with pytest.raises(kstore.InputError, match="add --submission"):
        leaderboard.add(submit().path)
