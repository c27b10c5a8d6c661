"""Decides what the evidence makes of a run: its level, what it ranks at, and whether it may rank.

1. A run in the store is reported.
2. If it names its source, and its raw samples or logs, it is reproducible.
3. A runner vouches for a run by signing it, or by signing a rerun that agrees with it.
   a. The runner's statement must count: its key is granted, and no ending voids the statement.
   b. The rerun must be in the store, and neither retracted nor superseded.
   c. A rerun of another contender, workload, protocol or environment says nothing.
   d. If only one of the two runs passed, the rerun disputes the claim.
   e. A rerun without the claim's primary measurement says nothing. A submission claims no value,
      so each rerun that has the measurement agrees with it.
   f. Within the policy's tolerance the rerun agrees, and outside it the rerun disputes the claim.
      The policy may excuse a rerun that is better than the claim.
4. What runners measured is the median of the run, if one signed it, and of its reruns that passed.
5. A rerun is listed under its claim. One rerun takes the place of a claim that is disputed, or
   that it supersedes. A rerun that failed disputes all the others too.
6. What is unsigned counts only against a run that no runner has measured: its source's withdrawal,
   or a newer run in which its code gave wrong results. A signed wrong result counts against all.
7. A run that failed, or that is disputed, corrected or found wrong, rises no further.
8. One runner that vouches for the run makes it verified. Two independent ones make it replicated,
   if the run claims a value or else their own values agree.

Signatures were checked when the statements entered the store, by `kstore.core.model.envelope`.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from kstore.core.evidence.authority import RUNNER_STATEMENTS, Authority
from kstore.core.evidence.policy import Level, Policy
from kstore.core.model.digests import short
from kstore.core.model.direction import Better
from kstore.core.model.statement import Statement, StatementType
from kstore.core.model.units import format_quantity
from kstore.core.ranking.groups import PASSING_STATUSES, RunFacts

WRONG_STATUSES = ("incorrect_shape", "incorrect_dtype", "incorrect_numerical")
"""The failures that are the code's own. A crash or a timeout may be the machine's."""

_CORRECTIONS = {StatementType.RETRACTION: "RETRACTED", StatementType.SUPERSESSION: "SUPERSEDED"}


class RunEvidence(NamedTuple):
    """All that bears on one run's standing."""

    digest: str
    source_named: bool
    """Whether the run's implementation is present, and says where the code is."""
    runs: Mapping[str, RunFacts]
    """The run, its claims, the reruns of all these, and the wrong results of its code."""
    statements: Mapping[str, Sequence[Statement]]
    """The statements that mention each of those runs."""
    withdrawn: Mapping[str, str]
    """Those of the runs that a catalog export calls `retracted` or `superseded`, and which."""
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


class Witness(NamedTuple):
    """A runner that measured a run, and how. What its statement does not say is None."""

    run: str
    """The digest of the run that it signed."""
    operator: str
    runner: str
    """The fingerprint of its key."""
    hardware: str | None
    driver: str | None
    isolation: str | None

    @property
    def conditions(self) -> str:
        """The hardware and the isolation in words, such as `on NVIDIA H100, in bubblewrap`."""
        isolation = "without a sandbox" if self.isolation == "none" else f"in {self.isolation}"
        parts = (
            self.hardware and f"on {self.hardware}",
            self.driver and f"with driver {self.driver}",
            self.isolation and isolation,
        )
        return ", ".join(filter(None, parts))


class Measured(NamedTuple):
    """What runners measured of a run."""

    value: float
    low: float | None
    high: float | None
    first: RunFacts
    """The earliest of the measurements, which gives the date."""
    witnesses: tuple[Witness, ...]


class Assessment(NamedTuple):
    """What `judge` has decided about a run."""

    level: Level
    barred: tuple[str, ...]
    """The codes of what keeps the run out of ranks and records, such as `DISPUTED`."""
    measured: Measured | None
    rerun_of: str | None
    """The claim that the run agrees with or disputes."""
    credit: str | None
    """The disputed claim in whose place, and under whose name, the run ranks."""
    reasons: tuple[Reason, ...]


