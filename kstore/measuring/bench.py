"""`bench`: measures two revisions, or a revision and the working tree, in pairs."""

from pathlib import Path

import attrs

from kstore.history.bounds import with_bounds
from kstore.history.comparison import Comparison, row_order
from kstore.history.subjects import pattern_names
from kstore.measuring.options import BenchOptions
from kstore.measuring.pairing import PairedComparison, Pairing
from kstore.measuring.session import MeasuringSession
from kstore.measuring.sides import Target
from kstore.model.errors import InputError, abridge
from kstore.model.progress import Progress, no_progress
from kstore.rules.name_patterns import matches
from kstore.rules.settings import Settings
from kstore.storage.location import STORE_FOLDER
from kstore.storage.repository import Repository
from kstore.system.workspace import Workspace


class BenchInterrupted(KeyboardInterrupt):
    """Ctrl-C came after some pairs had been measured. `comparison` is what they show."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self.comparison = comparison


def bench(
    base: str | None,
    head: str | None,
    options: BenchOptions,
    repository: Repository | None = None,
    progress: Progress = no_progress,
) -> Comparison:
    """Without `head` it takes the working tree, and without `base` the merge base.

    With a repository, the pairs are kept there.
    """
    session = MeasuringSession(options, progress)
    changes = {
        p: t for p, t in session.source.changes().items() if STORE_FOLDER not in Path(p).parts
    }
    new = Target(session.commit(head or "HEAD"), "head", {} if head else changes)
    choice = None
    if base is None:
        base, choice = _merge_base(session.workspace, new.commit, options.get("base_branch"))
    old = Target(session.commit(base), "base")
    notes = []
    if old.commit == new.commit and not new.changes:
        notes.append("both sides are the same commit, so this measures only the noise")
    if head and changes and new.commit == session.checkout.head:
        notes.append("uncommitted changes are measured only when no HEAD is given")

    pairing, interrupted = None, False
    try:
        with session.runner as runner:
            pairing = Pairing(runner, runner.build(old), runner.build(new), session.plan.criteria)
            pairing.measure(session.plan.most_rounds)
    except KeyboardInterrupt:
        if pairing is None or not pairing.rounds.head_first:
            raise
        interrupted = True
    pairing.require_common_benchmark()
    paired = session.report(pairing)
    bounded = _with_bounds(paired, session.workspace.settings)
    comparison = session.finished(paired._replace(comparison=bounded), repository)
    comparison = attrs.evolve(comparison, base_choice=choice, notes=(*notes, *comparison.notes))
    if interrupted:
        raise BenchInterrupted(comparison)
    return comparison


def _merge_base(workspace: Workspace, head: str, named: str | None) -> tuple[str, str]:
    """Gives the commit, and how it was chosen."""
    checkout = workspace.checkout
    branch = named or workspace.target_branch(head) or workspace.likely_default_branch
    tip = checkout.branch_tip(branch or "")
    if found := (tip and checkout.merge_base(tip, head)) or (
        None if named else workspace.base_of(head, branch)
    ):
        return found, f"the merge base with {branch}"
    cause = (
        f"it shares no commit with {abridge(branch or '')}"
        if tip
        else f"there is no branch {abridge(branch or 'main')}"
    )
    advice = "deepen this shallow clone" if checkout.is_shallow else "name one with --base-branch"
    raise InputError(f"cannot find the head's merge base: {cause}; give BASE, or {advice}")


def _with_bounds(paired: PairedComparison, settings: Settings) -> Comparison:
    """Times on a shared core are inflated, so no budget or acceptance can be held against them."""
    comparison = paired.comparison
    inflated = [row for row in comparison.rows if paired.together and row.is_timing]
    others = [row for row in comparison.rows if not (paired.together and row.is_timing)]
    bounded = with_bounds(attrs.evolve(comparison, rows=tuple(others)), settings)
    patterns = [pattern for pattern, own in settings.benchmarks.items() if own.budget]
    patterns += [acceptance.benchmark for acceptance in settings.accepted]
    names = (name for row in inflated for name in pattern_names(row))
    notes = bounded.notes
    if any(matches(pattern, name) for name in names for pattern in patterns):
        notes += ("with --together, budgets and accepted slowdowns are not applied to times",)
    rows = sorted([*bounded.rows, *inflated], key=row_order)
    return attrs.evolve(bounded, rows=tuple(rows), notes=notes)
