"""Tells the user when a migrated history and other results of its benchmarks form two series.

A `data.js` does not say which machine measured it. Only the user can know that it is the one of
the new results, and joining two machines would make a change of host look like a regression.
"""

import json
from collections.abc import Iterable, Iterator

from kstore.bench.project import Workspace
from kstore.bench.series.setups import Setup
from kstore.bench.series.table import SeriesTable
from kstore.core.model.revisions import stem
from kstore.core.storage.snapshot import Snapshot

_MOST_OFFERED = 3


def parted_histories(
    view: Snapshot, workspace: Workspace, projects: Iterable[str], last_older_group: int
) -> Iterator[str]:
    """Yields a note for each migrated testbed that groups after `last_older_group` part from."""
    table = SeriesTable(view, workspace)
    for project in projects:
        groups = set().union(*map(table.groups_of, table.lineage(project).revisions))
        by_name: dict[str, list[Setup]] = {}
        for setup in table.reader.setups(groups):
            by_name.setdefault(stem(setup.stated.name), []).append(setup)
        parted: dict[str, set[str]] = {}
        for alike in by_name.values():
            for old, fresh in _parted(alike):
                if max(old.group.id, fresh.group.id) > last_older_group:
                    parted.setdefault(old.testbed, set()).add(fresh.testbed)
        yield from (_note(old, sorted(fresh)) for old, fresh in parted.items())


def _parted(alike: list[Setup]) -> Iterator[tuple[Setup, Setup]]:
    """A history that one testbed continues is not parted by a further testbed."""
    fresh = [setup for setup in alike if not setup.stated.migrated]
    scopes = {setup.scope for setup in fresh}
    olds = (setup for setup in alike if setup.stated.migrated and setup.scope not in scopes)
    return ((old, own) for old in olds for own in fresh)


def _note(old: str, fresh: list[str]) -> str:
    lines = " or ".join(f"{_quoted(old)} = {_quoted(name)}" for name in fresh[:_MOST_OFFERED])
    names = " and ".join(map(_quoted, fresh[:_MOST_OFFERED]))
    return (
        f"the migrated history is on the testbed {_quoted(old)} and other results of its "
        f"benchmarks are on {names}, so each benchmark has two series. If the machine is the same, "
        f"join them with this line under [renamed-testbeds] in kstore.toml: {lines}"
    )


def _quoted(name: str) -> str:
    """A JSON string is also a TOML string."""
    return json.dumps(name, ensure_ascii=False)
