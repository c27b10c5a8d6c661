"""Takes the steps of `kstore ci`.

1. Take the result files, or run the project's command.
2. Pull the recent history, and import the results.
3. Compare them with their base. Without one, only budgets and failures are judged.
4. Push them, whatever the verdict, if the event shows that they are the default branch's own.
5. Measure any suspected regression again.
6. Write the step summary and the comment.
7. After a push, publish the pages if the project wants them.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import attrs

from kstore.bench.ci.delivery import deliver, read_host
from kstore.bench.ci.judging import compare_own_results
from kstore.bench.ci.options import CiOptions, JobStore
from kstore.bench.ci.report import CiReport, PublishingError
from kstore.bench.formats.files import ResultFile, ResultSource, result_files
from kstore.bench.formats.options import Imported
from kstore.bench.project import Workspace, text_at
from kstore.bench.series.comparison import Comparison
from kstore.bench.series.notes import Note, NoteCode
from kstore.bench.series.verdicts import HISTORY_WINDOW
from kstore.bench.settings import Settings
from kstore.core.model.errors import InputError, RemoteError, abridge
from kstore.core.model.revisions import abbreviates, short_revision
from kstore.core.model.text import shell_line
from kstore.core.sync.results import NoMirrorError
from kstore.core.sync.transports import normal_url, open_transport
from kstore.core.sync.transports.base import ReadOnlyError, WritableTransport
from kstore.core.sync.transports.git_branch import parse_address
from kstore.core.system.processes import CommandError, Launch, run_commands
from kstore.web.site.projects.index import StaleHistoryError

_DEFAULT_MIRROR = "git+origin"
_RECENT_REVISIONS = HISTORY_WINDOW + 2
_MOST_PROBLEMS = 20


class JobRun:
    """This is one run of the job, in the current checkout. The store and the folder are its own."""

    def __init__(
        self,
        store: JobStore,
        new_store: Callable[[], AbstractContextManager[JobStore]],
        scratch: Path,
        options: CiOptions,
    ) -> None:
        self._new_store = new_store
        self._store, self._scratch, self._options = store, scratch, options
        self._workspace, self._host = Workspace.at(), read_host(os.environ)
        self._token = os.environ.get(self._host.token_variable or "", "").strip()
        top, commit = self._workspace.checkout.top, self._workspace.checkout.head
        if top is None or commit is None:
            raise InputError(
                "`kstore ci` runs in a git checkout, and git finds no commit here; check the "
                "repository out first, and in a container add it to git's safe.directory"
            )
        self._top, self._commit, self._settings = top, commit, self._workspace.settings
        self._gates = tuple(options.get("fail_on") or ()) or self._settings.fail_on
        self._testbed = options.get("testbed") or self._host.testbed
        self._hidden_variables = list(filter(None, [self._host.token_variable]))
        self._mirror = self._mirror_url()
        self._refuse_the_source_branch()
        self._warnings: list[str] = []

    def run(self, sources: Sequence[ResultSource]) -> CiReport:
        # 1 and 2.
        self._follow_the_event(has_files=bool(sources))
        sources = sources or run_benchmarks(
            self._settings, self._top, self._scratch, self._hidden_variables
        )
        self._pull(self._store)
        imported = self._import(sources)
        # 3.
        comparison = compare_own_results(
            self._store, imported, self._commit, self._workspace, self._given("threshold", "better")
        )
        # 4.
        should_push = self._should_push(comparison)
        failure = self._push() if should_push else None
        # 5.
        report = self._report(self._remeasured(comparison), imported, should_push and not failure)
        # 6.
        report = deliver(report, self._host, self._token, self._options)
        # 7.
        if report.pushed and self._settings.site:
            failure = self._publish_pages()
            notes = () if failure else self._request_pages_build()
            report = attrs.evolve(
                report, pages_published=not failure, warnings=(*report.warnings, *notes)
            )
        if failure:
            raise PublishingError(failure, report)
        return report

    def _follow_the_event(self, has_files: bool) -> None:
        """A job that is started for one commit and checks out another has the former's files."""
        workspace, host = self._workspace, self._host
        reported, merged = (
            workspace.job.reported,
            workspace.checkout.read_commit(self._commit).parents[1:],
        )
        if reported and reported not in (self._commit, *merged):
            names = f"this job is about {short_revision(reported)}, which is not checked out"
            if not has_files:
                self._warnings.append(f"{names}, so it writes no comment")
                self._host = host._replace(pull_request=None)
                return
            self._warnings.append(f"{names}; the files count as that commit's results")
            self._commit = reported
        if host.api and host.proposing_run:
            from kstore.bench.ci.delivery import pull_request_of

            try:
                pull = pull_request_of(host.proposing_run, host.api, self._token)
            except RemoteError as error:
                self._warnings.append(f"the pull request was not found: {error}")
                return
            self._host = host._replace(pull_request=str(pull["number"]))
            workspace.job = workspace.job._replace(
                target_branch=text_at(pull, "base.ref"), base=text_at(pull, "base.sha")
            )

    @property
    def _is_checked_out(self) -> bool:
        return self._commit == self._workspace.checkout.head

    def _mirror_url(self) -> str:
        if given := self._options.get("mirror"):
            return normal_url(given)
        filed = self._settings.mirror or _DEFAULT_MIRROR
        # A folder in the settings is relative to their file, wherever the job runs.
        return normal_url(filed if filed.startswith("git+") or ":" in filed else self._top / filed)

    def _refuse_the_source_branch(self) -> None:
        if not self._mirror.startswith("git+"):
            return
        address, default = parse_address(self._mirror), self._workspace.likely_default_branch
        named = str(self._options.get("mirror") or self._settings.mirror)
        if named.startswith(f"{_DEFAULT_MIRROR}#") and (address.branch, address.folder) == (
            default,
            "",
        ):
            raise InputError(
                f"this mirror would be written among the sources at the top of {address.branch}; "
                f"give it another branch, or a folder, as in {named.rstrip(':')}:bench"
            )

    def _pull(self, store: JobStore) -> None:
        project = self._options.get("project") or self._settings.project
        try:
            pulled = store.pull(
                self._mirror, recent=_RECENT_REVISIONS, project=project, checkout=self._workspace
            )
            self._warnings += pulled.notes
        except NoMirrorError:
            self._warnings.append(
                f"there is no mirror at {self._mirror} yet; a job on the default branch makes it"
            )

    def _import(self, sources: Sequence[ResultSource]) -> Imported:
        imported = self._store.import_results(
            *sources,
            **self._given("project", "suite", "variant", "format", "unit", "better"),
            revision=None if self._is_checked_out else self._commit,
            testbed=self._testbed,
            keep_file=self._options.get("keep_file", False),
            checkout=self._workspace,
        )
        self._warnings += [*map(str, imported.problems[:_MOST_PROBLEMS]), *imported.notes]
        if not imported.added + imported.existing:
            raise InputError("there are no results: every benchmark was skipped")
        return imported

    def _should_push(self, comparison: Comparison) -> bool:
        workspace, default = self._workspace, self._workspace.likely_default_branch
        if not self._options.get("push", True) or workspace.job.target_branch:
            return False
        job = workspace.job
        if not job.is_own or job.reported not in (None, workspace.checkout.head):
            self._warnings.append(
                "nothing is pushed, since the event that started this job does not show that "
                "the results are of the default branch's checked-out commit"
            )
            return False
        if default is None:
            self._warnings.append(
                "nothing is pushed, since the default branch is unknown; "
                f"set `default-branch` in {self._settings.file}"
            )
        is_on_default = default is not None and workspace.branch_of(self._commit) == default
        return is_on_default and abbreviates(comparison.head.id, self._commit)

    def _push(self) -> str | None:
        """Gives the reason if it failed, which is raised only once the report is out."""
        try:
            self._warnings += self._store.push(self._mirror).warnings
        except RemoteError as error:
            advice = self._host.push_advice if isinstance(error, ReadOnlyError) else ""
            return f"the results were not pushed: {error}{advice and '; '}{advice}"
        return None

    def _remeasured(self, comparison: Comparison) -> Comparison:
        is_gated = self._gates is None or {"regression", "shift"}.intersection(self._gates)
        if not (self._settings.command and is_gated) or comparison.is_of_one_revision:
            return comparison
        if not self._is_checked_out:
            # Measuring would fetch a stranger's code, and run it beside a token that can write.
            return comparison
        from kstore.bench.ci.judging import remeasured

        options: Any = {
            **self._given("threshold", "better", "format", "unit", "project"),
            **self._given("max_time", "together"),
            "testbed": self._testbed,
            "hidden_variables": self._hidden_variables,
            "checkout": self._top,
        }
        return remeasured(comparison, self._workspace, options)

    def _report(self, comparison: Comparison, imported: Imported, pushed: bool) -> CiReport:
        change = self._workspace.job.change
        head, notes = comparison.head, comparison.notes
        if head.id in change[1:]:
            # People know a pull request by its head. The merge commit is on none of its pages.
            head = attrs.evolve(head, id=change[0])
        if imported.problems:
            notes += (Note(NoteCode.UNREAD_RESULTS, problem=str(imported.problems[0])),)
        return CiReport(
            **attrs.asdict(attrs.evolve(comparison, head=head, notes=notes), recurse=False),
            ok=self._gates == () or not comparison.fails(*self._gates or ()),
            results=imported.added + imported.existing,
            testbeds=imported.testbeds,
            pushed=pushed,
            warnings=tuple(self._warnings),
        )

    def _publish_pages(self) -> str | None:
        """Gives the reason if it failed."""

        try:
            publish_pages(self._new_store, self._mirror, self._settings, self._pull)
        except RemoteError as error:
            return f"the results were pushed, but not the pages: {error}"
        return None

    def _request_pages_build(self) -> tuple[str, ...]:
        """Gives a warning if it failed."""
        from kstore.bench.ci.delivery import request_pages_build

        named = str(self._options.get("mirror") or self._settings.mirror or _DEFAULT_MIRROR)
        api, is_here = self._host.api, named.partition("#")[0] == _DEFAULT_MIRROR
        try:
            if api and is_here and self._host.builds_pages:
                request_pages_build(api, self._token)
        except RemoteError as error:
            return (f"GitHub Pages may not show the new pages: {error}",)
        return ()

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name in names and value}


