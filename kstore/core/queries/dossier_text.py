"""Puts a run's dossier and its place in its group into words, for the terminal and the pages."""

from collections.abc import Iterator
from typing import NamedTuple

from kstore.core.model.candidates import file_name_of, measure_asked_for, value_text
from kstore.core.model.digests import short
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import references
from kstore.core.model.manifest_text import Line, authors_of, flatten, title_of, workload_summary
from kstore.core.model.text import count
from kstore.core.model.units import format_number, format_quantity, format_ratio
from kstore.core.queries.dossier import Dossier
from kstore.core.ranking.rows import distance_to, reason_text

_TIMING_ORDER = ("median", "mean", "minimum", "p05", "p95", "maximum", "mad")
_CORRECTIONS = {
    "RETRACTED": "Retracted",
    "SUPERSEDED": "Superseded",
    "RETRACTED_BY_SOURCE": "Retracted by its source",
    "SUPERSEDED_BY_SOURCE": "Superseded by its source",
    "DISPUTED": "Disputed",
    "FOUND_WRONG": "Found wrong",
}


class Section(NamedTuple):
    """A titled part of a dossier's text."""

    title: str
    lines: list[Line]


class RunText:
    """The sentences and sections that describe one run."""

    def __init__(self, dossier: Dossier) -> None:
        assert dossier.row is not None
        assert dossier.manifest is not None
        self._dossier, self._row, self._manifest = dossier, dossier.row, dossier.manifest
        self._spec: JsonObject = dossier.manifest["spec"]
        is_submitted = measure_asked_for(self._spec) is not None
        self._native: JsonObject = {} if is_submitted else self._spec.get("sourceNative", {})

    @property
    def title(self) -> str:
        return title_of(self._manifest)

    @property
    def measurement(self) -> str:
        row = self._row
        return f"{row.quantity} {row.statistic} {row.metric}" if row.quantity else "No measurement"

    @property
    def witnessed(self) -> str | None:
        """Who measured the run, when and how, beside what the run claims."""
        row = self._row
        if row.measured is None:
            return None
        runs = len({witness.run for witness in row.measured_by})
        parts = (
            f"Measured {row.dated_at[:10]} by {row.witnessed}",
            runs > 1 and f"the median of {runs} runs",
            row.claimed_quantity and f"claimed {row.claimed_quantity}",
            row.value is None and "no value was claimed",
        )
        return " · ".join(part for part in parts if part)

    @property
    def standing(self) -> str:
        """The run's rank or why it has none, and when it was observed."""
        row, ranked = self._row, count(self._dossier.ranked, "run")
        if row.rank is None:
            place = "Not ranked: " + ", and ".join(map(reason_text, row.ineligible))
        else:
            place = f"Rank {row.rank} of {ranked} in its comparison group"
        kind = ["source-native comparison"] if self._native else []
        return " · ".join([place, *kind, f"observed {self._spec['observedAt'][:10]}"])

    @property
    def against_leader(self) -> str | None:
        """How the run compares with its group's leader, or the leader with the runner-up."""
        row, leader = self._row, self._dossier.leader
        if leader is None or row.rank is None:
            return None
        if leader.digest == row.digest:
            return self._margin()
        distance = (
            f"tied with the leader's {leader.quantity}"
            if row.rank == 1
            else distance_to(row, leader)
        )
        return f"{distance} (#1 {leader.name})"

    def _margin(self) -> str | None:
        second, lead = self._dossier.runner_up, self._dossier.lead
        if second is None:
            return None
        if second.rank == 1:
            return f"tied with {second.quantity} (#1 {second.name})"
        margin = f"{format_ratio(lead)} better than" if lead else "ahead of"
        return f"{margin} the runner-up's {second.quantity} (#2 {second.name})"

    @property
    def corrections(self) -> list[str]:
        """What a reader must know before relying on the run."""
        return [_CORRECTIONS[code] for code in self._row.ineligible if code in _CORRECTIONS]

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
        """One line by which to cite the run."""
        parts = (
            *self.corrections,
            self.title,
            self.measurement,
            self._source_name(),
            f"{'measured' if self._row.measured_at else 'observed'} {self._row.dated_at[:10]}",
        )
        return ". ".join(filter(None, parts)) + f". {self._dossier.digest}"

    def sections(self) -> list[Section]:
        """Returns what the manifests say, without the artifacts, evidence and statements."""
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
        measurements = "Claimed measurements" if self._row.claimed_quantity else "Measurements"
        sections = [
            Section("Identity", [(label, text) for label, text in self._identity() if text]),
            Section("Code", list(self._code())),
            Section("Config", [(key, value_text(v)) for key, v in self._dossier.config.items()]),
            Section("Derived from", list(self._parents())),
            Section("Correctness", list(self._correctness())),
            Section("Workload", list(self._workload())),
            Section(measurements, list(self._measurements())),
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
            self._workload_title(related["workload"])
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

    def _workload_title(self, workload: JsonObject) -> str:
        facts = self._dossier.facts
        return facts.title if facts and self._row.metrics else workload_summary(workload)

    def _code(self) -> Iterator[Line]:
        origin, role = self._dossier.origin, self._dossier.related.get("implementation", {})
        # An ordinary benchmark's revision has no licence to state, and needs no "unknown".
        if origin is None or (role.get("kind") == "SourceRevision" and not origin.links):
            return
        yield "licence", origin.license or "unknown"
        spec = self._related_spec("implementation")
        entry = "::".join(filter(None, map(spec.get("callable", {}).get, ("path", "symbol"))))
        stated = {"language": origin.language, "entry": entry or None}
        yield from flatten({**stated, "file": file_name_of(role) if role else None})
        if origin.copy_license not in (None, origin.license):
            yield "the source's copy", f"is offered under {origin.copy_license}"
        yield from (("install", recipe) for recipe in origin.install)
        yield from ((f"link to the {link.of}", link.url) for link in origin.links)

    def _parents(self) -> Iterator[Line]:
        for row in self._dossier.parents:
            found = f"{row.name}  {row.quantity or row.status}"
            yield short(row.digest), found if row.name else "not in this store"

    def _correctness(self) -> Iterator[Line]:
        status = self._spec["status"]
        if measure_asked_for(self._spec):
            yield "status", "submitted to be checked and measured by a runner"
        elif "correctness" in self._spec or not self._native:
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
        if operation and not spec.get("tensors"):
            for given in operation["spec"]["inputs"]:
                if tensor := given.get("tensor"):
                    shape = ", ".join(map(str, tensor["shape"]))
                    yield given["name"], f"{tensor['dtype']} [{shape}]"
        if operation and self._dossier.facts:
            yield from ((f"axes {k}", str(v)) for k, v in self._dossier.facts.axes.items())
            spec = {name: value for name, value in spec.items() if name != "axes"}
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
        labels = {"license": "licence of the data"}
        told = ("name", "attribution", "license", "terms", "url")
        yield from flatten({labels.get(key, key): notice.get(key) for key in told})
        yield from (
            ("link", link["url"]) for link in self._manifest["metadata"].get("sourceRefs", ())
        )
