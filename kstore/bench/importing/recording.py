"""Stores one measurement from a harness (`Store.record`), as an import of one row would."""

import logging
import math
from collections.abc import Iterable, Mapping, Set
from datetime import datetime
from functools import lru_cache
from types import UnionType
from typing import Any, SupportsFloat

from attrs import evolve

from kstore.bench.formats.files import ResultFile
from kstore.bench.formats.format import Format
from kstore.bench.formats.nodes import Node
from kstore.bench.formats.options import ImportOptions
from kstore.bench.formats.results import PASSED, Origin, Result, normalised
from kstore.bench.importing.batch import PendingImport
from kstore.bench.importing.joining import refuse_rival_options
from kstore.bench.importing.matching import AGGREGATIONS, OF_SAMPLES, claim_to_join, stated_result
from kstore.bench.importing.notices import Code, Notice
from kstore.bench.importing.reading import Reading, Readings
from kstore.bench.importing.storing import RunWriter
from kstore.core.model.conversions import token_of, unit_of
from kstore.core.model.errors import InputError, abridge, suggest
from kstore.core.model.json_values import plain_json
from kstore.core.model.revisions import UNSTATED_STATISTIC, UNSTATED_TOOL
from kstore.core.model.schemas.kernels import RUN_STATUSES
from kstore.core.model.times import parse_moment
from kstore.core.ranking.rows import RowMaker, RunRow
from kstore.core.storage.repository import Repository
from kstore.core.storage.transaction import Transaction

Measured = SupportsFloat | Iterable[SupportsFloat] | None
"""A measurement is one number or its samples. A run that failed needs none."""

_FORMAT = Format("record", lambda file: False, lambda file: ())
_EXPECTED = (Code.UNVERSIONED, Code.NO_DIRECTION)
"""A harness needs no revision, and has an unknown direction only if it says so itself."""
_TEXT_OPTIONS = ("like", "revision", "project", "testbed", "suite", "variant", "branch")


def record(repository: Repository, result: Result, options: ImportOptions) -> RunRow:
    """Stores a result that `measured_result` has made, and returns its run's row."""
    _require_text(**{name: getattr(options, name) for name in _TEXT_OPTIONS})
    claim = None
    if like := options.like:
        refuse_rival_options(options, "`{}`")
        claim = repository.read(lambda view: claim_to_join(view, like))
        result = stated_result(claim, result)
        # The group has the benchmark, so the name is that of what was measured.
        result = evolve(result, origin=evolve(result.origin, variant=result.name))
    elif result.better is None:
        raise InputError(
            f"the unit {abridge(result.unit)!r} does not say whether more or less is better; "
            'give `better` as "lower", "higher" or "unknown"'
        )
    return _store(repository, result, options, claim and claim.run["spec"])


def _store(repository: Repository, result: Result, options: ImportOptions, like: Any) -> RunRow:
    reading = Reading(ResultFile(b"", "record"), _FORMAT, [result])
    batch = PendingImport(Readings([reading]), options, {}, like)
    (pending,) = batch.runs()

    def work(transaction: Transaction) -> RunRow:
        RunWriter(transaction, keep_file=False).write([pending])
        view = transaction.view()
        run = view.runs.with_digest(pending.run.digest)
        if run is None:
            raise InputError("a maintainer purged this run from the store, so it was not added")
        return RowMaker(view).row(run)

    row = repository.write(work)
    for note in batch.notes:
        if isinstance(note, Notice) and note.code not in _EXPECTED:
            _warn_once(note.for_python())
    return row


@lru_cache(maxsize=100)
def _warn_once(text: str) -> None:
    logging.getLogger("kstore").warning("%s", text)


def measured_result(
    name: str,
    value: Measured,
    unit: str,
    *,
    parameters: Mapping[str, object] | None,
    labels: Mapping[str, object] | None,
    status: str | None,
    message: str | None,
    better: str | None,
    metric: str | None,
    statistic: str | None,
    observed_at: str | datetime | None,
) -> Result:
    """Checks what a harness says about one measurement, and makes a result of it."""
    _require_text(str, name=name, unit=unit)
    _require_text(status=status, message=message, metric=metric, statistic=statistic)
    if not name.strip():
        raise InputError("`name` is empty")
    status = status or PASSED
    if status not in RUN_STATUSES:
        hint = suggest(status, RUN_STATUSES) or f"; it is one of {', '.join(RUN_STATUSES)}"
        raise InputError(f"`status` cannot be {abridge(status)!r}{hint}")
    if better not in (None, "lower", "higher", "unknown"):
        raise InputError(f'`better` cannot be {abridge(repr(better))}; give "lower" or "higher"')
    result = Result(
        name,
        Origin(UNSTATED_TOOL, observed_at=_moment(observed_at)),
        unit=unit,
        statistic=token_of(statistic or UNSTATED_STATISTIC),
        metric=metric and token_of(metric),
        better=better or unit_of(unit).better or (None if status == PASSED else "lower"),
        parameters={k: v.parameter() for k, v in _members(parameters, "parameters")},
        status=status,
        message=message,
        labels={k: str(v.parameter()) for k, v in _members(labels, "labels")},
    )
    return normalised(_with_value(result, value) if status == PASSED else result)


def _require_text(kind: type | UnionType = str | None, /, **arguments: object) -> None:
    for argument, text in arguments.items():
        if not isinstance(text, kind):
            raise InputError(f"`{argument}` must be text, not a {type(text).__name__}")


def _with_value(result: Result, value: Measured) -> Result:
    is_list = (
        isinstance(value, Iterable)
        and getattr(value, "ndim", 1) == 1
        # A mapping or a data frame would give its keys, and a set has lost its equal samples.
        and not isinstance(value, str | bytes | bytearray | Mapping | Set)
    )
    numbers = list(map(_number, value)) if is_list else [_number(value)]  # type: ignore[arg-type]
    if not numbers:
        raise InputError("`value` holds no samples")
    if min(numbers) < 0 and unit_of(result.unit).token == "ns":
        raise InputError("`value` is a negative time; give a `status` for a run that failed")
    if not is_list:
        return evolve(result, value=numbers[0])
    statistic = "median" if result.statistic == UNSTATED_STATISTIC else result.statistic
    if statistic not in OF_SAMPLES:
        raise InputError(f"with samples, `statistic` is one of {', '.join(OF_SAMPLES)}")
    return evolve(
        result, value=AGGREGATIONS[statistic](numbers), statistic=statistic, samples=numbers
    )


def _number(value: Any) -> float:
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
    members = Node(plain_json(value, (argument,)), (argument,)).members()
    return [(key, node) for key, node in members if node.value is not None]


def _moment(given: str | datetime | None) -> datetime:
    try:
        # Each call is a measurement of its own, so equal values must not become one run.
        return datetime.now().astimezone() if given is None else parse_moment(str(given))
    except InputError as error:
        raise InputError(f"`observed_at`: {error}") from None
