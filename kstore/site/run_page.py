"""Works out what a run's page shows beyond its dossier and the dossier's text."""

import json
from contextlib import suppress
from typing import NamedTuple

import orjson

from kstore.model.statement import StatementType
from kstore.queries.dossier import Dossier
from kstore.queries.rows import RunRow
from kstore.site.captions import Contender, contender_of
from kstore.site.scales import Bar, bars
from kstore.storage.snapshot import Snapshot

_CORRECTIONS = {StatementType.RETRACTION: "Retracted", StatementType.SUPERSESSION: "Superseded"}


class RunBar(NamedTuple):
    row: RunRow
    contender: Contender
    bar: Bar


class Alert(NamedTuple):
    word: str
    text: str
    run: str | None = None
    """This is the digest of the run to look at, if the store has it."""


def alerts(view: Snapshot, dossier: Dossier) -> list[Alert]:
    """Lists what a reader must know before relying on the run."""
    found = []
    for statement in dossier.statements:
        is_about_it = statement.subject == dossier.digest
        if statement.type in _CORRECTIONS and statement.trusted and is_about_it:
            reason = statement.predicate.get("reason") or "no reason was given"
            successor = statement.predicate.get("by")
            run = successor if successor and view.runs.with_digest(successor) else None
            found.append(Alert(_CORRECTIONS[statement.type], reason, run))
    if dossier.retracted_by_source:
        found.append(Alert("Retracted", "its source has withdrawn this run"))
    if dossier.disputed:
        found.append(Alert("Disputed", "a granted runner's rerun contradicts this run"))
    return found


def beside_leader(view: Snapshot, dossier: Dossier) -> list[RunBar]:
    """Gives the leader and then this run, unless this run leads or has no rank."""
    row, leader = dossier.row, dossier.leader
    if row is None or row.rank is None or leader is None or leader.digest == row.digest:
        return []
    rows = [leader, row]
    return [RunBar(r, contender_of(view, r), bar) for r, bar in zip(rows, bars(rows), strict=True)]


def record_json(dossier: Dossier) -> str:
    """Spells the run with its protocol and environment, in a shape that `kstore add` reads."""
    setup = {role: dossier.related.get(role) for role in ("protocol", "environment")}
    record = {"run": dossier.manifest, **setup} if all(setup.values()) else dossier.manifest
    # orjson is much faster, but it stops at integers of 64 bits and keeps invisible characters.
    with suppress(orjson.JSONEncodeError):
        text = orjson.dumps(record, option=orjson.OPT_INDENT_2).decode()
        if text.isascii() or text.replace("\n", "").isprintable():
            return text
    return json.dumps(record, indent=2)