class Agreement(NamedTuple):
    """What a rerun says about its claim. It may neither agree nor dispute."""

    agrees: bool
    disputes: bool
    why: str


class _Place(NamedTuple):
    """Where a run stands among the reruns of its claim. The default is that it has no claim."""

    claim: str | None = None
    is_listed_there: bool = False
    failed: str | None = None
    """Another rerun of the claim, which failed."""
    stands_for: Sequence[str] = ()
    """If the run takes the claim's place, all reruns of the claim that passed."""
    credit: str | None = None


def judge(case: RunEvidence, authority: Authority) -> Assessment:
    """Takes one run through the numbered steps."""
    digest, run = case.digest, case.runs[case.digest]
    # 1 and 2.
    reproducible = _reproducibility(case, run)
    reasons = [Reason(True, "reported: the run is in the store"), reproducible]
    level = Level.REPRODUCIBLE if reproducible.holds else Level.REPORTED

    # 3.
    reruns, vouching = _reruns(digest, case, authority), []
    for statement in case.statements.get(digest, ()):
        if statement.type in RUNNER_STATEMENTS:
            reasons.append(_weigh(statement, case, authority))
            if reasons[-1].holds:
                vouching.append(statement)

    # 4 and 5.
    place = _place(case, authority)
    measured = _measured({digest, *reruns, *place.stands_for}, case, authority)
    disputing = next((d for d, outcome in reruns.items() if outcome.disputes), place.failed)

    # 6 and 7.
    bars = {_CORRECTIONS[s.type]: _corrected(s) for s in _corrections(digest, case, authority)}
    if disputing:
        text = f"disputed by rerun {short(disputing)}; a root retracts it if it is mistaken"
        bars["DISPUTED"] = Reason(False, text)
    if not bars:
        bars.update(_objections(case, measured is not None, authority))
    reasons += bars.values()
    if run.status not in PASSING_STATUSES:
        reasons.append(Reason(False, f"the run's status is {run.status}, so it cannot be verified"))
    elif not bars:
        # 8.
        vouched, reason = _vouched_level(vouching if measured else [], case, authority)
        level = vouched or level
        reasons.append(reason)
    barred = (*bars, *["RERUN"] * place.is_listed_there)
    return Assessment(level, barred, measured, place.claim, place.credit, tuple(reasons))


def rerun_outcome(claim: str, rerun: str, case: RunEvidence, authority: Authority) -> Agreement:
    """Tells whether a rerun confirms a claim, contradicts it, or says nothing about it."""
    # 3b.
    if claim not in case.runs or rerun not in case.runs:
        return Agreement(False, False, "it is not in the store")
    if _corrections(rerun, case, authority):
        return Agreement(False, False, "it is retracted or superseded")
    return _agreement(case.runs[claim], case.runs[rerun], case.better, authority.policy)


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


def _corrections(digest: str, case: RunEvidence, authority: Authority) -> list[Statement]:
    about = (s for s in case.statements.get(digest, ()) if s.subject == digest)
    return [s for s in about if s.type in _CORRECTIONS and authority.trusts(s)]


def _signatures(digest: str, case: RunEvidence, authority: Authority) -> list[Statement]:
    """Lists the statements that count in which a runner says that it executed the run."""
    about = (s for s in case.statements.get(digest, ()) if s.subject == digest)
    return [s for s in about if s.type in RUNNER_STATEMENTS and authority.trusts(s)]


def _corrected(correction: Statement) -> Reason:
    successor = correction.predicate.get("by")
    action = f"superseded by {short(successor)}" if successor else "retracted"
    text = f"{action}, says root {correction.signer}: {correction.predicate['reason']}"
    return Reason(False, text, (correction.digest,))


