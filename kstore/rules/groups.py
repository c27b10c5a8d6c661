"""Names a group: by its comparison key, by its id while that is unknown, and by its ref."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from kstore.model.digests import DIGEST_PREFIX, digest_of, hash_json
from kstore.model.json_values import JsonObject, parse_json
from kstore.rules.runs import GroupBasis

GROUP_REFS = "groups/"
PENDING_REFS = "groups/pending/"


def group_id(basis: GroupBasis) -> bytes:
    """Names a group from its runs alone."""
    return sha256("\0".join(part for part in basis if part is not None).encode()).digest()


class WorkloadFacts(NamedTuple):
    """This is all that a group takes from its workload."""

    operation: str | None
    correctness: str | None
    better: str | None
    name: str | None


def workload_facts(spec: JsonObject) -> WorkloadFacts:
    from orjson import dumps

    rules = dumps(spec["correctness"]) if "correctness" in spec else None
    return _shared_facts(
        spec.get("operationSpecDigest"), rules, spec.get("better"), spec.get("name")
    )


@lru_cache(256)
def _shared_facts(
    operation: str | None, rules: bytes | None, better: str | None, name: str | None
) -> WorkloadFacts:
    """An operation's workloads mostly have the same facts."""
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
    return GROUP_REFS + key if key else PENDING_REFS + pending_id.hex()


def group_target(members: Iterable[bytes]) -> str:
    """Returns what a group's ref resolves to: `H` of the sorted list of its runs' digests."""
    quoted = ",".join(f'"{DIGEST_PREFIX}{member.hex()}"' for member in sorted(members))
    return digest_of(f"[{quoted}]".encode())
