"""Holds what `bench` and `bisect` share: the user's repository, the plan and the sides."""

from kstore.history.comparison import Comparison
from kstore.history.revisions import Revision
from kstore.importers.provenance import DEFAULT_PROJECT
from kstore.measuring.checkouts import SourceRepository
from kstore.measuring.keeping import keep_pairs
from kstore.measuring.options import BenchOptions, plan_from
from kstore.measuring.pairing import PairedComparison, Pairing
from kstore.measuring.sides import WORKING_TREE, SideRunner, Target
from kstore.model.commits import is_whole_commit
from kstore.model.errors import NotFoundError, abridge
from kstore.model.instants import now, spell_instant
from kstore.model.progress import Progress
from kstore.storage.repository import Repository
from kstore.system.workspace import Workspace


class MeasuringSession:
    def __init__(self, options: BenchOptions, progress: Progress) -> None:
        self.options = options
        self.workspace = Workspace.at(options.get("checkout"))
        self.checkout = self.workspace.checkout
        self.source, subfolder = SourceRepository.around(self.workspace.folder)
        self.plan = plan_from(options, self.workspace.settings, subfolder)
        self.runner = SideRunner(self.source, self.plan, progress)

    def commit(self, name: str) -> str:
        """A whole commit id need not be here yet, since checking it out fetches it."""
        found = self.checkout.commit(name) or self.checkout.branch_tip(name)
        if found is None and is_whole_commit(name):
            return name
        if found is None:
            hint = "; this clone is shallow, so fetch it, or give its whole commit id"
            raise NotFoundError(
                f"git knows no revision {abridge(name)!r}{hint if self.checkout.is_shallow else ''}"
            )
        return found

    def report(self, pairing: Pairing) -> PairedComparison:
        return pairing.report(self._revision)

    def finished(self, paired: PairedComparison, repository: Repository | None) -> Comparison:
        """Gives the comparison, after its pairs have been kept in the store if there is one."""
        if repository is None:
            return paired.comparison
        return keep_pairs(repository, paired, self.plan, self.options.get("testbed"))

    def _revision(self, target: Target) -> Revision:
        committed = None if target.changes else self.checkout.read_commit(target.commit).time
        return Revision(
            project=self.options.get("project") or self.workspace.project or DEFAULT_PROJECT,
            id=WORKING_TREE if target.changes else target.commit,
            repository=self.checkout.repository,
            time=spell_instant(committed) if committed else now(),
            runs=0,
            variants={},
        )
