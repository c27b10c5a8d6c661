"""Keeps in the index what the evidence decides, so that a listing judges nothing.

That is each run's standing, each manifest's preferred edition, and each ref's current updates. The
rules are those of `evidence`, and `verify` compares the index with them.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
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
from kstore.core.model.source_notes import NOTE_START, WITHDRAWALS, parse_note_name
from kstore.core.model.statement import Statement, StatementType
from kstore.core.storage.index import runs
from kstore.core.storage.index.schema import IS_SOURCE, IS_WRONG, finds, finds_manifest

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

_WITH_EDITIONS = f"""
SELECT digest FROM objects WHERE seq >= ?1 AND variant_of NOT NULL UNION
SELECT o.digest FROM seen CROSS JOIN objects o ON {finds("o.id", "seen.id")} WHERE seen.seq >= ?1
"""
_SAME_SETUP = """
JOIN groups g ON g.id = r.grp JOIN groups h ON h.id = w.grp
    AND (g.workload, g.protocol, g.environment) = (h.workload, h.protocol, h.environment)
"""
_WRONG_RESULTS = f"""
SELECT o.digest, EXISTS (SELECT 1 FROM mentions m WHERE {finds("m.digest", "o.digest")})
FROM runs r CROSS JOIN runs w INDEXED BY wrong_runs ON w.contender = r.contender AND w.{IS_WRONG}
{_SAME_SETUP} JOIN objects o ON o.seq = w.seq
WHERE r.seq = ? AND NOT r.{IS_WRONG} ORDER BY w.observed DESC, o.digest
"""
_BESIDE_WRONG = f"""
SELECT o.digest FROM (SELECT DISTINCT contender, grp FROM runs {{}} AND {IS_WRONG}) w
CROSS JOIN runs r ON {finds("r.contender", "w.contender")} AND NOT r.{IS_WRONG}
{_SAME_SETUP} JOIN objects o ON o.seq = r.seq
"""
_NEW_BESIDE_WRONG = f"""
SELECT o.digest FROM runs r CROSS JOIN objects o USING (seq) WHERE r.seq >= ? AND EXISTS (
    SELECT 1 FROM runs w INDEXED BY wrong_runs {_SAME_SETUP}
    WHERE w.contender = r.contender AND w.{IS_WRONG})
"""
_NOTES_ON = "SELECT name FROM objects WHERE {} AND name IN ({})".format(
    IS_SOURCE, ", ".join(f"'{NOTE_START}' || lower(hex({{0}})) || '-{t}'" for t in WITHDRAWALS)
)
_NEW_WITHDRAWN = f"""
SELECT o.digest FROM runs r CROSS JOIN objects o USING (seq)
WHERE r.seq >= ? AND EXISTS ({_NOTES_ON.format("o.digest")})
"""
_HAS_UNSIGNED_EVIDENCE = f"""
SELECT EXISTS (SELECT 1 FROM runs INDEXED BY wrong_runs WHERE {IS_WRONG})
    OR EXISTS (SELECT 1 FROM objects INDEXED BY sources WHERE {IS_SOURCE})
