"""Finds where the code of a run comes from: its licence, how to install it, and links."""

from collections.abc import Iterator

import attrs

from kstore.core.model.candidates import CONFIG_BUILD
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import REVISION_KINDS, RUN_KINDS, WORKLOAD_KINDS
from kstore.core.model.source_notes import Topic, note_name
from kstore.core.model.workloads import language_of, license_of, revision_fields
from kstore.core.ranking.group_facts import FactsReader
from kstore.core.storage.index.objects import StoredObject
from kstore.core.storage.snapshot import Snapshot

_ABOUT_THE_CODE = ("run", "implementation", "source file", "repository")


@attrs.frozen
class Link:
    """A web address that a run's manifests give."""

    of: str
    """One of `run`, `implementation`, `source file`, `repository`, `operation` and `source`."""
    url: str


@attrs.frozen(kw_only=True)
class CodeOrigin:
    """Where the code that a run measured comes from, and on which terms."""

    license: str | None
    """The licence of the code itself, or None if it is unknown."""
    data_license: str | None
    """The licence under which the source publishes its results."""
    copy_license: str | None
    """The terms on which the source offers its copy of the source file."""
    language: str | None
    install: tuple[str, ...]
    """How to install each build of the code. kstore only shows these, and never runs them."""
    links: tuple[Link, ...]
    """The links, with the most exact first."""

    @property
    def url(self) -> str | None:
        """The address of the most exact link, if there is one."""
        return self.links[0].url if self.links else None


def code_origin(view: Snapshot, run: JsonObject, reader: FactsReader) -> CodeOrigin:
    """Traces the code behind the manifest of a run."""
    spec = run["spec"]
    code = reader.manifest(spec.get("implementationDigest"), *REVISION_KINDS)
    declared = code["spec"] if code else {}
    configuration = reader.spec(spec.get("configurationDigest"), "ServingConfiguration")
    stack = reader.spec(configuration.get("stackDigest"), "ServingStackRevision")
    workload = reader.spec(spec["workloadDigest"], *WORKLOAD_KINDS)
    operation = workload.get("operationSpecDigest") or declared.get("operation", {}).get(
        "specDigest"
    )
    copy = note_about(view, declared.get("source", {}).get("contentDigest"), "artifact") or {}
    # Anyone can write a note, so none supplies the link to code that a runner has measured.
    if copy and _is_measured(view, run):
        copy = {}
    notice = _first_named(view, spec.get("sourceNative", {}).get("source")) or {}
    revision = (
        revision_fields(code) if code else {**stack.get("project", {}), **stack.get("revision", {})}
    )
    builds = (own for own in declared.get("buildVariants", ()) if own["name"] != CONFIG_BUILD)
    links = [
        *_source_refs("run", run),
        *_source_refs("implementation", code),
        Link("source file", copy.get("url", "")),
        Link("repository", _repository_url(revision)),
        *_source_refs("operation", reader.manifest(operation, "OperationSpec")),
        Link("source", notice.get("url", "")),
    ]
    return CodeOrigin(
        license=license_of(code) if code else stack.get("license"),
        data_license=notice.get("license"),
        copy_license=copy.get("license"),
        language=language_of(code) if code else None,
        install=tuple(map(_recipe, builds)),
        links=_most_exact_first(links),
    )


def note_about(view: Snapshot, digest: str | None, topic: Topic) -> JsonObject | None:
    """Returns the spec of what a catalog export said about an object."""
    return _first_named(view, note_name(digest, topic)) if digest else None


def source_notices(view: Snapshot, manifest: JsonObject) -> list[StoredObject]:
    """Returns the DataSources of the source that a run names, in order of arrival."""
    native = manifest["spec"].get("sourceNative", {}) if manifest["kind"] in RUN_KINDS else {}
    return data_sources(view, native.get("source"))


def data_sources(view: Snapshot, name: str | None) -> list[StoredObject]:
    """Lists the credit notices or the notes of this name, in order of arrival."""
    return [o for o in view.objects.with_name(name) if o.kind == "DataSource"] if name else []


def _first_named(view: Snapshot, name: str | None) -> JsonObject | None:
    return next((view.parsed(stored)["spec"] for stored in data_sources(view, name)), None)


def _source_refs(role: str, manifest: JsonObject | None) -> Iterator[Link]:
    refs = manifest["metadata"].get("sourceRefs", ()) if manifest else ()
    return (Link(role, ref["url"]) for ref in refs)


def _repository_url(revision: JsonObject) -> str:
    url: str = revision.get("repository", "")
    if "commit" in revision and url.startswith(("https://github.com/", "https://gitlab.com/")):
        return f"{url.rstrip('/').removesuffix('.git')}/tree/{revision['commit']}"
    return url


def _most_exact_first(links: list[Link]) -> tuple[Link, ...]:
    """Drops repeated links, and puts a link to a folder after those to the code inside it."""
    by_url: dict[str, Link] = {}
    for link in links:
        if link.url.startswith("https://"):
            by_url.setdefault(link.url, link)
    to_code = [link.url for link in by_url.values() if link.of in _ABOUT_THE_CODE]

    def is_vague(link: Link) -> bool:
        inside = link.url.rstrip("/") + "/"
        return any(url != link.url and url.startswith(inside) for url in to_code)

    return tuple(sorted(by_url.values(), key=is_vague))


def _recipe(variant: JsonObject) -> str:
    install = variant["install"]
    named = filter(None, map(install.get, ("package", "version", "repository", "commit")))
    recipe = install.get("command") or f"{install['kind']}: {' '.join(named) or variant['name']}"
    needs = ", ".join(f"{name} {pin}" for name, pin in variant.get("requirements", {}).items())
    return f"{recipe} (needs {needs})" if needs else recipe


def _is_measured(view: Snapshot, run: JsonObject) -> bool:
    # The validator would add a fifth to the time of `show`, and few runs get this far.
    from kstore.core.model.manifest import manifest_digest

    row = view.runs.with_digest(manifest_digest(run))
    return row is not None and row.is_measured
