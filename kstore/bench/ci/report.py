"""Holds what a CI job found, and delivers it as Markdown to the step summary and the comment."""

import attrs

from kstore.bench.ci.hosts import CiHost
from kstore.bench.series.comparison import Comparison
from kstore.bench.series.verdicts import Verdict
from kstore.bench.series.wording import COMMENT_LIMIT, markdown
from kstore.core.model.digests import hash_json, short
from kstore.core.model.errors import InputError, RemoteError, abridge
from kstore.core.model.text import count, markdown_text


@attrs.frozen(kw_only=True)
class CiReport(Comparison):
    """What a CI job found: the comparison with its base, and what the job did with it.

    Where there is no base, the rows are only what failed, broke a budget or is gone.
    """

    ok: bool = True
    """Whether every gate of the job let it pass."""
    results: int
    """How many results the job gave."""
    testbeds: tuple[str, ...]
    """The testbeds under which the results were filed."""
    pushed: bool = False
    """Whether the results were pushed to the mirror."""
    pages_published: bool = False
    """Whether the pages beside the mirror were brought up to date."""
    commented: bool = False
    """Whether the report was written as a comment on the pull request."""
    warnings: tuple[str, ...] = ()
    """Remarks on the job and its setup, which go to its log and not into a comment."""

    @property
    def summary(self) -> str:
        """The report in one line."""
        if not self.is_of_one_revision:
            return super().summary
        counts = self.counts
        faults = {"over budget": counts[Verdict.REGRESSED], "failed": counts[Verdict.FAILED]}
        faults["removed"] = counts[Verdict.REMOVED]
        found = [count(self.results, "result"), *(f"{n:,} {w}" for w, n in faults.items() if n)]
        outcome = "Over budget, with nothing" if faults["over budget"] else "Nothing"
        return f"{outcome} to compare yet: {', '.join(found)}."


class PublishingError(RemoteError):
    """A CI job judged and reported its results, but could not publish them. `report` has them."""

    def __init__(self, message: str, report: CiReport) -> None:
        super().__init__(message, report)
        self.message, self.report = message, report

    def __str__(self) -> str:
        return self.message


def deliver(
    report: CiReport, host: CiHost, suite: str | None, variant: str | None, *, comment: bool
) -> CiReport:
    """Writes the step summary and the comment, and gives the report with what came of that.

    What cannot be delivered becomes a warning, since a fork's token may not comment.
    """
    # Each job of a matrix has its own comment, which it finds again by this first line.
    job = [report.head.project, sorted(report.testbeds), suite, variant]
    marker = f"<!-- kstore ci {short(hash_json(job))} -->"
    names = ", ".join(filter(None, (*report.testbeds, suite, variant)))
    title = markdown_text(abridge(f"Benchmarks of {report.head.project} on {names}", 300))
    heading = f"{marker}\n### {title}\n\n"
    text = heading + markdown(report, COMMENT_LIMIT - len(heading.encode()))

    warnings, commented = [], False
    if host.summary_file is not None:
        try:
            with host.summary_file.open("a", encoding="utf-8", newline="") as file:
                file.write(f"\n{text}\n")
        except OSError as error:
            warnings.append(f"the step summary was not written: {error.strerror}")
    if comment and host.api and host.pull_request:
        try:
            host.api.write_comment(host.pull_request, marker, text)
            commented = True
        except (RemoteError, InputError) as error:
            warnings.append(f"no comment was written: {error}")
    return attrs.evolve(report, commented=commented, warnings=(*report.warnings, *warnings))
