"""Takes the steps of `kstore ci`.

1. Find the change's base in git, and the settings that were merged there.
2. Take the result files, or run the project's command.
3. Import them into a temporary store, beside as much history as bears on the verdict.
4. Compare them with their base. Without one, only budgets and failures are judged.
5. Push them, whatever the verdict, if the event shows that they are a kept branch's own.
6. Measure any suspected regression again.
7. Write the step summary and the comment.
8. After a push, publish the pages if the project wants them.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import attrs

from kstore.bench.ci.commits import DeepenedCheckout, base_of_change
from kstore.bench.ci.hosts import read_host
from kstore.bench.ci.judging import compare_own_results, doubting_acceptances, remeasured
from kstore.bench.ci.mirror import JobMirror, JobStore, PageBuilder
from kstore.bench.ci.report import CiReport, PublishingError, deliver
from kstore.bench.formats.files import ResultFile, ResultSource, result_files
from kstore.bench.formats.options import Imported, ImportOptions
from kstore.bench.importing.storing import import_files
from kstore.bench.measuring.bench import bench
from kstore.bench.measuring.plan import EVERY_BENCHMARK, OUT, Plan, filled_in, make_plan
from kstore.bench.measuring.sides import last_lines
from kstore.bench.project import Workspace, text_at
from kstore.bench.series.comparison import Comparison
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.verdicts import Basis, Verdict
from kstore.bench.settings import Setting, Settings
from kstore.core.evidence.key_files import PublicKeySource
from kstore.core.evidence.trust import pin_root
from kstore.core.model.errors import InputError, RemoteError, abridge
from kstore.core.model.progress import Progress
from kstore.core.model.revisions import abbreviates, is_commit, short_revision
from kstore.core.storage.repository import Repository, create_store
from kstore.core.sync.transports.base import ReadOnlyError
from kstore.core.system.git import GitError
from kstore.core.system.processes import Command, CommandError, Launch, run_commands, spell_command

_CHANGE_AT_ONCE = ("accepted", "renamed", "renamed_testbeds", "build", "command", "branches")
"""The settings that describe a change itself. Any other is a part of the gate."""
_NO_PART_OF_THE_GATE = ("mirror", "project", "site", "file")
_MOST_PROBLEMS = 20
MOST_ROUNDS = 30
"""On a noisy host, proving that nothing changed takes far longer than refuting a suspicion."""


@attrs.frozen(kw_only=True)
class CiOptions:
    """The keyword arguments of `Store.ci`, which describes them."""

    mirror: str | os.PathLike[str] | None
    testbed: str | None
    project: str | None
    suite: str | None
    variant: str | None
    format: str | None
    unit: str | None
    threshold: Setting
    better: Setting
    fail_on: Sequence[str] | None
    max_time: str | float | timedelta | None
    together: bool
    trust: Sequence[PublicKeySource]
    keep_file: bool
    push: bool
    comment: bool
    workers: int
    progress: Progress | None


def run_job(
    workspace: Workspace,
    sources: Sequence[ResultSource],
    options: CiOptions,
    build_pages: PageBuilder,
) -> CiReport:
    """Runs the job in the workspace's checkout. A failed push raises `PublishingError`."""
    with TemporaryDirectory(prefix="kstore-ci-", ignore_cleanup_errors=True) as scratch:
        return _Job(workspace, options, Path(scratch)).run(sources, build_pages)


