"""Reads the results of vLLM's `bench serve` and SGLang's `bench_serving` as serving runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from attrs import field, frozen

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format, lazy_pattern
from kstore.bench.formats.home import Home
from kstore.bench.formats.machines import UNKNOWN, environment_spec
from kstore.bench.formats.manifests import metadata, present
from kstore.bench.formats.nodes import Node, moment_of
from kstore.bench.formats.options import ImportOptions
from kstore.bench.formats.results import CRASHED, PASSED, Finding, Machine, Origin, Result
from kstore.core.model.conversions import token_of
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import Json, JsonObject
from kstore.core.model.kinds import manifest_of
from kstore.core.model.manifest import manifest_digest
from kstore.core.model.times import parse_moment, spell_instant

_SGLANG_ONLY = "total_output_tokens_retokenized"
_RATES = {
    "output_throughput": ("output_token_throughput_tps", "tokens_s"),
    "total_token_throughput": ("total_token_throughput_tps", "tokens_s"),
    "total_throughput": ("total_token_throughput_tps", "tokens_s"),
    "input_throughput": ("input_token_throughput_tps", "tokens_s"),
    "request_throughput": ("request_throughput_rps", "req_s"),
    "request_goodput": ("request_goodput_rps", "req_s"),
    "request_goodput:": ("request_goodput_rps", "req_s"),
}
_LATENCY = lazy_pattern(r"(mean|median|p[0-9.]{1,8})_(ttft|tpot|itl|e2el|e2e_latency)_ms")
_DATE = lazy_pattern(r"([0-9]{4})([0-9]{2})([0-9]{2})-([0-9]{2})([0-9]{2})([0-9]{2})")
_PARALLELISM = {"tp_size": "tensor", "pp_size": "pipeline", "dp_size": "data", "ep_size": "expert"}
_NAMED_SETTINGS = {
    "dtype": "dtype",
    "quantization": "quantization",
    "attention_backend": "attentionBackend",
}
# Only these of the server's arguments are read. Others are secret, or differ with every start.
_SERVER_OPTIONS = (
    *("kv_cache_dtype", "context_length", "max_running_requests", "chunked_prefill_size"),
    *("mem_fraction_static", "schedule_policy", "page_size", "speculative_algorithm"),
    *("disable_radix_cache", "disable_cuda_graph", "enable_torch_compile", "enable_dp_attention"),
)
_SECRET_KEY = lazy_pattern(r"(?i)api[-_]?key|password|secret|(?:hf|access|auth)[-_]token$")
_REMOVED = "(removed)"

# vLLM writes the pairs of `--metadata` as text among these keys of its own.
_VLLM_TEXTS = (
    *("date", "endpoint_type", "backend", "label", "model_id", "tokenizer_id", "dataset_name"),
    *("request_rate", "burstiness", "ramp_up_strategy"),
)
# Metadata like this is private, or differs with every run, and so names no configuration.
_NO_SETTING = lazy_pattern(
    r"(?i)^[^=]*(?:key|secret|password|credential|token(?![si])|host|user(?!s)|url|timestamp"
    r"|(?<![a-z])(?:node|ip|id|date|time|auth|args|cmd|command)(?![a-z]))[^=]*="
    r"|[=\s][/~]|://|[\\@]"
)


_HARDWARE = re.compile(r"(?:([1-9][0-9]{0,5}) ?[x×] ?)?([1-9][0-9]{0,5}) ?[x×] ?(\S.*)")
_NEEDED = {
    "hardware": "the accelerators (--hardware '8x NVIDIA H100')",
    "model": "the model (--model NAME)",
    "project": "the server (--project vllm, and its version with --revision)",
}


@frozen
class _ServingResult(Result):
    """One run of a serving benchmark. Its value is the throughput of output tokens."""

    model: str | None = None
    stack: str | None = None
    stack_version: str | None = None
    label: str | None = None
    configuration: JsonObject = field(factory=dict)
    workload: JsonObject = field(factory=dict)
    measurements: Sequence[JsonObject] = ()

    def whole_run(self, options: ImportOptions, labels: Mapping[str, str]) -> list[JsonObject]:
        return _manifests(self, options, labels)


def _is_vllm(file: ResultFile) -> bool:
    return any(r.has("model_id", "completed", "request_throughput") for r in file.records[:1])


def _is_sglang(file: ResultFile) -> bool:
    return any(record.has(_SGLANG_ONLY, "completed") for record in file.records[:1])


def _read(file: ResultFile) -> Iterator[Finding]:
    return map(_result, file.records)


def _without_secrets(file: ResultFile) -> bytes:
    """Gives the file to keep. SGLang copies the server's arguments into it, with the API key."""
    import json

    records = [record.value for record in file.records]
    secrets = sorted(set(_secrets(records)), key=len, reverse=True)
    if not secrets:
        return file.data
    # A key can recur in other text, such as the command that started the server.
    pattern = re.compile("|".join(rf"(?<![^\W_]){re.escape(s)}(?![^\W_])" for s in secrets))
    return "".join(f"{json.dumps(_redacted(record, pattern))}\n" for record in records).encode()


