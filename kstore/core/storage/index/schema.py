"""Defines the index's tables. Change VERSION with anything that changes what a row holds."""

import sqlite3
from collections.abc import Iterable
from zlib import crc32

from kstore.core.evidence.levels import WRONG_STATUSES
from kstore.core.model.kinds import API_VERSIONS, BLOB, STATEMENT

VERSION = 9

KINDS = (*API_VERSIONS, STATEMENT, BLOB)
KIND_CODES = {kind: code for code, kind in enumerate(KINDS)}
"""What the column `kind` holds for kstore's own kinds. For another tool's, it holds the name."""

PREFIX_BYTES = 6
"""Hashes are indexed by their start, which halves the index. Every hit is then confirmed."""

IS_WRONG = f"status IN {WRONG_STATUSES}"
IS_SOURCE = f"kind = {KIND_CODES['DataSource']}"
"""The conditions of the two partial indexes, which a query must spell alike to use them."""

_TABLES = """
-- The table `words` is made when it is first filled, and has the manifests up to `words_through`.
CREATE TABLE reflects (
    head BLOB, roots TEXT, purge_work INTEGER, words_through INTEGER, epoch INTEGER
);
INSERT INTO reflects VALUES (x'', '', 0, -1, random());
-- The ids and the digests that trusted purges name.
CREATE TABLE purged (hash BLOB, is_digest INTEGER);
-- Purged objects that listed packs still hold.
CREATE TABLE passed_over (id BLOB);
CREATE TABLE packs (id INTEGER PRIMARY KEY, name TEXT UNIQUE);
-- `objects` counts the rows that point at the block, so that their loss can be noticed.
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY, pack INTEGER, type INTEGER, offset INTEGER, size INTEGER,
    raw_size INTEGER, checksum BLOB, objects INTEGER
);
CREATE INDEX blocks_by_pack ON blocks (pack);
-- What damage hid when the index was built. `id` is null for a pack's unreadable table.
CREATE TABLE missing (id BLOB, pack TEXT, offset INTEGER, damage TEXT);
CREATE INDEX missing_by_id ON missing (id);
-- `seq` is the order of arrival. A later edition has its digest's first `seq` in `variant_of`.
CREATE TABLE objects (
    seq INTEGER PRIMARY KEY, id BLOB, digest BLOB, kind INTEGER, name TEXT, name_hash INTEGER,
    block INTEGER, slot INTEGER, names_source INTEGER, variant_of INTEGER
);
-- Every edition of the manifests that stand for a project's revisions.
CREATE TABLE revisions (seq INTEGER PRIMARY KEY);
CREATE TABLE preferred (seq INTEGER PRIMARY KEY, variant INTEGER, name TEXT);
CREATE TABLE groups (
    id INTEGER PRIMARY KEY, pending_id BLOB, key BLOB, stated_better TEXT, benchmark TEXT,
    operation BLOB, workload BLOB, measure TEXT, protocol BLOB, environment BLOB, model BLOB,
    quality_policy TEXT, harness TEXT, topology TEXT
);
CREATE INDEX groups_by_pending_id ON groups (substr(pending_id, 1, 6));
CREATE TABLE runs (
    seq INTEGER PRIMARY KEY, grp INTEGER, contender BLOB, status TEXT, observed_at TEXT,
    observed INTEGER, value NUMERIC, unit TEXT, low NUMERIC, high NUMERIC, source_native INTEGER,
    has_raw_evidence INTEGER
);
CREATE TABLE statements (
    seq INTEGER PRIMARY KEY, type TEXT, signer TEXT, predicate BLOB, ref_name TEXT
);
CREATE INDEX statements_by_type ON statements (type, signer);
CREATE INDEX statements_by_ref ON statements (ref_name) WHERE ref_name IS NOT NULL;
-- The trusted updates of refs that no trusted update replaces.
CREATE TABLE current_refs (name TEXT, seq INTEGER, PRIMARY KEY (name, seq)) WITHOUT ROWID;
-- Updates that a trusted one replaces, directly or through others, present or not.
CREATE TABLE replaced_refs (name TEXT, digest TEXT, PRIMARY KEY (name, digest)) WITHOUT ROWID;
CREATE TABLE mentions (seq INTEGER, subject BLOB, digest BLOB);
CREATE INDEX mentions_by_statement ON mentions (seq);
CREATE INDEX mentions_by_digest ON mentions (substr(digest, 1, 6));
-- The ids of the editions that a statement's signer saw when it vouched for a run.
CREATE TABLE seen (seq INTEGER, id BLOB, PRIMARY KEY (seq, id)) WITHOUT ROWID;
CREATE INDEX seen_by_id ON seen (id);
-- What the evidence makes of a run. `vouched` is 0 unless it raises the run's level. `credit` is
-- the run whose name it ranks under. The columns from `grp` on are of what runners measured.
CREATE TABLE standing (
    seq INTEGER PRIMARY KEY, vouched INTEGER, barred TEXT, credit INTEGER, grp INTEGER,
    dated_at TEXT, dated INTEGER, measured NUMERIC, low NUMERIC, high NUMERIC, witnesses BLOB
);
CREATE INDEX standing_by_group ON standing (grp, measured) WHERE grp NOT NULL
"""

