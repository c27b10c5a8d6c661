"""`bench`: measures two revisions, or a revision and the working tree, in pairs."""

import platform
from pathlib import Path

import attrs

from kstore.bench.formats import manifests
from kstore.bench.formats.home import Home
from kstore.bench.formats.results import PASSED, Machine, environment_spec, testbed_spec
from kstore.bench.importing.batch import Part
from kstore.bench.importing.origin import DEFAULT_PROJECT
from kstore.bench.measuring.checkouts import SourceRepository
from kstore.bench.measuring.options import BenchOptions, MeasuringPlan, SideCommand, plan_from
from kstore.bench.measuring.pairing import PairedComparison, Pairing
from kstore.bench.measuring.sides import WORKING_TREE, SideRunner, Target
from kstore.bench.project import Workspace
from kstore.bench.series.comparison import Comparison
from kstore.bench.series.notes import Note, NoteCode
from kstore.bench.series.revisions import Revision
from kstore.bench.settings import Settings
from kstore.core.model.canonical import canonical_bytes
from kstore.core.model.digests import digest_of, short
from kstore.core.model.errors import InputError, NotFoundError, StoreError, abridge
from kstore.core.model.json_values import JsonObject, as_json
from kstore.core.model.kinds import manifest_of
from kstore.core.model.progress import Progress, no_progress
from kstore.core.model.revisions import PAIRED_FAMILY, PAIRED_LABEL, is_whole_commit, short_revision
from kstore.core.model.times import now, spell_instant
from kstore.core.storage.entries import Blob
from kstore.core.storage.repository import STORE_FOLDER, Repository
from kstore.core.storage.transaction import Transaction
from kstore.core.system.processes import spell_command


