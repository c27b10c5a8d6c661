"""Tells the user when a migrated history and other results of its benchmarks form two series.

A `data.js` does not say which machine measured it. Only the user can know that it is the one of
the new results, and joining two machines would make a change of host look like a regression.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from kstore.core.model.digests import digest_text
from kstore.core.model.manifest_text import title_of
from kstore.core.model.revisions import MIGRATED_FAMILY, stem
from kstore.core.model.workloads import project_of
from kstore.core.storage.index.schema import kind_codes
from kstore.core.storage.snapshot import Snapshot

_MOST_OFFERED = 3


class _Measured(NamedTuple):
    testbed: str
    is_migrated: bool
    is_new: bool


def parted_histories(
    view: Snapshot, renamed_testbeds: Mapping[str, str], last_older_group: int
) -> Iterator[str]:
    """Yields a note for each migrated testbed that groups after `last_older_group` part from."""
    if last_older_group in (0, view.groups.last_id()):
        return
    parted: dict[str, set[str]] = {}
    for alike in _by_benchmark(view, renamed_testbeds, last_older_group):
        fresh = [own for own in alike if not own.is_migrated]
        for old in alike:
            # A history that one testbed continues is not parted by a further testbed.
            if all(old.testbed != own.testbed for own in fresh):
                others = (own.testbed for own in fresh if own.is_new or old.is_new)
                parted.setdefault(old.testbed, set()).update(others)
    yield from (_note(old, sorted(others)) for old, others in parted.items() if others)


def _by_benchmark(
    view: Snapshot, renamed_testbeds: Mapping[str, str], last_older_group: int
) -> list[list[_Measured]]:
    """Reads the groups only if the store has a migrated history."""
    migrated = {
        stored.digest
        for stored in view.objects.select(f"WHERE o.kind IN {kind_codes(['BenchmarkProtocol'])}")
        if view.parsed(stored)["spec"].get("comparability", {}).get("family") == MIGRATED_FAMILY
    }
    names, read = view.observations.benchmark_names() if migrated else {}, cache(view.manifest)
    found: dict[tuple[str | None, str], list[_Measured]] = {}
    for group in view.groups.with_ids(names):
        environment = read(group.basis.environment or "")
        revision = read(digest_text(view.runs.any_in_group(group.id).contender), "SourceRevision")
        if environment and revision:
            testbed = renamed_testbeds.get(title_of(environment), title_of(environment))
            own = _Measured(testbed, group.basis.protocol in migrated, group.id > last_older_group)
            found.setdefault((project_of(revision), stem(names[group.id])), []).append(own)
    return list(found.values())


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
