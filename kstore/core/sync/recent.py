"""`pull --recent` takes whole revisions, and all that is shared between revisions."""

from collections.abc import Iterator
from functools import partial

from kstore.bench.series.recent import RevisionChooser
from kstore.core.model.digests import ObjectType
from kstore.core.model.errors import abridge
from kstore.core.storage.local import mark_partial
from kstore.core.storage.repository import Repository
from kstore.core.sync.mirror import Inventory
from kstore.core.sync.plan import FullPlan, PullStep, Recent, lacking_blocks
from kstore.core.sync.remotes import MirrorState
from kstore.core.sync.summaries import UnusableSummaryError, blocks_concerning, read_summaries


class RecentPlan(FullPlan):
    """Takes everything if one summary is unusable, since its pack may need any of the others."""

    def __init__(
        self, repository: Repository, state: MirrorState, dry_run: bool, recent: Recent
    ) -> None:
        super().__init__(repository, state, dry_run)
        self._recent, self._takes_all = recent, False

    def steps(self, inventory: Inventory) -> Iterator[PullStep]:
        if not self._takes_all and self._unseen(inventory.packs):
            try:
                yield from self._recent_steps(inventory)
                return
            except UnusableSummaryError as error:
                inventory.restart_if_dropped(error.pack)
                self._takes_all, self.is_partial, self.notes = True, False, []
                self.notes.append(
                    f"{error} has no usable summary, so all was taken. A push of results writes "
                    "missing summaries, and `kstore verify --remote REMOTE --repair` wrong ones."
                )
        yield from super().steps(inventory)

    def _recent_steps(self, inventory: Inventory) -> Iterator[PullStep]:
        repository, mirror = self._repository, inventory.mirror
        summaries = read_summaries(mirror, inventory.packs)
        unseen = set(self._unseen(inventory.packs))
        chooser = RevisionChooser(summaries, self._recent)
        if (project := self._recent.project) not in (None, *chooser.projects):
            known = abridge(", ".join(sorted(chooser.projects)) or "none")
            self.notes = [f"The mirror has no project {abridge(project or '')!r}; it has: {known}."]
        summaries = [summary for summary in summaries if summary.pack in unseen]
        chosen = chooser.contenders()
        while True:
            blocks = blocks_concerning(mirror, summaries, chosen)
            blocks = [block for block in blocks if block.type != ObjectType.BLOB]
            self.is_partial = True
            if not self._dry_run:
                # The mark comes first, so that a pull that is cut off leaves it too.
                mark_partial(repository, mirror.url, mirror.head, chooser.has_others(chosen))
            wanted = repository.read(partial(lacking_blocks, blocks), whole=False)
            yield PullStep(wanted, contenders=chosen)
            if self._dry_run or not repository.read(
                partial(chooser.discount_void_runs, chosen), whole=False
            ):
                return
            chosen = chosen | chooser.contenders()
