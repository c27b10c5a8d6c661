"""Holds what a CI job found, and writes it as Markdown."""

import attrs

from kstore.bench.series.comparison import Comparison
from kstore.bench.series.verdicts import Verdict
from kstore.bench.series.wording import COMMENT_LIMIT, markdown
from kstore.core.model.digests import hash_json, short
from kstore.core.model.errors import RemoteError, abridge
from kstore.core.model.text import count, markdown_text


@attrs.frozen(kw_only=True)
class CiReport(Comparison):
    """Where there is no base, the rows are only what failed, broke a budget or is gone."""

    ok: bool = True
    """This tells whether every gate of the job let it pass."""
    results: int
    """The job gave this many results."""
    testbeds: tuple[str, ...]
    pushed: bool = False
    pages_published: bool = False
    commented: bool = False
    warnings: tuple[str, ...] = ()
    """These are about the job and its setup. They go to its log, and not into a comment."""

    @property
    def summary(self) -> str:
        if not self.is_of_one_revision:
            return super().summary
        counts = self.counts
        faults = {"over budget": counts[Verdict.REGRESSED], "failed": counts[Verdict.FAILED]}
        faults["removed"] = counts[Verdict.REMOVED]
        found = [count(self.results, "result"), *(f"{n:,} {w}" for w, n in faults.items() if n)]
        outcome = "Over budget, with nothing" if faults["over budget"] else "Nothing"
        return f"{outcome} to compare yet: {', '.join(found)}."


class PublishingError(RemoteError):
    """The job judged and reported its results, which `report` has, but could not publish them."""

    def __init__(self, message: str, report: CiReport) -> None:
        super().__init__(message, report)
        self.message, self.report = message, report

    def __str__(self) -> str:
        return self.message


def comment_marker(report: CiReport, suite: str | None, variant: str | None) -> str:
    """Gives the first line of this job's comment. Each job of a matrix has its own."""
    job = [report.head.project, sorted(report.testbeds), suite, variant]
    return f"<!-- kstore ci {short(hash_json(job))} -->"


def report_markdown(report: CiReport, suite: str | None, variant: str | None) -> str:
    names = ", ".join(filter(None, (*report.testbeds, suite, variant)))
    title = markdown_text(abridge(f"Benchmarks of {report.head.project} on {names}", 300))
    heading = f"{comment_marker(report, suite, variant)}\n### {title}\n\n"
    return heading + markdown(report, COMMENT_LIMIT - len(heading.encode()))
