"""Parses the terms of a query: filters, axes, bounds and plain words.

`gpu:B200` is a filter and `m=2048` an axis. A bound limits an axis, as `m>=1024` does, or a serving
run's metric, as `ttft_ms:p99<=500` does. `not:` negates any term. Values get the spelling that the
index uses, so `dtype:half` and `dtype:fp16` are one term.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import ge, gt, le, lt
from typing import NamedTuple

from kstore.core.evidence.policy import level_named
from kstore.core.model.candidates import SUBMITTED_STATUS
from kstore.core.model.errors import InputError, abridge, suggest
from kstore.core.model.kinds import API_VERSIONS, RUN_KINDS
from kstore.core.model.other_kinds import KIND_PATTERN, is_other_kind
from kstore.core.model.spellings import (
    architecture_named,
    dtype_named,
    known_dtype,
    language_named,
    operation_spellings,
    words_in,
)
from kstore.core.model.times import microseconds, parse_moment, spell_instant
from kstore.core.model.units import NANOSECONDS_IN
from kstore.core.model.workloads import InputCase, comparable, parse_shape, spell_shape

_MOST_TERMS = 50
_LONGEST_TERM = 2000
_MOST_WORDS = 20
_DAY = 86_400 * 10**6
_FILTER = r"[A-Za-z]+:(?!:)"
_AXIS = r"[A-Za-z_]\w*=[^\s=/]+"
_BOUND = r"([A-Za-z_]\w*(?::[A-Za-z]\w*)?) ?([<>]=?|!=) ?(-?[0-9][^\s<>]*)"
_HOLDS = {"<": lt, "<=": le, ">": gt, ">=": ge}
_LONGEST_NAME = 4
"""The most words in the name of an operation."""
_ONE_WORD = (
    rf"not:{_AXIS}|(?:not:)?(?:(?:dtype|lang|arch|license|status|kind):\s*\S+|shape:\d+(?:x\d+)+)"
)


class Term(NamedTuple):
    """One condition of a query."""

    filter: str
    """The filter's name, `text` for plain words, `axis` for `name=value`, or `bound`."""
    value: str | float
    operator: str = "="
    negated: bool = False
    spelling: str = ""
    """The term as the user wrote it."""


def parse_query(terms: Iterable[str]) -> list[Term]:
    """Parses strings that may each hold several terms. One starts at each `name:` or `axis=`."""
    parsed = []
    for given in terms:
        if len(given) > _LONGEST_TERM:
            raise InputError(f"a query term has at most {_LONGEST_TERM:,} characters")
        text = given.encode(errors="replace").decode().strip()
        parts = (part for long in re.split(rf"\s+(?={_FILTER})", text) for part in _split(long))
        parsed += [_parse(part)._replace(spelling=part) for part in parts if part]
        if len(parsed) > _MOST_TERMS:
            raise InputError(f"a query has at most {_MOST_TERMS} terms")
    return parsed


def wants_runs(terms: Sequence[Term]) -> bool:
    """Tells whether a query is for runs, which it is unless `kind:` names something else."""
    kinds = [term.value for term in terms if term.filter == "kind" and not term.negated]
    return all(kind in RUN_KINDS for kind in kinds)


def parse_bounds(bounds: Iterable[str]) -> list[Term]:
    """Parses terms that must all be bounds."""
    # A space before the unit would start another term.
    parsed = parse_query(bound.replace(" ", "") for bound in bounds)
    for term in parsed:
        if term.filter not in ("bound", "latency"):
            text = abridge(term.spelling)
            raise InputError(f"{text!r} is not a bound; write one like ttft_ms:p99<=500")
    return parsed


def is_within(bound: Term, case: InputCase) -> bool:
    """Tells whether a case has the axis that a bound names, with a number inside the bound."""
    name, sign, number = re.split("([<>]=?)", str(bound.value))
    axis = case.axis_named(name)
    if axis is None:
        return False
    size, limit = comparable(case.axes[axis]), comparable(number)
    return not isinstance(size, str) and not isinstance(limit, str) and _HOLDS[sign](size, limit)


