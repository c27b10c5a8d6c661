"""A sealed pull takes all the objects that the mirror's seals cover, or none of them."""

from collections.abc import Iterator
from functools import partial

from kstore.storage.repository import Repository
from kstore.storage.snapshot import Snapshot
from kstore.sync.inventory import Inventory
from kstore.sync.mirror_state import MirrorState
from kstore.sync.plan import Plan, PullStep
from kstore.sync.purge_list import governing_statements
from kstore.sync.remotes import changing_remotes, read_remotes
from kstore.sync.seals.coverage import Held, check_seals, held_list, held_seals, pinned_roots


class SealedPlan(Plan):
    def __init__(self, repository: Repository, state: MirrorState, dry_run: bool, url: str) -> None:
        super().__init__(repository, state, dry_run)
        with repository.guarded():
            pinned_roots(repository)
        self._url, self._remotes = url, read_remotes(repository)
        if not dry_run and url not in self._remotes.seals:
            # This comes first, or a mirror that fails the check would be believed by a plain pull.
            with changing_remotes(repository) as latest:
                latest.demand_seals(url)

    def steps(self, inventory: Inventory) -> Iterator[PullStep]:
        repository, state = self._repository, self._state
        if repository.read(partial(self._is_up_to_date, inventory), whole=False):
            self.unsealed = state.unsealed
            return
        cover = check_seals(inventory, repository.read(self._held, whole=False), self._remotes)
        blocks = [block for block in inventory.blocks() if not cover.lacking.isdisjoint(block.ids)]
        yield PullStep(blocks, sealed_ids=cover.lacking)
        self.unsealed = state.unsealed = cover.unsealed
        if not self._dry_run:
            with changing_remotes(repository) as latest:
                latest.seals[self._url] = [seal.digest for seal in cover.seals]
            basis = repository.read(partial(_basis, inventory), whole=False)
            state.sealed_basis = "" if inventory.problems.total else basis

    def _is_up_to_date(self, inventory: Inventory, view: Snapshot) -> bool:
        """Tells whether nothing has changed, and the seals that were accepted still vouch."""
        accepted = self._remotes.seals.get(self._url)
        return (
            self._state.sealed_basis == _basis(inventory, view)
            and bool(accepted)
            and all(
                seal and view.authority.trusts(seal.statement) and not seal.has_expired
                for seal in map(held_seals(view).get, accepted or ())
            )
        )

    def _held(self, view: Snapshot) -> Held:
        return Held(
            roots=view.root_fingerprints,
            ids=view.objects.all_ids(),
            seals=held_seals(view),
            governing=governing_statements(view),
            read_list=lambda list_id: self._repository.read(
                lambda fresh: held_list(fresh, list_id), whole=False
            ),
        )


def _basis(inventory: Inventory, view: Snapshot) -> str:
    packs = (pack.name for pack in inventory.packs)
    return " ".join((*packs, *view.root_fingerprints, view.purged.fingerprint))
