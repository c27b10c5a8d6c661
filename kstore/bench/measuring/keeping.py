"""Keeps the pairs of a measurement as one run, which `sign` can vouch for.

The run's value is a ratio and its workload has no direction, so it is never ranked. Its revision
is a range, `BASE..HEAD`, so that no release of kstore takes it for a commit's own result.
"""

import platform

import attrs

from kstore.bench.formats import manifests
from kstore.bench.formats.home import Home
from kstore.bench.formats.machines import environment_spec, testbed_spec
from kstore.bench.formats.results import PASSED, Machine
from kstore.bench.importing.batch import Part
from kstore.bench.measuring.pairing import PairedComparison
from kstore.bench.measuring.plan import Plan, SideCommand
from kstore.bench.series.comparison import Comparison
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.core.model.canonical import canonical_bytes
from kstore.core.model.digests import digest_of, short
from kstore.core.model.errors import StoreError
from kstore.core.model.json_values import JsonObject, as_json
from kstore.core.model.kinds import manifest_of
from kstore.core.model.revisions import PAIRED_FAMILY, PAIRED_LABEL, short_revision
from kstore.core.model.times import now
from kstore.core.storage.entries import Blob
from kstore.core.storage.repository import Repository
from kstore.core.storage.transaction import Transaction
from kstore.core.system.processes import spell_command

_WORKLOAD = "paired comparison"


def keep_pairs(repository: Repository, paired: PairedComparison, plan: Plan) -> Comparison:
    """Stores the pairs, and gives the comparison with the run's digest, or a note on a failure."""
    comparison = paired.comparison
    if not any(judged.pairs for judged in paired.judged):
        return comparison
    pairs = canonical_bytes(_pairs_document(paired, plan))
    parts = {
        "implementationDigest": Part.of(_range(paired)),
        "workloadDigest": Part.of(_workload()),
        "protocolDigest": Part.of(_protocol(paired.together)),
        "environmentDigest": Part.of(_environment(plan.testbed)),
    }
    run = Part.of(_run(paired, parts, pairs))

    def store(transaction: Transaction) -> None:
        transaction.view().require_whole()
        transaction.add([part.entry for part in (*parts.values(), run)])
        transaction.add_blob(Blob.of(pairs))

    try:
        repository.write(store)
    except StoreError as error:
        # Minutes of measuring must not be lost to a store that cannot be written.
        return comparison.noting(ComparisonNote(NoteCode.PAIRS_NOT_KEPT, cause=str(error)))
    note = ComparisonNote(NoteCode.PAIRS_KEPT, run=short(run.digest))
    rows = (attrs.evolve(row, base_run=run.digest, head_run=run.digest) for row in comparison.rows)
    return attrs.evolve(comparison, rows=tuple(rows)).noting(note)


def _pairs_document(paired: PairedComparison, plan: Plan) -> JsonObject:
    # A command line may hold a secret, and its digest is enough to tell two apart.
    command, home = _command_digest(plan.run), Home()
    rows = [
        attrs.evolve(
            row,
            benchmark=command if plan.times_command else home.hidden(row.benchmark),
            label=command if plan.times_command else home.hidden(row.label),
            parameters={key: home.hidden(value) for key, value in row.parameters.items()},
        )
        for row, _, _ in paired.judged
    ]
    return {
        "base": paired.base.commit,
        "head": paired.head.commit,
        "uncommitted": [path.encode(errors="replace").decode() for path in paired.head.changes],
        "build": plan.build and _command_digest(plan.build),
        "command": command,
        "folder": plan.run.subfolder,
        "together": paired.together,
        "headFirst": paired.head_first,
        "rows": [
            {"row": as_json(row), "pairs": as_json(judged.pairs)}
            for row, judged in zip(rows, paired.judged, strict=True)
        ],
    }


def _command_digest(step: SideCommand) -> str:
    return digest_of(spell_command(step.command).encode(errors="backslashreplace"))


def _range(paired: PairedComparison) -> JsonObject:
    commits = (paired.base.commit, paired.head.commit)
    ending = "+uncommitted" if paired.head.changes else ""
    project = paired.comparison.head.project
    title = f"{project} {'..'.join(map(short_revision, commits))}{ending}"
    spec = {"project": project, "version": "..".join(commits) + ending}
    return manifest_of("SourceRevision", manifests.metadata(title, {PAIRED_LABEL: "true"}), spec)


def _workload() -> JsonObject:
    spec = {"name": _WORKLOAD, "better": "unknown"}
    return manifest_of("NamedWorkload", manifests.metadata(_WORKLOAD), spec)


def _protocol(together: bool) -> JsonObject:
    way = "together on one core" if together else "in turn"
    spec = {
        "harness": {"name": "kstore bench"},
        "measurement": {"timer": "harness_reported", "primaryStatistic": "geomean"},
        "comparability": {"family": PAIRED_FAMILY, "notes": f"Both sides ran {way}."},
    }
    return manifest_of("BenchmarkProtocol", manifests.metadata(f"kstore bench, {way}"), spec)


def _environment(testbed: str | None) -> JsonObject:
    host = Machine(architecture=platform.machine(), system=platform.system())
    spec = testbed_spec(testbed) if testbed else environment_spec(host)
    title = testbed or f"{host.system} {host.architecture} host"
    return manifest_of("ExecutionEnvironment", manifests.metadata(title), spec)


def _run(paired: PairedComparison, parts: dict[str, Part], pairs: bytes) -> JsonObject:
    geomean = paired.comparison.geomean
    measurement = {
        "metric": "change",
        "unit": "ratio",
        "statistic": "geomean",
        "value": geomean,
        "sampleCount": len(paired.head_first),
    }
    spec = {
        **{field: part.digest for field, part in parts.items()},
        "status": PASSED,
        **manifests.present(measurements=geomean and [measurement]),
        "evidence": {"rawSamples": manifests.artifact(pairs)},
        "observedAt": now(),
    }
    title = parts["implementationDigest"].value["metadata"]["title"]
    described = manifests.metadata(f"Pairs of {title}")
    described["description"] = paired.comparison.summary
    return manifest_of("BenchmarkRun", described, spec)
