"""Has `compare` judge a pair of revisions, and spells the result for the comparison page."""

from collections.abc import Container
from typing import Any, NamedTuple

from kstore.bench.series.comparing import compare_revisions
from kstore.bench.series.comparison import ComparisonRow
from kstore.bench.series.lasting import LastingSlowdown
from kstore.bench.series.lineage import Lineage
from kstore.bench.series.table import SeriesTable
from kstore.bench.series.verdicts import Verdict
from kstore.bench.series.wording import evidence_of, noise_lines, remark_lines
from kstore.core.model.errors import InputError
from kstore.core.model.text import count, terminal_text
from kstore.web.site import paths
from kstore.web.site.files import as_table
from kstore.web.site.projects.index import ChangeLine, Value, series_key, shown_value


class RevisionPair(NamedTuple):
    project: str
    base: str
    head: str
    is_chosen: bool
    """Whether the base is the one that `compare` chooses for the head."""


class VerdictRow(NamedTuple):
    key: str
    base: Value
    head: Value
    ratio: Value
    verdict: str
    evidence: str
    runs: list[str | None] | None
    """The pages of each side's newest run, if the site has them."""
    subject: dict[str, str] | None
    """What stands in for the series' line, where no series has the key."""


class JudgedPair(NamedTuple):
    pair: RevisionPair
    summary: str
    tone: str
    notes: list[str]
    rows: list[VerdictRow]
    lasting: list[ChangeLine]
    """The slowdowns that the head confirms."""

    def as_data(self, known_keys: Container[str]) -> dict[str, Any]:
        rows = (row._replace(subject=None) if row.key in known_keys else row for row in self.rows)
        told = {"summary": self.summary, "tone": self.tone, "notes": self.notes}
        lasting = {"lasting": as_table(ChangeLine, self.lasting)} if self.lasting else {}
        return {**told, "rows": as_table(VerdictRow, rows), **lasting}


def judge_pair(table: SeriesTable, pair: RevisionPair, links_runs: bool) -> JudgedPair:
    lineage = table.lineage(pair.project)
    revisions = {revision.id: revision for revision in lineage.revisions}
    base = None if pair.is_chosen else revisions[pair.base]
    try:
        comparison = compare_revisions(table, base, revisions[pair.head])
    except InputError as error:
        summary = terminal_text(f"These two cannot be compared: {error}")
        return JudgedPair(pair, summary, "doubtful", [], [], [])
    # The page names both sides itself, without the base's age, which changes from day to day.
    notes = [*noise_lines(comparison), *remark_lines(comparison)]
    tone = "bad" if comparison.fails() else "doubtful" if comparison.fails("shift") else "good"
    rows = [_row(row, links_runs) for row in comparison.rows]
    summary = terminal_text(comparison.summary)
    lasting = [_lasting_line(slowdown, lineage) for slowdown in comparison.lasting]
    return JudgedPair(pair, summary, tone, list(map(terminal_text, notes)), rows, lasting)


def _lasting_line(slowdown: LastingSlowdown, lineage: Lineage) -> ChangeLine:
    key, ends = series_key(slowdown.group, slowdown.variant), (slowdown.previous, slowdown.last)
    levels = shown_value(slowdown.before), shown_value(slowdown.after)
    line = ChangeLine(key, *ends, *levels, Verdict.REGRESSED.value)
    commits = lineage.commits_between(*ends)
    if not slowdown.is_creep:
        return line.placed(commits, slowdown.first != slowdown.last)
    span = f" over {count(commits, 'commit')}" if commits else ""
    return line._replace(note=f"little by little{span}").placed(None, is_range=True)


def _row(row: ComparisonRow, links_runs: bool) -> VerdictRow:
    subject = {"name": row.label, "metric": row.metric, "unit": row.unit, "better": row.better}
    return VerdictRow(
        key=series_key(row.group or "", row.variant),
        base=shown_value(row.base, row.base_status),
        head=shown_value(row.head, row.head_status),
        ratio=shown_value(row.ratio),
        verdict=row.verdict.value,
        evidence=terminal_text(evidence_of(row)),
        runs=[run and paths.run(run) for run in (row.base_run, row.head_run)]
        if links_runs
        else None,
        subject={name: terminal_text(text or "") for name, text in subject.items()},
    )