def _secrets(value: Json, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _secrets(member, is_secret or bool(_SECRET_KEY.search(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, is_secret)
    elif is_secret and value:
        yield str(value)


def _redacted(value: Json, secrets: re.Pattern[str]) -> Json:
    if isinstance(value, dict):
        return {
            key: _REMOVED if member and _SECRET_KEY.search(key) else _redacted(member, secrets)
            for key, member in value.items()
        }
    if isinstance(value, list):
        return [_redacted(item, secrets) for item in value]
    return secrets.sub(_REMOVED, value) if isinstance(value, str) else value


def _result(record: Node) -> Finding:
    server = record["server_info"]
    model = (record["model_id"] or server["model_path"]).optional_text()
    tool = "sglang_bench_serving" if record.has(_SGLANG_ONLY) else "vllm_bench_serve"
    date = _DATE.fullmatch(record["date"].optional_text() or "")
    observed_at = moment_of("{}-{}-{}T{}:{}:{}Z".format(*date.groups())) if date else None
    # An embedding model puts out no tokens.
    has_output = record.has("output_throughput")
    completed = record["completed"].integer()
    # A data set can have fewer prompts than were asked for, so `num_prompts` is the last resort.
    counted = completed + (record["failed"].count() or 0) if record.has("failed") else 0
    asked = counted or len(list(record["errors"])) or record["num_prompts"].count() or completed
    fault = _fault(record, completed, max(asked - completed, 0))
    workload = _workload(record, asked, completed)
    load = {"load": workload["arrival"], "rate": workload.get("requestRatePerSecond")}
    label = _label(record)
    backend = record["backend"].optional_text() or ""
    return _ServingResult(
        model or "serving",
        Origin(tool, observed_at=observed_at),
        record["output_throughput" if has_output else "request_throughput"].number(),
        "tokens/s" if has_output else "req/s",
        parameters={key: value for key, value in (load | {"variant": label}).items() if value},
        status=CRASHED if fault else PASSED,
        message=fault,
        model=model,
        # `openai` names a protocol, which any server may speak.
        stack=None if backend.startswith("openai") else backend.partition("-")[0] or None,
        stack_version=server["version"].optional_text(),
        label=label,
        configuration=_configuration(server),
        workload=workload,
        measurements=list(_measurements(record)),
    )


def _fault(record: Node, completed: int, failed: int) -> str | None:
    if failed or not completed:
        return f"{completed} requests completed, and {failed} failed"
    # SGLang counts the tokens that it asked for, even of an answer that was empty.
    received = record[_SGLANG_ONLY if record.has(_SGLANG_ONLY) else "total_output_tokens"]
    if record.has("output_throughput") and received.value == 0:
        return "the server answered with no text"
    return "no first token was timed" if record["mean_ttft_ms"].value == 0 else None


def _label(record: Node) -> str | None:
    pairs = sorted(
        f"{key}={node.value}"
        for key, node in (() if record.has(_SGLANG_ONLY) else record.members())
        if isinstance(node.value, str) and key not in (*_VLLM_TEXTS, "tag", *_RATES)
    )
    settings = (pair for pair in pairs if not _NO_SETTING.search(pair))
    label = (record["label"] or record["tag"]).optional_text()
    return abridge(" ".join(filter(None, (label, *settings))), 500) or None


def _measurements(record: Node) -> Iterator[JsonObject]:
    for key, node in record.members():
        if latency := _LATENCY.fullmatch(key):
            metric = "e2e_latency" if latency[2] == "e2el" else latency[2]
            named = {"metric": f"{metric}_ms", "unit": "ms", "statistic": token_of(latency[1])}
        elif key in _RATES:
            named = {"metric": _RATES[key][0], "unit": _RATES[key][1], "statistic": "reported"}
        else:
            continue
        if (value := node.optional_number()) is not None:
            yield {**named, "value": value}


def _workload(record: Node, asked: int, completed: int) -> JsonObject:
    is_replay = record["request_rate"].value == "trace"
    rate = None if is_replay else record["request_rate"].optional_number()
    limit = record["max_concurrency"].count()
    burstiness = record["burstiness"].optional_text() if rate else None
    arrival = ["trace" if is_replay else "poisson" if rate else "all at once"]
    if burstiness and record["burstiness"].number() != 1:
        arrival = [f"gamma {record['burstiness'].number():g}"]
    if record["ramp_up_strategy"]:
        ramp = (record[f"ramp_up_{part}"].value for part in ("strategy", "start_rps", "end_rps"))
        arrival = ["{} ramp {} to {}".format(*ramp)]
    is_open = bool(rate or is_replay or record["ramp_up_strategy"])
    workload: JsonObject = {
        "streaming": True,
        "loadGeneration": "open_loop" if is_open else "closed_loop" if limit else "offline",
        # The schema has no field for the limit, and runs under different limits must not compete.
        "arrival": token_of(" ".join([*arrival, f"at most {limit}" if limit else ""])),
    }
    totals = {"prompt": record["total_input_tokens"], "output": record["total_output_tokens"]}
    tokens = {
        side: {"distribution": "measured", "mean": _mean_length(side, total.integer(), completed)}
        for side, total in totals.items()
        if total and completed
    }
    dataset = record["dataset_name"].optional_text()
    stated = {
        "tokens": tokens,
        "requestRatePerSecond": rate,
        "requestCount": asked,
        "dataset": dataset and {"name": dataset},
    }
    return workload | {key: value for key, value in stated.items() if value}


def _mean_length(side: str, total: int, requests: int) -> float:
    """Rounds the length of answers that end by themselves, since it differs between equal runs."""
    is_exact = side == "prompt" or total % requests == 0
    return total / requests if is_exact else float(f"{total / requests:.2g}")


def _configuration(server: Node) -> JsonObject:
    parallelism = {ours: server[key].count() for key, ours in _PARALLELISM.items() if server[key]}
    options = {key: server[key].optional_text() for key in _SERVER_OPTIONS if server[key]}
    named = {
        ours: token_of(server[key].text()) for key, ours in _NAMED_SETTINGS.items() if server[key]
    }
    return named | {k: v for k, v in {"parallelism": parallelism, "options": options}.items() if v}


def _manifests(
    result: _ServingResult, options: ImportOptions, labels: Mapping[str, str]
) -> list[JsonObject]:
    """Gives the run, its configuration, and then its other parts."""
    stated = {
        "hardware": options.hardware or "",
        "model": options.model or Home().hidden(result.model) or "",
        "project": options.project or result.stack or "",
    }
    if missing := [_NEEDED[name] for name, value in stated.items() if not value]:
        raise InputError(
            f"to be imported, a serving run needs what its file does not say: {'; '.join(missing)}"
            ". `kstore rank` then compares serving runs, which `kstore compare` does not"
        )
    version = options.revision or result.stack_version
    variant = options.variant or result.label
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
    dataset = options.dataset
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
    given = options.observed_at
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


FORMATS = (
    Format("sglang", _is_sglang, _read, kept=_without_secrets),
    Format("vllm", _is_vllm, _read, kept=_without_secrets),
)
