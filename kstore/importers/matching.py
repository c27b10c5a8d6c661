"""Finds, among a tool's results, the one that measures again what a claim measured."""

from collections.abc import Sequence
from statistics import geometric_mean

from attrs import evolve

from kstore.importers.batch import HARDWARE_LABEL
from kstore.importers.claims import (
    AGGREGATIONS,
    Claim,
    in_claimed_terms,
    prefer,
    refuse_other_parameters,
)
from kstore.importers.machines import UNKNOWN, is_same_hardware
from kstore.importers.manifests import slug
from kstore.importers.quantities import token_of
from kstore.importers.results import PASSED, Result
from kstore.model.errors import AmbiguousError, InputError, abridge
from kstore.model.json_values import JsonObject
from kstore.rules.equivalents import OCCURRENCE
from kstore.rules.name_patterns import matches
from kstore.rules.series import without_count
from kstore.system.home import Home

_MOST_LISTED = 20
_SYNONYMS = {"min": "minimum", "max": "maximum", "geometric_mean": "geomean", "total": "sum"}


def matching_result(claim: Claim, results: Sequence[Result], select: str | None) -> Result:
    """Gives it in the claim's metric and unit. It refuses rather than guesses."""
    chosen = [r for r in results if select is None or _is_selected(r, select)]
    if not chosen:
        raise AmbiguousError(
            f"no result matches {abridge(select or '')!r}; there are:", _list(results)
        )
    kind, spec = (claim.workload["kind"], claim.workload["spec"]) if claim.workload else ("", {})
    # A suite's statistic is that of its aggregation, and says nothing about each case's.
    checks_statistic = claim.is_joined and kind != "WorkloadSuite"
    chosen = in_claimed_terms(claim, _likeliest(claim, chosen), checks_statistic)
    if kind == "WorkloadSuite":
        return _combined(_cases(claim, spec["cases"], _on_claimed_hardware(claim, chosen)), spec)
    if kind == "WorkloadCase":
        chosen = _of_case(claim, spec, chosen)
    elif kind == "NamedWorkload":
        chosen = _of_named(claim, spec, chosen, may_differ=select is not None)
    result = _only(_on_claimed_hardware(claim, chosen))
    if claim.is_joined:
        refuse_other_parameters(claim, spec.get("axes") or spec.get("parameters", {}), result)
    return result


def names_operation(claim: Claim, result: Result) -> bool:
    # SOL-ExecBench's leaderboard numbers its definitions: `025_rmsnorm_h4096`.
    metadata = claim.operation["metadata"] if claim.operation else {}
    benchmark = claim.run["spec"].get("sourceNative", {}).get("benchmark")
    names = map(slug, filter(None, (metadata.get("name"), metadata.get("title"), benchmark)))
    return slug(result.name).lstrip("0123456789-") in {n.lstrip("0123456789-") for n in names}


def _is_selected(result: Result, select: str) -> bool:
    names = [result.name, _describe(result), result.origin.variant, _uuid(result)]
    settings = {f"{key}={value}".lower() for key, value in result.parameters.items()}
    if select.strip() and settings.issuperset(select.lower().replace(",", " ").split()):
        return True
    return any(matches(select, name) for name in names if name)


def _likeliest(claim: Claim, results: list[Result]) -> list[Result]:
    """Names are no proof, so they only choose between several solutions or definitions."""
    if claim.implementation and not claim.is_joined:
        metadata, spec = claim.implementation["metadata"], claim.implementation["spec"]
        stated = (metadata["name"], metadata.get("title"), spec.get("variant"))
        names = set(map(slug, filter(None, stated)))
        results = prefer(results, lambda r: slug(r.origin.variant or "") in names)
    if claim.operation:
        results = prefer(results, lambda result: names_operation(claim, result))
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
    return prefer(fitting or results, lambda result: hidden(result.name) == whole)


def _of_case(claim: Claim, spec: JsonObject, results: list[Result]) -> list[Result]:
    fitting = [r for r in results if not r.case or _has_axes(r, spec["axes"])]
    if not fitting:
        raise claim.refusal(f"no result has {claim.called}'s axes ({_axes(spec)})")
    files = {t.get("data", {}).get("parameters", {}).get("file") for t in spec["tensors"].values()}
    fitting = prefer(fitting, lambda result: _has_axes(result, spec["axes"]))
    return prefer(fitting, lambda result: _input_files(result) == files - {None})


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
    hardware = claim.environment["spec"]["hardware"] if claim.environment else None
    if hardware is None or hardware["vendor"] == hardware["architecture"] == UNKNOWN:
        # A testbed's name is no product, but an imported run remembers the one that it ran on.
        seen = claim.run["metadata"].get("labels", {}).get(HARDWARE_LABEL)
        hardware = {"product": seen} if seen else None
    if hardware is None or hardware["product"] == UNKNOWN:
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
