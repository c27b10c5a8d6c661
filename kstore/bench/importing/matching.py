"""Finds, among a tool's results, the one that measures again what a stored run measured.

That run is the claim. The result is restated in the claim's metric, statistic and unit.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import lru_cache
from statistics import NormalDist, geometric_mean
from typing import NamedTuple, Protocol

from attrs import evolve

from kstore.bench.formats.equivalents import OCCURRENCE
from kstore.bench.formats.home import Home
from kstore.bench.formats.machines import UNKNOWN
from kstore.bench.formats.manifests import slug
from kstore.bench.formats.results import PASSED, Origin, Result
from kstore.bench.noise import deviation, mean, middle, t_quantile
from kstore.bench.settings import matches
from kstore.core.model.conversions import token_of, unit_of
from kstore.core.model.direction import direction
from kstore.core.model.errors import AmbiguousError, InputError, abridge
from kstore.core.model.hardware import is_same_hardware
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import REFERENCES
from kstore.core.model.revisions import (
    HARDWARE_LABEL,
    UNSTATED_STATISTIC,
    UNSTATED_TOOL,
    without_count,
)
from kstore.core.model.spellings import dtype_names, known_dtype
from kstore.core.model.units import format_unit
from kstore.core.model.workloads import dtypes_in, is_revision
from kstore.core.queries.names import resolve_run
from kstore.core.ranking.groups import INTERVAL_ENDS, NO_METRIC, RunFacts, run_facts
from kstore.core.storage.snapshot import Snapshot

AGGREGATIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": mean,
    "geomean": geometric_mean,
    "median": middle,
    "sum": sum,
    "minimum": min,
    "maximum": max,
}
OF_SAMPLES = ("mean", "median", "minimum", "maximum")
UNSTATED_STATISTICS = (UNSTATED_STATISTIC, "unspecified")

_TAIL = 0.025
_MOST_LISTED = 20
_SYNONYMS = {"min": "minimum", "max": "maximum", "geometric_mean": "geomean", "total": "sum"}


class MismatchError(InputError):
    """A result is not of the claim. `why` gives the cause, without what came of it."""

    def __init__(self, why: str, outcome: str = "") -> None:
        super().__init__(f"{why}; {outcome}" if outcome else why)
        self.why = why


class Claim(NamedTuple):
    """A run, and the manifests that it refers to as far as they are at hand."""

    run: JsonObject
    facts: RunFacts
    workload: JsonObject | None
    operation: JsonObject | None
    implementation: JsonObject | None
    environment: JsonObject | None
    protocol: JsonObject | None = None
    is_joined: bool = False
    """Results are to join its group as rivals, rather than to repeat it."""

    @property
    def hardware(self) -> JsonObject | None:
        """The hardware of its environment, unless nothing is known about that."""
        stated = self.environment["spec"]["hardware"] if self.environment else None
        if stated is None or stated["vendor"] == stated["architecture"] == UNKNOWN:
            # A testbed's name is no product, but an imported run remembers the one that it ran on.
            seen = self.run["metadata"].get("labels", {}).get(HARDWARE_LABEL)
            stated = {"product": seen} if seen else None
        return None if stated is None or stated["product"] == UNKNOWN else stated

    @property
    def better(self) -> str:
        """Whether `lower` or `higher` is better in its group, or else `unknown`."""
        stated = self.workload["spec"].get("better") if self.workload else None
        return direction(self.facts.basis.ranked_on[0], self.facts.unit, stated) or UNKNOWN

    @property
    def is_whole(self) -> bool:
        """Whether all that decides which results fit it is at hand."""
        if not (self.workload and self.environment):
            return False
        return self.operation is not None or "operationSpecDigest" not in self.workload["spec"]

    @property
    def called(self) -> str:
        return "that run" if self.is_joined else "the claim"

    @property
    def outcome(self) -> str:
        return "nothing was stored" if self.is_joined else "nothing was signed"

    def refusal(self, why: str) -> MismatchError:
        return MismatchError(why, self.outcome)


class ManifestFinder(Protocol):
    """Finds manifests, as a `Snapshot` does."""

    def manifest(self, digest: str, *kinds: str) -> JsonObject | None: ...


def load_claim(view: ManifestFinder, digest: str) -> Claim:
    """Loads a BenchmarkRun and the manifests that it refers to."""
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
        run_facts(run),
        workload,
        view.manifest(operation, "OperationSpec") if operation else None,
        parts["implementationDigest"],
        parts["environmentDigest"],
        parts["protocolDigest"],
    )


def claim_to_join(view: Snapshot, name: str) -> Claim:
    """Loads the run that `--like` names, which must be in a group."""
    return joined_claim(load_claim(view, resolve_run(view, name).digest), name)


def joined_claim(claim: Claim, name: str) -> Claim:
    if claim.facts.basis.measure == NO_METRIC:
        raise InputError(
            f"{abridge(name)} has no value, and so no group to join; name one that has"
        )
    return claim._replace(is_joined=True)


def matching_result(claim: Claim, results: Sequence[Result], select: str | None) -> Result:
    """Finds the one result that is of the claim, or refuses. `select` narrows the choice."""
    chosen = [r for r in results if select is None or _is_selected(r, select)]
    if not chosen:
        raise AmbiguousError(
            f"no result matches {abridge(select or '')!r}; there are:", _list(results)
        )
    kind, spec = (claim.workload["kind"], claim.workload["spec"]) if claim.workload else ("", {})
    chosen = _likeliest(claim, chosen)
    if not claim.is_joined:
        chosen = _of_claimed_subject(claim, chosen, is_selected=select is not None)
    # A suite's statistic is that of its aggregation, and says nothing about each case's.
    chosen = _in_claimed_terms(claim, chosen, checks_statistic=kind != "WorkloadSuite")
    if kind == "WorkloadSuite":
        return _combined(_cases(claim, spec["cases"], _on_claimed_hardware(claim, chosen)), spec)
    if kind == "WorkloadCase":
        chosen = _of_case(claim, spec, chosen)
    elif kind == "NamedWorkload":
        chosen = _of_named(claim, spec, chosen, may_differ=select is not None)
    result = _only(_on_claimed_hardware(claim, chosen))
    _refuse_other_parameters(claim, spec.get("axes") or spec.get("parameters", {}), result)
    return result


def _of_claimed_subject(claim: Claim, results: list[Result], is_selected: bool) -> list[Result]:
    """Keeps the results that name no other tool, code or benchmark than the claim's.

    People spell one benchmark or solution in many ways, so a runner can overrule those names by
    selecting the result.
    """
    whys = [
        _other_origin(claim, result.origin) or (not is_selected and _other_name(claim, result))
        for result in results
    ]
    if all(whys):
        raise claim.refusal(str(whys[0]))
    return [result for result, why in zip(results, whys, strict=True) if not why]


def _other_origin(claim: Claim, origin: Origin) -> str | None:
    contender, protocol = claim.implementation, claim.protocol
    if contender is None or contender["kind"] != "SourceRevision":
        return None
    # An imported claim's protocol names its tool. Any other may name a harness that wraps one.
    tool = protocol["spec"]["harness"]["name"] if protocol else UNSTATED_TOOL
    if UNSTATED_TOOL not in (origin.tool, tool) and origin.tool != tool:
        return f"the result is from {origin.tool}, and the claim from {abridge(tool)}"
    commit = contender["spec"].get("commit")
    if commit and origin.revision and not is_revision(contender, origin.revision[: len(commit)]):
        return f"the result is of the commit {abridge(origin.revision)}, and the claim of {commit}"
    return None


def _other_name(claim: Claim, result: Result) -> str | None:
    advice = "(if they are the same, --select it)"
    solution = result.origin.variant
    if solution and claim.implementation and slug(solution) not in _solution_names(claim):
        name = claim.implementation["metadata"]["name"]
        return f"the result is of {abridge(solution)!r}, and the claim of {name!r} {advice}"
    # A named workload has rules of its own, and a suite's results may be named after its cases.
    workload = claim.workload or {}
    cases = workload.get("spec", {}).get("cases", ())
    if workload.get("kind") == "NamedWorkload" or any(
        result.name == case["externalId"] for case in cases
    ):
        return None
    manifests = filter(None, (claim.operation, claim.workload, claim.implementation, claim.run))
    names = [manifest["metadata"]["name"] for manifest in manifests]
    names += [claim.operation["spec"]["family"]] if claim.operation else []
    if names_operation(claim, result) or _letters(result.name) in map(_letters, names):
        return None
    return f"the result is named {abridge(result.name)!r}, and the claim {names[0]!r} {advice}"


def _letters(name: str) -> str:
    return slug(name).replace("-", "")


def _solution_names(claim: Claim) -> set[str]:
    if claim.implementation is None:
        return set()
    metadata, spec = claim.implementation["metadata"], claim.implementation["spec"]
    stated = (metadata["name"], metadata.get("title"), spec.get("variant"))
    return set(map(slug, filter(None, stated)))


def names_operation(claim: Claim, result: Result) -> bool:
    # SOL-ExecBench's leaderboard numbers its definitions: `025_rmsnorm_h4096`.
    metadata = claim.operation["metadata"] if claim.operation else {}
    benchmark = claim.run["spec"].get("sourceNative", {}).get("benchmark")
    names = map(slug, filter(None, (metadata.get("name"), metadata.get("title"), benchmark)))
    return slug(result.name).lstrip("0123456789-") in {n.lstrip("0123456789-") for n in names}


def stated_result(claim: Claim, result: Result) -> Result:
    """Restates a result that its caller says is of the claim's workload, in the claim's terms."""
    spec = claim.workload["spec"] if claim.workload else {}
    # A suite's value is that of all its cases, so only what they share can be said of it.
    for case in spec.get("cases") or [spec]:
        _refuse_other_parameters(claim, case.get("axes") or case.get("parameters", {}), result)
    (restated,) = _in_claimed_terms(claim, [result], checks_statistic=True)
    return restated


def _refuse_other_parameters(claim: Claim, wanted: JsonObject, result: Result) -> None:
    if not result.parameters:
        return
    axes = claim.operation["spec"]["axes"] if claim.operation else {}
    wanted = {name: axis["value"] for name, axis in axes.items() if "value" in axis} | wanted
    theirs = {token_of(name.lower()): value for name, value in wanted.items() if name != "procs"}
    hidden = Home().hidden
    for name, value in result.parameters.items():
        other = theirs.get(token_of(name.lower()), value)
        if name.lower() == "dtype" and "dtype" not in theirs:
            other = _other_dtypes(claim, str(value)) or value
        if other != value and hidden(str(other)) != hidden(str(value)):
            raise claim.refusal(
                f"the parameter {abridge(name)} is {abridge(str(value))}, and {claim.called} has "
                f"{abridge(str(other))}"
            )


def _other_dtypes(claim: Claim, spelling: str) -> str | None:
    """Names the claim's dtypes if this is none of them. A kernel has them in its tensors."""
    specs = (manifest["spec"] for manifest in (claim.workload, claim.operation) if manifest)
    theirs, dtype = next(filter(None, map(dtypes_in, specs)), []), known_dtype(spelling)
    is_other = dtype and theirs and dtype not in dtype_names(theirs)
    return " and ".join(theirs) if is_other else None


