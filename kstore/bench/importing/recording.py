"""Makes the run of one measurement from a harness or a tuner (`Store.record`).

`measurement` checks the arguments, `context_of` reads what they name from the store, `made_run`
makes the manifests without touching the store, and `recorder` writes them.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import count
from types import NoneType
from typing import Any, NamedTuple, SupportsFloat

from attrs import evolve

from kstore.bench.formats import manifests
from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.home import Home
from kstore.bench.formats.machines import DESCRIBED_LABEL, environment_spec, testbed_spec
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.options import ImportOptions
from kstore.bench.formats.results import PASSED, Machine, Origin, Result, normalised
from kstore.bench.importing.batch import (
    Part,
    PendingRun,
    attach_samples,
    benchmark_title,
    run_metadata,
)
from kstore.bench.importing.matching import (
    AGGREGATIONS,
    OF_SAMPLES,
    UNSTATED_STATISTICS,
    Claim,
    claim_to_join,
    stated_result,
    with_interval,
)
from kstore.bench.importing.origin import DEFAULT_PROJECT, UNVERSIONED, Provenance
from kstore.bench.importing.reading import Reading, Readings
from kstore.bench.project import NOWHERE
from kstore.core.manifests.candidates import Code, checked_config, read_candidate
from kstore.core.model.candidates import PARENT_LABEL, Candidate, Config, config_text
from kstore.core.model.conversions import token_of, unit_of
from kstore.core.model.digests import hash_json, short
from kstore.core.model.errors import InputError, abridge, suggest
from kstore.core.model.hardware import Hardware, testbed_names, visible_difference
from kstore.core.model.json_values import plain_json
from kstore.core.model.kinds import manifest_of
from kstore.core.model.limits import MAX_TEXT
from kstore.core.model.manifest_text import title_of
from kstore.core.model.progress import warn
from kstore.core.model.revisions import BRANCH_LABEL, UNSTATED_STATISTIC, UNSTATED_TOOL
from kstore.core.model.schemas.kernels import RUN_STATUSES
from kstore.core.model.times import parse_moment, spell_instant
from kstore.core.model.workloads import cases_of
from kstore.core.queries.names import resolve_run
from kstore.core.storage.entries import Blob
from kstore.core.storage.snapshot import Snapshot
from kstore.core.system.machine import this_machine

Measured = SupportsFloat | Iterable[SupportsFloat] | None
"""A measurement is one number or its samples. A run that failed needs none."""

_FORMAT = Format("record", lambda file: False, lambda file: ())
_LONGEST_VARIANT = 120
_UNDATED = Origin(UNSTATED_TOOL)


class Measurement(NamedTuple):
    """The checked arguments of one `record`."""

    result: Result
    options: ImportOptions
    candidate: Candidate | None
    config: Config
    parent: str | None
    stated: Mapping[str, str | None]
    """The caller's `metric`, `statistic` and `better`, while the result's may be defaults."""


class Context(NamedTuple):
    """What the store says about a measurement's `like` and `parent`."""

    claim: Claim | None = None
    parent: str | None = None
    """The parent's digest."""


def asked_candidate(
    like: str, source: Code | None, config: Mapping[str, object] | None
) -> tuple[bytes | None, Config]:
    """Checks the arguments of `measured`, and gives the source and config as they are stored."""
    _require_text(str, like=like)
    settings = _config(config)
    return None if source is None else read_candidate(source, settings).source, settings


def context_of(view: Snapshot, given: Measurement) -> Context:
    like, parent = given.options.like, given.parent
    return Context(
        None if like is None else claim_to_join(view, like),
        None if parent is None else resolve_run(view, parent).digest,
    )


