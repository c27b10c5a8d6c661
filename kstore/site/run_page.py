"""What a run's page shows beyond its dossier and the dossier's text."""

import json
from contextlib import suppress
from typing import NamedTuple

import orjson

from kstore.queries.dossier import Dossier
from kstore.queries.rows import RunRow
from kstore.site.captions import Contender, contender_of
from kstore.site.scales import Bar, bars
from kstore.storage.snapshot import Snapshot


class RunBar(NamedTuple):
    row: RunRow
    contender: Contender
    bar: Bar


def beside_leader(view: Snapshot, dossier: Dossier) -> list[RunBar]:
    """The leader, then this run. Empty for the leader itself, and for a run without a rank."""
    row, leader = dossier.row, dossier.leader
    if row is None or row.rank is None or leader is None or leader.digest == row.digest:
        return []
    rows = [leader, row]
    return [RunBar(r, contender_of(view, r), bar) for r, bar in zip(rows, bars(rows), strict=True)]


def record_json(dossier: Dossier) -> str:
    """The run with its protocol and environment, in a shape that `kstore add` reads."""
    setup = {role: dossier.related.get(role) for role in ("protocol", "environment")}
    record = {"run": dossier.manifest, **setup} if all(setup.values()) else dossier.manifest
    # orjson is much faster, but it stops at integers of 64 bits and keeps invisible characters.
    with suppress(orjson.JSONEncodeError):
        text = orjson.dumps(record, option=orjson.OPT_INDENT_2).decode()
        if text.isascii() or text.replace("\n", "").isprintable():
            return text
    return json.dumps(record, indent=2)