def _weigh(statement: Statement, case: RunEvidence, authority: Authority) -> Reason:
    """Tells whether a runner's statement vouches for the run."""
    signer, is_own = statement.signer, statement.subject == case.digest
    action = "signed this run" if is_own else f"signed rerun {short(statement.subject)}"
    # 3a.
    if signer in authority.revocations:
        chain = (statement.digest, authority.revocations[signer].digest)
        return Reason(False, f"{signer} {action}, but that key is revoked", chain)
    if signer not in authority.grants:
        text = f"{signer} {action}, but no pinned root has granted that key"
        return Reason(False, text, (statement.digest,))
    if not authority.trusts(statement):
        chain = (statement.digest, authority.retirements[signer].digest)
        text = f"{signer} {action}, but that key is retired, and this statement was not kept"
        return Reason(False, text, chain)

    grant, witness = authority.grants[signer][0], _witness(statement, authority)
    who = f"{witness.operator} ({signer}, granted by root {grant.signer})"
    how = witness.conditions and f"; measured {witness.conditions}"
    chain = (statement.digest, grant.digest)
    if is_own:
        return Reason(True, f"{who} {action} as its own execution{how}", chain)
    outcome = rerun_outcome(case.digest, statement.subject, case, authority)
    verb = (
        "agrees" if outcome.agrees else "contradicts it" if outcome.disputes else "does not count"
    )
    return Reason(outcome.agrees, f"{who} {action}, which {verb}: {outcome.why}{how}", chain)


def _witness(statement: Statement, authority: Authority) -> Witness:
    said, operator = statement.predicate, " and ".join(authority.operators(statement.signer))
    conditions = map(said.get, ("hardware", "driver", "isolation"))
    return Witness(statement.subject, operator, statement.signer, *conditions)


def _reruns(claim: str, case: RunEvidence, authority: Authority) -> dict[str, Agreement]:
    """Finds the runners' reruns that agree with a claim or dispute it, the earliest first."""
    signed = {
        s.subject
        for s in case.statements.get(claim, ())
        if s.type == StatementType.RERUN and s.subject != claim and authority.trusts(s)
    }
    present = _by_date(signed & case.runs.keys(), case)
    outcomes = {digest: rerun_outcome(claim, digest, case, authority) for digest in present}
    return {digest: said for digest, said in outcomes.items() if said.agrees or said.disputes}


def _agreement(
    claim: RunFacts, rerun: RunFacts, better: Better | None, policy: Policy
) -> Agreement:
    # 3c.
    if differing := _differing_setup(claim, rerun):
        return Agreement(False, False, f"it has another {' and '.join(differing)}")

    # 3d.
    claim_passed = claim.status in PASSING_STATUSES
    if rerun.status not in PASSING_STATUSES:
        return Agreement(False, claim_passed, f"its status is {rerun.status}")
    if not claim_passed:
        return Agreement(False, True, f"it passed, and the claim's status is {claim.status}")

    # 3e.
    if rerun.value is None or _measure_of(claim) != _measure_of(rerun):
        return Agreement(False, False, "it does not have the claim's primary measurement")
    unit = rerun.unit or ""
    if claim.value is None:
        return Agreement(True, False, f"{format_quantity(rerun.value, unit)}, and none was claimed")

    # 3f.
    within = _within_tolerance(claim.value, rerun.value, policy.tolerance_percent)
    values = " against ".join(format_quantity(v, unit) for v in (rerun.value, claim.value))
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


def _measure_of(run: RunFacts) -> tuple[str, str | None]:
    return run.basis.measure, run.unit


def _by_date(digests: set[str], case: RunEvidence) -> list[str]:
    return sorted(digests, key=lambda digest: (case.runs[digest].observed, digest))


def _measured(digests: set[str], case: RunEvidence, authority: Authority) -> Measured | None:
    """Takes the median of those of the runs that passed, and that a runner has signed."""
    witnesses: list[Witness] = []
    runs, measure = [], _measure_of(case.runs[case.digest])
    for digest in _by_date(digests, case):
        run, signatures = case.runs[digest], _signatures(digest, case, authority)
        has_value = run.value is not None and _measure_of(run) == measure
        if signatures and has_value and run.status in PASSING_STATUSES:
            runs.append(run)
            witnesses += (_witness(statement, authority) for statement in signatures)
    if not runs:
        return None
    ends = [(run.low, run.high) for run in runs if run.low is not None and not run.source_native]
    low, high = map(median, zip(*ends, strict=True)) if ends else (None, None)
    value = median([run.value for run in runs])
    return Measured(value, low, high, runs[0], tuple(dict.fromkeys(witnesses)))