def _in_claimed_terms(claim: Claim, results: list[Result], checks_statistic: bool) -> list[Result]:
    measure = claim.facts.basis.measure
    if measure == NO_METRIC:
        return _prefer(results, lambda r: r.status != PASSED or r.metric == "latency")
    metric, statistic, unit = measure.split(":")
    measured = [r for r in results if r.status == PASSED and _factor(unit, r.unit)]
    failed = [r for r in results if r.status != PASSED]
    if not measured and not failed:
        raise claim.refusal(
            f"{claim.called} is in {format_unit(unit)}, and no result is in such a unit"
        )
    measured = _prefer(measured, lambda result: result.metric == metric)
    for result in measured:
        # A metric that only follows from the unit was not stated, and contradicts nothing.
        if result.metric not in (metric, unit_of(result.unit).metric):
            raise claim.refusal(
                f"the result's metric is {result.metric}, and that of {claim.called} {metric}"
            )
    if checks_statistic and measured:
        stated, measured = measured[0], [r for r in measured if _has_statistic(r, statistic)]
        if not measured:
            raise claim.refusal(
                f"the result is a {stated.statistic}, and {claim.called} a {statistic}, for which "
                "it has no samples"
            )
    return [_restated(result, metric, statistic, unit) for result in measured] + failed


