"""Loads a stored run as a claim, and restates results in its metric, statistic and unit."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from statistics import geometric_mean
from typing import NamedTuple

from attrs import evolve

from kstore.importers.quantities import token_of, unit_of
from kstore.importers.results import PASSED, Result
from kstore.model.errors import InputError, abridge
from kstore.model.json_values import JsonObject
from kstore.model.kinds import REFERENCES
from kstore.model.units import format_unit
from kstore.queries.resolve import resolve_run
from kstore.rules.noise import mean, middle
from kstore.rules.runs import NO_METRIC, run_facts
from kstore.rules.series import UNSTATED_STATISTIC
from kstore.storage.snapshot import Snapshot
from kstore.system.home import Home

AGGREGATIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": mean,
    "geomean": geometric_mean,
    "median": middle,
    "sum": sum,
    "minimum": min,
    "maximum": max,
}
OF_SAMPLES = ("mean", "median", "minimum", "maximum")
_UNSTATED = (UNSTATED_STATISTIC, "unspecified")


class Claim(NamedTuple):
    """This holds a run, and the manifests that it refers to as far as they are at hand."""

    run: JsonObject
    workload: JsonObject | None
    operation: JsonObject | None
    implementation: JsonObject | None
    environment: JsonObject | None
    protocol: JsonObject | None = None
    is_joined: bool = False
    """Results are to join its group as rivals, rather than to repeat it."""

    @property
    def called(self) -> str:
        return "that run" if self.is_joined else "the claim"

    @property
    def outcome(self) -> str:
        return "nothing was stored" if self.is_joined else "nothing was signed"

    def refusal(self, why: str) -> InputError:
        return InputError(f"{why}; {self.outcome}")


def load_claim(view: Snapshot, digest: str) -> Claim:
    run = view.manifest(digest, "BenchmarkRun")
    if run is None:
        raise InputError(
            "a tool's output cannot be matched with a ServingRun; give the run as a manifest"
        )
    parts = {
        field: view.manifest(run["spec"][field], *kinds)
        for field, kinds in REFERENCES["BenchmarkRun"].items()
    }
    workload = parts["workloadDigest"]
    operation = workload["spec"].get("operationSpecDigest") if workload else None
    return Claim(
        run,
        workload,
        view.manifest(operation, "OperationSpec") if operation else None,
        parts["implementationDigest"],
        parts["environmentDigest"],
        parts["protocolDigest"],
    )


def claim_to_join(view: Snapshot, name: str) -> Claim:
    claim = load_claim(view, resolve_run(view, name).digest)
    if run_facts(claim.run).basis.measure == NO_METRIC:
        raise InputError(
            f"{abridge(name)} has no value, and so no group to join; name one that has"
        )
    return claim._replace(is_joined=True)


def stated_result(claim: Claim, result: Result) -> Result:
    """Restates a result that its caller says is of the claim's workload, in the claim's terms."""
    spec = claim.workload["spec"] if claim.workload else {}
    # A suite's value is that of all its cases, so only what they share can be said of it.
    for case in spec.get("cases") or [spec]:
        refuse_other_parameters(claim, case.get("axes") or case.get("parameters", {}), result)
    (restated,) = in_claimed_terms(claim, [result], checks_statistic=True)
    return restated


def refuse_other_parameters(claim: Claim, wanted: JsonObject, result: Result) -> None:
    theirs = {token_of(name.lower()): value for name, value in wanted.items() if name != "procs"}
    hidden = Home().hidden
    for name, value in result.parameters.items():
        other = theirs.get(token_of(name.lower()), value)
        if other != value and hidden(str(other)) != hidden(str(value)):
            raise claim.refusal(
                f"the parameter {abridge(name)} is {abridge(str(value))}, and {claim.called} has "
                f"{abridge(str(other))}"
            )


def in_claimed_terms(claim: Claim, results: list[Result], checks_statistic: bool) -> list[Result]:
    measure = run_facts(claim.run).basis.measure
    if measure == NO_METRIC:
        return prefer(results, lambda r: r.status != PASSED or r.metric == "latency")
    metric, statistic, unit = measure.split(":")
    measured = [r for r in results if r.status == PASSED and _factor(unit, r.unit)]
    failed = [r for r in results if r.status != PASSED]
    if not measured and not failed:
        raise claim.refusal(
            f"{claim.called} is in {format_unit(unit)}, and no result is in such a unit"
        )
    measured = prefer(measured, lambda result: result.metric == metric)
    for result in measured if checks_statistic else ():
        if not _has_statistic(result, statistic):
            raise claim.refusal(
                f"the result is a {result.statistic}, and {claim.called} a {statistic}, for which "
                "it has no samples"
            )
    return [_restated(result, metric, statistic, unit) for result in measured] + failed


def _has_statistic(result: Result, statistic: str) -> bool:
    is_unstated = result.statistic == UNSTATED_STATISTIC or statistic in _UNSTATED
    can_derive = bool(result.samples) and statistic in OF_SAMPLES
    return is_unstated or can_derive or statistic in (result.statistic, *result.spread)


def _factor(claimed_unit: str, unit: str) -> Decimal | None:
    """Tells how many of `unit` make one of the claim's. A manifest spells GB/s as `gb_s`."""
    spelled = format_unit(claimed_unit)
    spellings = (claimed_unit, spelled, spelled.upper().replace("/S", "/s").replace("IB", "iB"))
    return next((known.factor for known in map(unit_of, spellings) if known.token == unit), None)


def _restated(result: Result, metric: str, statistic: str, unit: str) -> Result:
    """Takes the claim's statistic where the tool gives it or the samples, and else its own."""
    value, spread = result.value or 0.0, dict(result.spread)
    if statistic != result.statistic:
        stated = spread.pop(statistic, None)
        if stated is not None:
            value = stated
        elif result.samples and statistic in OF_SAMPLES:
            value = AGGREGATIONS[statistic](result.samples)
    factor = _factor(unit, result.unit) or Decimal(1)

    def converted(amount: float) -> float:
        return float(Decimal(repr(amount)) / factor)

    return evolve(
        result,
        metric=metric,
        statistic=statistic,
        unit=unit,
        value=converted(value),
        samples=[*map(converted, result.samples)],
        spread={name: converted(size) for name, size in spread.items() if size is not None},
    )


def prefer(results: list[Result], test: Callable[[Result], bool]) -> list[Result]:
    return list(filter(test, results)) or results
