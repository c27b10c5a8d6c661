"""Answers questions about candidates: their source, their parents, and what was measured."""

from collections.abc import Iterator

from kstore.core.model.candidates import (
    Candidate,
    Config,
    config_of,
    config_setting,
    parent_of,
)
from kstore.core.model.digests import digest_text, hash_json, short
from kstore.core.model.errors import NotFoundError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.terms import Term
from kstore.core.queries.names import resolve_run
from kstore.core.queries.provenance import code_origin
from kstore.core.ranking.group_facts import FactsReader
from kstore.core.ranking.groups import NO_METRIC
from kstore.core.ranking.rows import RowMaker
from kstore.core.storage.index.queue import stored_source
from kstore.core.storage.index.runs import IndexedRun
from kstore.core.storage.snapshot import Snapshot

MOST_PARENTS = 100


def source(view: Snapshot, name: str) -> bytes:
    """Returns the source that a run measured. If the store lacks it, the error has its link."""
    run = resolve_run(view, name)
    if blob := stored_source(view, digest_text(run.contender)):
        return b"".join(view.blob_chunks(blob))
    view.require_whole()
    manifest = view.manifest(run.digest)
    assert manifest is not None
    url = code_origin(view, manifest, FactsReader(view)).url
    where = f"see {url}" if url else "the run has no link to it either"
    raise NotFoundError(f"the source of {run.name} is not in this store; {where}")


def source_diff(view: Snapshot, left: str, right: str) -> str:
    """Makes a unified diff of two runs' sources, which is empty if they are equal."""
    from difflib import unified_diff

    runs = [resolve_run(view, name) for name in (left, right)]
    old, new = (source(view, run.digest) for run in runs)
    titles = [f"{run.name}@{short(run.digest)}" for run in runs]
    if old != new and (b"\0" in old or b"\0" in new):
        return f"Binary files {titles[0]} and {titles[1]} differ\n"
    before, after = (
        [line.decode(errors="backslashreplace") for line in data.splitlines(keepends=True)]
        for data in (old, new)
    )
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in unified_diff(before, after, titles[0], titles[1])
    )


def measured(view: Snapshot, like: str, code: bytes | None, config: Config) -> list[IndexedRun]:
    """Lists a candidate's runs in the group of `like`, with those that failed, newest first."""
    group = view.groups.with_id(resolve_run(view, like).group_id)
    if code is None:
        runs = _without_source(view, config)
    else:
        manifest = Candidate(code, config).manifest(group.operation, {})
        del manifest["metadata"]
        runs = view.runs.of_contender(hash_json(manifest))
    found = list(runs)
    if not found:
        return []
    maker, setup = RowMaker(view), group.basis._replace(measure=NO_METRIC)

    def is_in_group(run: IndexedRun) -> bool:
        basis = maker.group(run.group_id).basis
        if run.is_submission:
            # Only its reruns were measured.
            return False
        # A run that failed has no measure, and so stands for every group of its setup.
        return basis == group.basis or (
            NO_METRIC in (basis.measure, group.basis.measure)
            and basis._replace(measure=NO_METRIC) == setup
        )

    return list(filter(is_in_group, found))


def _without_source(view: Snapshot, config: Config) -> Iterator[IndexedRun]:
    wanted = {config_setting(*item) for item in config.items()}
    terms = [Term("config", setting) for setting in wanted]
    for run in view.search.matching_runs(terms, -1):
        revision = view.manifest(digest_text(run.contender), "SourceRevision")
        if revision and {config_setting(*item) for item in config_of(revision).items()} == wanted:
            yield run


def parents(view: Snapshot, run: JsonObject) -> list[tuple[str, IndexedRun | None]]:
    """Lists a run's parent, that one's parent and so on. The last may be absent from the store."""
    line: dict[str, IndexedRun | None] = {}
    child: JsonObject | None = run
    # Anyone can write a label, so the line may loop.
    while (
        child and (digest := parent_of(child)) and digest not in line and len(line) < MOST_PARENTS
    ):
        line[digest] = view.runs.with_digest(digest)
        child = view.manifest(digest, "BenchmarkRun")
    return list(line.items())