class BenchInterrupted(KeyboardInterrupt):
    """Ctrl-C came after some pairs had been measured. `comparison` is what they show."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self.comparison = comparison


def bench(
    base: str | None,
    head: str | None,
    options: BenchOptions,
    repository: Repository | None = None,
    progress: Progress = no_progress,
) -> Comparison:
    """Without `head` it takes the working tree, and without `base` the merge base.

    With a repository, the pairs are kept there.
    """
    session = MeasuringSession(options, progress)
    changes = {
        p: t for p, t in session.source.changes().items() if STORE_FOLDER not in Path(p).parts
    }
    new = Target(session.commit(head or "HEAD"), "head", {} if head else changes)
    choice = None
    if base is None:
        base, choice = _merge_base(session.workspace, new.commit, options.get("base_branch"))
    old = Target(session.commit(base), "base")
    notes = []
    if old.commit == new.commit and not new.changes:
        notes.append(Note(NoteCode.SAME_COMMIT))
    if head and changes and new.commit == session.checkout.head:
        notes.append(Note(NoteCode.CHANGES_LEFT_OUT))

    pairing, interrupted = None, False
    try:
        with session.runner as runner:
            pairing = Pairing(runner, runner.build(old), runner.build(new), session.plan.criteria)
            pairing.measure(session.plan.most_rounds)
    except KeyboardInterrupt:
        if pairing is None or not pairing.rounds.head_first:
            raise
        interrupted = True
    pairing.require_common_benchmark()
    comparison = session.finished(session.report(pairing, session.workspace.settings), repository)
    comparison = attrs.evolve(comparison, base_choice=choice, notes=(*notes, *comparison.notes))
    if interrupted:
        raise BenchInterrupted(comparison)
    return comparison


def _merge_base(workspace: Workspace, head: str, named: str | None) -> tuple[str, str]:
    """Gives the commit, and how it was chosen."""
    checkout = workspace.checkout
    branch = named or workspace.target_branch(head) or workspace.likely_default_branch
    tip = checkout.branch_tip(branch or "")
    if found := (tip and checkout.merge_base(tip, head)) or (
        None if named else workspace.base_of(head, branch)
    ):
        return found, f"the merge base with {branch}"
    cause = (
        f"it shares no commit with {abridge(branch or '')}"
        if tip
        else f"there is no branch {abridge(branch or 'main')}"
    )
    advice = "deepen this shallow clone" if checkout.is_shallow else "name one with --base-branch"
    raise InputError(f"cannot find the head's merge base: {cause}; give BASE, or {advice}")


# Holds what `bench` and `bisect` share: the user's repository, the plan and the sides.


class MeasuringSession:
    def __init__(self, options: BenchOptions, progress: Progress) -> None:
        self.options = options
        self.workspace = Workspace.at(options.get("checkout"))
        self.checkout = self.workspace.checkout
        self.source, subfolder = SourceRepository.around(self.workspace.folder)
        self.plan = plan_from(options, self.workspace.settings, subfolder)
        self.runner = SideRunner(self.source, self.plan, progress)

    def commit(self, name: str) -> str:
        """A whole commit id need not be here yet, since checking it out fetches it."""
        found = self.checkout.commit(name) or self.checkout.branch_tip(name)
        if found is None and is_whole_commit(name):
            return name
        if found is None:
            hint = "; this clone is shallow, so fetch it, or give its whole commit id"
            raise NotFoundError(
                f"git knows no revision {abridge(name)!r}{hint if self.checkout.is_shallow else ''}"
            )
        return found

    def report(self, pairing: Pairing, settings: Settings | None = None) -> PairedComparison:
        """Gives what the pairs show, with the budgets and acceptances of `settings` applied."""
        return pairing.report(self._revision, settings)

    def finished(self, paired: PairedComparison, repository: Repository | None) -> Comparison:
        """Gives the comparison, after its pairs have been kept in the store if there is one."""
        if repository is None:
            return paired.comparison
        return keep_pairs(repository, paired, self.plan, self.options.get("testbed"))

    def _revision(self, target: Target) -> Revision:
        committed = None if target.changes else self.checkout.read_commit(target.commit).time
        return Revision(
            project=self.options.get("project") or self.workspace.project or DEFAULT_PROJECT,
            id=WORKING_TREE if target.changes else target.commit,
            repository=self.checkout.repository,
            time=spell_instant(committed) if committed else now(),
            runs=0,
            variants={},
        )


# Keeps the pairs of a measurement as one run, which `sign` can vouch for.
#
# The run's value is a ratio and its workload has no direction, so it is never ranked. Its revision
# is a range, `BASE..HEAD`, so that no release of kstore takes it for a commit's own result.


_WORKLOAD = "paired comparison"


def keep_pairs(
    repository: Repository, paired: PairedComparison, plan: MeasuringPlan, testbed: str | None
) -> Comparison:
    """Gives the comparison with the run's digest in its rows, or a note on why it has none."""
    comparison = paired.comparison
    if not any(judged.pairs for judged in paired.judged):
        return comparison
    pairs = canonical_bytes(_pairs_document(paired, plan))
    parts = {
        "implementationDigest": Part.of(_range(paired)),
        "workloadDigest": Part.of(_workload()),
        "protocolDigest": Part.of(_protocol(paired.together)),
        "environmentDigest": Part.of(_environment(testbed)),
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
        return comparison.noting(Note(NoteCode.PAIRS_NOT_KEPT, cause=str(error)))
    note = Note(NoteCode.PAIRS_KEPT, run=short(run.digest))
    rows = (attrs.evolve(row, base_run=run.digest, head_run=run.digest) for row in comparison.rows)
    return attrs.evolve(comparison, rows=tuple(rows)).noting(note)


def _pairs_document(paired: PairedComparison, plan: MeasuringPlan) -> JsonObject:
    """A command line may hold a secret, and its digest is enough to tell two apart."""
    command, home = _command_digest(plan.run), Home()
    rows = [judged.row for judged in paired.judged]
    rows = [
        attrs.evolve(
            row,
            benchmark=command if plan.times_command else home.hidden(row.benchmark),
            label=command if plan.times_command else home.hidden(row.label),
            parameters={key: home.hidden(value) for key, value in row.parameters.items()},
        )
        for row in rows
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