"""


def update_standing(view: "Snapshot", first_seq: int) -> None:
    """Follows the objects from `first_seq` on. Give 0 when the roots have changed."""
    if first_seq and not view.roots and not view.db.execute(_HAS_UNSIGNED_EVIDENCE).fetchone()[0]:
        return
    authority = view.authority
    if not first_seq or _trust_changed(view, authority, first_seq):
        first_seq = 0
        for table in ("standing", "preferred", "current_refs", "replaced_refs"):
            view.db.execute(f"DELETE FROM {table}")
    if view.roots:
        _follow_ref_updates(view, authority, first_seq)
        for digest in _signed(view, first_seq) | _digests(view, _WITH_EDITIONS, first_seq):
            _prefer_edition(view, digest, authority)
    for digest in _touched(view, authority, first_seq):
        if run := view.runs.with_digest(digest):
            view.db.execute("DELETE FROM standing WHERE seq = ?", [run.seq])
            if row := _standing(view, run, authority):
                view.db.execute(f"INSERT INTO standing VALUES (?{', ?' * (len(row) - 1)})", row)


def _trust_changed(view: "Snapshot", authority: Authority, first_seq: int) -> bool:
    # The plus keeps SQLite to the new rows, rather than to all rows of those types.
    query = f"SELECT signer FROM statements WHERE seq >= ? AND +{_BEARS_ON_TRUST}"
    signers = {statement.signer for statement in authority.statements}
    return any(signer in signers for (signer,) in view.db.execute(query, [first_seq]))


def _touched(view: "Snapshot", authority: Authority, first_seq: int) -> set[str]:
    """Gives the digests whose standing the new objects can change."""
    touched = _withdrawn(view, first_seq) | _signed(view, first_seq)
    if first_seq <= 1:
        return touched | _digests(view, _BESIDE_WRONG.format("WHERE 1"))
    # The first step leads from a rerun to its claim, and the second to the claim's other reruns.
    for _ in range(2):
        touched.update(*[_linked(view.statements.mentioning(d), authority) for d in touched])
    seqs = [run.seq for run in map(view.runs.with_digest, touched) if run]
    changed = "NOT INDEXED WHERE (seq >= ? OR seq IN (SELECT value FROM json_each(?)))"
    touched |= _digests(view, _BESIDE_WRONG.format(changed), first_seq, str(seqs))
    return touched | _digests(view, _NEW_BESIDE_WRONG, first_seq)


def _signed(view: "Snapshot", first_seq: int) -> set[str]:
    """Finds what new statements mention, and the new objects that older ones mention."""
    if not view.roots:
        return set()
    mentions = f"mentions m CROSS JOIN statements t USING (seq) WHERE {_BEARS_ON_A_RUN}"
    found = _digests(view, f"SELECT m.digest FROM {mentions} AND m.seq >= ?", first_seq)
    if first_seq > 1:
        is_mentioned = f"EXISTS (SELECT 1 FROM {mentions} AND {finds('m.digest', 'o.digest')})"
        arrived = f"SELECT o.digest FROM objects o WHERE o.seq >= ? AND {is_mentioned}"
        found |= _digests(view, arrived, first_seq)
    return found


def _withdrawn(view: "Snapshot", first_seq: int) -> set[str]:
    """Finds what new catalog notes withdraw, and the new runs that older ones withdraw."""
    table = "objects NOT INDEXED" if first_seq > 1 else "objects INDEXED BY sources"
    names = view.db.execute(f"SELECT name FROM {table} WHERE {IS_SOURCE} AND seq >= ?", [first_seq])
    notes = filter(None, (parse_note_name(name) for (name,) in names))
    found = {digest for digest, topic in notes if topic in WITHDRAWALS}
    return found | _digests(view, _NEW_WITHDRAWN, first_seq) if first_seq > 1 else found


def _digests(view: "Snapshot", query: str, *values: object) -> set[str]:
    return {digest_text(digest) for (digest,) in view.db.execute(query, values)}


def _linked(mentions: Iterable[Statement], authority: Authority) -> set[str]:
    """Finds the claims and the reruns that runners' statements join."""
    reruns = (s for s in mentions if s.type == StatementType.RERUN and authority.trusts(s))
    return {digest for statement in reruns for digest in statement.mentions}


def _standing(
    view: "Snapshot", run: runs.IndexedRun, authority: Authority
) -> tuple[object, ...] | None:
    """Gives a run's row of `standing`, or None if the evidence makes nothing of the run."""
    found = judge(load_case(view, run), authority)
    if not (found.barred or found.measured):
        return None
    vouched = found.level.strength if found.level.reaches(Level.VERIFIED) else 0
    credited = view.runs.with_digest(found.credit) if found.credit else None
    row = (run.seq, vouched, " ".join(found.barred) or None, credited and credited.seq)
    if found.measured is None:
        return *row, *[None] * 7
    value, low, high, first, witnesses = found.measured
    place = run.group_id, first.observed_at, first.observed
    return *row, *place, value, low, high, json.dumps(witnesses).encode()