def _has_statistic(result: Result, statistic: str) -> bool:
    is_unstated = result.statistic == UNSTATED_STATISTIC or statistic in UNSTATED_STATISTICS
    can_derive = bool(result.samples) and statistic in OF_SAMPLES
    return is_unstated or can_derive or statistic in (result.statistic, *result.spread)


@lru_cache(maxsize=256)
def _factor(claimed_unit: str, unit: str) -> Decimal | None:
    """Tells how many of `unit` make one of the claim's. A manifest spells GB/s as `gb_s`."""
    spelled = format_unit(claimed_unit)
    spellings = (claimed_unit, spelled, spelled.upper().replace("/S", "/s").replace("IB", "iB"))
    return next((known.factor for known in map(unit_of, spellings) if known.token == unit), None)


def _restated(result: Result, metric: str, statistic: str, unit: str) -> Result:
    """Takes the claim's statistic where the tool gives it or the samples, and else its own."""
    if (result.metric, result.statistic, result.unit) == (metric, statistic, unit) and (
        _factor(unit, unit) == 1
    ):
        return result
    value, spread = result.value or 0.0, dict(result.spread)
    if statistic != result.statistic:
        stated = spread.pop(statistic, None)
        if stated is not None:
            value = stated
        elif result.samples and statistic in OF_SAMPLES:
            value = AGGREGATIONS[statistic](result.samples)
    factor = _factor(unit, result.unit) or Decimal(1)

    def converted(amount: float) -> float:
        return float(amount if factor == 1 else Decimal(repr(amount)) / factor)

    return evolve(
        result,
        metric=metric,
        statistic=statistic,
        unit=unit,
        value=converted(value),
        samples=[*map(converted, result.samples)],
        spread={name: converted(size) for name, size in spread.items() if size is not None},
    )


