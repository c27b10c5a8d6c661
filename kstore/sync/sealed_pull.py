"""A pull that admits all the objects that the mirror's seals cover, or none of them."""

from functools import partial
from typing import NamedTuple

from kstore.model.errors import InputError
from kstore.rules.authority import KEY_STATEMENTS
from kstore.storage.head import Head
from kstore.storage.index import holdings, statements
from kstore.storage.pack import Block
from kstore.storage.repository import Repository
from kstore.storage.roots import read_roots
from kstore.storage.snapshot import Snapshot
from kstore.storage.transaction import Transaction
from kstore.sync.download import Download
from kstore.sync.errors import SealError
from kstore.sync.intake import admit
from kstore.sync.inventory import Offer, with_offer
from kstore.sync.mirror import current_mirror
from kstore.sync.mirror_state import Ledger, confirm_durable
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
    repository: Repository, transport: Transport, ledger: Ledger, dry_run: bool
) -> Pulled:
    with repository.guarded():
        roots = pinned_roots(repository)
    remotes = read_remotes(repository)
    if not dry_run and transport.url not in remotes.seals:
        # Before the check, or a mirror that failed it would be believed by the next plain pull.
        with changing_remotes(repository) as latest:
            latest.demand_seals(transport.url)
    mirror = current_mirror(transport, ledger)
    if ledger.sealed_basis == _basis(mirror.head, roots) and repository.read(
        partial(_still_vouch, remotes.seals.get(mirror.url, [])), whole=False
    ):
        return Pulled(
            remote=mirror.url,
            objects=0,
            bytes=transport.received,
            sealed=True,
            unsealed=ledger.unsealed,
            dry_run=dry_run,
        )
    held = repository.read(partial(_held, repository), whole=False)

    def plan(offer: Offer) -> _Plan:
        cover = check_seals(offer, held, remotes)

        def is_wanted(block: Block) -> bool:
            return not cover.lacking.isdisjoint(block.ids)

        blocks = list(filter(is_wanted, offer.blocks())) if dry_run else offer.fetch(is_wanted)
        return _Plan(offer, cover, blocks)

    with Download(mirror, repository.progress) as download:
        offer, cover, blocks = chosen = with_offer(mirror, download, ledger, plan)
        added = len(cover.lacking)
        if cover.lacking and not dry_run:
            added = repository.write(partial(_admit_all, repository, chosen))
    if not dry_run:
        confirm_durable(repository)
        with changing_remotes(repository) as latest:
            latest.seals[mirror.url] = [seal.digest for seal in cover.seals]
        ledger.sealed_basis = "" if offer.problems.total else _basis(offer.head, roots)
        ledger.unsealed = cover.unsealed
        ledger.save(mirror.head)
    pulled = Pulled(
        remote=mirror.url,
        objects=added,
        bytes=transport.received + sum(block.size for block in blocks if dry_run),
        sealed=True,
        unsealed=cover.unsealed,
        dry_run=dry_run,
    )
    if offer.problems.total:
        raise IncompletePullError(pulled, offer.problems.lines)
    return pulled


class _Plan(NamedTuple):
    offer: Offer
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
        ids=holdings.all_ids(view.db),
        seals=held_seals(view),
        key_statements=[s for name in KEY_STATEMENTS for s in statements.of_type(view.db, name)],
        read_list=lambda list_id: repository.read(
            lambda fresh: held_list(fresh, list_id), whole=False
        ),
    )


def _admit_all(repository: Repository, plan: _Plan, transaction: Transaction) -> int:
    """A run must not get in while the retraction beside it is unreadable."""
    offer, cover, blocks = plan
    added, problems = admit(repository, transaction, blocks, offer.reader, only=cover.lacking)
    if added < len(cover.lacking) and any(holdings.lacking(transaction.view().db, cover.lacking)):
        problems.extend(offer.problems)
        summary = f"{offer.url}: sealed objects are damaged there; nothing was taken from it"
        raise SealError("\n  ".join((summary, *problems.lines)))
    return added
