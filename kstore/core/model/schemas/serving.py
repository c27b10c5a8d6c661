"""Defines the specs of KernelIndex's serving kinds."""

from kstore.core.model.schemas.fields import (
    BOOL,
    COMMIT,
    COUNT,
    DIGEST,
    INSTANT,
    MEASUREMENT,
    NUMBER,
    POSITIVE,
    SLUG,
    TOKEN,
    URL,
    either,
    list_of,
    map_of,
    one_of,
    record,
    text,
)

RUN_STATUSES = ("valid", "invalid", "incomplete_evidence")

_MODEL = record(
    {
        "model": text(200),
        "repository?": record(
            {
                "host": one_of("huggingface", "github", "other"),
                "id": text(200),
                "revision?": text(100),
            }
        ),
        "tokenizer?": record({"name?": text(200), "revision?": text(100), "digest?": DIGEST}),
        "architecture?": text(100),
        "parameterCount?": COUNT,
        "contextLength?": COUNT,
        "modality?": TOKEN,
        "license?": text(200),
    }
)

_CONFIGURATION = record(
    {
        "stackDigest": DIGEST,
        "dtype?": TOKEN,
        "quantization?": TOKEN,
        "parallelism?": record(
            {
                "tensor?": COUNT,
                "pipeline?": COUNT,
                "data?": COUNT,
                "expert?": COUNT,
                "context?": COUNT,
            }
        ),
        "attentionBackend?": TOKEN,
        "kvCache?": record({"dtype?": TOKEN, "capacityTokens?": COUNT}),
        "limits?": record(
            {"maxSequenceLength?": COUNT, "maxBatchSize?": COUNT, "maxNumTokens?": COUNT}
        ),
        "speculative?": record({"method": TOKEN, "draftModel?": text(200)}),
        "options?": map_of(TOKEN, text(500)),
    }
)

_RUN = record(
    {
        "modelDigest": DIGEST,
        "configurationDigest": DIGEST,
        "workloadDigest": DIGEST,
        "topology": record(
            {
                "acceleratorVendor?": TOKEN,
                "acceleratorModel": text(200),
                "acceleratorsPerNode": COUNT,
                "nodeCount": COUNT,
                "interconnect?": text(200),
            }
        ),
        "harness": record({"name": TOKEN, "version": text(100)}),
        "placement?": TOKEN,
        "qualityPolicy": TOKEN,
        "status": one_of(*RUN_STATUSES),
        "measurements": list_of(MEASUREMENT, 1, 64),
        "sourceNative?": record(
            {
                "source": SLUG,
                "benchmark": text(200),
                "scenario": TOKEN,
                "division": TOKEN,
                "category": TOKEN,
                "externalId": text(500),
                "metrics?": map_of(
                    TOKEN, either("a number or up to 500 characters", NUMBER, text(500))
                ),
            }
        ),
        "caveats?": list_of(text(500), at_most=16),
        "observedAt": INSTANT,
    }
)

_STACK = record(
    {
        "project": record({"name": text(200), "repository?": URL}),
        "revision": record({"version?": text(120), "commit?": COMMIT, "containerDigest?": DIGEST}),
        "backends?": list_of(TOKEN, at_most=8),
        "apiProtocol?": TOKEN,
        "license?": text(200),
    }
)

_TOKENS = record(
    {"distribution": TOKEN, "mean?": POSITIVE, "maximum?": COUNT, "artifactDigest?": DIGEST}
)

_OBJECTIVE = record(
    {
        "metric": TOKEN,
        "statistic": TOKEN,
        "operator": one_of("<=", "<"),
        "value": POSITIVE,
        "unit": TOKEN,
    }
)

_WORKLOAD = record(
    {
        "dataset?": record({"name": text(200), "digest?": DIGEST}),
        "tokens?": record({"prompt?": _TOKENS, "output?": _TOKENS}),
        "streaming": BOOL,
        "loadGeneration": one_of("open_loop", "closed_loop", "offline"),
        "arrival?": TOKEN,
        "requestRatePerSecond?": POSITIVE,
        "slo?": list_of(_OBJECTIVE, at_most=8),
        "sampling?": record({"temperature?": NUMBER, "seeded?": BOOL}),
        "durationSeconds?": COUNT,
        "requestCount?": COUNT,
    }
)

SPECS = {
    "ModelRevision": _MODEL,
    "ServingConfiguration": _CONFIGURATION,
    "ServingRun": _RUN,
    "ServingStackRevision": _STACK,
    "ServingWorkload": _WORKLOAD,
}
