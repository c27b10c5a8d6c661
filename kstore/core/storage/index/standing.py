"""Keeps in the index what trusted statements decide, so that a listing judges nothing.

That is each run's standing, each manifest's preferred edition, and each ref's current updates. The
rules are those of `evidence`, and `verify` compares the index with them.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kstore.core.evidence.authority import (
    AUTHORITY_STATEMENTS,
    RUNNER_STATEMENTS,
    Authority,
    current_updates,
)
from kstore.core.evidence.levels import RunEvidence, judge
from kstore.core.evidence.policy import Level
from kstore.core.model.digests import digest_bytes, digest_text
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.index import runs
from kstore.core.storage.index.schema import finds, finds_manifest

if TYPE_CHECKING:
    from kstore.core.storage.snapshot import Snapshot


_ABOUT_RUNS = (
    *RUNNER_STATEMENTS,
    StatementType.RETRACTION,
    StatementType.SUPERSESSION,
    StatementType.RELABEL,
    StatementType.EDITIONS,
)
_BEARS_ON_A_RUN = f"t.type IN {tuple(map(str, _ABOUT_RUNS))}"
_BEARS_ON_TRUST = f"type IN {tuple(map(str, AUTHORITY_STATEMENTS))}"

_SEQ_OF_DIGEST = f"SELECT seq FROM objects WHERE {finds('digest', '?2')}"


def update_standing(view: "Snapshot", first_seq: int) -> None:
    """Follows the objects from `first_seq` on. Give 0 when the roots have changed."""
    if first_seq and not view.db.execute("SELECT 1 FROM statements LIMIT 1").fetchone():
        return
    authority = view.statements.load_authority(view.root_fingerprints)
    if not first_seq or _trust_changed(view, authority, first_seq):
        first_seq = 0
        for table in ("standing", "preferred", "current_refs", "replaced_refs"):
            view.db.execute(f"DELETE FROM {table}")
    if not view.roots:
        return
    _follow_ref_updates(view, authority, first_seq)
    for digest in _touched(view, first_seq):
        _prefer_edition(view, digest, authority)
        run = view.runs.with_digest(digest)
        if run is not None:
            row = _standing(view, run, authority)
            view.db.execute("INSERT OR REPLACE INTO standing VALUES (?, ?, ?, ?, ?, ?)", row)


def _trust_changed(view: "Snapshot", authority: Authority, first_seq: int) -> bool:
    # The plus keeps SQLite to the new rows, rather than to all rows of those types.
    query = f"SELECT signer FROM statements WHERE seq >= ? AND +{_BEARS_ON_TRUST}"
    signers = {statement.signer for statement in authority.statements}
    return any(signer in signers for (signer,) in view.db.execute(query, [first_seq]))


def _touched(view: "Snapshot", first_seq: int) -> set[str]:
    """Gives the digests whose standing the new objects can change."""
    mentioned = view.db.execute(
        "SELECT m.digest FROM mentions m CROSS JOIN statements t USING (seq)"
        f" WHERE m.seq >= ? AND {_BEARS_ON_A_RUN}",
        [first_seq],
    )
    touched = {digest_text(digest) for (digest,) in mentioned}
    if first_seq <= 1:
        return touched
    arrived = view.db.execute(
        "SELECT o.digest FROM objects o WHERE o.seq >= ?"
        " AND EXISTS (SELECT 1 FROM mentions m CROSS JOIN statements t USING (seq)"
        f" WHERE {finds('m.digest', 'o.digest')} AND {_BEARS_ON_A_RUN})",
        [first_seq],
    )
    touched.update(digest_text(digest) for (digest,) in arrived)
    return touched.union(*(_linked(view.statements.mentioning(digest)) for digest in touched))


def _linked(mentions: list[Statement]) -> set[str]:
    reruns = (statement for statement in mentions if statement.type == StatementType.RERUN)
    return {digest for statement in reruns for digest in statement.mentions}


def _standing(view: "Snapshot", run: runs.IndexedRun, authority: Authority) -> tuple[int, ...]:
    found = judge(load_case(view, run), authority)
    vouched = found.level.strength if found.level.reaches(Level.VERIFIED) else 0
    return run.seq, vouched, found.disputed, found.retracted, found.superseded, bool(found.rerun_of)


def load_case(view: "Snapshot", run: runs.IndexedRun) -> RunEvidence:
    """Collects all that judging a run needs: its facts, its reruns, and their statements."""
    mentions = {run.digest: view.statements.mentioning(run.digest)}
    group = view.groups.with_id(run.group_id)
    facts = {run.digest: run.facts(group.basis)}
    for digest in _linked(mentions[run.digest]) - {run.digest}:
        other = view.runs.with_digest(digest)
        if other is not None:
            facts[digest] = other.facts(view.groups.with_id(other.group_id).basis)
            mentions[digest] = view.statements.mentioning(digest)
    return RunEvidence(run.digest, bool(run.source_named), facts, mentions, group.better(run.unit))


def _prefer_edition(view: "Snapshot", digest: str, authority: Authority) -> None:
    """A root's relabelling decides, or else a root's seal, or else a sealer's."""
    mentions = view.statements.mentioning(digest)
    relabelled = current_updates(
        [s for s in mentions if s.type == StatementType.RELABEL], authority
    )
    sealed = [s for s in mentions if s.type == StatementType.EDITIONS and authority.trusts(s)]
    if not (relabelled or sealed):
        return
    editions = {o.id: o for o in view.objects.all_with_digest(digest) if o.name is not None}
    chosen = [bytes.fromhex(statement.predicate["variant"]) for statement in relabelled[:1]]
    for statement in sorted(sealed, key=authority.has_root_force, reverse=True):
        chosen += sorted(i for i in editions if view.statements.names(statement.digest, i))
    first = f"(SELECT f.seq FROM objects f WHERE {finds_manifest('f', '?1')})"
    view.db.execute(f"DELETE FROM preferred WHERE seq = {first}", [digest_bytes(digest)])
    if edition := next(filter(None, map(editions.get, chosen)), None):
        view.db.execute(
            f"INSERT INTO preferred VALUES ({first}, ?2, ?3)",
            [digest_bytes(digest), edition.seq, edition.name],
        )


