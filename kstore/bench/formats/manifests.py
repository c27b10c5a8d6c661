"""Makes the manifests of a result whose benchmark is known only by name."""

import math
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from kstore.bench.formats.results import NOTHING, PASSED, Origin, Result
from kstore.bench.noise import deviation
from kstore.core.model.candidates import Config
from kstore.core.model.digests import digest_of
from kstore.core.model.errors import abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import manifest_of
from kstore.core.model.limits import MAX_SAFE_INTEGER
from kstore.core.model.revisions import (
    BRANCH_LABEL,
    COMMITTED_LABEL,
    DEFAULT_BRANCH_LABEL,
    MIGRATED_FAMILY,
    PARENTS_LABEL,
    SUBJECT_LABEL,
    UNSTATED_STATISTIC,
    is_commit,
    short_revision,
)
from kstore.core.model.times import spell_instant

# A label holds 200 characters.
_PARENT_DIGITS = 16
_MOST_PARENTS = 11


@lru_cache(maxsize=1024)
def slug(text: str, limit: int = 100) -> str:
    letters = unicodedata.normalize("NFKD", text[: 4 * limit]).lower()
    return re.sub(r"[^a-z0-9]+", "-", letters)[:limit].strip("-") or "unnamed"


def label_texts(labels: Mapping[str, object]) -> dict[str, str]:
    return {key: abridge(str(value), 200) for key, value in labels.items() if value}


def metadata(title: str, labels: Mapping[str, object] = {}, name: str = "") -> JsonObject:
    stated = label_texts(labels)
    described = {"name": name or slug(title), "title": abridge(title, 200)}
    return {**described, "labels": stated} if stated else described


def artifact(data: bytes) -> JsonObject:
    digest = digest_of(data)
    return {"uri": f"kstore:{digest}", "digest": digest}


def workload(result: Result, origin: Origin) -> JsonObject:
    spec: JsonObject = {"name": result.name, "better": result.better}
    if origin.suite:
        spec["suite"] = origin.suite
    if result.parameters:
        spec["parameters"] = dict(result.parameters)
    return manifest_of("NamedWorkload", metadata(result.name), spec)


def revision(origin: Origin, config: Config = NOTHING) -> JsonObject:
    name = origin.revision or ""
    spec = {"project": origin.project, "commit" if is_commit(name) else "version": name}
    spec |= present(repository=origin.repository, variant=origin.variant, config=dict(config))
    title = " ".join(filter(None, (origin.project, short_revision(name), origin.variant)))
    return manifest_of("SourceRevision", metadata(title, revision_labels(origin)), spec)


def revision_labels(origin: Origin) -> dict[str, str | None]:
    committed = spell_instant(origin.committed_at) if origin.committed_at else None
    parents = (parent[:_PARENT_DIGITS] for parent in origin.parents[:_MOST_PARENTS])
    return {
        BRANCH_LABEL: origin.branch,
        COMMITTED_LABEL: committed,
        PARENTS_LABEL: " ".join(parents),
        SUBJECT_LABEL: origin.subject,
        DEFAULT_BRANCH_LABEL: origin.default_branch,
        **origin.lineage,
    }


def protocol(origin: Origin) -> JsonObject:
    """Makes a protocol without the tool's version, so that an upgrade starts no new series."""
    statistic = origin.timing_statistic or UNSTATED_STATISTIC
    spec: JsonObject = {
        "harness": {"name": origin.tool},
        "measurement": {"timer": "harness_reported", "primaryStatistic": statistic},
    }
    if origin.migrated:
        spec["comparability"] = {"family": MIGRATED_FAMILY}
    title = f"{origin.tool} through github-action-benchmark" if origin.migrated else origin.tool
    return manifest_of("BenchmarkProtocol", metadata(title), spec)


def measured(result: Result) -> JsonObject:
    """Gives a run's status and figures."""
    spec: JsonObject = {"status": result.status}
    if result.case and result.case.correctness:
        spec["correctness"] = result.case.correctness
    if result.status != PASSED:
        return spec
    count = result.count or len(result.samples)
    stated = result.spread
    if stated.get("std") is None and len(result.samples) > 1:
        stated = {**stated, "std": deviation(result.samples)}
    spread = {k: v for k, v in stated.items() if v is not None and math.isfinite(v)}
    if result.origin.timing_statistic and (timing := _timing(result, spread)):
        rest = [_measurement(result, "std", spread["std"])] if "std" in spread else []
        return spec | present(timing=timing | present(samples=count), measurements=rest)
    primary = _measurement(result, result.statistic, result.value or 0.0)
    if count:
        primary["sampleCount"] = count
    spec["measurements"] = [primary, *(_measurement(result, *figure) for figure in spread.items())]
    return spec


def _measurement(result: Result, statistic: str, value: float) -> JsonObject:
    # A whole number has the same canonical form either way, and an int is spelled far faster.
    number = int(value) if value % 1 == 0 and abs(value) <= MAX_SAFE_INTEGER else value
    return {"metric": result.metric, "unit": result.unit, "statistic": statistic, "value": number}


def _timing(result: Result, spread: Mapping[str, float]) -> JsonObject | None:
    """None unless the times are whole nanoseconds, which is all that `timing` can hold."""
    if (result.metric, result.unit) != ("latency", "ns") or result.statistic not in (
        "mean",
        "median",
    ):
        return None
    times = {name: spread[name] for name in ("minimum", "maximum") if name in spread}
    times[result.statistic] = result.value or 0.0
    interval = [round(spread[end]) for end in ("ci95_low", "ci95_high") if end in spread]
    if not all(
        time % 1 == 0 and 0 <= time <= MAX_SAFE_INTEGER for time in (*times.values(), *interval)
    ):
        return None
    latency: JsonObject = {name: int(time) for name, time in times.items()}
    return {
        "primaryStatistic": result.statistic,
        "latencyNs": latency | present(confidence95=interval),
    }


def present(**members: object) -> JsonObject:
    """Keeps the members that are neither None nor empty, since a manifest leaves those out."""
    return {name: value for name, value in members.items() if value}
