"""Decides a run's evidence level, and gives the reasons.

1. A run in the store is reported.
2. If it names its source, and its raw samples or logs, it is reproducible.
3. A run that failed, or that a root has retracted or superseded, rises no further.
4. A runner vouches for a run by signing it, or by signing a rerun that agrees with it.
   a. The runner's statement must count: its key is granted, and no ending voids the statement.
   b. The rerun must be in the store, and neither retracted nor superseded.
   c. A rerun of another contender, workload, protocol or environment says nothing.
   d. If only one of the two runs passed, the rerun disputes the claim.
   e. A rerun without the claim's primary measurement says nothing.
   f. Within the policy's tolerance the rerun agrees, and outside it the rerun disputes the claim.
      The policy may excuse a rerun that is better than the claim.
5. One runner that vouches for the run makes it verified. Two independent ones make it replicated.

Signatures were checked when the statements entered the store, by `kstore.core.model.envelope`.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from kstore.core.evidence.authority import RUNNER_STATEMENTS, Authority
from kstore.core.evidence.policy import Level, Policy
from kstore.core.model.digests import short
from kstore.core.model.direction import Better
from kstore.core.model.statement import Statement, StatementType
from kstore.core.model.units import format_quantity
from kstore.core.ranking.groups import PASSING_STATUSES, RunFacts


class RunEvidence(NamedTuple):
    """All that bears on one run's level."""

    digest: str
    source_named: bool
    """Whether the run's implementation is present, and says where the code is."""
    runs: Mapping[str, RunFacts]
    """The run itself, and those of its claims and reruns that are present."""
    statements: Mapping[str, Sequence[Statement]]
    """The statements that mention each of those runs."""
    better: Better | None
    """The direction of the run's group."""


class Reason(NamedTuple):
    """One step of the decision about a run's evidence level."""

    holds: bool
    """Whether the step speaks for the run."""
    text: str
    """The step in words."""
    statements: tuple[str, ...] = ()
    """The digests of the statements on which the step rests."""


class Assessment(NamedTuple):
    """What `judge` has decided about a run."""

    level: Level
    disputed: bool
    retracted: bool
    superseded: bool
    rerun_of: str | None
    """The claim that the run agrees with, and is listed under."""
    reasons: tuple[Reason, ...]


class Agreement(NamedTuple):
    """What a rerun says about its claim. It may neither agree nor dispute."""

    agrees: bool
    disputes: bool
    why: str


def judge(case: RunEvidence, authority: Authority) -> Assessment:
    """Takes one run through the numbered steps."""
    run = case.runs[case.digest]
    # 1 and 2.
    reproducible = _reproducibility(case, run)
    reasons = [Reason(True, "reported: the run is in the store"), reproducible]
    level = Level.REPRODUCIBLE if reproducible.holds else Level.REPORTED

    # 3.
    corrections = _corrections(case, case.digest, authority)
    caps = [_cap(statement) for statement in corrections]
    if run.status not in PASSING_STATUSES:
        caps.append(Reason(False, f"the run's status is {run.status}, so it cannot be verified"))
    reasons += caps

    # 4.
    vouchers: set[str] = set()
    disputed, rerun_of = False, None
    for statement in case.statements.get(case.digest, ()):
        if statement.type not in RUNNER_STATEMENTS:
            continue
        reason, disputes = _weigh(statement, case, authority)
        reasons.append(reason)
        disputed = disputed or disputes
        if reason.holds:
            vouchers.add(statement.signer)
            rerun_of = rerun_of or _agreed_claim(statement, case, authority)

    # 5.
    if not caps:
        vouched, reason = _vouched_level(vouchers, authority)
        level = vouched or level
        reasons.append(reason)
    types = {statement.type for statement in corrections}
    retracted, superseded = StatementType.RETRACTION in types, StatementType.SUPERSESSION in types
    return Assessment(level, disputed, retracted, superseded, rerun_of, tuple(reasons))


def _reproducibility(case: RunEvidence, run: RunFacts) -> Reason:
    lacks = [
        text
        for present, text in (
            (case.source_named, "no implementation in the store says where its code is"),
            (run.has_raw_evidence, "it refers to no raw samples or logs"),
        )
        if not present
    ]
    if lacks:
        return Reason(False, "not reproducible: " + ", and ".join(lacks))
    return Reason(True, "reproducible: its source and its raw samples or logs are named")


def _corrections(case: RunEvidence, digest: str, authority: Authority) -> list[Statement]:
    return [
        statement
        for statement in case.statements.get(digest, ())
        if statement.type in (StatementType.RETRACTION, StatementType.SUPERSESSION)
        and statement.subject == digest
        and authority.trusts(statement)
    ]


def _cap(correction: Statement) -> Reason:
    successor = correction.predicate.get("by")
    action = f"superseded by {short(successor)}" if successor else "retracted"
    text = f"{action}, says root {correction.signer}: {correction.predicate['reason']}"
    return Reason(False, text, (correction.digest,))