def _follow_ref_updates(view: "Snapshot", authority: Authority, first_seq: int) -> None:
    """Applies `current_updates` one update at a time, so that no command reads a whole log."""
    new = "SELECT seq, ref_name FROM statements NOT INDEXED WHERE seq >= ? AND ref_name NOT NULL"
    is_replaced = "SELECT 1 FROM replaced_refs WHERE name = ? AND digest = ?"
    for seq, name in view.db.execute(new, [first_seq]).fetchall():
        (update,) = view.statements.in_envelope(seq)
        if view.db.execute(is_replaced, [name, update.digest]).fetchone():
            _replace_earlier(view, name, update)
        elif authority.trusts(update):
            view.db.execute("INSERT INTO current_refs VALUES (?, ?)", [name, seq])
            _replace_earlier(view, name, update)


def _replace_earlier(view: "Snapshot", name: str, update: Statement) -> None:
    waiting = list(update.predicate["replaces"])
    while waiting:
        digest = waiting.pop()
        marking = "INSERT OR IGNORE INTO replaced_refs VALUES (?, ?)"
        if view.db.execute(marking, [name, digest]).rowcount:
            view.db.execute(
                f"DELETE FROM current_refs WHERE name = ?1 AND seq IN ({_SEQ_OF_DIGEST})",
                [name, digest_bytes(digest)],
            )
            for earlier in view.statements.ref_update(name, digest):
                waiting += earlier.predicate["replaces"]


def standing_is_current(view: "Snapshot", authority: Authority) -> bool:
    """Judges every signed run and every ref again, and compares."""
    judged = signed_runs(view) if authority.roots else ()
    expected = {_standing(view, run, authority) for run in judged}
    indexed = set(view.db.execute("SELECT * FROM standing"))
    return expected == indexed and _refs_are_current(view, authority)


def signed_runs(view: "Snapshot") -> Iterator[runs.IndexedRun]:
    """Gives the runs whose standing some statement could bear on."""
    return filter(None, map(view.runs.with_digest, _touched(view, 0)))


def _refs_are_current(view: "Snapshot", authority: Authority) -> bool:
    """Works the current updates out again from all updates, and compares."""
    by_name = defaultdict(list)
    for update in view.statements.of_type(StatementType.REF):
        by_name[update.predicate["name"]].append(update)
    expected = {name: current_updates(found, authority) for name, found in by_name.items()}
    (rows,) = view.db.execute("SELECT count(*) FROM current_refs").fetchone()
    return rows == sum(map(len, expected.values())) and all(
        view.statements.current_ref_updates(name) == current for name, current in expected.items()
    )
