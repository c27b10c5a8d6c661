"""Other tools' kinds of manifest are kept like any other, whatever their `spec` holds."""

import json
from hashlib import sha256

import pytest

import kstore
from tests.support import manifests

ODD_SPEC = {"sourceNative": 5, "timing": None, "spec": {"metadata": {}}, "tensors": [1e21, 0.5]}


def plan(name="tiles", spec=ODD_SPEC, **fields):
    metadata = {"name": name, "labels": {"team": "a"}}
    return {
        "apiVersion": "acme.dev/v1",
        "kind": "Plan",
        "metadata": metadata,
        "spec": spec,
        **fields,
    }


def test_the_digest_covers_all_but_the_metadata(store):
    spelled = '{"apiVersion":"acme.dev/v1","kind":"Plan","spec":{"\U0001f600":1e+21,"\uff01":null}}'
    added = store.add(plan(spec={"\uff01": None, "\U0001f600": 1e21}))
    assert added.digests == ["sha256:" + sha256(spelled.encode()).hexdigest()]
    assert store.cat("tiles") == spelled.encode()


def test_it_is_found_by_kind_name_and_label_and_is_no_run(store, cli):
    assert store.query("kind:TuningRun") == []
    store.add(plan(), plan("alias"), plan("other", kind="Infinity"))
    assert [row.name for row in store.query("kind:Plan", "label:team=a")] == ["tiles"]
    assert store.query("kind:Plan", "label:team=b") == store.query() == []
    assert store.show("Plan/tiles").variants == (plan("alias")["metadata"],)
    assert store.status().kinds == {"Plan": 1, "Infinity": 1}
    assert "Plan" in cli("show", "tiles").stdout
    assert json.loads(cli("export", "kind:Infinity").stdout) == plan("other", kind="Infinity")
    with pytest.raises(kstore.InputError, match="did you mean 'BenchmarkRun'"):
        store.query("kind:BenchmarkRn")


def test_it_is_signed_sealed_synced_and_verified(store, tmp_path):
    root, runner = kstore.PrivateKey.generate(), kstore.PrivateKey.generate()
    store.add(plan())
    store.trust_root(root)
    store.trust_grant(runner, operator="lab", key=root)
    store.sign("tiles", key=runner)
    store.seal(root)
    store.push(tmp_path / "m")
    assert store.verify_remote(tmp_path / "m").ok
    with kstore.Store.clone(tmp_path / "m", tmp_path / "copy", trust=root, sealed=True) as copy:
        assert copy.show("tiles").manifest == plan()
        assert [row.trusted for row in copy.show("tiles").statements] == [True]
        assert copy.verify().ok


def test_a_bundle_follows_the_digests_in_its_spec(store, tmp_path):
    winner = manifests.run("winner", 1)
    (log,) = store.add_blob(b"log").digests
    inner = plan("inner", {"best": [{"run": kstore.manifest_digest(winner)}]}, kind="Step")
    store.add(manifests.setup(), winner, manifests.run("loser", 2), inner)
    store.add(plan(spec={"steps": [kstore.manifest_digest(inner)], "sizes": {log: 3}}))
    store.bundle(tmp_path / "b", ["kind:Plan"])
    with kstore.Store.clone(tmp_path / "b", tmp_path / "copy") as copy:
        assert [(row.name, row.rank) for row in copy.query()] == [("winner", 1)]
        assert copy.cat(log) == b"log"


def test_a_run_that_takes_it_for_its_workload_does_not_rank(store):
    (digest,) = store.add(plan()).digests
    run = manifests.run("confused", 1)
    run["spec"]["workloadDigest"] = digest
    store.add(manifests.setup(), run)
    assert store.show("confused").rank is None


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "BenchmarkRun"},
        {"kind": "Benchmarkrun"},
        {"kind": "Statement"},
        {"kind": "a plan"},
        {"kind": "Plan\n"},
        {"apiVersion": "kernelindex.dev/v1alpha1"},
        {"apiVersion": "kstore/v1"},
        {"apiVersion": "v1"},
        {"spec": []},
        {"metadata": {"name": "tiles", "spec": {}}},
    ],
)
def test_a_slip_in_one_of_kstores_own_kinds_or_a_malformed_one_is_refused(store, fields):
    with pytest.raises(kstore.InvalidInputError):
        store.add({**plan(), **fields})
