"""Keeps of each series the results that can be set beside its newest one.

A testbed's hosts can have several processors, and their runtime gets upgraded. And where a tool
gives a median beside its mean, the median is judged, since a few stalled rounds do not move it.
"""

from collections.abc import Iterator, Sequence

from kstore.bench.series.subjects import is_timing_unit
from kstore.bench.series.table import Cell, Particulars, SeriesRow, SeriesTable


def by_medians(table: SeriesTable, rows: Sequence[SeriesRow]) -> list[SeriesRow]:
    """Turns each series of means whose two newest results also give medians into one of medians.

    Results without a median are then left out, so that a median never meets a mean.
    """
    means = {at: _measured(r) for at, r in enumerate(rows) if r.measure and r.measure[1] == "mean"}
    facts = table.facts(run for cells in means.values() for c in cells[-2:] for run in c.runs)

    def has_median(cell: Cell) -> bool:
        return all(facts[run.seq].median is not None for run in cell.runs)

    def medians(row: SeriesRow) -> Iterator[tuple[int, Cell]]:
        for at, cell in row.cells.items():
            if not cell.newest.passed:
                yield at, cell
            elif has_median(cell):
                yield at, Cell([run._replace(value=facts[run.seq].median) for run in cell.runs])

    chosen = {at for at, cells in means.items() if cells and all(map(has_median, cells[-2:]))}
    facts = table.facts(run for at in chosen for cell in means[at] for run in cell.runs)
    return [
        row._replace(measure=(row.measure[0], "median", row.measure[2]), cells=dict(medians(row)))
        if row.measure and at in chosen
        else row
        for at, row in enumerate(rows)
    ]


class Platforms:
    """The hardware and the runtime that the results of some series ran on, where tools say."""

    def __init__(self, table: SeriesTable, rows: Sequence[SeriesRow]) -> None:
        series = list(filter(None, map(_measured, rows)))
        newest = table.facts(cells[-1].newest for cells in series)
        telling = [cells for cells in series if any(newest[cells[-1].newest.seq].platform)]
        self._facts = table.facts(cell.newest for cells in telling for cell in cells)

    def alike(self, row: SeriesRow, to: Cell | None = None) -> SeriesRow:
        """Keeps the failures, and the results that ran on what `to` did, or else the newest did.

        A result that does not say what it ran on is kept only if no other differs.
        """
        anchor, unlike = to or next(reversed(_measured(row)), None), set[int]()
        for part, own in enumerate(self._of(row, anchor) if anchor else ()):
            if own:
                stated = {at: self._of(row, c)[part] for at, c in row.cells.items()}
                if set(stated.values()) - {own, None}:
                    unlike.update(at for at, other in stated.items() if other != own)
        kept = {at: c for at, c in row.cells.items() if at not in unlike or not c.newest.passed}
        return row._replace(cells=kept)

    def differences(self, row: SeriesRow, old: Cell, new: Cell) -> tuple[str, str] | None:
        """Names what each of two results ran on, as far as that is known to differ."""
        both = zip(self._of(row, old), self._of(row, new), strict=True)
        unlike = [(one, other) for one, other in both if one and other and one != other]
        if not (unlike and old.newest.passed and new.newest.passed):
            return None
        return " with ".join(one for one, _ in unlike), " with ".join(two for _, two in unlike)

    def _of(self, row: SeriesRow, cell: Cell) -> tuple[str | None, str | None]:
        """Another processor changes times, but not sizes or counts."""
        hardware, runtime = self._facts.get(cell.newest.seq, Particulars()).platform
        return hardware if row.measure and is_timing_unit(row.measure[2]) else None, runtime


def _measured(row: SeriesRow) -> list[Cell]:
    return [cell for cell in row.cells.values() if cell.newest.passed]
