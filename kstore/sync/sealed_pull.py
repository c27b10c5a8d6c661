"""A pull that admits all the objects that the mirror's seals cover, or none of them."""

from functools import partial
from typing import NamedTuple

from kstore.model.errors import InputError
from kstore.rules.authority import KEY_STATEMENTS
from kstore.storage.head import Head
from kstore.storage.pack import Block
from kstore.storage.repository import Repository
from kstore.storage.roots import read_roots
from kstore.storage.snapshot import Snapshot
from kstore.storage.transaction import Transaction
from kstore.sync.download import Download
from kstore.sync.errors import SealError
from kstore.sync.intake import admit
from kstore.sync.inventory import Inventory, with_offer
from kstore.sync.mirror import current_mirror
from kstore.sync.mirror_state import MirrorState, confirm_durable
from kstore.sync.remotes import changing_remotes, read_remotes
from kstore.sync.results import IncompletePullError, Pulled
from kstore.sync.seals.coverage import Cover, Held, check_seals
from kstore.sync.seals.held import held_list, held_seals
from kstore.sync.transports.base import Transport


def pinned_roots(repository: Repository) -> list[str]:
    roots = sorted(key.fingerprint for key in read_roots(repository.files))
    if not roots:
        raise InputError(
            "seals can only be checked against a pinned root; "
            "give `clone` --trust PUBKEY, or run `kstore trust root PUBKEY`"
        )
    return roots


def pull_sealed(
    repository: Repository, transport: Transport, state: MirrorState, dry_run: bool
) -> Pulled:
    with repository.guarded():
        roots = pinned_roots(repository)
    remotes = read_remotes(repository)
    if not dry_run and transport.url not in remotes.seals:
        # Before the check, or a mirror that failed it would be believed by the next plain pull.
        with changing_remotes(repository) as latest:
            latest.demand_seals(transport.url)
    mirror = current_mirror(transport, state)
    if state.sealed_basis == _basis(mirror.head, roots) and repository.read(
        partial(_still_vouch, remotes.seals.get(mirror.url, [])), whole=False
    ):
        return Pulled(
            remote=mirror.url,
            objects=0,
            bytes=transport.received,
            sealed=True,
            unsealed=state.unsealed,
            dry_run=dry_run,
        )
    held = repository.read(partial(_held, repository), whole=False)

    def plan(inventory: Inventory) -> _Plan:
        cover = check_seals(inventory, held, remotes)

        def is_wanted(block: Block) -> bool:
            return not cover.lacking.isdisjoint(block.ids)

        blocks = (
            list(filter(is_wanted, inventory.blocks())) if dry_run else inventory.fetch(is_wanted)
        )
        return _Plan(inventory, cover, blocks)

    with Download(mirror, repository.progress) as download:
        inventory, cover, blocks = chosen = with_offer(mirror, download, state, plan)
        added = len(cover.lacking)
        if cover.lacking and not dry_run:
            added = repository.write(partial(_admit_all, repository, chosen))
    if not dry_run:
        confirm_durable(repository)
        with changing_remotes(repository) as latest:
            latest.seals[mirror.url] = [seal.digest for seal in cover.seals]
        state.sealed_basis = "" if inventory.problems.total else _basis(inventory.head, roots)
        state.unsealed = cover.unsealed
        state.save(mirror.head)
    pulled = Pulled(
        remote=mirror.url,
        objects=added,
        bytes=transport.received + sum(block.size for block in blocks if dry_run),
        sealed=True,
        unsealed=cover.unsealed,
        dry_run=dry_run,
    )
    if inventory.problems.total:
        raise IncompletePullError(pulled, inventory.problems.lines)
    return pulled


class _Plan(NamedTuple):
    inventory: Inventory
    cover: Cover
    blocks: list[Block]


def _basis(head: Head, roots: list[str]) -> str:
    return " ".join((*(pack.name for pack in head.packs), *roots))


def _still_vouch(accepted: list[str], view: Snapshot) -> bool:
    seals = held_seals(view)
    return bool(accepted) and all(
        seal and view.authority.trusts(seal.statement) and not seal.has_expired
        for seal in map(seals.get, accepted)
    )


def _held(repository: Repository, view: Snapshot) -> Held:
    return Held(
        roots=view.root_fingerprints,
        ids=view.objects.all_ids(),
        seals=held_seals(view),
        key_statements=[s for name in KEY_STATEMENTS for s in view.statements.of_type(name)],
        read_list=lambda list_id: repository.read(
            lambda fresh: held_list(fresh, list_id), whole=False
        ),
    )


def _admit_all(repository: Repository, plan: _Plan, transaction: Transaction) -> int:
    """A run must not get in while the retraction beside it is unreadable."""
    inventory, cover, blocks = plan
    added, problems = admit(repository, transaction, blocks, inventory.reader, only=cover.lacking)
    if added < len(cover.lacking) and any(transaction.view().objects.lacking(cover.lacking)):
        problems.extend(inventory.problems)
        summary = f"{inventory.url}: sealed objects are damaged there; nothing was taken from it"
        raise SealError("\n  ".join((summary, *problems.lines)))
    return added
