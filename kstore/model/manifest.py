"""Turns a value into a checked, normalised manifest with its digest."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from hashlib import sha256

from kstore.model.canonical import canonical_bytes, canonical_each, utf16_order
from kstore.model.digests import digest_text
from kstore.model.errors import FaultyValueError, FieldPath, abridge, suggest
from kstore.model.identity import identity_bytes
from kstore.model.instants import microseconds
from kstore.model.json_values import Json, JsonObject, plain_json
from kstore.model.kinds import API_VERSIONS
from kstore.model.limits import MAX_OBJECT_BYTES, MAX_SAFE_INTEGER
from kstore.model.schemas import manifest_schema
from kstore.model.units import NANOSECONDS_IN
from kstore.model.validation import Validator


def check_manifest(value: Json) -> tuple[bytes, bytes]:
    """Validates a parsed value and normalises it in place. Returns its bytes and its digest."""
    return _with_digest(canonical_bytes(_normalised(value)))


def check_manifests(values: Iterable[Json]) -> list[tuple[bytes, bytes]]:
    """Checks many values a step at a time, which suits the processor's caches."""
    normalised = list(map(_normalised, values))
    return list(map(_with_digest, canonical_each(normalised)))


def _normalised(value: Json) -> Json:
    kind = _kind_of(value)
    _validator(kind).check(value)
    if kind in _NORMALISERS:
        _NORMALISERS[kind](value["spec"])
    return value


def _with_digest(data: bytes) -> tuple[bytes, bytes]:
    if len(data) > MAX_OBJECT_BYTES:
        raise FaultyValueError.of((), f"the manifest has {len(data):,} bytes; the limit is 1 MiB")
    return data, sha256(identity_bytes(data)).digest()


def manifest_digest(manifest: object) -> str:
    """Returns the digest of a manifest given as a mapping, which is checked and left unchanged."""
    return digest_text(check_manifest(plain_json(manifest))[1])


def _kind_of(value: Json) -> str:
    if not isinstance(value, dict):
        raise FaultyValueError.of((), "expected a manifest: apiVersion, kind, metadata and spec")
    kind = value.get("kind")
    if not isinstance(kind, str):
        raise FaultyValueError.of(("kind",), "a manifest needs a kind, such as BenchmarkRun")
    if kind not in API_VERSIONS:
        message = f"unknown kind {abridge(kind)!r}{suggest(kind, API_VERSIONS)}"
        raise FaultyValueError.of(("kind",), message)
    return kind


@cache
def _validator(kind: str) -> Validator:
    return Validator(manifest_schema(kind))


def check_instant(instant: str, path: FieldPath) -> None:
    """The schema checks an instant's shape; this checks that the calendar has it."""
    try:
        microseconds(instant)
    except ValueError:
        raise FaultyValueError.of(path, f"{abridge(instant)} is not a real time") from None


def _nanoseconds(duration: Json, path: FieldPath) -> Json:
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


def _normalise_serving_run(spec: JsonObject) -> None:
    check_instant(spec["observedAt"], ("spec", "observedAt"))


def _normalise_run(spec: JsonObject) -> None:
    check_instant(spec["observedAt"], ("spec", "observedAt"))
    if "timing" not in spec:
        return
    latency = spec["timing"]["latencyNs"]
    for name, value in latency.items():
        if isinstance(value, int):
            continue
        path = ("spec", "timing", "latencyNs", name)
        if isinstance(value, list):
            latency[name] = [_nanoseconds(end, (*path, side)) for side, end in enumerate(value)]
        else:
            latency[name] = _nanoseconds(value, path)


def _normalise_protocol(spec: JsonObject) -> None:
    measurement = spec["measurement"]
    if "warmupDuration" in measurement:
        path = ("spec", "measurement", "warmupDuration")
        measurement["warmupDuration"] = _nanoseconds(measurement["warmupDuration"], path)


def _normalise_implementation(spec: JsonObject) -> None:
    for members in spec["support"].values():
        if len(members) > 1:
            members[:] = sorted(set(members), key=utf16_order)


_NORMALISERS: dict[str, Callable[[JsonObject], None]] = {
    "BenchmarkProtocol": _normalise_protocol,
    "BenchmarkRun": _normalise_run,
    "ImplementationRevision": _normalise_implementation,
    "ServingRun": _normalise_serving_run,
}
