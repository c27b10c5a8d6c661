"""Defines the specs of KernelIndex's kernel kinds."""

from kstore.core.model.schemas.fields import (
    ARTIFACT,
    BOOL,
    COMMIT,
    COUNT,
    DIGEST,
    DURATION,
    INSTANT,
    INT,
    MEASUREMENT,
    NAME,
    NATURAL,
    NON_NEGATIVE,
    NUMBER,
    POSITIVE,
    RATIO,
    SLUG,
    TOKEN,
    URL,
    at_least_one_of,
    either,
    exactly_one_of,
    list_of,
    map_of,
    matching,
    needs_when,
    one_of,
    record,
    text,
)

RUN_STATUSES = (
    "passed",
    "incorrect_shape",
    "incorrect_dtype",
    "incorrect_numerical",
    "compile_error",
    "runtime_error",
    "timeout",
    "resource_exceeded",
    "invalid_reference",
    "policy_violation",
    "suspected_reward_hack",
    "incomplete_evidence",
    "revoked",
)

_DEVICE_POLICY = {"clocksLocked?": BOOL, "powerLimitWatts?": POSITIVE, "persistenceMode?": BOOL}

_PROTOCOL = record(
    {
        "harness": record(
            {"name": text(200), "version?": text(100), "repository?": URL, "commit?": COMMIT}
        ),
        "measurement": record(
            {
                "timer": TOKEN,
                "synchronization?": TOKEN,
                "compileIncluded?": BOOL,
                "setupIncluded?": BOOL,
                "warmupIterations?": NATURAL,
                "warmupDuration?": DURATION,
                "measuredIterations?": COUNT,
                "samples?": COUNT,
                "inputRegeneration?": TOKEN,
                "outlierPolicy?": text(500),
                "primaryStatistic": TOKEN,
            }
        ),
        "correctness?": record({"reference": text(500), "comparator": TOKEN}),
        "devicePolicy?": record(_DEVICE_POLICY),
        "comparability?": record({"family": TOKEN, "notes?": text(1000)}),
    }
)

_LATENCY = record(
    {
        "median?": DURATION,
        "mean?": DURATION,
        "p05?": DURATION,
        "p95?": DURATION,
        "minimum?": DURATION,
        "maximum?": DURATION,
        "mad?": DURATION,
        "confidence95?": list_of(DURATION, 2, 2),
    },
    at_least_one_of("median", "mean"),
)

_RUN = record(
    {
        "implementationDigest": DIGEST,
        "workloadDigest": DIGEST,
        "protocolDigest": DIGEST,
        "environmentDigest": DIGEST,
        "status": one_of(*RUN_STATUSES),
        "correctness?": record(
            {
                "comparator": TOKEN,
                "maximumAbsoluteError?": NON_NEGATIVE,
                "maximumRelativeError?": NON_NEGATIVE,
                "matchedRatio?": RATIO,
            }
        ),
        "timing?": record(
            {
                "primaryStatistic": TOKEN,
                "samples?": COUNT,
                "latencyNs": _LATENCY,
                "rawSamples?": ARTIFACT,
            }
        ),
        "measurements?": list_of(MEASUREMENT),
        "sourceNative?": record(
            {
                "source": SLUG,
                "benchmark?": text(200),
                "externalId?": text(500),
                "metrics?": map_of(TOKEN, NUMBER),
            }
        ),
        "evidence?": record(
            {
                "logs?": ARTIFACT,
                "rawSamples?": ARTIFACT,
                "harness?": record({"repository": URL, "commit": COMMIT}),
            }
        ),
        "observedAt": INSTANT,
    }
)

_ENVIRONMENT = record(
    {
        "hardware": record(
            {
                "vendor": TOKEN,
                "product": text(200),
                "architecture": TOKEN,
                "formFactor?": text(100),
                "memoryBytes?": COUNT,
                "count?": COUNT,
                "interconnect?": text(200),
            }
        ),
        "software": record(
            {
                "operatingSystem?": text(200),
                "kernel?": text(200),
                "driver?": text(100),
                "cudaToolkit?": text(100),
                "compiler?": text(200),
                "framework?": record({"name": TOKEN, "version": text(100)}),
                "libraries?": map_of(TOKEN, text(100)),
            }
        ),
        "settings?": record(
            {
                **_DEVICE_POLICY,
                "eccEnabled?": BOOL,
                "environmentVariables?": map_of(text(200), text(500)),
            }
        ),
        "imageDigest?": DIGEST,
    }
)

_BUILD_VARIANT = record(
    {
        "name": NAME,
        "install": record(
            {
                "kind": one_of("git", "pip", "package", "container", "source"),
                "repository?": URL,
                "commit?": COMMIT,
                "package?": text(200),
                "version?": text(100),
                "command?": text(1000),
            }
        ),
        "requirements?": map_of(TOKEN, text(200)),
    }
)

