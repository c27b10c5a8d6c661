"""Measures two revisions, or a revision and the working tree, in pairs on this machine."""

from pathlib import Path

import attrs

from kstore.bench.measuring.keeping import keep_pairs
from kstore.bench.measuring.pairing import Pairing
from kstore.bench.measuring.plan import Plan
from kstore.bench.measuring.sides import SideRunner, Target
from kstore.bench.project import Workspace
from kstore.bench.series.comparison import Comparison
from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.progress import Progress, no_progress
from kstore.core.storage.repository import STORE_FOLDER, Repository


class BenchInterrupted(KeyboardInterrupt):
    """Ctrl-C came after some pairs had been measured. `comparison` is what they show."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self.comparison = comparison


def bench(
    plan: Plan,
    base: str | None,
    head: str | None,
    *,
    base_branch: str | None = None,
    keep_in: Repository | None = None,
    progress: Progress = no_progress,
) -> Comparison:
    """Builds both sides, measures them in pairs, and judges the head.

    Without `head` it takes the working tree, and without `base` the merge base with `base_branch`.
    The pairs are stored in `keep_in`, if that is given.
    """
    changes = {p: t for p, t in plan.source.changes().items() if STORE_FOLDER not in Path(p).parts}
    new = Target(plan.commit(head or "HEAD"), "head", {} if head else changes)
    choice = None
    if base is None:
        base, choice = _merge_base(plan.workspace, new.commit, base_branch)
    old = Target(plan.commit(base), "base")
    notes = []
    if old.commit == new.commit and not new.changes:
        notes.append(ComparisonNote(NoteCode.SAME_COMMIT))
    if head and changes and new.commit == plan.workspace.checkout.head:
        notes.append(ComparisonNote(NoteCode.CHANGES_LEFT_OUT))

    pairing, interrupted = None, False
    try:
        with SideRunner(plan, progress) as runner:
            pairing = Pairing(runner, runner.build(old), runner.build(new), plan.criteria)
            pairing.measure(plan.most_rounds)
            pairing.settle_true_times(plan.workspace.settings)
    except KeyboardInterrupt:
        if pairing is None or not pairing.rounds.head_first:
            raise
        interrupted = True
    pairing.require_common_benchmark()

    paired = pairing.report(plan.workspace)
    comparison = paired.comparison if keep_in is None else keep_pairs(keep_in, paired, plan)
    comparison = attrs.evolve(comparison, base_choice=choice, notes=(*notes, *comparison.notes))
    if interrupted:
        raise BenchInterrupted(comparison)
    return comparison


def _merge_base(workspace: Workspace, head: str, named: str | None) -> tuple[str, str]:
    """Finds the commit at which the head left its branch, and says how it was chosen."""
    checkout = workspace.checkout
    branch = named or workspace.target_branch(head) or workspace.likely_default_branch
    tip = checkout.branch_tip(branch or "")
    found = tip and checkout.merge_base(tip, head)
    if not found and not named:
        found = workspace.base_of(head, branch)
    if found:
        return found, f"the merge base with {branch}"
    cause = (
        f"it shares no commit with {abridge(branch or '')}"
        if tip
        else f"there is no branch {abridge(branch or 'main')}"
    )
    advice = "deepen this shallow clone" if checkout.is_shallow else "name one with --base-branch"
    raise InputError(f"cannot find the head's merge base: {cause}; give BASE, or {advice}")