def with_interval(result: Result) -> Result:
    """Adds the 95% interval of a median or a mean of samples, by which runs tie."""
    samples, total, value = sorted(result.samples), len(result.samples), result.value or 0
    if total < 2 or INTERVAL_ENDS[0] in result.spread:
        return result

    def is_their(statistic: str) -> bool:
        if result.statistic in UNSTATED_STATISTICS:
            return math.isclose(value, AGGREGATIONS[statistic](samples))
        return result.statistic == statistic

    if is_their("median"):
        # The number of samples below the true median is binomial. A few samples give their range.
        beyond = max(0, math.floor(NormalDist(total / 2, total**0.5 / 2).inv_cdf(_TAIL) - 0.5))
        ends = (samples[beyond], samples[-1 - beyond])
    elif is_their("mean"):
        margin = t_quantile(_TAIL, total - 1) * deviation(samples) / math.sqrt(total)
        ends = (value - margin, value + margin)
    else:
        return result
    return evolve(result, spread={**result.spread, **dict(zip(INTERVAL_ENDS, ends, strict=True))})


def _prefer(results: list[Result], test: Callable[[Result], bool]) -> list[Result]:
    return list(filter(test, results)) or results


def _is_selected(result: Result, select: str) -> bool:
    names = [result.name, _describe(result), result.origin.variant, _uuid(result)]
    settings = {f"{key}={value}".lower() for key, value in result.parameters.items()}
    if select.strip() and settings.issuperset(select.lower().replace(",", " ").split()):
        return True
    return any(matches(select, name) for name in names if name)


def _likeliest(claim: Claim, results: list[Result]) -> list[Result]:
    """Chooses by their names between several solutions or definitions."""
    if not claim.is_joined:
        names = _solution_names(claim)
        results = _prefer(results, lambda r: slug(r.origin.variant or "") in names)
    if claim.operation:
        results = _prefer(results, lambda result: names_operation(claim, result))
    return results


def _of_named(
    claim: Claim, spec: JsonObject, results: list[Result], may_differ: bool
) -> list[Result]:
    # A claim may have been stored with the home folder's path, or with `~` in its place.
    hidden = Home().hidden
    wanted, whole = spec.get("parameters", {}), hidden(spec["name"])
    claimed = without_count(whole, wanted)
    # Numbers that differ within one output may be the names' own, as in `size-64`.
    has_one_count = len({r.parameters.get("procs") for r in results if r.status == PASSED}) <= 1

    def fits(result: Result) -> bool:
        name = without_count(hidden(result.name), result.parameters)
        is_named = hidden(result.name) in (whole, claimed) or name == whole
        shared = (wanted.keys() & result.parameters.keys()) - {"procs"}
        same = all(hidden(wanted[key]) == hidden(result.parameters[key]) for key in shared)
        same = same and wanted.get(OCCURRENCE) == result.parameters.get(OCCURRENCE)
        return same and (is_named or (has_one_count and name == claimed))

    fitting = list(filter(fits, results))
    if not fitting and not may_differ:
        raise AmbiguousError(
            f"no result is {claim.called}'s {abridge(spec['name'])!r}; if one of these is, "
            "--select it:",
            _list(results),
        )
    return _prefer(fitting or results, lambda result: hidden(result.name) == whole)


def _of_case(claim: Claim, spec: JsonObject, results: list[Result]) -> list[Result]:
    fitting = [r for r in results if not r.case or _has_axes(r, spec["axes"])]
    if not fitting:
        raise claim.refusal(f"no result has {claim.called}'s axes ({_axes(spec)})")
    files = {t.get("data", {}).get("parameters", {}).get("file") for t in spec["tensors"].values()}
    fitting = _prefer(fitting, lambda result: _has_axes(result, spec["axes"]))
    return _prefer(fitting, lambda result: _input_files(result) == files - {None})