class _Job:
    """One run of the job, whose stores and result files are in the folder `scratch`."""

    def __init__(self, workspace: Workspace, options: CiOptions, scratch: Path) -> None:
        top, commit = workspace.checkout.top, workspace.checkout.head
        if top is None or commit is None:
            raise InputError(
                "`kstore ci` runs in a git checkout, and git finds no commit here; check the "
                "repository out first, and in a container add it to git's safe.directory"
            )
        self._workspace, self._options, self._scratch = workspace, options, scratch
        self._top, self._commit, self._settings = top, commit, workspace.settings
        self._host = read_host(os.environ)
        self._testbed = options.testbed or self._host.testbed
        self._warnings: list[str] = []
        self._notes: list[ComparisonNote] = []
        self._base: str | None = None
        """The commit that the checked-out change is based on."""

    def run(self, sources: Sequence[ResultSource], build_pages: PageBuilder) -> CiReport:
        options = self._options
        # 1. Find the base.
        self._follow_the_event(has_files=bool(sources))
        self._deepen()
        self._base = base_of_change(self._workspace) if self._is_checked_out else None
        merged = self._merged_settings()
        mirror = JobMirror(self._workspace, options.mirror, merged, self._new_store, self._warnings)
        # 2. Take the results.
        sources = sources or self._run_benchmarks()
        files = [file for source in sources for file in result_files(source)]
        # 3. Pull and import.
        gates = self._gates(merged)
        importing = partial(self._import, files, gates[0])
        project = options.project or merged.project
        with mirror.gathered(gates[0], self._commit, project, importing) as store:
            store.refuse_rivals(self._host.attempt)
            imported = store.own.imported
            self._warnings += [*map(str, imported.problems[:_MOST_PROBLEMS]), *imported.notes]
            # 4. Compare.
            compared = [(gate, self._compare(store, gate)) for gate in gates]
            # 5. Push. A failure is raised only once the report is out.
            should_push = self._should_push(store.own.revision)
            failure = self._push(mirror, store) if should_push else None
        # 6. Measure again.
        reports = (self._verdict(gate, found, store, merged) for gate, found in compared)
        report = next(reports)
        if report.ok:
            report = next((stricter for stricter in reports if not stricter.ok), report)
        # 7. Report.
        pushed, warnings = should_push and not failure, tuple(self._warnings)
        report = attrs.evolve(report, pushed=pushed, warnings=warnings)
        report = deliver(
            report, self._host, options.suite, options.variant, comment=options.comment
        )
        if failure:
            raise PublishingError(failure, report)
        # 8. Publish the pages.
        if report.pushed and self._settings.site:
            report = self._publish(report, mirror, build_pages)
        return report

    @contextmanager
    def _new_store(self) -> Iterator[Repository]:
        options = self._options
        folder = Path(mkdtemp(dir=self._scratch))
        repository = create_store(folder, options.workers, options.progress)
        with closing(repository):
            for root in options.trust:
                pin_root(repository, root)
            yield repository

    def _follow_the_event(self, has_files: bool) -> None:
        """Finds the commit and the pull request that the job is about.

        A job that is started for one commit and checks out another has the former's files.
        """
        workspace, host = self._workspace, self._host
        reported = workspace.job.reported
        merged = workspace.checkout.read_commit(self._commit).parents[1:]
        if reported and reported not in (self._commit, *merged):
            about = f"this job is about {short_revision(reported)}, which is not checked out"
            if not has_files:
                self._warnings.append(f"{about}, so it writes no comment")
                self._host = host._replace(pull_request=None)
                return
            self._warnings.append(f"{about}; the files count as that commit's results")
            self._commit = reported
        if host.api and host.proposing_run:
            try:
                request = host.api.pull_request_of(host.proposing_run)
            except RemoteError as error:
                self._warnings.append(f"the pull request was not found: {error}")
                return
            self._host = host._replace(pull_request=str(request["number"]))
            workspace.job = workspace.job._replace(
                target_branch=text_at(request, "base.ref"), base=text_at(request, "base.sha")
            )

    @property
    def _is_checked_out(self) -> bool:
        return self._commit == self._workspace.checkout.head

    def _deepen(self) -> None:
        """Goes on with a checkout that has the commits which place the job's own."""
        workspace, number = self._workspace, self._host.pull_request
        checkout, job = workspace.checkout, workspace.job
        if checkout.origin and (checkout.is_shallow or job.branches):
            try:
                checkout = deepened = DeepenedCheckout(workspace, self._scratch / "commits")
                if number and not self._is_checked_out:
                    job = job._replace(base=deepened.merged_into(number, self._commit) or job.base)
            except GitError as error:
                self._warnings.append(f"the base may be wrong, as git could not fetch it: {error}")
        job = job._replace(attempt=" ".join(self._host.attempt))
        self._workspace = Workspace(workspace.folder, checkout, job).with_settings(self._settings)

    def _merged_settings(self) -> Settings:
        """Reads the settings of a change's base. Those of a kept branch are merged already."""
        if self._base is None:
            return self._settings
        try:
            return self._workspace.checkout.settings_at(self._base)
        except (GitError, InputError) as error:
            self._notes.append(
                ComparisonNote(NoteCode.GATE_NOT_READ, cause=str(error).partition("\n")[0])
            )
            return self._settings

    def _gates(self, merged: Settings) -> list[Workspace]:
        """Lists the settings that the results must pass: the base's, and then the change's own.

        A change can thus tighten its gate at once, but not loosen it.
        """
        own = self._settings
        held = merged._replace(**{key: getattr(own, key) for key in _CHANGE_AT_ONCE})
        keys = (key for key in own._fields if key not in _NO_PART_OF_THE_GATE)
        changed = [key.replace("_", "-") for key in keys if getattr(held, key) != getattr(own, key)]
        if changed:
            keys_note = ComparisonNote(
                NoteCode.GATE_NOT_YET_CHANGED, keys=", ".join(changed), file=own.file
            )
            self._notes.append(keys_note)
        first = self._workspace.with_settings(held._replace(file=own.file))
        return [first, self._workspace] if changed else [first]

    def _run_benchmarks(self) -> list[Path]:
        """Runs the settings' `build` and `command`, and gives the files that hold the results."""
        command, out = self._settings.command, self._scratch / "results.json"
        if not command:
            raise InputError(
                f"there are no results: name their files, or set `command` in {self._settings.file}"
            )
        if self._settings.build:
            self._run_command(self._settings.build)
        printed = self._run_command(filled_in(command, str(out)))
        if OUT in command:
            outputs = list(result_files(out)) if out.exists() else []
        else:
            outputs = [ResultFile(printed, "output")] if printed.strip() else []
        if not outputs:
            raise CommandError(f"`{abridge(command, 200)}` gave no results")
        paths = [self._scratch / f"{n}-{Path(o.label).name}" for n, o in enumerate(outputs, 1)]
        for path, output in zip(paths, outputs, strict=True):
            # Some tools name benchmarks by absolute paths, which differ from runner to runner.
            path.write_bytes(output.data.replace(os.fsencode(self._top), b"."))
        return paths

    def _run_command(self, command: Command) -> bytes:
        hidden = dict.fromkeys(self._host.secret_variables)
        (finished,) = run_commands([Launch(command, self._top, hidden, shows_stderr=True)])
        if finished.failure:
            heading = f"`{abridge(spell_command(command), 200)}` {finished.failure}"
            raise CommandError("\n".join([heading, *last_lines(finished.stdout)]))
        return finished.stdout

    def _import(
        self, files: list[ResultFile], gate: Workspace, repository: Repository, project: str | None
    ) -> Imported:
        options = self._options
        # Empty text, as from a shell variable that is not set, counts as not given.
        importing = ImportOptions(
            checkout=gate,
            revision=None if self._is_checked_out else self._commit,
            testbed=self._testbed,
            project=project,
            suite=options.suite or None,
            variant=options.variant or None,
            format=options.format or None,
            unit=options.unit or None,
            better=options.better or None,
            keep_file=options.keep_file,
        )
        try:
            imported = import_files(repository, files, importing, dry_run=False)
        except InputError:
            if gate.settings.benchmarks == self._settings.benchmarks:
                raise
            # The change may give the direction without which its new results cannot be read.
            own = gate.with_settings(gate.settings._replace(benchmarks=self._settings.benchmarks))
            return self._import(files, own, repository, project)
        if not imported.added + imported.existing:
            raise InputError("there are no results: every benchmark was skipped")
        return imported

    def _compare(self, store: JobStore, gate: Workspace) -> Comparison:
        own, base, options = store.own, store.past.base, self._options
        return store.read(
            lambda table: compare_own_results(table, own, base, options.threshold, options.better),
            gate,
        )

    def _should_push(self, revision: str) -> bool:
        workspace, job = self._workspace, self._workspace.job
        if not self._options.push or job.target_branch:
            return False
        if not job.is_own or job.reported not in (None, workspace.checkout.head):
            self._warnings.append(
                "nothing is pushed, since the event that started this job does not show that "
                "the results are of the default branch's checked-out commit"
            )
            return False
        if workspace.likely_default_branch is None:
            self._warnings.append(
                "nothing is pushed, since the default branch is unknown; "
                f"set `default-branch` in {self._settings.file}"
            )
            return False
        branch = workspace.branch_of(self._commit)
        if branch and job.branches and not workspace.keeps(branch):
            self._warnings.append(
                f"nothing is pushed, since {abridge(branch)} is neither the default branch nor "
                f"among the `branches` in {self._settings.file}"
            )
        return workspace.keeps(branch) and abbreviates(revision, self._commit)

    def _push(self, mirror: JobMirror, store: JobStore) -> str | None:
        """Pushes the results, and gives the reason if that failed."""
        try:
            mirror.push(store, self._host.attempt)
        except RemoteError as error:
            advice = self._host.push_advice if isinstance(error, ReadOnlyError) else ""
            return f"the results were not pushed: {error}{advice and '; '}{advice}"
        return None

    def _verdict(
        self, gate: Workspace, comparison: Comparison, store: JobStore, merged: Settings
    ) -> CiReport:
        """Measures in pairs what history suspects or cannot judge, and applies the gates."""
        fail_on = tuple(self._options.fail_on or ()) or gate.settings.fail_on
        is_gated = fail_on is None or "regression" in fail_on or "shift" in fail_on
        # Measuring what is not checked out would run a stranger's code beside a token that writes.
        may_measure = self._is_checked_out and self._settings.command
        plan_for = partial(self._plan_for, gate)
        if is_gated and not comparison.is_of_one_revision:
            if may_measure:
                base = self._base or comparison.base.id
                if self._base not in (None, comparison.base.id):
                    comparison = doubting_acceptances(comparison, merged.accepted)
                comparison = remeasured(comparison, base, gate.settings, plan_for)
        elif is_gated and store.past.has_results and not store.past.base:
            if may_measure and self._base:
                paired = bench(plan_for([], EVERY_BENCHMARK), self._base, self._commit)
                comparison = paired.noting(*comparison.notes)
            else:
                self._require_new_history()
        comparison = self._as_reported(comparison, store.own.imported)
        return CiReport(
            **attrs.asdict(comparison, recurse=False),
            ok=fail_on == () or not comparison.fails(*fail_on or ()),
            results=store.own.imported.added + store.own.imported.existing,
            testbeds=store.own.imported.testbeds,
        )

    def _require_new_history(self) -> None:
        """Refuses to pass a change without a base, unless its branch's history is yet to start."""
        workspace = self._workspace
        target = workspace.target_branch(self._commit) or workspace.likely_default_branch
        is_listed = workspace.keeps(target) and target != workspace.likely_default_branch
        if not is_listed and not workspace.keeps(workspace.branch_of(self._commit)):
            raise InputError(
                "the mirror has results of these benchmarks, but none of a known ancestor of this "
                f"commit; rebase it, or in {self._settings.file} add its target to `branches`, or "
                "set `command` so that both sides are measured"
            )

    def _plan_for(self, gate: Workspace, benchmarks: list[str], filter: str) -> Plan:
        options = self._options
        return make_plan(
            gate,
            benchmark=benchmarks,
            filter=filter,
            rounds=MOST_ROUNDS,
            max_time=options.max_time or None,
            together=options.together,
            threshold=options.threshold,
            better=options.better,
            format=options.format or None,
            unit=options.unit or None,
            project=options.project,
            testbed=self._testbed,
            hidden_variables=self._host.secret_variables,
        )

    def _doubts_on_blame(self, comparison: Comparison) -> Iterator[ComparisonNote]:
        """Says so if history has blamed the change for what earlier commits may have done."""
        workspace, base = self._workspace, comparison.base.id
        if self._is_checked_out:
            parents = workspace.checkout.read_commit(self._commit).parents
            start = self._base or workspace.job.before or next(iter(parents), None)
        else:
            start = workspace.job.base
        is_blamed = any(shift.verdict is Verdict.REGRESSED for shift in comparison.shifts) or any(
            row.verdict is Verdict.REGRESSED and row.basis not in (Basis.PAIRS, Basis.BUDGET)
            for row in comparison.rows
        )
        if not (is_blamed and start and is_commit(base)) or start == base:
            return
        if workspace.checkout.merge_base(base, start) == base:
            ends = {"base": short_revision(base), "start": short_revision(start)}
            yield ComparisonNote(NoteCode.START_NOT_MEASURED, **ends)

    def _as_reported(self, comparison: Comparison, imported: Imported) -> Comparison:
        comparison = comparison.noting(*self._doubts_on_blame(comparison))
        change = self._workspace.job.change
        if comparison.head.id in change[1:]:
            # People know a pull request by its head. The merge commit is on none of its pages.
            comparison = attrs.evolve(comparison, head=attrs.evolve(comparison.head, id=change[0]))
        if imported.problems:
            problem = str(imported.problems[0])
            comparison = comparison.noting(ComparisonNote(NoteCode.UNREAD_RESULTS, problem=problem))
        return comparison.noting(*self._notes)

    def _publish(self, report: CiReport, mirror: JobMirror, build_pages: PageBuilder) -> CiReport:
        try:
            is_published = mirror.publish(build_pages)
        except RemoteError as error:
            message = f"the results were pushed, but not the pages: {error}"
            raise PublishingError(message, report) from None
        api = self._host.api
        if not is_published:
            self._warnings.append("other jobs kept pushing, so the last of them builds the pages")
        elif api and mirror.is_on_origin and self._host.builds_pages:
            try:
                api.request_pages_build()
            except RemoteError as error:
                self._warnings.append(f"GitHub Pages may not show the new pages: {error}")
        warnings = tuple(dict.fromkeys((*report.warnings, *self._warnings)))
        return attrs.evolve(report, pages_published=is_published, warnings=warnings)