_IMPLEMENTATION = record(
    {
        "projectRevision": record(
            {"repository?": URL, "commit?": COMMIT, "version?": text(100), "treeDigest?": DIGEST}
        ),
        "operation": record({"specDigest": DIGEST}),
        "callable": record(
            {"language": TOKEN, "path?": text(500), "symbol?": text(200), "interface?": TOKEN}
        ),
        "support": record(
            {
                "hardwareArchitectures": list_of(TOKEN),
                "productsTested?": list_of(text(100)),
                "axes?": list_of(text(200)),
                "dtypes": list_of(TOKEN),
                "layouts?": list_of(text(50)),
            }
        ),
        "source?": record({"contentDigest": DIGEST, "fileName?": text(200), "sizeBytes?": COUNT}),
        "buildVariants?": list_of(_BUILD_VARIANT),
        "licensing": record(
            {
                "declared?": text(200),
                "concluded?": text(200),
                "evidence?": record({"path": text(500), "digest?": DIGEST}),
            }
        ),
    }
)

_AXIS = record(
    {
        "role": one_of("variable", "constant", "derived"),
        "type": one_of("integer"),
        "value?": INT,
        "minimum?": INT,
        "maximum?": INT,
        "expression?": matching(r"[a-z0-9_+\-*%/() ]+", "arithmetic over the axes", 200),
    },
    needs_when("role", "constant", "value"),
    needs_when("role", "derived", "expression"),
)

_ARGUMENT = record(
    {
        "name": TOKEN,
        "tensor?": record(
            {
                "shape": list_of(either("a size or the name of an axis", NATURAL, TOKEN), 1),
                "dtype": TOKEN,
                "layout?": one_of("row_major", "col_major", "contiguous", "strided"),
            }
        ),
        "scalar?": record({"dtype": TOKEN}),
    },
    exactly_one_of("tensor", "scalar"),
)

_OPERATION = record(
    {
        "family": SLUG,
        "axes": map_of(TOKEN, _AXIS),
        "inputs": list_of(_ARGUMENT, 1),
        "outputs": list_of(_ARGUMENT, 1),
        "semantics": record(
            {
                "expression?": text(2000),
                "mutation": one_of("none", "in_place", "destination"),
                "determinism": one_of("deterministic", "nondeterministic", "unspecified"),
            }
        ),
        "reference?": record({"language": TOKEN, "artifact?": ARTIFACT}),
    }
)

_PROJECT = record(
    {
        "name": text(200),
        "kind?": one_of("library", "individual", "vendor"),
        "repository?": URL,
        "homepage?": URL,
        "host?": record(
            {"kind": one_of("github", "huggingface", "gitlab", "other"), "id": text(200)}
        ),
        "packages?": list_of(record({"ecosystem": TOKEN, "name": text(200)})),
    }
)

_TENSOR = record(
    {
        "shape": list_of(NATURAL, 1),
        "dtype": TOKEN,
        "strides?": list_of(INT),
        "alignmentBytes?": COUNT,
        "data?": record(
            {
                "generator": TOKEN,
                "seed?": NATURAL,
                "parameters?": map_of(TOKEN, NUMBER),
                "artifact?": ARTIFACT,
            }
        ),
    }
)

_SPECIAL_VALUES = one_of("reject", "exact_match", "ignore")

_CASE = record(
    {
        "operationSpecDigest": DIGEST,
        "axes": map_of(TOKEN, INT),
        "tensors": map_of(TOKEN, _TENSOR),
        "scalars?": map_of(TOKEN, record({"dtype": TOKEN, "value": NUMBER})),
        "correctness": record(
            {
                "comparator": TOKEN,
                "maxAbsoluteError?": NON_NEGATIVE,
                "maxRelativeError?": NON_NEGATIVE,
                "requiredMatchedRatio?": RATIO,
                "nanPolicy?": _SPECIAL_VALUES,
                "infinityPolicy?": _SPECIAL_VALUES,
            }
        ),
    }
)

_SUITE = record(
    {
        "operationSpecDigest": DIGEST,
        "cases": list_of(record({"externalId": text(200), "axes": map_of(TOKEN, INT)}), 1),
        "correctness": record({"comparator": TOKEN, "description?": text(500)}),
        "aggregation": record({"metric": TOKEN, "statistic": TOKEN}),
    }
)

SPECS = {
    "BenchmarkProtocol": _PROTOCOL,
    "BenchmarkRun": _RUN,
    "ExecutionEnvironment": _ENVIRONMENT,
    "ImplementationRevision": _IMPLEMENTATION,
    "OperationSpec": _OPERATION,
    "SoftwareProject": _PROJECT,
    "WorkloadCase": _CASE,
    "WorkloadSuite": _SUITE,
}