def _cases(claim: Claim, cases: list[JsonObject], results: list[Result]) -> list[Result]:
    """Finds a result for each case. Cases with the same axes go by their ids, or else in order."""
    found: list[Result] = []
    missing = []
    for case in cases:
        unused = [result for result in results if not any(result is used for used in found)]
        named = [result for result in unused if _has_id(result, case["externalId"])]
        shaped = [result for result in unused if _has_axes(result, case["axes"])]
        candidates = [result for result in shaped if result in named] or shaped
        candidates = candidates or [r for r in named if not r.case]
        twins = sum(other["axes"] == case["axes"] for other in cases)
        if candidates:
            found.append(candidates[0] if 1 < len(candidates) <= twins else _only(candidates))
        else:
            missing.append(f"{case['externalId']} ({_axes(case)})")
    if missing:
        raise InputError(
            f"the suite has {len(cases)} cases, and {len(missing)} have no result, such as "
            f"{abridge(missing[0], 200)}; all are needed, so {claim.outcome}"
        )
    if len({result.origin.variant for result in found}) > 1:
        raise AmbiguousError("the cases are of several solutions; --select one:", _list(found))
    return found


def _combined(cases: list[Result], suite: JsonObject) -> Result:
    if failed := next((case for case in cases if case.status != PASSED), None):
        return failed
    statistic = suite["aggregation"]["statistic"]
    aggregate = AGGREGATIONS.get(_SYNONYMS.get(statistic, statistic))
    values = [case.value or 0.0 for case in cases]
    if aggregate is None or (aggregate is geometric_mean and min(values) <= 0):
        raise InputError(
            f"the suite's cases cannot be combined by {statistic!r}; give the run as a manifest"
        )
    first = cases[0]
    return Result(
        first.name,
        first.origin,
        aggregate(values),
        first.unit,
        first.statistic,
        first.metric,
        better=first.better,
        case=first.case and evolve(first.case, correctness=None),
    )


def _on_claimed_hardware(claim: Claim, results: list[Result]) -> list[Result]:
    """A tool that names no hardware cannot be contradicted. The runner vouches for it."""
    hardware = claim.hardware
    if hardware is None:
        return results
    products = [result.origin.machine.product for result in results]
    fitting = [
        result
        for result, product in zip(results, products, strict=True)
        if not product or is_same_hardware(hardware, product)
    ]
    if not fitting:
        raise InputError(
            f"the result is from other hardware: {abridge(products[0] or '')}, and {claim.called} "
            f"from {abridge(hardware['product'])}; {claim.outcome}. A plain `kstore import` keeps "
            "it as a run of its own"
        )
    return fitting


def _has_axes(result: Result, axes: JsonObject) -> bool:
    """A trace has only the variable axes, and a workload may list the constant ones too."""
    stated = result.case.axes if result.case else result.parameters
    own = {token_of(name.lower()): str(size).removesuffix(".0") for name, size in stated.items()}
    wanted = {name: str(size) for name, size in axes.items()}
    if not own or not wanted:
        return result.case is not None
    return own.items() <= wanted.items() or wanted.items() <= own.items()


def _has_id(result: Result, external_id: str) -> bool:
    uuid, wanted = _uuid(result).replace("-", ""), external_id.replace("-", "")
    is_abridged = len(wanted) >= 8 and uuid.startswith(wanted)
    return result.name == external_id or uuid == wanted or is_abridged


def _input_files(result: Result) -> frozenset[int]:
    return result.case.input_files if result.case else frozenset()


def _uuid(result: Result) -> str:
    return result.case.id if result.case else ""


def _only(results: list[Result]) -> Result:
    if len(results) > 1:
        raise AmbiguousError("the output holds several results; --select one:", _list(results))
    return results[0]


def _axes(case: JsonObject) -> str:
    return " ".join(f"{name}={size}" for name, size in case["axes"].items())


def _describe(result: Result) -> str:
    settings = (f"{key}={value}" for key, value in result.parameters.items())
    return " ".join(filter(None, (result.name, result.origin.variant, *settings, _uuid(result))))


def _list(results: Sequence[Result]) -> list[str]:
    names = list(dict.fromkeys(map(_describe, results)))
    return names[:_MOST_LISTED] + ["and more"] * (len(names) > _MOST_LISTED)
