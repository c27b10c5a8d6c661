"""Turns a value into a checked manifest with its digest.

1. The value must fit the schema of its kind.
2. It is normalised: durations become whole nanoseconds, and lists that are sets are sorted.
3. It is spelled as canonical JSON, which must be within the size limit.
4. Its digest is the sha256 of that spelling without the metadata.
"""

import re
from collections.abc import Iterable
from functools import cache
from hashlib import sha256

from kstore.core.model.canonical import canonical_bytes, canonical_each, utf16_order
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import FaultyValueError, FieldPath, abridge, suggest
from kstore.core.model.json_values import Json, JsonObject, plain_json
from kstore.core.model.kinds import API_VERSIONS, RUN_KINDS, identity_bytes
from kstore.core.model.limits import MAX_OBJECT_BYTES, MAX_SAFE_INTEGER
from kstore.core.model.other_kinds import is_other_api, is_other_kind
from kstore.core.model.schemas import OTHER_KIND_SCHEMA, manifest_schema
from kstore.core.model.units import NANOSECONDS_IN
from kstore.core.model.validation import Validator, check_instant


def manifest_digest(manifest: object) -> str:
    """Returns the digest of a manifest, which is given as a mapping and left unchanged.

    A manifest that `add` would refuse raises `InvalidInputError`.
    """
    return digest_text(check_manifest(plain_json(manifest))[1])


def check_manifest(value: Json) -> tuple[bytes, bytes]:
    """Validates a parsed value and normalises it in place. Returns its bytes and its digest."""
    return _with_digest(canonical_bytes(_normalised(value)))


def check_manifests(values: Iterable[Json]) -> list[tuple[bytes, bytes]]:
    """Checks many values a step at a time, which suits the processor's caches."""
    normalised = list(map(_normalised, values))
    return list(map(_with_digest, canonical_each(normalised)))


def _normalised(value: Json) -> Json:
    # 1.
    kind = _kind_of(value)
    _validator(kind if kind in API_VERSIONS else None).check(value)
    spec = value["spec"]
    if kind in RUN_KINDS:
        check_instant(spec["observedAt"], ("spec", "observedAt"))

    # 2.
    if kind == "BenchmarkRun" and "timing" in spec:
        _normalise_latency(spec["timing"]["latencyNs"])
    elif kind == "BenchmarkProtocol" and "warmupDuration" in (measurement := spec["measurement"]):
        path = ("spec", "measurement", "warmupDuration")
        measurement["warmupDuration"] = _nanoseconds(measurement["warmupDuration"], path)
    elif kind == "ImplementationRevision":
        for members in spec["support"].values():
            if len(members) > 1:
                members[:] = sorted(set(members), key=utf16_order)
    return value


def _kind_of(value: Json) -> str:
    if not isinstance(value, dict):
        raise FaultyValueError.of((), "expected a manifest: apiVersion, kind, metadata and spec")
    kind = value.get("kind")
    if not isinstance(kind, str):
        raise FaultyValueError.of(("kind",), "a manifest needs a kind, such as BenchmarkRun")
    if kind not in API_VERSIONS and not (
        is_other_kind(kind) and is_other_api(value.get("apiVersion"))
    ):
        hint = suggest(kind, API_VERSIONS) or (
            "; a kind of your own needs a name and an apiVersion of your own, such as acme.dev/v1"
        )
        raise FaultyValueError.of(("kind",), f"unknown kind {abridge(kind)!r}{hint}")
    return kind


@cache
def _validator(kind: str | None) -> Validator:
    return Validator(manifest_schema(kind) if kind else OTHER_KIND_SCHEMA)


def _normalise_latency(latency: JsonObject) -> None:
    for name, value in latency.items():
        if isinstance(value, int):
            continue
        path = ("spec", "timing", "latencyNs", name)
        if isinstance(value, list):
            latency[name] = [_nanoseconds(end, (*path, side)) for side, end in enumerate(value)]
        else:
            latency[name] = _nanoseconds(value, path)


def _nanoseconds(duration: Json, path: FieldPath) -> Json:
    """Converts text such as `0.008 ms` in exact arithmetic, since the digest depends on it."""
    if not isinstance(duration, str):
        return duration
    whole, fraction, exponent, unit = re.findall(r"(\d+)\.?(\d*)(?:e(.?\d+))? ?(.+)", duration)[0]
    power = int(exponent or 0) - len(fraction)
    exact = int(whole + fraction) * NANOSECONDS_IN[unit] * 10 ** max(power, 0)
    divisor = 10 ** max(-power, 0)
    value = (2 * exact + divisor) // (2 * divisor)
    if abs(value * divisor - exact) * 100 > exact:
        message = "is not within 1% of a whole number of nanoseconds; put it under measurements"
        raise FaultyValueError.of(path, f"{duration!r} {message}")
    if value > MAX_SAFE_INTEGER:
        raise FaultyValueError.of(path, f"{duration!r} is more than 2^53 − 1 nanoseconds")
    return value


def _with_digest(data: bytes) -> tuple[bytes, bytes]:
    # 3.
    if len(data) > MAX_OBJECT_BYTES:
        raise FaultyValueError.of((), f"the manifest has {len(data):,} bytes; the limit is 1 MiB")
    # 4.
    return data, sha256(identity_bytes(data)).digest()