def made_run(given: Measurement, context: Context) -> PendingRun:
    """Makes a measurement's run and all that is stored with it. The store is not touched."""
    claim = context.claim
    if claim:
        given = _joined(given, claim)
    result, origin = with_interval(given.result), _origin(given)
    contender, labels = _contender(given, claim, origin), _filing_labels(given, origin)
    if context.parent:
        labels[PARENT_LABEL] = context.parent

    spec = manifests.measured(result)
    setup = _own_setup(given, claim, origin)
    for field in ("workloadDigest", "protocolDigest", "environmentDigest"):
        spec[field] = (
            claim.run["spec"][field] if claim and field not in setup else setup[field].digest
        )
    spec["implementationDigest"] = contender.digest
    spec["observedAt"] = spell_instant(result.origin.observed_at or _new_moment())
    blobs = attach_samples(spec, result)
    described = run_metadata(result, benchmark_title(result), contender, labels)
    if given.candidate:
        described |= {key: contender.value["metadata"][key] for key in ("name", "title")}
        blobs += (Blob.of(given.candidate.source, "`source`"),)
    run = Part.of_plain(manifest_of("BenchmarkRun", described, spec))
    return PendingRun(run, contender, tuple(setup.values()), blobs, None, is_dated=True)


def _new_moment() -> datetime:
    """Gives the time, and none twice, lest equal values become one run under a coarse clock."""
    now = datetime.now(UTC)
    return now + timedelta(microseconds=next(_repeats_of(now)))


@lru_cache(maxsize=16)
def _repeats_of(moment: datetime) -> Iterator[int]:
    return count()


def _joined(given: Measurement, claim: Claim) -> Measurement:
    """Restates a measurement in the group's terms. Parameters that the group lacks are config."""
    result = given.result
    _refuse_other_measure(given, claim)
    if not result.parameters:
        return given._replace(result=stated_result(claim, result))
    workload, operation = (own and own["spec"] for own in (claim.workload, claim.operation))
    axes = {token_of(axis.lower()) for case in cases_of(workload, operation) for axis in case.axes}
    rest = {k: v for k, v in result.parameters.items() if token_of(k.lower()) not in axes}
    if rest and workload is None:
        raise claim.refusal("that run's workload is absent, so `parameters` cannot be checked")
    for key in (key for key in rest if given.config.get(key, rest[key]) != rest[key]):
        raise InputError(f"`parameters` and `config` give {abridge(key)} different values")
    config = checked_config({**rest, **given.config}) if rest else given.config
    result = stated_result(claim, result)
    own = {key: value for key, value in result.parameters.items() if key not in rest}
    return given._replace(
        result=evolve(result, parameters=own),
        config=config,
        candidate=given.candidate and given.candidate._replace(config=config),
    )


def _refuse_other_measure(given: Measurement, claim: Claim) -> None:
    metric, statistic = claim.facts.basis.ranked_on
    theirs = {"metric": metric, "statistic": statistic, "better": claim.better}
    if statistic in UNSTATED_STATISTICS and given.result.samples:
        # The group leaves it open, so the statistic only says what to take of the samples.
        del theirs["statistic"]
    for name, wanted in theirs.items():
        if given.stated[name] not in (None, wanted):
            raise claim.refusal(
                f"`{name}` is {abridge(given.stated[name] or '')}, and that run's is {wanted}; "
                f"leave out `{name}` to join its group, or `like` to open another"
            )


def _origin(given: Measurement) -> Origin:
    """Finds the project and the revision. Only a `checkout` makes that ask git."""
    result, options = given.result, given.options
    # A candidate is no variant of a revision.
    variant = result.name if options.like and not given.candidate else None
    if given.config and not given.candidate:
        variant = " ".join(filter(None, (variant, config_text(given.config))))
        if len(variant) > _LONGEST_VARIANT:
            # Configs that differ only at their ends must not share a series.
            variant = f"{abridge(variant, _LONGEST_VARIANT)} {short(hash_json(variant))}"
    complete = _remembered_origin if options.checkout is NOWHERE else _completed_origin
    return complete(options, variant, result.origin.observed_at)


def _completed_origin(
    options: ImportOptions, variant: str | None, observed_at: datetime | None
) -> Origin:
    stated = Origin(UNSTATED_TOOL, variant=variant, observed_at=observed_at)
    reading = Reading(ResultFile(b"", "record"), _FORMAT, [Result("", stated)])
    provenance = Provenance(Readings([reading]), options)
    (origin,) = provenance.origins(reading)
    for notice in provenance.notices:
        _warn_once(notice.for_python())
    return origin


_remembered_origin: Callable[..., Origin] = lru_cache(maxsize=64)(_completed_origin)


