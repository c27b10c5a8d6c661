"""Files results in the group of a run (`import --like`), if nothing that they say forbids it."""

import re
from collections.abc import Iterator

from kstore.bench.formats.format import some_of
from kstore.bench.formats.machines import environment_spec
from kstore.bench.formats.options import ImportOptions
from kstore.bench.formats.results import Origin, Result
from kstore.bench.importing.matching import Claim, MismatchError, matching_result, names_operation
from kstore.bench.importing.reading import Readings
from kstore.bench.settings import ByName, parse_direction
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.revisions import UNSTATED_TOOL

_DECIDED_BY_LIKE = ("testbed", "suite", "protocol", "environment")


def refuse_rival_options(options: ImportOptions, claim: Claim) -> None:
    for name in (name for name in _DECIDED_BY_LIKE if getattr(options, name)):
        raise InputError(f"--like takes the {name} from its run, so leave out --{name}")
    better = ByName(options.better, parse_direction).default
    if better not in (None, claim.better):
        raise claim.refusal(f"--better is {better}, and that run's is {claim.better}")


def join(readings: Readings, claim: Claim, select: str | None) -> None:
    """Keeps, for each solution or revision in the files, the result that measures the same."""
    refusals: list[InputError] = []
    for reading in readings.files:
        rivals: dict[object, list[Result]] = {}
        for result in reading.results:
            rivals.setdefault((result.origin.revision, result.origin.variant), []).append(result)
        kept = []
        for results in rivals.values():
            try:
                kept.append(_checked(claim, results, select))
            except InputError as error:
                refusals.append(error)
                name = results[0].origin.variant or results[0].name
                why = error.why if isinstance(error, MismatchError) else error.args[0]
                reading.take(
                    reading.file.problem(results[0].line, f"left out {abridge(name)!r}: {why}")
                )
        cases = len(claim.workload["spec"].get("cases", ())) if claim.workload else 0
        others = sum(len(own) for own in rivals.values()) - len(kept) * (cases or 1)
        if kept and others > 0:
            reading.notes.append(
                f"{reading.file.label}: {others:,} of its results are not of that group, and were "
                "left out"
            )
        reading.results = kept
    if not any(reading.results for reading in readings.files):
        raise refusals[0]


def _checked(claim: Claim, results: list[Result], select: str | None) -> Result:
    # Two operations can have the same axes, so a trace must name the right one.
    if select is None and claim.operation and all(result.case for result in results):
        named = [result for result in results if names_operation(claim, result)]
        if not named:
            raise claim.refusal(
                f"the trace is of {some_of([*{r.name: None for r in results}])}, and "
                f"{claim.called} of {claim.operation['metadata']['name']!r} (if they are the same, "
                "--select it)"
            )
        results = named
    result = matching_result(claim, results, select)
    for difference in _differences(claim, result.origin):
        raise claim.refusal(difference)
    return result


def _differences(claim: Claim, origin: Origin) -> Iterator[str]:
    """Yields what the file says about its tool and its software that the group's manifests deny."""
    harness = claim.protocol["spec"]["harness"]["name"] if claim.protocol else UNSTATED_TOOL
    ours, theirs = (re.sub(r"[^a-z0-9]", "", name.lower()) for name in (origin.tool, harness))
    if UNSTATED_TOOL not in (origin.tool, harness) and not theirs.startswith(ours):
        yield f"the file is from {origin.tool}, and {claim.called} from {abridge(harness)}"
    seen = _versions(environment_spec(origin.machine)["software"])
    wanted = _versions(claim.environment["spec"].get("software", {})) if claim.environment else {}
    for name in sorted(seen.keys() & wanted.keys()):
        short, long = sorted((seen[name], wanted[name]), key=len)
        if not re.match(rf"{re.escape(short)}(?![0-9])", long):
            yield (
                f"the file has {name} {abridge(seen[name])}, and {claim.called} "
                f"{abridge(wanted[name])}"
            )


def _versions(software: JsonObject) -> dict[str, str]:
    found = dict(software.get("libraries", {}))
    if framework := software.get("framework"):
        found["torch" if framework["name"] == "pytorch" else framework["name"]] = framework.get(
            "version"
        )
    if toolkit := software.get("cudaToolkit"):
        found["cuda"] = toolkit
    return {name: version for name, version in found.items() if version}
