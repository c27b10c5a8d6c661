"""Works out what each group and run can be found by, so that a page's script only has to match.

A bag is a text of facts with spaces between them, such as `lang:triton op:gemm`. A fact without a
colon is a word that names its subject. The words of one term must be in one bag, as they must be
in one manifest for `best`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from operator import and_

from kstore.core.model import spellings
from kstore.core.model.candidates import config_of, value_text
from kstore.core.model.digests import short
from kstore.core.model.hardware import testbed_names
from kstore.core.model.json_values import JsonObject
from kstore.core.model.kinds import REVISION_KINDS
from kstore.core.model.spellings import UNKNOWN, words_in
from kstore.core.model.workloads import (
    InputCase,
    comparable,
    dtypes_in,
    language_of,
    license_of,
    project_of,
    revision_fields,
    spell_shape,
)
from kstore.core.queries.best import names_in
from kstore.core.ranking.groups import PASSING_STATUSES
from kstore.core.ranking.rows import RunRow
from kstore.core.storage.index.words import words_of
from kstore.web.site.board import Board, Contender

_SPACE = "\N{NO-BREAK SPACE}"
"""Stands for a space within a fact."""
_MOST_REPEATS = 8
"""How often a question may repeat a size that only a tensor's shape has."""


def group_bags(board: Board) -> list[str]:
    """Gives the bags that all runs of a group share. What groups share has its own."""
    reader, group, facts = board.reader, board.group, board.caption.facts
    basis, hardware = group.basis, reader.hardware(group)
    title_dtypes = list(filter(None, map(spellings.known_dtype, words_in(facts.title))))
    environment = reader.manifest(basis.environment, "ExecutionEnvironment")
    own = _bag(
        _words("name", facts.title, facts.operation),
        _words("title", facts.title, facts.operation),
        _facts("version", spellings.versions_in(facts.title)),
        _facts("title-dtype", spellings.dtype_names(title_dtypes)),
        _facts("dtype", spellings.dtype_names(facts.dtypes)),
        _facts("model", map(spellings.model_parts, _model_names(board))),
    )
    inputs = _bag(_words("name", facts.sizes, *facts.dtypes), _sizes(reader.inputs(group).cases))
    setup = _bag(
        _words("name", facts.hardware),
        _words("gpu", *(hardware.get(name, "") for name in ("vendor", "product", "architecture"))),
        _facts("arch", spellings.architecture_names(hardware)),
        _facts("testbed", testbed_names(environment) if environment else ()),
        _facts("metric", _metrics(board)),
    )
    related = basis.workload, group.operation, basis.protocol, basis.environment, basis.model
    # `best` takes only the title of an operation for a name, and the group's own bag has that.
    manifests = ((reader.manifest(digest), digest != group.operation) for digest in related)
    return [own, inputs, setup, *(_text_bag(found, names) for found, names in manifests if found)]


def run_bags(
    run: JsonObject, row: RunRow, contender: Contender, served: JsonObject | None
) -> list[str]:
    """Keeps words and other facts apart, since the latter are alike for most runs."""
    labels = run["metadata"].get("labels", {})
    has_failed = row.status not in PASSING_STATUSES
    own = _bag(
        _facts("kind", [row.kind.lower()]),
        _facts("status", [row.status or "", *["failed"] * has_failed]),
        _facts("disputed", [str(row.disputed).lower()]),
        _settings("label", labels.items()),
    )
    found = [_text_bag(run), own]
    if served:
        dtypes = _facts("dtype", spellings.dtype_names(dtypes_in(served["spec"])))
        found += [_text_bag(served), _bag(dtypes)]
    if contender.manifest["kind"] in REVISION_KINDS:
        return [*found, _text_bag(contender.manifest), *_code_bags(contender)]
    return [*found, _bag(_facts("lang", [UNKNOWN]), _facts("license", [UNKNOWN]))]


def axes_of(cases: Sequence[InputCase]) -> str:
    """Spells each axis with all its values, as in `m=1,2 n=8`, and an empty one if absent."""
    found = []
    for name in dict.fromkeys(name for case in cases for name in case.axes):
        values = (str(comparable(case.axes[name])) if name in case.axes else "" for case in cases)
        spelled = (value.replace(",", ";") for value in dict.fromkeys(values))
        found.append(f"{name}={','.join(spelled)}".replace(" ", _SPACE))
    return " ".join(found)


def _text_bag(manifest: JsonObject, has_names: bool = True) -> str:
    text, _, operation, source, _ = words_of(manifest)
    indexed = set(words_in(text.lower()))
    named = set(words_in(" ".join(names_in(manifest)).lower())) if has_names else set()
    return _bag(
        indexed & named,
        _facts("text", indexed - named),
        _facts("name", named - indexed),
        _words("op", operation),
        _words("source", source),
    )


def _code_bags(contender: Contender) -> list[str]:
    code = contender.manifest
    shared = _bag(
        _facts("lang", [spellings.language_named(language_of(code) or UNKNOWN)]),
        _facts("license", spellings.license_names(license_of(code))),
        _settings("config", ((key, value_text(v)) for key, v in config_of(code).items())),
    )
    revision = revision_fields(code)
    own = _bag(
        _facts("project", [(project_of(code) or "").lower()]),
        _facts("revision", [revision.get("version", "")]),
        _facts("commit", [short(revision.get("commit", ""))]),
    )
    return [shared, own]


def _model_names(board: Board) -> list[str]:
    if not board.group.basis.model:
        return []
    run = board.reader.spec(board.members[0].digest)
    names = [run.get("sourceNative", {}).get("benchmark", "")]
    if model := board.reader.manifest(board.group.basis.model, "ModelRevision"):
        spec = model["spec"]
        names += [
            model["metadata"]["name"],
            spec["model"],
            spec.get("repository", {}).get("id", ""),
        ]
    return names


def _metrics(board: Board) -> list[str]:
    listed = (name.partition(":")[0] for name in board.members[0].metrics)
    return [board.group.basis.ranked_on[0] or "", *listed]


def _sizes(cases: Sequence[InputCase]) -> Iterator[str]:
    """`size:64*2` says that every case can meet the plain number 64 twice."""
    shapes = [set(map(spell_shape, filter(None, case.shapes.values()))) for case in cases]
    yield from _facts("shape", reduce(and_, shapes))
    yield from _facts("some-shape", set().union(*shapes) - reduce(and_, shapes))
    in_all = reduce(and_, map(_plain_numbers, cases))
    yield from (f"size:{size}*{times}" for size, times in in_all.items())


def _plain_numbers(case: InputCase) -> Counter[int]:
    axes = Counter(v for v in map(comparable, case.axes.values()) if isinstance(v, int))
    return (
        Counter(dict.fromkeys(set(chain(*case.shapes.values())) - set(axes), _MOST_REPEATS)) + axes
    )


def _settings(name: str, pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    return _facts(name, (f"{key}={value}" for key, value in pairs))


def _words(name: str, *texts: str) -> Iterator[str]:
    return _facts(name, words_in(" ".join(texts).lower()))


def _facts(name: str, values: Iterable[str]) -> Iterator[str]:
    return (f"{name}:{value.replace(' ', _SPACE)}" for value in values if value)


def _bag(*facts: Iterable[str]) -> str:
    return " ".join(sorted(set(chain(*facts))))
