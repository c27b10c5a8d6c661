"""Says which group a run belongs to, and names that group.

A run alone gives its group's basis and pending id. The comparison key, which equals KernelIndex's,
also needs the workload, and the group's ref is made of whichever of the two is known.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from kstore.core.model.candidates import measure_asked_for
from kstore.core.model.digests import DIGEST_PREFIX, digest_of, hash_json
from kstore.core.model.json_values import JsonObject, parse_json
from kstore.core.model.times import microseconds

KERNELBENCH = "kernelbench"
NO_METRIC = "none"
INTERVAL_ENDS = ("ci95_low", "ci95_high")
PASSING_STATUSES = ("passed", "valid")
GROUP_REFS = "groups/"
PENDING_REFS = "groups/pending/"


class GroupBasis(NamedTuple):
    """All that decides a run's group. The run alone supplies it."""

    workload: str
    measure: str
    """The metric key, or a serving run's metric set key."""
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
        """The metric and the statistic of the primary measurement."""
        if self.measure == NO_METRIC:
            return None, None
        parts = self.measure.split(",")[0].split("·") if self.model else self.measure.split(":")
        return parts[0], parts[1]


class Quantity(NamedTuple):
    """A measured value and its unit, as the manifest spells it."""

    value: float
    unit: str


class RunFacts(NamedTuple):
    """What ranking and the index take from a run's manifest."""

    basis: GroupBasis
    contender: str
    """The digest of what was measured: the implementation, or the serving configuration."""
    status: str
    observed_at: str
    observed: int
    """The same moment, in microseconds since 1970."""
    value: float | None
    unit: str | None
    low: float | None
    high: float | None
    source_native: bool
    has_raw_evidence: bool


class WorkloadFacts(NamedTuple):
    """All that a group takes from its workload."""

    operation: str | None
    correctness: str | None
    better: str | None
    name: str | None


def run_facts(manifest: JsonObject) -> RunFacts:
    """Reads a run's group, contender and primary measurement from its manifest."""
    spec = manifest["spec"]
    return _serving_facts(spec) if manifest["kind"] == "ServingRun" else _benchmark_facts(spec)


def _benchmark_facts(spec: JsonObject) -> RunFacts:
    timing, evidence = spec.get("timing"), spec.get("evidence", ())
    has_raw_evidence = "rawSamples" in evidence or "logs" in evidence
    measure, value, unit, low, high = NO_METRIC, None, None, None, None
    is_native = "sourceNative" in spec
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
        low, high = _stated_interval(spec["measurements"])
    elif asked := measure_asked_for(spec):
        measure, unit, is_native = asked, asked.rpartition(":")[2], False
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
        is_native,
        has_raw_evidence,
    )


def _stated_interval(measurements: list[JsonObject]) -> list[float] | tuple[None, None]:
    """Finds the ends of the first measurement's 95% interval among the others."""
    primary = measurements[0]
    ends = {
        other["statistic"]: float(other["value"])
        for other in measurements[1:]
        if other["statistic"] in INTERVAL_ENDS
        and (other["metric"], other["unit"]) == (primary["metric"], primary["unit"])
    }
    return sorted(ends.values()) if len(ends) == len(INTERVAL_ENDS) else (None, None)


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
        measure=",".join(sorted({_metric_name(found) for found in spec["measurements"]})),
        model=spec["modelDigest"],
        quality_policy=spec["qualityPolicy"],
        harness=f"{harness['name']}/{harness['version']}/{spec.get('placement', 'unspecified')}",
        topology="/".join(topology_key),
    )
    primary = min(spec["measurements"], key=_metric_name)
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


def serving_metrics(spec: JsonObject) -> dict[str, Quantity]:
    """Returns a serving run's measurements by `metric:statistic`, in sorted order."""
    found: dict[str, Quantity] = {}
    for measured in sorted(spec["measurements"], key=_metric_name):
        name = f"{measured['metric']}:{measured['statistic']}"
        found.setdefault(name, Quantity(measured["value"], measured["unit"]))
    return found


def _metric_name(measurement: JsonObject) -> str:
    return f"{measurement['metric']}·{measurement['statistic']}"


def names_its_source(manifest: JsonObject) -> bool:
    """Tells whether an implementation says where its code can be had."""
    spec = manifest["spec"]
    return "source" in spec or "repository" in spec.get("projectRevision", spec)


def group_id(basis: GroupBasis) -> bytes:
    """Returns a group's pending id, which names it before its workload is present."""
    return sha256("\0".join(part for part in basis if part is not None).encode()).digest()


def workload_facts(spec: JsonObject) -> WorkloadFacts:
    """Reads what a group takes from the spec of its workload."""
    from orjson import dumps

    rules = dumps(spec["correctness"]) if "correctness" in spec else None
    return _shared_facts(
        spec.get("operationSpecDigest"), rules, spec.get("better"), spec.get("name")
    )


@lru_cache(256)
def _shared_facts(
    operation: str | None, rules: bytes | None, better: str | None, name: str | None
) -> WorkloadFacts:
    """Hashes each distinct rule of correctness once, since workloads mostly share theirs."""
    correctness = None if rules is None else hash_json({"correctness": parse_json(rules)})
    return WorkloadFacts(operation, correctness, better, name)


def comparison_key(basis: GroupBasis, workload: WorkloadFacts) -> str:
    """Returns KernelIndex's comparison key of a BenchmarkRun."""
    return hash_json(
        {
            "v": 1,
            "operation": workload.operation,
            "workload": basis.workload,
            "protocol": basis.protocol,
            "environment": basis.environment,
            "correctness": workload.correctness,
            "metric": basis.measure,
        }
    )


def serving_key(basis: GroupBasis, workload: JsonObject, model: JsonObject) -> str:
    """Returns KernelIndex's cohort key of a ServingRun, given two specs that it refers to."""
    streaming = "streaming" if workload["streaming"] else "non_streaming"
    return hash_json(
        {
            "modelDigest": basis.model,
            "workloadDigest": basis.workload,
            "qualityPolicy": basis.quality_policy,
            "tokenizer": model.get("tokenizer", {}).get("name"),
            "protocolKey": f"{basis.harness}/{streaming}/{workload['loadGeneration']}",
            "topologyKey": basis.topology,
            "metricSetKey": basis.measure,
        }
    )


def group_ref(key: str | None, pending_id: bytes) -> str:
    """Spells a group's ref, from its comparison key if that is known."""
    return GROUP_REFS + key if key else PENDING_REFS + pending_id.hex()


def group_target(members: Iterable[bytes]) -> str:
    """Returns what a group's ref resolves to: `H` of the sorted list of its runs' digests."""
    quoted = ",".join(f'"{DIGEST_PREFIX}{member.hex()}"' for member in sorted(members))
    return digest_of(f"[{quoted}]".encode())


def problem_of(tool: str, name: str, suite: str | None) -> tuple[str, int] | None:
    """Finds a KernelBench problem's level and number in the name of a baseline or evaluation."""
    if tool != KERNELBENCH:
        return None
    if baseline := re.match(r"(level[0-9]+)/([0-9]{1,9})_", name):
        return baseline[1], int(baseline[2])
    number, level = re.fullmatch(r"problem ([0-9]{1,9})", name), level_in(suite or "")
    return (level, int(number[1])) if number and level else None


def level_in(text: str) -> str | None:
    """Finds `level1` in `Level 1` or `run_level_1.json`, unless the text names several levels."""
    levels = set(re.findall(r"(?i)(?<![a-z])level[ _-]?([0-9])(?![0-9])", text))
    return f"level{levels.pop()}" if len(levels) == 1 else None
