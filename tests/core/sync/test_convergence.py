"""Whatever three stores do, and in whatever order they sync, they end up the same."""

import random
import shutil
from itertools import permutations

import pytest

import kstore
from tests.core.sync.helpers import fingerprint
from tests.support import manifests
from tests.support.effort import EFFORT


class Team:
    """Three stores and a mirror, beside a model of which runs each should hold."""

    def __init__(self, stores, mirror, root, seed):
        self.stores, self.mirror, self.roots = stores, mirror, [root]
        self.random, self.runner = random.Random(seed), kstore.PrivateKey.generate()
        self.runs = {path: set() for path in [mirror, *(store.path for store in stores)]}
        self.purged = set()
        """The runs that any purge names. Whether a store holds one depends on whom it trusts."""
        self.backups = {}
        for store in stores:
            store.trust_root(root)
            self.add(store)
            self.back_up(store)
        stores[0].trust_grant(self.runner, operator="lab", key=root)
        self.send(stores[0], mirror)

    def round(self):
        """Does everything once and syncs often, in a random order and in random stores."""
        as_root = [self.retract, self.set_ref, self.purge, self.delegate, self.retire]
        as_root.append(self.set_policy)
        as_anyone = [self.sign, self.merge, self.back_up, self.restore]
        actions = [*as_root, *as_anyone, *[self.add, self.push, self.pull] * 3]
        for action in self.random.sample(actions, len(actions)):
            store = self.random.choice(self.stores)
            if not store.log(limit=1):
                self.add(store)
            if action not in as_root:
                action(store)
            elif store.log(limit=1) and (roots := self.signing_roots(store)):
                action(store, self.random.choice(roots))
            for store in self.stores:
                self.check(store)

    def check(self, store):
        held = {row.digest for row in store.log()}
        assert held - self.purged == self.runs[store.path] - self.purged

    def add(self, store):
        # Few values under several names, so that stores add the same run and variants of it.
        run = manifests.run(self.random.choice("ab"), self.random.randrange(1000, 1030))
        store.add(run)
        self.runs[store.path].add(kstore.manifest_digest(run))

    def sign(self, store):
        if store.log(limit=1):
            store.sign(self.a_run(store), key=self.runner)

    def retract(self, store, key):
        store.retract(self.a_run(store), reason="a bad clock", key=key)

    def set_ref(self, store, key):
        store.ref_set(self.random.choice(["main", "best"]), self.a_run(store), key=key)

    def purge(self, store, key):
        digest = self.a_run(store)
        store.purge(digest, reason="spam", key=key)
        self.purged.add(digest)
        assert digest not in {row.digest for row in store.log()}

    def delegate(self, store, key):
        self.roots.append(kstore.PrivateKey.generate())
        store.trust_delegate(self.roots[-1], key=key)

    def retire(self, store, key):
        oldest, *successors = self.signing_roots(store)
        if successors:
            # A retirement refuses while a mirror shows an older head, and a push mends that.
            for path in self.runs:
                try:
                    store.pull(path, dry_run=True)
                except kstore.RemoteError as error:
                    if "rolled back" not in str(error):
                        raise
                    self.send(store, path)
            store.trust_retire(oldest, key=key)

    def set_policy(self, store, key):
        level = self.random.choice(["reported", "verified"])
        store.policy_set(tolerance=f"{self.random.randrange(20)}%", rank_from=level, key=key)

    def back_up(self, store):
        files = [store.path / "head", *(store.path / "packs").iterdir()]
        self.backups[store.path] = {f: f.read_bytes() for f in files}, set(self.runs[store.path])

    def restore(self, store):
        """Puts an old head and its packs back, as `git checkout` does, and leaves `local/`."""
        files, runs = self.backups[store.path]
        shutil.rmtree(store.path / "packs")
        (store.path / "packs").mkdir()
        for file, data in files.items():
            file.write_bytes(data)
        self.runs[store.path] = set(runs)

    def push(self, store):
        self.send(store, self.random.choice(list(self.runs)))

    def pull(self, store):
        self.receive(store, self.random.choice(list(self.runs)))

    def merge(self, store):
        store.gc()

    def send(self, store, path):
        store.push(path)
        self.runs[path] |= self.runs[store.path]

    def receive(self, store, path):
        try:
            store.pull(path)
        except kstore.RemoteError as error:
            # A store that was restored is an older mirror to the others, and a push mends that.
            if "rolled back" not in str(error):
                raise
            self.send(store, path)
            store.pull(path)
        self.runs[store.path] |= self.runs[path]

    def a_run(self, store):
        return self.random.choice(sorted(row.digest for row in store.log()))

    def signing_roots(self, store):
        listed = store.trust_list()
        signing = {key.fingerprint for key in listed if key.role == "root" and not key.retired}
        return [key for key in self.roots if key.public.fingerprint in signing]


def state(store):
    rows = {row.digest: (row.rank, row.evidence, row.ineligible) for row in store.log()}
    return fingerprint(store), rows, store.refs(), store.trust_list(), store.policy_show()


@pytest.mark.parametrize("seed", range(3 * EFFORT))
def test_three_stores_always_converge(seed, new_store, folder, root):
    team = Team([new_store(manifests.setup()) for _ in range(3)], folder, root, seed)
    for _ in range(4):
        team.round()
    # A store may learn only in the first pass that a purge is void, and then sends what it named.
    for move in (team.send, team.receive) * 2:
        for store in team.stores:
            move(store, folder)

    first, *others = map(state, team.stores)
    assert others == [first, first]
    assert set(first[1]) - team.purged == team.runs[folder] - team.purged
    for store in team.stores:
        found = store.verify()
        assert (found.ok, found.index_rebuilt) == (True, False)


def test_concurrent_updates_of_a_ref_diverge_on_both_sides_until_it_is_set_again(new_store, root):
    stores = [new_store(manifests.runs(2)) for _ in range(2)]
    for number, store in enumerate(stores):
        store.trust_root(root)
        store.ref_set("baseline/main", f"run-{number}", key=root)
    for store, other in permutations(stores):
        store.pull(other.path)

    for store in stores:
        (ref,) = store.refs("baseline")
        assert ref.diverged
        assert len(ref.candidates) == 2
        with pytest.raises(kstore.InputError, match="diverged"):
            store.show("baseline/main")

    stores[0].ref_set("baseline/main", "run-1", key=root)
    stores[0].push(stores[1].path)
    assert [store.show("baseline/main").digest for store in stores] == [
        stores[0].show("run-1").digest
    ] * 2