def _split(text: str) -> list[str]:
    """Parts each bound, `axis=value` and filter of one word from the words around it."""
    if re.match(r"(?i)(not:)?(label|text):(?!:)", text):
        return [text]
    bound = re.search(rf"(?<!\S)(?:not:)?{_BOUND}(?!\S)", text)
    if bound and bound[0] != text:
        before, after = text[: bound.start()].strip(), text[bound.end() :].strip()
        return [*_split(before), bound[0], *_split(after)]
    if match := re.fullmatch(rf"(?is)({_ONE_WORD})\s+(.+)", text):
        return [match[1], *_split(match[2])]
    *start, last = text.split() or [""]
    if start and text.lower().startswith("gpu:") and known_dtype(last):
        return [*_split(" ".join(start)), last]
    return [part.strip() for part in re.split(rf"(?<!\S)({_AXIS})(?!\S)", text)]


def _parse(term: str) -> Term:
    bound, (start, colon, _) = re.fullmatch(_BOUND, term), term.lower().partition(":")
    if bound and not (colon and start in ("not", "text", "label")):
        return _bound(*bound.groups())
    match = re.fullmatch(rf"(?s)({_FILTER})(.*)", term)
    if match is None:
        return _axis_or_words(term)
    name, value = match[1][:-1].lower(), match[2].strip().strip("\"'")
    if name == "not":
        return _negation(match[2].strip())
    if name not in _FILTERS:
        hint = suggest(name, _FILTERS) or f"; the filters are {', '.join(_FILTERS)}"
        raise InputError(f"unknown filter {abridge(name)!r}{hint}")
    if not value:
        raise InputError(f"the filter {name}: needs a value")
    return _FILTERS[name](name, value)


def _axis_or_words(term: str) -> Term:
    if re.fullmatch(_AXIS, term):
        name, _, size = term.partition("=")
        return Term("axis", f"{name}={_without_commas(size)}")
    return Term("text", term)


def _bound(name: str, sign: str, limit: str) -> Term:
    limit = _without_commas(limit)
    if sign == "!=":
        raise InputError(f"cannot compare with !=; write not:{abridge(name)}={abridge(limit)}")
    if name.lower() == "latency":
        return _latency("latency", sign + limit)
    if not re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18})?(e[0-9]{1,2})?(?![kKMG]i?$)[^\d.,]*", limit):
        raise InputError(f"cannot compare with {abridge(limit)!r}; write a plain number")
    return Term("bound", f"{name}{sign}{limit}")


def _negation(term: str) -> Term:
    # The negation of what nothing can match is everything, which `purge` would then remove.
    if not words_in(term.rpartition(":")[2]) or term.lower().startswith("not:"):
        raise InputError("not: needs a term after it, such as not:source:kernelbench")
    return _parse(term)._replace(negated=True)


def _dtype(name: str, value: str) -> Term:
    if not re.fullmatch("[a-z][a-z0-9_]*", dtype_named(value)):
        raise InputError(f"dtype: cannot be {abridge(value)!r}; name one, such as dtype:bf16")
    return Term(name, dtype_named(value))


def _digest(name: str, value: str) -> Term:
    digits = value.lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{4,64}", digits):
        raise InputError(f"{name}: cannot be {abridge(value)!r}; give a digest, or its start")
    return Term(name, digits)


def _shape(name: str, value: str) -> Term:
    shape = parse_shape(value)
    if shape is None:
        raise InputError(f"shape: cannot be {abridge(value)!r}; write shape:2048x4096")
    return Term(name, spell_shape(shape))


def _status(name: str, value: str) -> Term:
    from kstore.core.model.schemas import kernels, serving

    stated = (*kernels.RUN_STATUSES, *serving.RUN_STATUSES)
    return _choice(name, value, ("failed", SUBMITTED_STATUS, *stated))


def _choice(name: str, value: str, choices: Iterable[str]) -> Term:
    by_folded = {choice.casefold(): choice for choice in choices}
    if value.casefold() not in by_folded:
        hint = suggest(value, by_folded.values()) or f"; use {', '.join(by_folded.values())}"
        raise InputError(f"{name}: cannot be {abridge(value)!r}{hint}")
    return Term(name, by_folded[value.casefold()])