def _weigh(statement: Statement, case: RunEvidence, authority: Authority) -> tuple[Reason, bool]:
    """Tells whether a runner's statement vouches for the run, and whether it disputes it."""
    signer, is_own = statement.signer, statement.subject == case.digest
    action = "signed this run" if is_own else f"signed rerun {short(statement.subject)}"
    # 4a.
    if signer in authority.revocations:
        chain = (statement.digest, authority.revocations[signer].digest)
        return Reason(False, f"{signer} {action}, but that key is revoked", chain), False
    if signer not in authority.grants:
        text = f"{signer} {action}, but no pinned root has granted that key"
        return Reason(False, text, (statement.digest,)), False
    if not authority.trusts(statement):
        chain = (statement.digest, authority.retirements[signer].digest)
        text = f"{signer} {action}, but that key is retired, and this statement was not kept"
        return Reason(False, text, chain), False

    grant = authority.grants[signer][0]
    operators = " and ".join(authority.operators(signer))
    who = f"{operators} ({signer}, granted by root {grant.signer})"
    chain = (statement.digest, grant.digest)
    if is_own:
        return Reason(True, f"{who} {action} as its own execution", chain), False
    outcome = rerun_outcome(case.digest, statement.subject, case, authority)
    verb = (
        "agrees" if outcome.agrees else "contradicts it" if outcome.disputes else "does not count"
    )
    text = f"{who} {action}, which {verb}: {outcome.why}"
    return Reason(outcome.agrees, text, chain), outcome.disputes


def rerun_outcome(claim: str, rerun: str, case: RunEvidence, authority: Authority) -> Agreement:
    """Tells whether a rerun confirms a claim, contradicts it, or says nothing about it."""
    # 4b.
    if claim not in case.runs or rerun not in case.runs:
        return Agreement(False, False, "it is not in the store")
    if _corrections(case, rerun, authority):
        return Agreement(False, False, "it is retracted or superseded")
    return _agreement(case.runs[claim], case.runs[rerun], case.better, authority.policy)


def _agreement(
    claim: RunFacts, rerun: RunFacts, better: Better | None, policy: Policy
) -> Agreement:
    # 4c.
    if differing := _differing_setup(claim, rerun):
        return Agreement(False, False, f"it has another {' and '.join(differing)}")

    # 4d.
    claim_passed = claim.status in PASSING_STATUSES
    if rerun.status not in PASSING_STATUSES:
        return Agreement(False, claim_passed, f"its status is {rerun.status}")
    if not claim_passed:
        return Agreement(False, True, f"it passed, and the claim's status is {claim.status}")

    # 4e.
    same_metric = (claim.basis.measure, claim.unit) == (rerun.basis.measure, rerun.unit)
    if not same_metric or claim.value is None or rerun.value is None or claim.unit is None:
        return Agreement(False, False, "it does not have the claim's primary measurement")

    # 4f.
    within = _within_tolerance(claim.value, rerun.value, policy.tolerance_percent)
    values = " against ".join(format_quantity(v, claim.unit) for v in (rerun.value, claim.value))
    change = f" ({rerun.value / claim.value - 1:+.1%})" if claim.value else ""
    side = "within" if within else "outside"
    why = f"{values}{change} is {side} {policy.tolerance_percent:g}%"
    beats_claim = better == ("lower" if rerun.value < claim.value else "higher")
    if not within and beats_claim and not policy.faster_disputes:
        return Agreement(False, False, f"{why}, and by the policy a better result disputes nothing")
    return Agreement(within, not within, why)


def _differing_setup(claim: RunFacts, rerun: RunFacts) -> list[str]:
    differing = [
        field.replace("_", " ")
        for field, mine, theirs in zip(claim.basis._fields, claim.basis, rerun.basis, strict=True)
        if field != "measure" and mine != theirs
    ]
    return differing if claim.contender == rerun.contender else ["implementation", *differing]


def _within_tolerance(claimed: float, measured: float, percent: float) -> bool:
    from fractions import Fraction

    # The values count as the decimals that were written, so that 1.05 is within 5% of 1.
    claim, rerun = Fraction(repr(claimed)), Fraction(repr(measured))
    return abs(rerun - claim) * 100 <= abs(claim) * Fraction(repr(percent))


def _agreed_claim(statement: Statement, case: RunEvidence, authority: Authority) -> str | None:
    claim: str = statement.predicate.get("claim", case.digest)
    if claim != case.digest and rerun_outcome(claim, case.digest, case, authority).agrees:
        return claim
    return None


def _vouched_level(vouchers: set[str], authority: Authority) -> tuple[Level | None, Reason]:
    if any(authority.independent(*pair) for pair in combinations(vouchers, 2)):
        return Level.REPLICATED, Reason(True, "replicated: two keys of two operators vouch for it")
    if vouchers:
        text = "verified: a granted runner vouches for it; a second operator would replicate it"
        return Level.VERIFIED, Reason(True, text)
    return None, Reason(False, "not verified: no granted runner vouches for it")
