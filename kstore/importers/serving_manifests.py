"""Makes a ServingRun and the manifests that it names, from a serving benchmark's result."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from attrs import field, frozen

from kstore.importers.machines import UNKNOWN, environment_spec
from kstore.importers.manifests import metadata, present
from kstore.importers.options import ImportOptions
from kstore.importers.results import PASSED, Machine, Result
from kstore.model.errors import InputError, abridge
from kstore.model.instants import parse_moment, spell_instant
from kstore.model.json_values import JsonObject
from kstore.model.kinds import manifest_of
from kstore.model.manifest import manifest_digest
from kstore.system.home import Home

_HARDWARE = re.compile(r"(?:([1-9][0-9]{0,5}) ?[x×] ?)?([1-9][0-9]{0,5}) ?[x×] ?(\S.*)")
_NEEDED = {
    "hardware": "the accelerators (--hardware '8x NVIDIA H100')",
    "model": "the model (--model NAME)",
    "project": "the server (--project vllm, and its version with --revision)",
}


@frozen
class ServingResult(Result):
    """This is one run of a serving benchmark. Its value is the throughput of output tokens."""

    model: str | None = None
    stack: str | None = None
    stack_version: str | None = None
    label: str | None = None
    configuration: JsonObject = field(factory=dict)
    workload: JsonObject = field(factory=dict)
    measurements: Sequence[JsonObject] = ()

    def whole_run(self, options: ImportOptions, labels: Mapping[str, str]) -> list[JsonObject]:
        return _manifests(self, options, labels)


def _manifests(
    result: ServingResult, options: ImportOptions, labels: Mapping[str, str]
) -> list[JsonObject]:
    """Gives the run, its configuration, and then its other parts."""
    stated = {
        "hardware": options.get("hardware") or "",
        "model": options.get("model") or Home().hidden(result.model) or "",
        "project": options.get("project") or result.stack or "",
    }
    if missing := [_NEEDED[name] for name, value in stated.items() if not value]:
        raise InputError(
            f"to be imported, a serving run needs what its file does not say: {'; '.join(missing)}"
            ". `kstore rank` then compares serving runs, which `kstore compare` does not"
        )
    version = options.get("revision") or result.stack_version
    variant = options.get("variant") or result.label
    title = " ".join(filter(None, (stated["project"], version)))
    stack = manifest_of(
        "ServingStackRevision",
        metadata(title),
        {"project": {"name": stated["project"]}, "revision": present(version=version)},
    )
    title = " ".join(filter(None, (title, variant)))
    settings = result.configuration.get("options", {}) | present(variant=variant)
    configuration = manifest_of(
        "ServingConfiguration",
        metadata(title),
        {
            **result.configuration,
            **present(options=settings),
            "stackDigest": manifest_digest(stack),
        },
    )
    model = manifest_of("ModelRevision", metadata(stated["model"]), {"model": stated["model"]})
    dataset = options.get("dataset")
    load = result.workload | present(dataset=dataset and {"name": dataset})
    workload = manifest_of("ServingWorkload", metadata(_workload_title(load)), load)
    parts = {"configuration": configuration, "model": model, "workload": workload}
    spec = {
        **{f"{role}Digest": manifest_digest(part) for role, part in parts.items()},
        "topology": _topology(stated["hardware"]),
        "harness": {"name": result.origin.tool, "version": "unspecified"},
        # Neither tool checks the answers.
        "qualityPolicy": "unchecked",
        "status": "valid" if result.status == PASSED else "invalid",
        "measurements": list(result.measurements),
        "observedAt": spell_instant(_observed_at(result, options)),
        **present(caveats=[result.message] if result.message else None),
    }
    run = manifest_of("ServingRun", metadata(f"{stated['model']} · {title}", labels), spec)
    return [run, *parts.values(), stack]


def _observed_at(result: Result, options: ImportOptions) -> datetime:
    given = options.get("observed_at")
    moment = parse_moment(given) if isinstance(given, str) else given
    return moment or result.origin.observed_at or datetime.now(UTC)


def _topology(hardware: str) -> JsonObject:
    found = _HARDWARE.fullmatch(hardware.strip())
    if found is None:
        raise InputError(
            f"--hardware {abridge(hardware)!r} does not say how many accelerators there are; "
            "write '1x NVIDIA H100', or '2x8x NVIDIA H100' for two nodes of eight"
        )
    vendor = environment_spec(Machine(product=found[3]))["hardware"]["vendor"]
    return {
        **({} if vendor == UNKNOWN else {"acceleratorVendor": vendor}),
        "acceleratorModel": found[3],
        "acceleratorsPerNode": int(found[2]),
        "nodeCount": int(found[1] or 1),
    }


def _workload_title(load: JsonObject) -> str:
    lengths = "/".join(f"{side['mean']:.0f}" for side in load.get("tokens", {}).values())
    rate = load.get("requestRatePerSecond")
    words = (
        load.get("dataset", {}).get("name"),
        lengths and f"{lengths} tokens",
        rate and f"{rate:g} requests/s",
        load["arrival"].replace("_", " "),
    )
    return ", ".join(filter(None, words))
