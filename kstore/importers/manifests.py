"""The manifests of a result whose benchmark is known only by name."""

import math
import re
import unicodedata
from collections.abc import Mapping

from kstore.importers.formats import kernelbench, traces
from kstore.importers.results import PASSED, Origin, Result
from kstore.model.errors import abridge
from kstore.model.instants import spell_instant
from kstore.model.json_values import JsonObject
from kstore.model.kinds import manifest_of
from kstore.model.limits import MAX_SAFE_INTEGER
from kstore.rules.noise import deviation
from kstore.rules.series import BRANCH_LABEL, COMMITTED_LABEL, MIGRATED_FAMILY, UNSTATED_STATISTIC
from kstore.system.checkout import is_commit, short_revision

KERNEL_TOOLS = (kernelbench.TOOL, *traces.TOOLS)
"""Tools whose runs KernelIndex publishes. Ours take the same shape, with `timing`."""

# A label holds 200 characters.
_PARENT_DIGITS = 16
_MOST_PARENTS = 11


def slug(text: str, limit: int = 100) -> str:
    letters = unicodedata.normalize("NFKD", text[: 4 * limit]).lower()
    return re.sub(r"[^a-z0-9]+", "-", letters)[:limit].strip("-") or "unnamed"


def metadata(title: str, labels: Mapping[str, object] = {}, name: str = "") -> JsonObject:
    stated = {key: abridge(str(value), 200) for key, value in labels.items() if value}
    described = {"name": name or slug(title), "title": abridge(title, 200)}
    return {**described, "labels": stated} if stated else described


def workload(result: Result, origin: Origin) -> JsonObject:
    spec: JsonObject = {"name": result.name, "better": result.better}
    if origin.suite:
        spec["suite"] = origin.suite
    if result.parameters:
        spec["parameters"] = dict(result.parameters)
    return manifest_of("NamedWorkload", metadata(result.name), spec)


def revision(origin: Origin) -> JsonObject:
    name = origin.revision or ""
    spec = {"project": origin.project, "commit" if is_commit(name) else "version": name}
    spec |= present(repository=origin.repository, variant=origin.variant)
    title = " ".join(filter(None, (origin.project, short_revision(name), origin.variant)))
    return manifest_of("SourceRevision", metadata(title, revision_labels(origin)), spec)


def revision_labels(origin: Origin) -> dict[str, str | None]:
    committed = spell_instant(origin.committed_at) if origin.committed_at else None
    parents = (parent[:_PARENT_DIGITS] for parent in origin.parents[:_MOST_PARENTS])
    return {
        BRANCH_LABEL: origin.branch,
        COMMITTED_LABEL: committed,
        "parents": " ".join(parents),
        "subject": origin.subject,
        "default_branch": origin.default_branch,
        **origin.lineage,
    }


def protocol(origin: Origin) -> JsonObject:
    """It leaves out the tool's version and settings, so that an upgrade starts no new series."""
    statistic = "mean" if origin.tool in KERNEL_TOOLS else UNSTATED_STATISTIC
    spec: JsonObject = {
        "harness": {"name": origin.tool},
        "measurement": {"timer": "harness_reported", "primaryStatistic": statistic},
    }
    if origin.migrated:
        spec["comparability"] = {"family": MIGRATED_FAMILY}
    title = f"{origin.tool} through github-action-benchmark" if origin.migrated else origin.tool
    return manifest_of("BenchmarkProtocol", metadata(title), spec)


def measured(result: Result) -> JsonObject:
    """A run's status and figures."""
    if result.status != PASSED:
        return {"status": result.status}
    count = result.count or len(result.samples)
    spread = {name: value for name, value in result.spread.items() if value is not None}
    if "std" not in spread and len(result.samples) > 1:
        spread["std"] = deviation(result.samples)
    spread = {name: value for name, value in spread.items() if math.isfinite(value)}

    def measurement(statistic: str, value: float | None) -> JsonObject:
        return {
            "metric": result.metric,
            "unit": result.unit,
            "statistic": statistic,
            "value": value,
        }

    is_mean_time = (result.metric, result.statistic, result.unit) == ("latency", "mean", "ns")
    timing = (
        _timing(result, spread) if is_mean_time and result.origin.tool in KERNEL_TOOLS else None
    )
    if timing is not None:
        rest = [measurement("std", spread["std"])] if "std" in spread else []
        timing |= present(samples=count)
        return {"status": PASSED, "timing": timing, **present(measurements=rest)}
    primary = measurement(result.statistic, result.value) | present(sampleCount=count)
    others = (measurement(name, value) for name, value in spread.items())
    return {"status": PASSED, "measurements": [primary, *others]}


def _timing(result: Result, spread: Mapping[str, float]) -> JsonObject | None:
    """None unless the times are whole nanoseconds, which is all that `timing` can hold."""
    times = {name: spread[name] for name in ("minimum", "maximum") if name in spread}
    times["mean"] = result.value or 0.0
    interval = [round(spread[end]) for end in ("ci95_low", "ci95_high") if end in spread]
    if not all(
        time % 1 == 0 and 0 <= time <= MAX_SAFE_INTEGER for time in (*times.values(), *interval)
    ):
        return None
    latency: JsonObject = {name: int(time) for name, time in times.items()}
    return {"primaryStatistic": "mean", "latencyNs": latency | present(confidence95=interval)}


def present(**members: object) -> JsonObject:
    """Those that are neither None nor empty: a manifest leaves such fields out."""
    return {name: value for name, value in members.items() if value}
