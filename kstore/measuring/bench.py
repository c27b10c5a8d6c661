"""`bench`: measures two revisions, or a revision and the working tree, in pairs."""

from pathlib import Path

import attrs

from kstore.history.comparison import Comparison
from kstore.measuring.options import BenchOptions
from kstore.measuring.pairing import Pairing
from kstore.measuring.session import MeasuringSession
from kstore.measuring.sides import Target
from kstore.model.errors import InputError, abridge
from kstore.model.progress import Progress, no_progress
from kstore.storage.location import STORE_FOLDER
from kstore.storage.repository import Repository
from kstore.system.checkout import Checkout

_USUAL_BRANCHES = ("main", "master")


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
        base, choice = _merge_base(session.checkout, new.commit, options.get("base_branch"))
    old = Target(session.commit(base), "base")
    notes = []
    if old.commit == new.commit and not new.changes:
        notes.append("both sides are the same commit, so this measures only the noise")
    if head and changes and new.commit == session.checkout.head:
        notes.append("uncommitted changes are measured only when no HEAD is given")

    interrupted = False
    with session.workspace as space:
        pairing = Pairing(space, space.build(old), space.build(new), session.plan.criteria)
        try:
            pairing.measure(session.plan.most_rounds)
        except KeyboardInterrupt:
            if not pairing.rounds.head_first:
                raise
            interrupted = True
    pairing.require_common_benchmark()
    comparison = session.finished(session.report(pairing), repository)
    comparison = attrs.evolve(comparison, base_choice=choice, notes=(*notes, *comparison.notes))
    if interrupted:
        raise BenchInterrupted(comparison)
    return comparison


def _merge_base(checkout: Checkout, head: str, named: str | None) -> tuple[str, str]:
    """The commit, and how it was chosen."""
    names = [named] if named else [*filter(None, [checkout.target_branch]), *_USUAL_BRANCHES]
    branch = next((name for name in names if checkout.branch_tip(name)), None)
    found = branch and checkout.merge_base(checkout.branch_tip(branch) or branch, head)
    if found:
        return found, f"the merge base with {branch}"
    cause = (
        f"it shares no commit with {abridge(branch)}"
        if branch
        else f"there is no branch {abridge(' or '.join(dict.fromkeys(names)))}"
    )
    advice = "deepen this shallow clone" if checkout.is_shallow else "name one with --base-branch"
    raise InputError(f"cannot find the head's merge base: {cause}; give BASE, or {advice}")
