"""A process that writes, merges or reads until it is killed: `worker ROLE STORE NUMBER`."""

import itertools
import os
import sys

import kstore
from tests.support import manifests as make

BATCH = 3


def write(store, turn):
    store.add(make.runs(BATCH, turn * BATCH))
    os.write(1, b"%d\n" % turn)


def batch(store, turn):
    with store.batch() as batch:
        for number in range(turn * BATCH, (turn + 1) * BATCH):
            batch.record(f"run-{number}", [1, 2], "ms", source=f"{number}\n")
    os.write(1, b"%d\n" % turn)


def record(store, turn):
    row = store.record("tiled", [1, 2], "ms", source=f"{turn}\n", labels={"turn": turn})
    assert store.measured(like=row.digest, source=f"{turn}\n") == [row]
    os.write(1, b"%d\n" % turn)


def merge(store, turn):
    store.gc()


def read(store, turn):
    rows = [row for row in store.log() if row.name != "tiled"]
    assert len(rows) % BATCH == 0, "saw a part of an add"
    for row in rows[:: len(rows) // 5 + 1]:
        number, manifest = int(row.name.removeprefix("run-")), store.show(row.digest).manifest
        assert manifest == make.runs(1, number)[0] or store.source(row.digest) == b"%d\n" % number


_ROLES = {role.__name__: role for role in (write, batch, record, merge, read)}


def main(role, path, number):
    with kstore.Store.open(path) as store:
        os.write(1, b"ready\n")
        for turn in itertools.count(int(number) * 100_000):
            _ROLES[role](store, turn)


if __name__ == "__main__":
    main(*sys.argv[1:])
