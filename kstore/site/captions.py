"""Says what the pages call a group and a contender."""

from typing import NamedTuple

from kstore.model.commits import PAIRED_LABEL
from kstore.model.json_values import JsonObject
from kstore.queries.dossier import related_manifests
from kstore.queries.group_facts import FactsReader, GroupFacts
from kstore.queries.manifest_text import authors_of, title_of
from kstore.queries.rows import RunRow
from kstore.rules.spellings import words_in
from kstore.storage.index.groups import Group
from kstore.storage.snapshot import Snapshot

_MOST_WORDS_OF_A_SUITE = 10


class GroupCaption(NamedTuple):
    facts: GroupFacts
    detail: str
    """This tells it from other groups of its title, as the sizes do."""
    description: str
    source: str
    credit: str
    suite: tuple[str, str] | None
    """These are the query term that finds its suite's runs, and the suite's name."""


class Contender(NamedTuple):
    title: str
    authors: str
    manifest: JsonObject

    @property
    def who(self) -> str:
        """This is for places that name the benchmark already, which a title often repeats."""
        return self.authors or self.title

    @property
    def revision(self) -> tuple[str, str | None] | None:
        """Gives the project and the variant, if the contender is a revision in a series."""
        kind, spec, metadata = (self.manifest[name] for name in ("kind", "spec", "metadata"))
        is_revision = kind == "SourceRevision" and PAIRED_LABEL not in metadata.get("labels", {})
        return (spec["project"], spec.get("variant")) if is_revision else None


def group_caption(view: Snapshot, reader: FactsReader, group: Group) -> GroupCaption:
    """Any member will do: all of them share the workload, the protocol and the environment."""
    run, facts = view.manifest(view.runs.any_in_group(group.id).digest), reader.facts(group)
    assert run is not None
    related = dict(related_manifests(view, run))
    slug = run["spec"].get("sourceNative", {}).get("source", "")
    notice, workload = (related.get(role, {}).get("spec", {}) for role in ("source", "workload"))
    described = related.get("operation") or related.get("workload") or {"metadata": {}}
    details = (workload.get("suite"), facts.sizes, " ".join(facts.dtypes))
    source = notice.get("name") or slug
    return GroupCaption(
        facts=facts,
        detail=" · ".join(filter(None, details))
        if workload
        else "the workload is not in this store",
        description=described["metadata"].get("description", ""),
        source=source,
        credit=" · ".join(filter(None, map(notice.get, ("attribution", "license")))),
        suite=_suite("op", workload["suite"], workload["suite"])
        if "suite" in workload
        else _suite("source", slug, source),
    )


def contender_of(view: Snapshot, row: RunRow) -> Contender:
    run = view.manifest(row.digest)
    assert run is not None
    named = view.manifest(run["spec"].get("implementationDigest", row.digest)) or run
    return Contender(title_of(named), authors_of(named), named)


def _suite(filter_name: str, value: str, name: str) -> tuple[str, str] | None:
    """Only the words are taken, since a name may look like further terms."""
    words = words_in(value)[:_MOST_WORDS_OF_A_SUITE]
    return (f"{filter_name}:{'-'.join(words)}", name) if words else None
