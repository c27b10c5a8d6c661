"""A pull plans which blocks it wants, fetches them, and admits their valid objects.

A pull with nothing new ends after the head, so the rest is imported only when it is needed.
"""

from functools import partial

from kstore.core.storage.files import system_errors
from kstore.core.storage.local import mark_whole
from kstore.core.storage.repository import Repository
from kstore.core.sync.mirror import Download, Inventory, current_mirror
from kstore.core.sync.plan import FullPlan, Plan, PullStep, Recent
from kstore.core.sync.remotes import MirrorState, confirm_durable, read_remotes
from kstore.core.sync.results import IncompletePullError, Pulled
from kstore.core.sync.transports.base import Transport


def pull(
    repository: Repository,
    transport: Transport,
    *,
    sealed: bool = False,
    recent: Recent | None = None,
    dry_run: bool = False,
) -> Pulled:
    with system_errors(repository.files.location):
        state = MirrorState(repository, transport, read_only=dry_run)
        sealed = sealed or transport.url in read_remotes(repository).seals
        plan: Plan
        if sealed:
            from kstore.core.sync.seals import SealedPlan

            plan = SealedPlan(repository, state, dry_run, transport.url)
            if recent:
                plan.notes.append("A seal vouches only for all that it covers, so all was taken.")
        elif recent:
            from kstore.core.sync.recent import RecentPlan

            plan = RecentPlan(repository, state, dry_run, recent)
        else:
            plan = FullPlan(repository, state, dry_run)
        mirror = current_mirror(transport, state)
        with Download(mirror, repository.progress) as download, repository.postponing_purges():
            # A sealed pull reads every table each time, so it keeps them.
            inventory = Inventory(
                mirror, download, state if sealed or state.keeps_every_table else None
            )
            taken = _Taken(repository, inventory, dry_run)
            inventory.following_merges(partial(taken.follow, plan))
        state.save(mirror.head)
        if not (dry_run or plan.is_partial or inventory.problems.total):
            mark_whole(repository, mirror.url, mirror.head)
    pulled = Pulled(
        remote=mirror.url,
        objects=taken.added + len(taken.would_add),
        bytes=transport.received + taken.would_read,
        sealed=sealed,
        unsealed=plan.unsealed,
        partial=plan.is_partial,
        notes=tuple(plan.notes),
        dry_run=dry_run,
    )
    if inventory.problems.total:
        raise IncompletePullError(pulled, inventory.problems.lines)
    return pulled


class _Taken:
    """Carries out the steps of a plan, and counts what they bring."""

    def __init__(self, repository: Repository, inventory: Inventory, dry_run: bool) -> None:
        self._repository, self._inventory, self._dry_run = repository, inventory, dry_run
        self.added = 0
        self.would_add: set[bytes] = set()
        self.would_read = 0

    def follow(self, plan: Plan) -> None:
        for step in plan.steps(self._inventory):
            # Tables do not say what a run measured, so a dry run of such a step reads its blocks.
            if self._dry_run and step.contenders is None:
                self._count(step)
            elif step.blocks:
                self._take(step)
            elif not self._dry_run:
                confirm_durable(self._repository)

    def _take(self, step: PullStep) -> None:
        from kstore.core.sync.intake import admit

        repository, inventory = self._repository, self._inventory
        fetched = step._replace(blocks=inventory.fetch(step.blocks))
        added, problems = repository.write(
            partial(admit, repository, inventory, fetched), dry_run=self._dry_run
        )
        self.added += added
        inventory.problems.extend(problems)

    def _count(self, step: PullStep) -> None:
        ids = [object_id for block in step.blocks for object_id in block.ids]
        self.would_read += sum(block.size for block in step.blocks)
        self.would_add |= step.sealed_ids or self._repository.read(
            lambda view: set(view.objects.lacking(ids)) - view.purged.ids, whole=False
        )
