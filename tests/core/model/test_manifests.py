from hashlib import sha256

import pytest
import rfc8785

import kstore
from kstore import manifest_digest
from tests.support import manifests as make


def test_the_digest_covers_all_but_the_metadata():
    plain = make.run()
    identity = {name: plain[name] for name in ("apiVersion", "kind", "spec")}
    tricky = make.with_metadata(plain, title=',"spec":{', labels={"spec": "x", "metadata": "y"})
    expected = "sha256:" + sha256(rfc8785.dumps(identity)).hexdigest()
    assert manifest_digest(plain) == manifest_digest(tricky) == expected


@pytest.mark.parametrize("spelling", [8000.0, "8000ns", "8 us", "8 µs", "0.008 ms", "0.000008s"])
def test_a_duration_is_hashed_as_whole_nanoseconds(spelling):
    assert manifest_digest(make.run(nanoseconds=spelling)) == manifest_digest(
        make.run(nanoseconds=8000)
    )


def test_a_set_is_sorted_and_freed_of_repeats():
    tidy, untidy = make.implementation(), make.implementation()
    tidy["spec"]["support"]["productsTested"] = ["a", "\U0001f600", "\ufb33"]
    untidy["spec"]["support"]["productsTested"] = ["\ufb33", "a", "\U0001f600", "a"]
    assert manifest_digest(untidy) == manifest_digest(tidy)
    with kstore.Store.memory() as store:
        assert store.show(store.add(untidy).digests[0]).manifest == tidy
    assert len(untidy["spec"]["support"]["productsTested"]) == 4, "the caller's value was changed"


def _operation_with(**fields):
    return make.manifest("OperationSpec", "op", **{**make.operation()["spec"], **fields})


@pytest.mark.parametrize(
    ("manifest", "path", "cause"),
    [
        (make.run(nanoseconds="0.5 ns"), "spec.timing.latencyNs.median", "whole number"),
        (make.run(nanoseconds=-1), "spec.timing.latencyNs.median", "expected"),
        (make.run(observedAt="2026-02-30T00:00:00Z"), "spec.observedAt", "not a real time"),
        (make.run(observedAt="2026-01-01T00:00:00+01:00"), "spec.observedAt", "expected"),
        (make.run(status="pased"), "spec.status", "did you mean 'passed'"),
        (make.run(timming={}), "spec.timming", "did you mean 'timing'"),
        (make.run(evidence=None), "spec.evidence", "null is not allowed"),
        (make.run(workloadDigest="sha256:abc"), "spec.workloadDigest", "expected"),
        (make.run("ends-in-a-newline\n"), "metadata.name", "expected"),
        (
            make.run(timing={"primaryStatistic": "p95", "latencyNs": {"p95": 1}}),
            "spec.timing.latencyNs",
            "median",
        ),
        ({**make.run(), "kind": "BenchmarkRuns"}, "kind", "did you mean 'BenchmarkRun'"),
        ({**make.run(), "apiVersion": "kstore/v1"}, "apiVersion", "expected kernelindex"),
        (
            _operation_with(axes={"n": {"role": "constant", "type": "integer"}}),
            "spec.axes.n.value",
            "required",
        ),
        (
            _operation_with(axes={"n": {"role": "derived", "type": "integer"}}),
            "spec.axes.n.expression",
            "required",
        ),
        (_operation_with(inputs=[{"name": "x"}]), "spec.inputs[0]", "tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_by_its_field(manifest, path, cause):
    (problem,) = kstore.Store.validate(manifest).errors
    assert problem.path == path
    assert cause in problem.message


def test_a_manifest_over_one_mebibyte_is_refused():
    measurement = {"metric": "m", "unit": "ns", "statistic": "mean", "value": 1}
    with pytest.raises(kstore.InvalidInputError, match="limit is 1 MiB"):
        manifest_digest(make.run(measurements=[measurement] * 20_000))


@pytest.mark.parametrize(
    ("duration", "nanoseconds"),
    [
        ("0.006912000104784966 ms", 6912),
        ("0.0069119999 ms", 6912),
        ("6.9125e-06 s", 6913),
        ("1e+3 ms", 10**9),
        ("0.0 s", 0),
    ],
)
def test_a_float_time_becomes_the_nearest_nanosecond(duration, nanoseconds):
    as_float, whole = (make.run(nanoseconds=time) for time in (duration, nanoseconds))
    assert manifest_digest(as_float) == manifest_digest(whole)