_warn_once = lru_cache(maxsize=100)(warn)


def _contender(given: Measurement, claim: Claim | None, origin: Origin) -> Part:
    if given.candidate is None:
        return Part.of(manifests.revision(origin, given.config))
    workload = claim.workload["spec"] if claim and claim.workload else {}
    operation = workload.get("operationSpecDigest")
    name = given.result.name
    title = f"{name} {config_text(given.config)}".strip()
    described = manifests.metadata(title, name=manifests.slug(name))
    manifest = given.candidate.manifest(operation, described)
    # Its config has been checked, and the rest of its spec is kstore's own.
    manifest["metadata"] = plain_json(manifest["metadata"], ("metadata",))
    return Part.of_plain(manifest)


def _filing_labels(given: Measurement, origin: Origin) -> dict[str, str]:
    """A candidate is no revision of a project, so its run's labels say where it came from."""
    labels = {BRANCH_LABEL: origin.branch}
    if given.candidate:
        labels |= {
            "project": None if origin.project == DEFAULT_PROJECT else origin.project,
            "revision": None if origin.revision == UNVERSIONED else origin.revision,
            "variant": given.options.variant,
        }
    return manifests.label_texts(labels)


def _own_setup(given: Measurement, claim: Claim | None, origin: Origin) -> dict[str, Part]:
    """Makes the workload, protocol and environment that the run does not take from `like`."""
    testbed = given.options.testbed
    if claim is None:
        return {
            "workloadDigest": Part.of(manifests.workload(given.result, origin)),
            "protocolDigest": _protocol(),
            "environmentDigest": _testbed(testbed) if testbed else _described(this_machine()),
        }
    stated = claim.environment
    if testbed:
        is_theirs = stated and testbed in testbed_names(stated)
        return {} if is_theirs else {"environmentDigest": _testbed(testbed)}
    hardware = claim.hardware
    if stated and hardware and (difference := visible_difference(hardware, this_machine())):
        raise claim.refusal(
            f"{difference}. If it was measured on the group's hardware, say so with "
            f"`testbed={title_of(stated)!r}`. Any other `testbed` gives it a group of its own"
        )
    return {}


@lru_cache(maxsize=1)
def _protocol() -> Part:
    return Part.of(manifests.protocol(Origin(UNSTATED_TOOL)))


@lru_cache(maxsize=16)
def _testbed(name: str) -> Part:
    return Part.of(
        manifest_of("ExecutionEnvironment", manifests.metadata(name), testbed_spec(name))
    )


@lru_cache(maxsize=1)
def _described(hardware: Hardware) -> Part:
    spec = environment_spec(Machine(product=hardware.product, architecture=hardware.architecture))
    described = manifests.metadata(f"{hardware.product} host", {DESCRIBED_LABEL: "kstore"})
    return Part.of(manifest_of("ExecutionEnvironment", described, spec))


