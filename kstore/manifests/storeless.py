"""Implements `validate`, `digest` and `canon`, which need no store."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import attrs

from kstore.manifests.checks import locate_json_faults
from kstore.manifests.decoding import join_within, utf8_chunks
from kstore.manifests.paths import GivenStream, walk
from kstore.manifests.pieces import Piece, Syntax
from kstore.manifests.sources import Inputs, Source
from kstore.model.canonical import canonical_json
from kstore.model.digests import digest_text
from kstore.model.errors import FaultyValueError, InvalidInputError, Problem
from kstore.model.json_values import parse_json
from kstore.model.limits import MAX_JSON_BYTES
from kstore.system.errors import reading

_MOST_ERRORS = 50_000


@attrs.frozen
class Validation:
    errors: tuple[Problem, ...]
    valid: int
    """This many manifests and statements passed."""

    @property
    def ok(self) -> bool:
        return not self.errors


@attrs.frozen
class Digested:
    digest: str
    kind: str
    name: str | None


def validate(sources: Iterable[Source], workers: int) -> Validation:
    errors: list[Problem] = []
    valid = 0
    with Inputs(sources) as inputs:
        for checked in inputs.check(_MOST_ERRORS, workers):
            errors += checked.problems
            valid += sum(len(batch.entries) for batch in checked.batches)
            if len(errors) >= _MOST_ERRORS:
                errors.append(Problem(None, None, "", f"stopped after {len(errors):,} errors"))
                break
    return Validation(tuple(errors), valid)


def digest(sources: Iterable[Source], workers: int) -> list[Digested]:
    found: dict[bytes, Digested] = {}
    with Inputs(sources) as inputs:
        for entries, _, _ in inputs.batches(workers):
            found.update({e.id: Digested(digest_text(e.digest), e.kind, e.name) for e in entries})
    return list(found.values())


def canon(source: str | os.PathLike[str] | bytes | IO[bytes] | Any) -> bytes:
    is_file = isinstance(source, str | os.PathLike | bytes | bytearray | memoryview)
    if not is_file and not hasattr(source, "read"):
        return canonical_json(source)
    sources = walk(source, None)
    given = next(sources)
    if isinstance(given, GivenStream):
        return _canonical_file(*given)
    with reading(given[0]), Path(given[0]).open("rb") as file:
        return _canonical_file(file, given[0])


def _canonical_file(stream: IO[bytes], label: str) -> bytes:
    data = join_within(utf8_chunks(stream, label), label, MAX_JSON_BYTES)
    try:
        return canonical_json(parse_json(data))
    except FaultyValueError as error:
        piece = Piece(label, Syntax.JSON, 1, data)
        raise InvalidInputError(locate_json_faults(error.faults, data, piece)) from None