def median(values: Sequence[Any]) -> float:
    """Gives the median without loading `statistics`, which every command would wait for."""
    ordered, middle = sorted(values), len(values) // 2
    found: float = ordered[middle]
    return found if len(values) % 2 else ordered[middle - 1] / 2 + found / 2


def _place(case: RunEvidence, authority: Authority) -> _Place:
    """Places a rerun beside its claim. Of several places, it takes a disputed or a ranked one."""
    signatures = _signatures(case.digest, case, authority)
    claims = sorted({s.predicate["claim"] for s in signatures if s.type == StatementType.RERUN})
    places = filter(None, (_place_beside(claim, case, authority) for claim in claims))
    return min(places, key=lambda p: (not p.failed, p.is_listed_there), default=_Place())


def _place_beside(claim: str, case: RunEvidence, authority: Authority) -> _Place | None:
    reruns = _reruns(claim, case, authority)
    if case.digest not in reruns:
        return None
    passed = [digest for digest in reruns if case.runs[digest].status in PASSING_STATUSES]
    if case.digest not in passed:
        return _Place(claim)
    failed = next((d for d in reruns if case.runs[d].status not in PASSING_STATUSES), None)
    corrections = _corrections(claim, case, authority)
    successors = {statement.predicate.get("by") for statement in corrections}
    heirs = [d for d in passed if d in successors] or [d for d in passed if reruns[d].disputes]
    if failed or heirs[:1] != [case.digest]:
        return _Place(claim, is_listed_there=True, failed=failed)
    # A correction frees the claim's name.
    return _Place(claim, stands_for=passed, credit=None if corrections else claim)


def _objections(
    case: RunEvidence, is_measured: bool, authority: Authority
) -> Iterator[tuple[str, Reason]]:
    """Yields what a run's source, or another run of its code, holds against it."""
    run = case.runs[case.digest]
    is_signed = is_measured or _signatures(case.digest, case, authority)
    if not is_signed and (word := case.withdrawn.get(case.digest)):
        yield f"{word.upper()}_BY_SOURCE", Reason(False, f"{word}, says a catalog export")
    if run.status not in PASSING_STATUSES or not (is_measured or run.value is not None):
        return
    for digest, other in sorted(case.runs.items()):
        if other.status not in WRONG_STATUSES or _differing_setup(run, other):
            continue
        signatures = _signatures(digest, case, authority)
        is_newer = other.observed > run.observed and digest not in case.withdrawn
        counts = signatures or (is_newer and not is_measured)
        if counts and not _corrections(digest, case, authority):
            which = "a runner's run" if signatures else "the newer run"
            text = f"found wrong: {which} {short(digest)} of the same code is {other.status}"
            yield "FOUND_WRONG", Reason(False, text, tuple(s.digest for s in signatures))
            return


def _vouched_level(
    vouching: Sequence[Statement], case: RunEvidence, authority: Authority
) -> tuple[Level | None, Reason]:
    def replicates(one: Statement, other: Statement) -> bool:
        if not authority.independent(one.signer, other.signer):
            return False
        if case.runs[case.digest].value is not None:
            return True
        values = [case.runs[found.subject].value for found in (one, other)]
        ends = sorted(value for value in values if value is not None)
        return len(ends) > 1 and _within_tolerance(
            ends[0], ends[1], authority.policy.tolerance_percent
        )

    if any(replicates(*pair) for pair in combinations(vouching, 2)):
        return Level.REPLICATED, Reason(True, "replicated: two keys of two operators vouch for it")
    if vouching:
        text = "verified: a granted runner vouches for it; a second operator would replicate it"
        return Level.VERIFIED, Reason(True, text)
    return None, Reason(False, "not verified: no granted runner vouches for it")