def measurement(
    name: str,
    value: Measured,
    unit: str,
    options: ImportOptions,
    *,
    parameters: Mapping[str, object] | None,
    source: Code | None,
    config: Mapping[str, object] | None,
    parent: str | None,
    language: str | None,
    labels: Mapping[str, object] | None,
    status: str | None,
    message: str | None,
    better: str | None,
    metric: str | None,
    statistic: str | None,
    observed_at: str | datetime | None,
) -> Measurement:
    """Checks what a harness says about one measurement. The home folder's path is left out."""
    _require_text(str, name=name, unit=unit)
    _require_text(status=status, message=message, metric=metric, statistic=statistic)
    _require_text(parent=parent, language=language)
    _require_text(like=options.like, revision=options.revision, project=options.project)
    _require_text(testbed=options.testbed, suite=options.suite)
    _require_text(variant=options.variant, branch=options.branch)
    if not name.strip():
        raise InputError("`name` is empty")
    if options.like and options.suite:
        raise InputError("`like` takes the suite from its run, so leave out `suite`")
    if language and source is None:
        raise InputError("`language` is that of a `source`, so give that too")
    status = status or PASSED
    if status not in RUN_STATUSES:
        hint = suggest(status, RUN_STATUSES) or f"; it is one of {', '.join(RUN_STATUSES)}"
        raise InputError(f"`status` cannot be {abridge(status)!r}{hint}")
    if better not in (None, "lower", "higher", "unknown"):
        raise InputError(f'`better` cannot be {abridge(repr(better))}; give "lower" or "higher"')
    hidden, metric, settings = Home().hidden, metric and token_of(metric), _config(config)
    taken = token_of(statistic or UNSTATED_STATISTIC)
    number, samples, taken = _figures(value, unit, taken) if status == PASSED else (None, [], taken)
    result = Result(
        hidden(name),
        _UNDATED if observed_at is None else evolve(_UNDATED, observed_at=_moment(observed_at)),
        number,
        unit,
        taken,
        metric,
        better or unit_of(unit).better or (None if status == PASSED else "lower"),
        parameters={k: hidden(v.parameter()) for k, v in _members(parameters, "parameters")},
        samples=samples,
        status=status,
        message=hidden(message),
        labels=_labels(labels),
    )
    result = normalised(result)
    if result.better is None and not options.like:
        raise InputError(
            f"the unit {abridge(result.unit)!r} does not say whether more or less is better; "
            'give `better` as "lower", "higher" or "unknown"'
        )
    candidate = None if source is None else read_candidate(source, settings, language)
    stated = {"metric": metric, "statistic": statistic and token_of(statistic), "better": better}
    return Measurement(result, options, candidate, settings, parent, stated)


def _config(given: Mapping[str, object] | None) -> Config:
    config = checked_config(given)
    if str not in map(type, config.values()):
        return config
    hidden = Home().hidden
    return {key: hidden(value) for key, value in config.items()}


def _labels(given: Mapping[str, object] | None) -> dict[str, str]:
    labels = {key: str(node.parameter()) for key, node in _members(given, "labels")}
    for key in (key for key, text in labels.items() if len(text) > MAX_TEXT):
        raise InputError(
            f"labels.{abridge(key)} is longer than the limit of {MAX_TEXT} characters; code "
            "belongs in `source`"
        )
    return labels


def _require_text(kind: type | tuple[type, ...] = (str, NoneType), /, **arguments: object) -> None:
    for argument, text in arguments.items():
        if not isinstance(text, kind):
            raise InputError(f"`{argument}` must be text, not a {type(text).__name__}")


def _figures(value: Measured, unit: str, statistic: str) -> tuple[float, list[float], str]:
    """Returns the number that counts, any samples, and the statistic that the number is."""
    is_list = type(value) is list or (
        isinstance(value, Iterable)
        and getattr(value, "ndim", 1) == 1
        # A mapping or a data frame would give its keys, and a set has lost its equal samples.
        and not isinstance(value, str | bytes | bytearray | Mapping | Set)
    )
    numbers = list(map(_number, value)) if is_list else [_number(value)]  # type: ignore[arg-type]
    if not numbers:
        raise InputError("`value` holds no samples")
    if min(numbers) < 0 and unit_of(unit).token == "ns":
        raise InputError("`value` is a negative time; give a `status` for a run that failed")
    if not is_list:
        return numbers[0], [], statistic
    statistic = "median" if statistic == UNSTATED_STATISTIC else statistic
    if statistic not in OF_SAMPLES:
        raise InputError(f"with samples, `statistic` is one of {', '.join(OF_SAMPLES)}")
    return AGGREGATIONS[statistic](numbers), numbers, statistic


def _number(value: Any) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    try:
        # A duration's own unit could contradict `unit`.
        is_duration = getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")
        number = math.nan if isinstance(value, str | bytes | bool) or is_duration else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"`value` must be a finite number or a list of them, and has {abridge(repr(value))}; "
            "give a `status` for a run that failed"
        )
    return number


def _members(value: object, argument: str) -> list[tuple[str, Node]]:
    """The FaultyValueError for a value that JSON cannot hold names the argument."""
    if value is None:
        return []
    members = Node(plain_json(value, (argument,)), (argument,)).members()
    return [(key, node) for key, node in members if node.value is not None]


def _moment(given: str | datetime) -> datetime:
    try:
        return parse_moment(str(given))
    except InputError as error:
        raise InputError(f"`observed_at`: {error}") from None
