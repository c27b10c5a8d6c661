"""Takes the steps of `kstore ci`.

1. Take the result files, or run the project's command.
2. Pull the recent history into a temporary store, and import the results.
3. Compare them with their base. Without one, only budgets and failures are judged.
4. Push them, whatever the verdict, if the event shows that they are the default branch's own.
5. Measure any suspected regression again.
6. Write the step summary and the comment.
7. After a push, publish the pages if the project wants them.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import attrs

from kstore.bench.ci.hosts import read_host
from kstore.bench.ci.judging import compare_own_results, remeasured
from kstore.bench.ci.report import CiReport, PublishingError, deliver
from kstore.bench.formats.files import ResultFile, ResultSource, result_files
from kstore.bench.formats.options import Imported, ImportOptions
from kstore.bench.importing.storing import import_files
from kstore.bench.measuring.plan import OUT, Plan, make_plan
from kstore.bench.measuring.sides import last_lines
from kstore.bench.project import Workspace, text_at
from kstore.bench.series.comparison import Comparison
from kstore.bench.series.notes import Note, NoteCode
from kstore.bench.series.recent import choose_recent
from kstore.bench.series.verdicts import HISTORY_WINDOW
from kstore.bench.settings import Setting, Settings
from kstore.core.evidence.key_files import PublicKeySource
from kstore.core.evidence.trust import pin_root
from kstore.core.model.errors import InputError, RemoteError, abridge
from kstore.core.model.progress import Progress
from kstore.core.model.revisions import abbreviates, short_revision
from kstore.core.model.text import shell_line
from kstore.core.storage.repository import Repository, create_store
from kstore.core.sync.pull import pull
from kstore.core.sync.push import push
from kstore.core.sync.results import NoMirrorError
from kstore.core.sync.transports import normal_url, open_transport
from kstore.core.sync.transports.base import ReadOnlyError, WritableTransport
from kstore.core.sync.transports.git_address import parse_address
from kstore.core.system.processes import CommandError, Launch, run_commands

FileChanges = dict[str, bytes | None]
"""The files to write beside a mirror, and None for each to delete."""

PageBuilder = Callable[[Repository, WritableTransport, Settings], FileChanges | None]
"""A function that works out how a store changes the pages beside its mirror.

