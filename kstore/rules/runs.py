"""Reads what a run's manifest says about its group and its primary measurement."""

from typing import NamedTuple

from kstore.model.instants import microseconds
from kstore.model.json_values import JsonObject

NO_METRIC = "none"
PASSING_STATUSES = ("passed", "valid")


class GroupBasis(NamedTuple):
    """A basis is all that decides a run's group, and the run alone supplies it."""

    workload: str
    measure: str
    """This is the metric key, or a serving run's metric set key."""
    protocol: str | None = None
    environment: str | None = None
    model: str | None = None
    quality_policy: str | None = None
    harness: str | None = None
    topology: str | None = None

    @property
    def run_kind(self) -> str:
        return "ServingRun" if self.model else "BenchmarkRun"

    @property
    def ranked_on(self) -> tuple[str, str] | tuple[None, None]:
        """This is the metric and the statistic of the primary measurement."""
        if self.measure == NO_METRIC:
            return None, None
        parts = self.measure.split(",")[0].split("·") if self.model else self.measure.split(":")
        return parts[0], parts[1]


class Quantity(NamedTuple):
    value: float
    unit: str


class RunFacts(NamedTuple):
    basis: GroupBasis
    contender: str
    """This is the digest of what was measured: the implementation, or the serving configuration."""
    status: str
    observed_at: str
    observed: int
    value: float | None
    unit: str | None
    low: float | None
    high: float | None
    source_native: bool
    has_raw_evidence: bool


def run_facts(manifest: JsonObject) -> RunFacts:
    spec = manifest["spec"]
    return _serving_facts(spec) if manifest["kind"] == "ServingRun" else _benchmark_facts(spec)


def _benchmark_facts(spec: JsonObject) -> RunFacts:
    timing, evidence = spec.get("timing"), spec.get("evidence", ())
    has_raw_evidence = "rawSamples" in evidence or "logs" in evidence
    measure, value, unit, low, high = NO_METRIC, None, None, None, None
    if timing is not None:
        statistic, latency = timing["primaryStatistic"], timing["latencyNs"]
        first, second = ("mean", "median") if statistic == "mean" else ("median", "mean")
        value, unit = latency[first if first in latency else second], "ns"
        measure = f"latency:{statistic}:ns"
        if "confidence95" in latency:
            low, high = sorted(latency["confidence95"])
        has_raw_evidence = has_raw_evidence or "rawSamples" in timing
    elif spec.get("measurements"):
        primary = spec["measurements"][0]
        value, unit = float(primary["value"]), primary["unit"]
        measure = f"{primary['metric']}:{primary['statistic']}:{unit}"
    return RunFacts(
        GroupBasis(
            spec["workloadDigest"], measure, spec["protocolDigest"], spec["environmentDigest"]
        ),
        spec["implementationDigest"],
        spec["status"],
        spec["observedAt"],
        microseconds(spec["observedAt"]),
        value,
        unit,
        low,
        high,
        "sourceNative" in spec,
        has_raw_evidence,
    )


def _serving_facts(spec: JsonObject) -> RunFacts:
    harness, topology = spec["harness"], spec["topology"]
    topology_key = (
        topology.get("acceleratorVendor", "unknown"),
        topology["acceleratorModel"],
        f"{int(topology['acceleratorsPerNode'])}x{int(topology['nodeCount'])}",
        topology.get("interconnect", "unspecified"),
    )
    basis = GroupBasis(
        workload=spec["workloadDigest"],
        measure=",".join(sorted({metric_name(found) for found in spec["measurements"]})),
        model=spec["modelDigest"],
        quality_policy=spec["qualityPolicy"],
        harness=f"{harness['name']}/{harness['version']}/{spec.get('placement', 'unspecified')}",
        topology="/".join(topology_key),
    )
    primary = min(spec["measurements"], key=metric_name)
    return RunFacts(
        basis,
        spec["configurationDigest"],
        spec["status"],
        spec["observedAt"],
        microseconds(spec["observedAt"]),
        float(primary["value"]),
        primary["unit"],
        None,
        None,
        "sourceNative" in spec,
        False,
    )


def metric_name(measurement: JsonObject) -> str:
    return f"{measurement['metric']}·{measurement['statistic']}"


def serving_metrics(spec: JsonObject) -> dict[str, Quantity]:
    """Returns a serving run's measurements by `metric:statistic`, in sorted order."""
    found: dict[str, Quantity] = {}
    for measured in sorted(spec["measurements"], key=metric_name):
        name = f"{measured['metric']}:{measured['statistic']}"
        found.setdefault(name, Quantity(measured["value"], measured["unit"]))
    return found


def names_its_source(manifest: JsonObject) -> bool:
    """Tells whether an implementation says where its code can be had."""
    spec = manifest["spec"]
    if manifest["kind"] == "ImplementationRevision":
        return "source" in spec or "repository" in spec["projectRevision"]
    return manifest["kind"] == "SourceRevision" and "repository" in spec
