"""A run's dossier in words. The terminal and the pages both show these sections."""

from collections.abc import Iterator
from typing import NamedTuple

from kstore.model.digests import short
from kstore.model.json_values import Json, JsonObject
from kstore.model.kinds import references
from kstore.model.text import count
from kstore.model.units import format_number, format_quantity
from kstore.queries.dossier import Dossier
from kstore.queries.standing_text import distance_to, reason_text

Line = tuple[str, str]
"""A label, which may be empty, and its text."""

_TIMING_ORDER = ("median", "mean", "minimum", "p05", "p95", "maximum", "mad")


class Section(NamedTuple):
    title: str
    lines: list[Line]


class RunText:
    def __init__(self, dossier: Dossier) -> None:
        assert dossier.row is not None
        assert dossier.manifest is not None
        self._dossier, self._row, self._manifest = dossier, dossier.row, dossier.manifest
        self._spec: JsonObject = dossier.manifest["spec"]
        self._native: JsonObject = self._spec.get("sourceNative", {})

    @property
    def title(self) -> str:
        return title_of(self._manifest)

    @property
    def measurement(self) -> str:
        row = self._row
        return f"{row.quantity} {row.statistic} {row.metric}" if row.metric else "No measurement"

    @property
    def standing(self) -> str:
        row, ranked = self._row, count(self._dossier.ranked, "run")
        if row.rank is None:
            place = "Not ranked: " + ", and ".join(map(reason_text, row.ineligible))
        else:
            place = f"Rank {row.rank} of {ranked} in its comparison group"
        kind = ["source-native comparison"] if self._native else []
        return " · ".join([place, *kind, f"observed {self._spec['observedAt'][:10]}"])

    @property
    def against_leader(self) -> str | None:
        row, leader = self._row, self._dossier.leader
        if leader is None or row.rank is None or leader.digest == row.digest:
            return None
        distance = (
            f"tied with the leader's {leader.quantity}"
            if row.rank == 1
            else distance_to(row, leader)
        )
        return f"{distance} (#1 {leader.name})"

    @property
    def highlights(self) -> str | None:
        """The source's own headline figures."""
        metrics = {
            k: v for k, v in self._native.get("metrics", {}).items() if not isinstance(v, str)
        }
        found = []
        if "sol_score" in metrics:
            found.append(f"SOL {metrics['sol_score']:.4f}")
        if "avg_speedup" in metrics:
            found.append(f"{metrics['avg_speedup']:.2f}× reference")
        if {"fast_1_count", "fast_1_total"} <= metrics.keys():
            found.append(f"{metrics['fast_1_count']}/{metrics['fast_1_total']} cases faster")
        return " · ".join(found) or None

    @property
    def citation(self) -> str:
        parts = (
            self.title,
            self.measurement,
            self._source_name(),
            f"observed {self._spec['observedAt'][:10]}",
        )
        return ". ".join(filter(None, parts)) + f". {self._dossier.digest}"

    def sections(self) -> list[Section]:
        """What the manifests say. Artifacts, evidence and statements are in the dossier itself."""
        if self._dossier.kind == "ServingRun":
            setup = {
                name: self._spec.get(name)
                for name in ("harness", "placement", "qualityPolicy", "caveats")
            }
            middle = [
                Section("Model", self._fields_of("model")),
                Section(
                    "Configuration",
                    self._fields_of("configuration") + self._fields_of("stack", optional=True),
                ),
                Section("Protocol", list(flatten(setup))),
                Section("Topology", list(flatten(self._spec["topology"]))),
            ]
        else:
            middle = [
                Section("Protocol", list(self._protocol())),
                Section("Environment", list(self._environment())),
            ]
        sections = [
            Section("Identity", [(label, text) for label, text in self._identity() if text]),
            Section("Correctness", list(self._correctness())),
            Section("Workload", list(self._workload())),
            Section("Measurements", list(self._measurements())),
            *middle,
            Section("Source", list(self._credit())),
        ]
        return [section for section in sections if section.lines]

    def _related_spec(self, role: str) -> JsonObject:
        spec: JsonObject = self._dossier.related.get(role, {}).get("spec", {})
        return spec

    def _absent(self, role: str) -> str:
        digest = references(self._manifest).get(f"{role}Digest")
        return f"{short(digest)} (no such {role} in this store)" if digest else ""

    def _fields_of(self, role: str, optional: bool = False) -> list[Line]:
        if role in self._dossier.related or optional:
            return [
                (k, v) for k, v in flatten(self._related_spec(role)) if not k.endswith("Digest")
            ]
        return [("", self._absent(role))]

    def _source_name(self) -> str:
        name: str = self._related_spec("source").get("name") or self._native.get("source", "")
        return name

    def _identity(self) -> Iterator[Line]:
        related, metadata = self._dossier.related, self._manifest["metadata"]
        role = "configuration" if self._dossier.kind == "ServingRun" else "implementation"
        yield role, title_of(related[role]) if role in related else self._absent(role)
        spec = self._related_spec("implementation")
        revision = spec.get("projectRevision", spec)
        yield "project", revision.get("project") or authors_of(related.get(role, self._manifest))
        yield "repository", revision.get("repository", "")
        yield (
            "revision",
            " ".join(filter(None, map(revision.get, ("version", "commit", "variant")))),
        )
        yield (
            "workload",
            workload_summary(related["workload"])
            if "workload" in related
            else self._absent("workload"),
        )
        yield (
            "comparison key",
            self._row.comparison_key
            or f"unknown until the workload arrives ({self._row.short_group})",
        )
        yield "source", self._source_name()
        yield "external id", self._native.get("externalId", "")
        yield "observed", self._spec["observedAt"]
        yield "name", metadata["name"]
        yield "description", metadata.get("description", "")
        yield from ((f"label {key}", value) for key, value in metadata.get("labels", {}).items())
        yield "digest", self._dossier.digest

    def _correctness(self) -> Iterator[Line]:
        status = self._spec["status"]
        if "correctness" in self._spec or not self._native:
            yield "status", status
            yield from flatten(self._spec.get("correctness", {}))
        else:
            yield "status", f"{status}, as marked by the source; the run has no correctness details"

    def _workload(self) -> Iterator[Line]:
        spec, operation = self._related_spec("workload"), self._dossier.related.get("operation")
        if operation:
            yield "operation", f"{title_of(operation)} ({operation['spec']['family']})"
        elif "benchmark" in self._native:
            yield "benchmark", self._native["benchmark"]
        for name, tensor in spec.get("tensors", {}).items():
            yield name, f"{tensor['dtype']} {tensor['shape']}"
        told = ("operationSpecDigest", "tensors", "cases", "correctness", "aggregation")
        yield from flatten({name: value for name, value in spec.items() if name not in told})
        yield from flatten(spec.get("correctness", {}))

    def _measurements(self) -> Iterator[Line]:
        timing = self._spec.get("timing", {})
        latency = timing.get("latencyNs", {})
        for statistic in (name for name in _TIMING_ORDER if name in latency):
            yield f"latency · {statistic}", format_quantity(latency[statistic], "ns")
        if "confidence95" in latency:
            yield (
                "latency · 95% interval",
                " to ".join(format_quantity(end, "ns") for end in latency["confidence95"]),
            )
        if "samples" in timing:
            yield "samples", f"{timing['samples']:,}"
        for found in self._spec.get("measurements", ()):
            yield (
                f"{found['metric']} · {found['statistic']}",
                format_quantity(found["value"], found["unit"]),
            )
        for name, value in self._native.get("metrics", {}).items():
            yield f"source · {name}", value if isinstance(value, str) else format_number(value)

    def _protocol(self) -> Iterator[Line]:
        spec = self._related_spec("protocol")
        if not spec:
            yield "", self._absent("protocol")
            return
        harness = dict(spec["harness"])
        yield "harness", f"{harness.pop('name')} {harness.pop('version', '')}".strip()
        yield from flatten(harness, "harness")
        yield from flatten(spec["measurement"])
        yield from flatten({k: v for k, v in spec.items() if k not in ("harness", "measurement")})

    def _environment(self) -> Iterator[Line]:
        spec = self._related_spec("environment")
        if not spec:
            yield "", self._absent("environment")
            return
        hardware = {name: fact for name, fact in spec["hardware"].items() if fact != "unknown"}
        product, architecture = hardware.pop("product", "unknown"), hardware.pop("architecture", "")
        yield "hardware", f"{product} ({architecture})" if architecture else product
        yield from flatten({**hardware, **spec["software"], **spec.get("settings", {})})
        yield from flatten({"image": spec.get("imageDigest")})

    def _credit(self) -> Iterator[Line]:
        notice = self._related_spec("source")
        yield from flatten(
            {key: notice.get(key) for key in ("name", "attribution", "license", "terms", "url")}
        )
        yield from (
            ("link", link["url"]) for link in self._manifest["metadata"].get("sourceRefs", ())
        )


def flatten(value: Json, label: str = "") -> Iterator[Line]:
    """A line for each field that has a value, labelled by its path."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from flatten(member, f"{label} {key}".strip())
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for position, item in enumerate(value, 1):
            yield from flatten(item, f"{label} {position}")
    elif isinstance(value, list):
        yield label, ", ".join(map(str, value))
    elif value is not None:
        yield label, str(value).lower() if isinstance(value, bool) else str(value)


def title_of(manifest: JsonObject) -> str:
    title: str = manifest["metadata"].get("title") or manifest["metadata"]["name"]
    return title


def authors_of(manifest: JsonObject) -> str:
    authors = manifest["metadata"].get("authors", ())
    return ", ".join(author.get("name") or author.get("github", "") for author in authors)


def workload_summary(workload: JsonObject) -> str:
    spec = workload["spec"]
    if workload["kind"] == "WorkloadSuite":
        aggregation = f"{spec['aggregation']['statistic']} {spec['aggregation']['metric']}"
        return f"suite of {count(len(spec['cases']), 'case')} · {aggregation}"
    return title_of(workload)