The function gives None if the store must first pull the whole history.
"""

_DEFAULT_MIRROR = "git+origin"
_RECENT_REVISIONS = HISTORY_WINDOW + 2
_MOST_PROBLEMS = 20
_PUBLISHING_ATTEMPTS = 5
_MOST_ROUNDS = 30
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
        self._gates = tuple(options.fail_on or ()) or self._settings.fail_on
        self._testbed = options.testbed or self._host.testbed
        self._mirror_name = os.fspath(options.mirror or self._settings.mirror or _DEFAULT_MIRROR)
        self._mirror = self._mirror_url()
        self._warnings: list[str] = []

    def run(self, sources: Sequence[ResultSource], build_pages: PageBuilder) -> CiReport:
        options = self._options
        with self._new_store() as repository:
            # 1. Take the results.
            self._follow_the_event(has_files=bool(sources))
            sources = sources or self._run_benchmarks()
            # 2. Pull and import.
            self._pull(repository)
            imported = self._import(repository, sources)
            # 3. Compare.
            comparison = compare_own_results(
                repository,
                self._workspace,
                imported,
                self._commit,
                options.threshold,
                options.better,
            )
            # 4. Push. A failure is raised only once the report is out.
            should_push = self._should_push(comparison)
            failure = self._push(repository) if should_push else None
        # 5. Measure again.
        if self._should_remeasure(comparison):
            comparison = remeasured(comparison, self._workspace, self._plan_for)
        # 6. Report.
        report = self._report(comparison, imported, pushed=should_push and not failure)
        report = deliver(
            report, self._host, options.suite, options.variant, comment=options.comment
        )
        if failure:
            raise PublishingError(failure, report)
        # 7. Publish the pages.
        if report.pushed and self._settings.site:
            report = self._publish(report, build_pages)
        return report

    def _mirror_url(self) -> str:
        name = self._mirror_name
        # A folder in the settings is relative to their file, wherever the job runs.
        is_filed_folder = not (self._options.mirror or name.startswith("git+") or ":" in name)
        url = normal_url(self._top / name if is_filed_folder else self._options.mirror or name)
        if name.startswith(f"{_DEFAULT_MIRROR}#"):
            address = parse_address(url)
            if address.branch == self._workspace.likely_default_branch and not address.folder:
                raise InputError(
                    "this mirror would be written among the sources at the top of "
                    f"{address.branch}; give it another branch, or a folder, as in "
                    f"{name.rstrip(':')}:bench"
                )
        return url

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

    def _run_benchmarks(self) -> list[Path]:
        """Runs the settings' `build` and `command`, and gives the files that hold the results."""
        command, out = self._settings.command, self._scratch / "results.json"
        if not command:
            raise InputError(
                f"there are no results: name their files, or set `command` in {self._settings.file}"
            )
        if self._settings.build:
            self._run_command(self._settings.build)
        printed = self._run_command(command.replace(OUT, shell_line([str(out)])))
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

    def _run_command(self, command: str) -> bytes:
        hidden = dict.fromkeys(self._host.secret_variables)
        (finished,) = run_commands([Launch(command, self._top, hidden, shows_stderr=True)])
        if finished.failure:
            heading = f"`{abridge(command, 200)}` {finished.failure}"
            raise CommandError("\n".join([heading, *last_lines(finished.stdout)]))
        return finished.stdout

    def _pull(self, repository: Repository, *, whole: bool = False) -> None:
        project = self._options.project or self._settings.project
        choose = None if whole else choose_recent(_RECENT_REVISIONS, project, self._workspace)
        try:
            with open_transport(self._mirror) as transport:
                self._warnings += pull(repository, transport, choose=choose).notes
        except NoMirrorError:
            self._warnings.append(
                f"there is no mirror at {self._mirror} yet; a job on the default branch makes it"
            )

    def _import(self, repository: Repository, sources: Sequence[ResultSource]) -> Imported:
        options = self._options
        # Empty text, as from a shell variable that is not set, counts as not given.
        importing = ImportOptions(
            checkout=self._workspace,
            revision=None if self._is_checked_out else self._commit,
            testbed=self._testbed,
            project=options.project or None,
            suite=options.suite or None,
            variant=options.variant or None,
            format=options.format or None,
            unit=options.unit or None,
            better=options.better or None,
            keep_file=options.keep_file,
        )
        files = (file for source in sources for file in result_files(source))
        imported = import_files(repository, files, importing, dry_run=False)
        self._warnings += [*map(str, imported.problems[:_MOST_PROBLEMS]), *imported.notes]
        if not imported.added + imported.existing:
            raise InputError("there are no results: every benchmark was skipped")
        return imported

    def _should_push(self, comparison: Comparison) -> bool:
        workspace, job = self._workspace, self._workspace.job
        if not self._options.push or job.target_branch:
            return False
        if not job.is_own or job.reported not in (None, workspace.checkout.head):
            self._warnings.append(
                "nothing is pushed, since the event that started this job does not show that "
                "the results are of the default branch's checked-out commit"
            )
            return False
        if (default := workspace.likely_default_branch) is None:
            self._warnings.append(
                "nothing is pushed, since the default branch is unknown; "
                f"set `default-branch` in {self._settings.file}"
            )
            return False
        is_on_default = workspace.branch_of(self._commit) == default
        return is_on_default and abbreviates(comparison.head.id, self._commit)

    def _push(self, repository: Repository) -> str | None:
        """Pushes the results, and gives the reason if that failed."""
        try:
            with open_transport(self._mirror) as transport:
                self._warnings += push(repository, transport).warnings
        except RemoteError as error:
            advice = self._host.push_advice if isinstance(error, ReadOnlyError) else ""
            return f"the results were not pushed: {error}{advice and '; '}{advice}"
        return None

    def _should_remeasure(self, comparison: Comparison) -> bool:
        if not self._is_checked_out:
            # Measuring would fetch a stranger's code, and run it beside a token that can write.
            return False
        is_gated = self._gates is None or "regression" in self._gates or "shift" in self._gates
        return is_gated and bool(self._settings.command) and not comparison.is_of_one_revision

    def _plan_for(self, benchmarks: list[str]) -> Plan:
        options = self._options
        return make_plan(
            self._workspace,
            benchmark=benchmarks,
            rounds=_MOST_ROUNDS,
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

    def _report(self, comparison: Comparison, imported: Imported, pushed: bool) -> CiReport:
        change = self._workspace.job.change
        if comparison.head.id in change[1:]:
            # People know a pull request by its head. The merge commit is on none of its pages.
            comparison = attrs.evolve(comparison, head=attrs.evolve(comparison.head, id=change[0]))
        if imported.problems:
            problem = str(imported.problems[0])
            comparison = comparison.noting(Note(NoteCode.UNREAD_RESULTS, problem=problem))
        return CiReport(
            **attrs.asdict(comparison, recurse=False),
            ok=self._gates == () or not comparison.fails(*self._gates or ()),
            results=imported.added + imported.existing,
            testbeds=imported.testbeds,
            pushed=pushed,
            warnings=tuple(self._warnings),
        )

    def _publish(self, report: CiReport, build_pages: PageBuilder) -> CiReport:
        def changes(transport: WritableTransport, whole: bool) -> FileChanges | None:
            # In a new store, the pages show only what the mirror has accepted.
            with self._new_store() as repository:
                self._pull(repository, whole=whole)
                return build_pages(repository, transport, self._settings)

        try:
            publish_pages(self._mirror, changes)
        except RemoteError as error:
            message = f"the results were pushed, but not the pages: {error}"
            raise PublishingError(message, report) from None
        warnings, api = report.warnings, self._host.api
        is_on_origin = self._mirror_name.partition("#")[0] == _DEFAULT_MIRROR
        if api and is_on_origin and self._host.builds_pages:
            try:
                api.request_pages_build()
            except RemoteError as error:
                warnings += (f"GitHub Pages may not show the new pages: {error}",)
        return attrs.evolve(report, pages_published=True, warnings=warnings)


def publish_pages(
    url: str, changes: Callable[[WritableTransport, bool], FileChanges | None]
) -> None:
    """Writes pages beside a mirror, and builds them again if another job pushes meanwhile.

    `changes` is told whether to build from the whole history, which it asks for by giving None.
    """
    whole = False
    with open_transport(url) as transport:
        if not isinstance(transport, WritableTransport) or transport.merges_itself:
            raise RemoteError(f"{url} takes no pages; `kstore serve` shows its own")
        for _ in range(_PUBLISHING_ATTEMPTS):
            head = transport.read_head()
            if (found := changes(transport, whole)) is None:
                whole = transport.read_head() == head
            elif head is not None and transport.change_files(found, head):
                return
    raise RemoteError(f"{url} changed {_PUBLISHING_ATTEMPTS} times while the pages were built")