def load_case(view: "Snapshot", run: runs.IndexedRun) -> RunEvidence:
    """Collects all that judging a run needs."""
    authority = view.authority
    mentions = {run.digest: view.statements.mentioning(run.digest)}
    reruns = [s for s in mentions[run.digest] if s.type == StatementType.RERUN]
    wanted = {digest for statement in reruns for digest in statement.mentions}
    for claim in _linked((s for s in reruns if s.subject == run.digest), authority) - {run.digest}:
        wanted |= _linked(view.statements.mentioning(claim), authority)
    others = map(view.runs.with_digest, {*wanted, *_wrong_results(view, run)} - {run.digest})
    group_of = cache(view.groups.with_id)
    facts, withdrawn = {}, {}
    for member in (run, *filter(None, others)):
        facts[member.digest] = member.facts(group_of(member.group_id).basis)
        if member is not run:
            mentions[member.digest] = view.statements.mentioning(member.digest)
        if word := _withdrawal(view, member.raw_digest):
            withdrawn[member.digest] = word
    better = group_of(run.group_id).better(run.unit)
    return RunEvidence(run.digest, bool(run.source_named), facts, mentions, withdrawn, better)


def _wrong_results(view: "Snapshot", run: runs.IndexedRun) -> Iterator[str]:
    """Yields the runs in which the same code was wrong. Of plain ones, the newest says it all."""
    has_plain = False
    for digest, is_mentioned in view.db.execute(_WRONG_RESULTS, [run.seq]).fetchall():
        if is_mentioned or not has_plain:
            yield digest_text(digest)
            has_plain = has_plain or not (is_mentioned or _withdrawal(view, digest))


def _withdrawal(view: "Snapshot", digest: bytes) -> str | None:
    names = view.db.execute(_NOTES_ON.format("?1"), [digest])
    return min((name.rpartition("-")[2] for (name,) in names), default=None)


def _prefer_edition(view: "Snapshot", digest: str, authority: Authority) -> None:
    """A root's relabelling decides, or else a root's seal, a sealer's, or the first runner."""
    editions = {o.id: o for o in view.objects.all_with_digest(digest) if o.name is not None}
    mentions = view.statements.mentioning(digest)
    relabellings = [s for s in mentions if s.type == StatementType.RELABEL]
    sealed = [s for s in mentions if s.type == StatementType.EDITIONS and authority.trusts(s)]
    if not (relabellings or sealed or len(editions) > 1):
        return
    relabelled = current_updates(relabellings, authority)
    chosen = [bytes.fromhex(statement.predicate["variant"]) for statement in relabelled[:1]]
    for statement in sorted(sealed, key=authority.has_root_force, reverse=True):
        chosen += sorted(i for i in editions if view.statements.names(statement.digest, i))
    seen = sorted(
        (statement.predicate["signedAt"], edition)
        for edition in editions
        for statement in filter(authority.trusts, view.statements.having_seen(edition))
    )
    chosen += (edition for _, edition in seen)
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
    """Judges every run with evidence and every ref again, and compares."""
    expected = {_standing(view, run, authority) for run in signed_runs(view)} - {None}
    indexed = set(view.db.execute("SELECT * FROM standing"))
    return expected == indexed and _refs_are_current(view, authority)


def signed_runs(view: "Snapshot") -> Iterator[runs.IndexedRun]:
    """Gives the runs on whose standing a statement, a note or a wrong result could bear."""
    return filter(None, map(view.runs.with_digest, _touched(view, view.authority, 0)))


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
