"""What the pages call a group and a contender."""

from typing import NamedTuple

from kstore.model.digests import short
from kstore.model.json_values import JsonObject
from kstore.queries.dossier import related_manifests
from kstore.queries.manifest_text import authors_of, title_of, workload_summary
from kstore.queries.rows import RunRow
from kstore.storage.snapshot import Snapshot


class GroupCaption(NamedTuple):
    title: str
    detail: str
    """What tells it from other groups of that title, such as the sizes."""
    description: str
    operation: str
    """The operation's family, the suite, or the model."""
    hardware: str
    protocol: str
    source: str
    credit: str
    measure: str


class Contender(NamedTuple):
    title: str
    authors: str

    @property
    def who(self) -> str:
        """For where the benchmark is named already, which a title often repeats."""
        return self.authors or self.title


def group_caption(view: Snapshot, member: RunRow) -> GroupCaption:
    """Any member will do: all of them share the workload, the protocol and the environment."""
    run = view.manifest(member.digest)
    assert run is not None
    related = dict(related_manifests(view, run))
    native = run["spec"].get("sourceNative", {})
    notice = related.get("source", {}).get("spec", {})
    if "workload" in related:
        title, detail, operation = _workload(related)
    else:
        title = native.get("benchmark") or f"Workload {short(run['spec']['workloadDigest'])}"
        detail, operation = "the workload is not in this store", ""
    described = related.get("operation") or related.get("workload") or {"metadata": {}}
    return GroupCaption(
        title=title,
        detail=detail,
        description=described["metadata"].get("description", ""),
        operation=operation,
        hardware=_hardware(run["spec"], related),
        protocol=_protocol(run["spec"], related),
        source=notice.get("name") or native.get("source", ""),
        credit=" · ".join(filter(None, map(notice.get, ("attribution", "license")))),
        measure=f"{member.statistic} {member.metric}" if member.metric else "no measurement",
    )


def contender_of(view: Snapshot, row: RunRow) -> Contender:
    run = view.manifest(row.digest)
    assert run is not None
    named = view.manifest(run["spec"].get("implementationDigest", row.digest)) or run
    return Contender(title_of(named), authors_of(named))


def _workload(related: dict[str, JsonObject]) -> tuple[str, str, str]:
    workload = related["workload"]
    spec = workload["spec"]
    if workload["kind"] == "NamedWorkload":
        suite = spec.get("suite", "")
        return spec["name"], " · ".join(filter(None, (suite, _pairs(spec, "parameters")))), suite
    if workload["kind"] == "ServingWorkload":
        model = related.get("model", {}).get("spec", {}).get("model", "")
        return title_of(workload), model, model
    detail = workload_summary(workload) if "cases" in spec else _pairs(spec, "axes")
    if "operation" not in related:
        return title_of(workload), detail, ""
    return title_of(related["operation"]), detail, related["operation"]["spec"]["family"]


def _pairs(spec: JsonObject, field: str) -> str:
    return ", ".join(f"{name}={value}" for name, value in spec.get(field, {}).items())


def _hardware(spec: JsonObject, related: dict[str, JsonObject]) -> str:
    if topology := spec.get("topology"):
        total = topology["acceleratorsPerNode"] * topology["nodeCount"]
        return f"{topology['acceleratorModel']} × {total}"
    environment = related.get("environment")
    return str(environment["spec"]["hardware"]["product"]) if environment else ""


def _protocol(spec: JsonObject, related: dict[str, JsonObject]) -> str:
    harness = related.get("protocol", {}).get("spec", spec).get("harness", {})
    return " ".join(filter(None, map(harness.get, ("name", "version"))))