# Runs the `build` and the `command` of `kstore.toml` in the checkout.


_OUT = "{out}"
_LINES_SHOWN = 30


def run_benchmarks(
    settings: Settings, top: Path, scratch: Path, hidden_variables: Sequence[str]
) -> list[Path]:
    """Gives the files that hold what the command printed, or wrote to `{out}`."""
    if not settings.command:
        raise InputError(
            f"there are no results: name their files, or set `command` in {settings.file}"
        )
    if settings.build:
        _run(settings.build, top, hidden_variables)
    out = scratch / "results.json"
    printed = _run(settings.command.replace(_OUT, shell_line([str(out)])), top, hidden_variables)
    outputs = [ResultFile(printed, "output")] if printed.strip() else []
    if _OUT in settings.command:
        outputs = list(result_files(out)) if out.exists() else []
    if not outputs:
        raise CommandError(f"`{abridge(settings.command, 200)}` gave no results")
    paths = [scratch / f"{n}-{Path(output.label).name}" for n, output in enumerate(outputs, 1)]
    for path, output in zip(paths, outputs, strict=True):
        # Some tools name benchmarks by absolute paths, which differ from runner to runner.
        path.write_bytes(output.data.replace(os.fsencode(top), b"."))
    return paths


def _run(command: str, top: Path, hidden_variables: Sequence[str]) -> bytes:
    launch = Launch(command, top, dict.fromkeys(hidden_variables), shows_stderr=True)
    (finished,) = run_commands([launch])
    if finished.failure:
        last = finished.stdout[-20_000:].decode(errors="replace").splitlines()[-_LINES_SHOWN:]
        lines = (f"  {abridge(line.expandtabs(4), 500)}" for line in last)
        raise CommandError("\n".join([f"`{abridge(command, 200)}` {finished.failure}", *lines]))
    return finished.stdout


# Publishes a store's pages beside its mirror.


_ATTEMPTS = 5


def publish_pages(
    new_store: Callable[[], AbstractContextManager[JobStore]],
    url: str,
    settings: Settings,
    pull_recent: Callable[[JobStore], None],
) -> None:
    """Continues the published pages from recent results, or else makes them from all results.

    Each attempt starts from an empty store, so the pages show only what the mirror has accepted.
    """
    needs_all = False
    with open_transport(url) as transport:
        if not isinstance(transport, WritableTransport) or transport.merges_itself:
            raise RemoteError(f"{url} takes no pages; `kstore serve` shows its own")
        for _ in range(_ATTEMPTS):
            head = transport.read_head()
            with new_store() as store:
                if needs_all:
                    store.pull(url)
                else:
                    pull_recent(store)
                try:
                    changes = store._page_changes(transport, settings)
                except StaleHistoryError:
                    needs_all = transport.read_head() == head
                    continue
            if head is not None and transport.change_files(changes, head):
                return
    raise RemoteError(f"{url} changed {_ATTEMPTS} times while the pages were built")
