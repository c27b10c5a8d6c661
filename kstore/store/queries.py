"""These methods look at a store. A REV is a ref, a digest or its start, a name, or `Kind/name`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kstore.store.base import StoreBase, StrPath, flattened

if TYPE_CHECKING:
    from kstore.model.json_values import JsonObject
    from kstore.queries.best import BestRow
    from kstore.queries.diff import Diff
    from kstore.queries.dossier import Dossier
    from kstore.queries.group_facts import GroupFacts
    from kstore.queries.refs import Ref, RefUpdate
    from kstore.queries.rows import RunRow
    from kstore.queries.standings import Standing
    from kstore.queries.status import Status
    from kstore.queries.terms_to_drop import TermToDrop
    from kstore.storage.snapshot import Snapshot


class Queries(StoreBase):
    def show(self, rev: str) -> Dossier:
        """Returns all that the store knows about a run or any other object."""
        from kstore.queries.dossier import dossier
        from kstore.queries.resolve import resolve

        return self._repository.read(lambda view: dossier(view, resolve(view, rev)), whole=False)

    def cat(self, rev: str) -> bytes:
        """Returns the exact bytes whose sha256 is the object's digest."""
        return b"".join(self.cat_chunks(rev))

    def cat_chunks(self, rev: str) -> Iterator[bytes]:
        """Gives `cat` in pieces, for a large blob, which is checked before the first piece."""
        from kstore.queries.contents import hashed_chunks

        return hashed_chunks(self._repository, rev)

    def log(
        self, group: str | None = None, *, records: bool = False, limit: int | None = None
    ) -> list[RunRow]:
        """Lists runs, newest first, and with `records` only those that were their group's best."""
        from kstore.queries.listings import newest_records, newest_runs
        from kstore.queries.resolve import resolve_group

        def listing(view: Snapshot) -> list[RunRow]:
            found = None if group is None else resolve_group(view, group)
            return (newest_records if records else newest_runs)(view, found, limit)

        return self._repository.read(listing)

    def query(self, *terms: str | Iterable[str], limit: int | None = None) -> list[RunRow]:
        """Lists the runs that match all terms, such as `gpu:B200`, newest first."""
        from kstore.queries.listings import matching_rows

        given = flattened(terms)
        return self._repository.read(lambda view: matching_rows(view, given, limit))

    def iter_query(self, *terms: str | Iterable[str]) -> Iterator[RunRow]:
        """Returns the rows of `query`, made a page at a time. No lock is held between pages."""
        from kstore.queries.paging import paged_rows

        return paged_rows(self._repository, flattened(terms))

    def best(self, *terms: str | Iterable[str], limit: int | None = None) -> list[BestRow]:
        """Finds each fitting group's leader: exact fits, then near ones with what differs."""
        from kstore.queries.best import best

        given = flattened(terms)
        return self._repository.read(lambda view: best(view, given, limit))

    def score(
        self,
        *terms: str | Iterable[str],
        baseline: str | None = None,
        checkout: StrPath | None = None,
    ) -> list[Standing]:
        """Counts each contender's wins in the matching groups, and its speed-ups on a baseline."""
        from kstore.history.scoring import score
        from kstore.history.table import SeriesTable
        from kstore.system.workspace import Workspace

        given, workspace = flattened(terms), Workspace.at(checkout)
        return self._repository.read(lambda v: score(SeriesTable(v, workspace), given, baseline))

    def terms_to_drop(self, *terms: str | Iterable[str], best: bool = False) -> list[TermToDrop]:
        """Names the terms that keep a query from any run, or with `best` from any exact fit."""
        from kstore.queries.terms_to_drop import terms_to_drop

        given = flattened(terms)
        return self._repository.read(lambda view: terms_to_drop(view, given, best))

    def rank(
        self,
        group: str,
        *,
        require: str | None = None,
        metric: str | None = None,
        where: str | Iterable[str] = (),
        pareto: bool = False,
        limit: int | None = None,
    ) -> list[RunRow]:
        """Returns a group's leaderboard, then its ineligible runs.

        `require` is the lowest evidence level that may rank. `metric` picks a serving metric,
        `where` bounds such as `ttft_ms:p99<=500`, and `pareto` keeps the runs that none beats.
        """
        from kstore.queries.leaderboard import leaderboard
        from kstore.queries.resolve import resolve_group
        from kstore.rules.levels import level_named

        level, bounds = None if require is None else level_named(require), flattened([where])
        return self._repository.read(
            lambda view: leaderboard(
                view, resolve_group(view, group), level, metric, limit, bounds, pareto
            )
        )

    def describe(self, group: str) -> GroupFacts:
        """Returns what a group measures: its title, hardware, dtypes, axes and shapes."""
        from kstore.queries.group_facts import FactsReader
        from kstore.queries.resolve import resolve_group

        return self._repository.read(lambda v: FactsReader(v).facts(resolve_group(v, group)))

    def refs(self, prefix: str = "") -> list[Ref]:
        """Returns named refs, then groups' refs."""
        from kstore.queries.refs import list_refs

        return self._repository.read(lambda view: list_refs(view, prefix))

    def ref_log(self, name: str) -> list[RefUpdate]:
        """Returns every update of a named ref, trusted or not, newest first."""
        from kstore.queries.refs import ref_log

        return self._repository.read(lambda view: ref_log(view, name))

    def complete(self, prefix: str) -> list[str]:
        """Returns some of the refs, names and digests that start with `prefix`, for completion."""
        from kstore.queries.completion import completions

        return self._repository.read(lambda view: completions(view, prefix))

    def diff(self, left: str, right: str) -> Diff:
        """Finds the fields that differ, and for runs the ratio or why there is none."""
        from kstore.queries.diff import diff
        from kstore.queries.resolve import resolve_object

        return self._repository.read(
            lambda view: diff(view, resolve_object(view, left), resolve_object(view, right))
        )

    def template(self, run: str) -> JsonObject:
        """Returns a record to fill in and `add`, whose run will join this run's group."""
        from kstore.queries.resolve import resolve_run
        from kstore.queries.template import template

        return self._repository.read(lambda view: template(view, resolve_run(view, run).digest))

    def status(self) -> Status:
        """Returns counts, size, and a fingerprint of the set of objects."""
        from kstore.queries.status import store_status

        return store_status(self._repository)

    def export(self, *terms: str | Iterable[str], format: str = "jsonl") -> Iterator[bytes]:
        """Manifests as lines of JSON Lines that `add` reads back, with what they refer to.

        With the format `parquet` or `csv`, it is the pieces of such a file of `table`'s rows.
        """
        if format != "jsonl":
            from kstore.history.table_files import table_chunks
            from kstore.system.workspace import Workspace

            return table_chunks(self._repository, flattened(terms), format, Workspace.at())
        from kstore.queries.export import exported_lines

        return (line + b"\n" for line in exported_lines(self._repository, flattened(terms)))

    def export_to(
        self, path: StrPath, *terms: str | Iterable[str], format: str | None = None
    ) -> str:
        """Writes an export to a file in bounded memory, and returns the format that it has.

        Without a `format`, a name that ends in `.parquet` or `.csv` decides.
        """
        from kstore.history.table_files import write_export
        from kstore.system.workspace import Workspace

        return write_export(self._repository, flattened(terms), Path(path), format, Workspace.at())

    def table(self, *terms: str | Iterable[str]) -> Any:
        """Returns a `pyarrow.Table` with one flat row for each matching run.

        It needs `kstore[tables]`.
        """
        from kstore.history.table import SeriesTable
        from kstore.history.table_files import arrow_table
        from kstore.system.workspace import Workspace

        given, workspace = flattened(terms), Workspace.at()
        return self._repository.read(lambda view: arrow_table(SeriesTable(view, workspace), given))

    def has_statements_or_blobs(self) -> bool:
        """Tells whether the store holds objects that `export` leaves out, and `bundle` carries."""

        return self._repository.read(lambda view: view.objects.has_statements_or_blobs())
