"""Serving runs that share one group if they have the same metrics."""

from kstore import manifest_digest
from tests.support import manifests as make

_ABSENT = "sha256:" + "0" * 64


def serving_workload(*limits):
    """Each limit is a `metric:statistic`, an operator, a value and a unit."""
    fields = ("metric", "statistic", "operator", "value", "unit")
    slo = [dict(zip(fields, (*name.split(":"), *rest), strict=True)) for name, *rest in limits]
    return make.manifest(
        "ServingWorkload", "chat", streaming=True, loadGeneration="open_loop", slo=slo
    )


def serving_run(name, metrics, workload=None, status="valid"):
    """`metrics` has a value and a unit for each `metric:statistic`."""
    fields = ("metric", "statistic", "value", "unit")
    return make.manifest(
        "ServingRun",
        name,
        modelDigest=_ABSENT,
        configurationDigest=_ABSENT,
        workloadDigest=manifest_digest(workload) if workload else _ABSENT,
        topology={"acceleratorModel": "H100", "acceleratorsPerNode": 8, "nodeCount": 1},
        harness={"name": "h", "version": "1"},
        qualityPolicy="exact",
        status=status,
        observedAt="2026-01-01T00:00:00Z",
        caveats=[name],
        measurements=[
            dict(zip(fields, (*metric.split(":"), *quantity), strict=True))
            for metric, quantity in metrics.items()
        ],
    )