# An epoch is random, so that none comes again after a rollback or in an index that is built anew.
_ENDS_AN_EPOCH = ("INSERT ON statements", "INSERT ON standing", "DELETE ON standing")

# A first load is faster if these are built after it.
_LOOKUPS = {
    "objects_by_id": "objects (substr(id, 1, 6))",
    "objects_by_digest": "objects (substr(digest, 1, 6))",
    "objects_by_name": "objects (name_hash)",
    "groups_by_key": "groups (substr(key, 1, 6))",
    **{
        f"groups_by_{field}": f"groups (substr({field}, 1, 6))"
        for field in ("workload", "operation", "protocol", "environment", "model")
    },
    "runs_by_group": "runs (grp, value)",
    "runs_by_time": "runs (observed)",
    "runs_by_contender": "runs (substr(contender, 1, 6))",
    "wrong_runs": f"runs (contender) WHERE {IS_WRONG}",
    "sources": f"objects (name) WHERE {IS_SOURCE}",
}


def create_tables(db: sqlite3.Connection) -> None:
    for statement in _TABLES.split(";\n"):
        db.execute(statement)
    for number, event in enumerate(_ENDS_AN_EPOCH):
        renewal = "UPDATE reflects SET epoch = random()"
        db.execute(f"CREATE TRIGGER new_epoch_{number} AFTER {event} BEGIN {renewal}; END")
    create_lookups(db)
    db.execute(f"PRAGMA user_version = {VERSION}")


def create_lookups(db: sqlite3.Connection) -> None:
    for name, columns in _LOOKUPS.items():
        db.execute(f"CREATE INDEX {name} ON {columns}")


def drop_lookups(db: sqlite3.Connection) -> None:
    for name in _LOOKUPS:
        db.execute(f"DROP INDEX {name}")


def name_hash(name: str) -> int:
    """Returns the number by which a name is indexed, in a quarter of the room."""
    return crc32(name.encode()) >> 9


def start_of(hash_sql: str) -> str:
    """Returns SQL for the indexed start of a hash."""
    return f"substr({hash_sql}, 1, {PREFIX_BYTES})"


def finds(column: str, hash_sql: str) -> str:
    """Returns SQL that looks a hash up in an indexed column, and confirms the hit."""
    # Without the plus, SQLite folds the two conditions into one that no index serves.
    return f"{start_of(column)} = {start_of(hash_sql)} AND +{column} = {hash_sql}"


def finds_manifest(table: str, digest_sql: str) -> str:
    """Returns SQL that finds the one row of `objects` that stands for a manifest's digest."""
    is_first = f"{table}.variant_of IS NULL AND {is_manifest(table)}"
    return f"{finds(f'{table}.digest', digest_sql)} AND {is_first}"


def is_manifest(table: str) -> str:
    """Returns SQL that holds for the manifests among the rows of `objects`."""
    return f"{table}.kind NOT IN {kind_codes([STATEMENT, BLOB])}"


def kind_code(kind: str) -> int | str:
    return KIND_CODES.get(kind, kind)


def kind_named(code: int | str) -> str:
    return code if isinstance(code, str) else KINDS[code]


def kind_codes(kinds: Iterable[str]) -> str:
    """Returns a list for SQL's IN."""
    return "(" + ", ".join(str(KIND_CODES[kind]) for kind in kinds) + ")"


def prefix_range(hex_prefix: str) -> tuple[bytes, bytes, bytes, bytes]:
    """Returns the parameters of `starts_with`."""
    lowest, highest = (bytes.fromhex(hex_prefix.ljust(64, fill)) for fill in "0f")
    return lowest[:PREFIX_BYTES], highest[:PREFIX_BYTES], lowest, highest


def starts_with(column: str) -> str:
    """Returns SQL that finds hashes by a prefix, whose parameters `prefix_range` gives."""
    return f"{start_of(column)} BETWEEN ? AND ? AND {column} BETWEEN ? AND ?"