def _kind(name: str, value: str) -> Term:
    if is_other_kind(value) and re.fullmatch(KIND_PATTERN, value):
        return Term(name, value)
    return _choice(name, value, API_VERSIONS)


def _evidence(name: str, value: str) -> Term:
    operator, level = _split_operator(value, default=">=")
    return Term(name, level_named(level).strength, operator)


def _time(name: str, value: str) -> Term:
    instant = microseconds(spell_instant(parse_moment(value)))
    if name == "since":
        return Term("observed", instant, ">=")
    is_whole_day = len(value) <= len("2026-07-01")
    return Term("observed", instant + _DAY - 1 if is_whole_day else instant, "<=")


def _latency(name: str, value: str) -> Term:
    operator, quantity = _split_operator(value, default="")
    match = re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,18}))? ?(ns|us|[µμ]s|ms|s)", quantity.lower())
    if not operator or match is None:
        raise InputError(
            f"latency: cannot be {abridge(value)!r}; write latency:<1ms or latency:>=250us"
        )
    whole, fraction, unit = match[1], match[2] or "", match[3].replace("μ", "µ")
    return Term(name, int(whole + fraction) * NANOSECONDS_IN[unit] / 10 ** len(fraction), operator)


def _split_operator(value: str, default: str) -> tuple[str, str]:
    operator = next((sign for sign in ("<=", ">=", "<", ">", "=") if value.startswith(sign)), "")
    return operator or default, value.removeprefix(operator).strip()


_FILTERS: dict[str, Callable[[str, str], Term]] = {
    "gpu": Term,
    "op": Term,
    "source": Term,
    "label": Term,
    "config": Term,
    "impl": _digest,
    "parent": Term,
    "testbed": Term,
    "text": Term,
    "dtype": _dtype,
    "shape": _shape,
    "lang": lambda name, value: Term(name, language_named(value)),
    "arch": lambda name, value: Term(name, architecture_named(value)),
    "license": lambda name, value: Term(name, value.lower()),
    "model": Term,
    "project": Term,
    "revision": Term,
    "metric": lambda name, value: Term(name, value.lower()),
    "status": _status,
    "evidence": _evidence,
    "disputed": lambda name, value: _choice(name, value, ("true", "false")),
    "pending": lambda name, value: _choice(name, value, ("true", "false")),
    "since": _time,
    "until": _time,
    "latency": _latency,
    "kind": _kind,
}


def word_by_word(terms: Iterable[Term]) -> list[Term]:
    """Returns the same query with a term for each plain word, also across a shell's arguments."""
    found: list[Term] = []
    for is_plain, alike in groupby(terms, lambda t: t.filter == "text" and not t.negated):
        if is_plain:
            words = plain_words(Term("text", " ".join(str(term.value) for term in alike)))
            found += [Term("text", word, spelling=word) for word in _with_names_joined(words)]
        else:
            found += alike
    return found


def _with_names_joined(words: list[str]) -> Iterator[str]:
    """Joins words such as `rms norm` that name one operation, and as many of them as it can."""
    while words:
        lengths = range(min(len(words), _LONGEST_NAME), 1, -1)
        length = next((n for n in lengths if operation_spellings(" ".join(words[:n]))[1:]), 1)
        yield " ".join(words[:length])
        words = words[length:]


def plain_words(term: Term) -> list[str]:
    """Splits a term into words. `2048 x 4096` is one word, and `4,096` is a number."""
    text = re.sub(r"(?<=[0-9]) +[x×] +(?=[0-9])", "x", str(term.value))
    words = [_without_commas(word) for word in text.split() if words_in(word)]
    if len(words) > _MOST_WORDS:
        raise InputError(f"a query term has at most {_MOST_WORDS} plain words")
    return words or [text]


def _without_commas(word: str) -> str:
    """Drops a comma that ends the word, and those between the thousands of a number."""
    word = word.rstrip(",")
    return word.replace(",", "") if re.fullmatch("[0-9]{1,3}(,[0-9]{3})+", word) else word
