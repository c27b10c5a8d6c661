"""Answers `best`: finds the leader of each group that fits a question, exactly or nearly.

Where a question has no answer, `terms_to_drop` says which of its terms are in the way.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import attrs

from kstore.core.model import spellings
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import InputError
from kstore.core.model.json_values import JsonObject
from kstore.core.model.manifest_text import authors_of, title_of
from kstore.core.model.spellings import words_in
from kstore.core.model.terms import Term, parse_query, word_by_word
from kstore.core.model.workloads import (
    AxisValue,
    Shape,
    cases_of,
    comparable,
    dtypes_in,
    parse_shape,
    spell_shape,
)
from kstore.core.queries.fits import SIZE_FILTERS, GroupFit, SizeFit, size_fit, worth_showing
from kstore.core.queries.provenance import code_origin
from kstore.core.ranking import ranks
from kstore.core.ranking.group_facts import FactsReader, GroupFacts
from kstore.core.ranking.rows import RowMaker, RunRow
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.index.search import wants_runs
from kstore.core.storage.snapshot import Snapshot

_MAY_DIFFER = ("dtype", "gpu", "arch")
_NAMING = ("text", "op")
_Front = list[tuple[int, IndexedRun]]
"""The best of a group's matching runs and the next one, with their ranks."""
_MOST_TERMS_TO_TRY = 12
"""Each term costs a query of its own."""


@attrs.frozen(kw_only=True)
class BestRow(RunRow):
    """The best run of one group among those that match the terms."""

    match: Literal["exact", "near"]
    differences: tuple[str, ...]
    """The ways in which the group is not what was asked for."""
    unmet_terms: tuple[str, ...]
    """The terms, as they were written, that no case of the group meets."""
    title: str
    distinction: str
    """What tells the group from another in this answer that looks alike."""
    gpu: str | None
    hardware: str
    """The GPU, with the number of them if there are several."""
    sizes: str
    """The axes, and the number of cases of a suite."""
    dtypes: tuple[str, ...]
    axes: Mapping[str, AxisValue] = attrs.field(hash=False)
    shapes: Mapping[str, Shape] = attrs.field(hash=False)
    cases: int
    contender: str
    """The title of the implementation or the revision, or the serving configuration."""
    authors: str
    lead: float | None
    """How many times better it is than the next run, if there is one."""
    tied: bool
    """Whether the next run has the same rank."""
    language: str | None
    license: str | None
    """The licence of the code itself, or None if it is unknown."""
    data_license: str | None
    """The licence under which the source publishes its results."""
    install: tuple[str, ...]
    """How to install each build of the code. kstore only shows these, and never runs them."""
    url: str | None
    """The most exact link to the code."""


class TermToDrop(NamedTuple):
    """Terms that keep a query from finding anything."""

    terms: tuple[str, ...]
    """One term, unless no single term is in the way."""
    matches: int
    """How many runs, or exact fits, the query finds without them."""


def best(view: Snapshot, terms: Iterable[str], limit: int | None = None) -> list[BestRow]:
    """Lists the leaders with the exact fits first. Beyond that, their order is not by speed."""
    question = _Question(view, word_by_word(parse_query(terms)))
    fits = question.fits()
    groups = [question.maker.group(fit.group_id) for fit in fits]
    found = []
    for fit, group, distinction in zip(
        fits, groups, question.reader.distinctions(groups), strict=True
    ):
        facts = question.reader.facts(group)
        for front in question.fronts(fit):
            differences = tuple(question.differences(fit, front[0][1]))
            found.append(_Answer(fit, facts, distinction, front, differences))
    found.sort(key=lambda answer: _order(answer, question.is_named_for_other_dtype(answer.facts)))
    return [_row(view, question, answer) for answer in found[: limit and max(limit, 0)]]


def terms_to_drop(view: Snapshot, given: Iterable[str], best: bool) -> list[TermToDrop]:
    """Lists the terms in the way, starting with the one without which the fewest runs match."""
    terms = word_by_word(parse_query(given))
    if not wants_runs(terms) or not 1 < len(terms) <= _MOST_TERMS_TO_TRY:
        return []

    def count(kept: Sequence[Term]) -> int:
        return _Question(view, kept).count_exact_fits() if best else view.search.count_runs(kept)

    each = [
        TermToDrop((term.spelling,), count([*terms[:at], *terms[at + 1 :]]))
        for at, term in enumerate(terms)
    ]
    if found := [drop for drop in each if drop.matches]:
        return sorted(found, key=lambda drop: drop.matches)
    # People put what matters most first, so each term is kept if those before it allow.
    kept, dropped, matches = list[Term](), [], 0
    for term in terms:
        if narrowed := count([*kept, term]):
            kept, matches = [*kept, term], narrowed
        else:
            dropped.append(term.spelling)
    return [TermToDrop(tuple(dropped), matches)] if kept else []


class _Question:
    """A query as `best` reads it. Only sizes, dtypes and hardware may differ in a near fit."""

    def __init__(self, view: Snapshot, terms: Sequence[Term]) -> None:
        if not wants_runs(terms):
            raise InputError("best finds runs; `kstore query` lists manifests of other kinds")
        self._view, self.reader, self.maker = view, FactsReader(view), RowMaker(view)
        self._fronts: dict[int, list[_Front]] = {}
        self._constant_misses = cache(self._count_constant_misses)
        meant = [self._meaning(term) for term in terms]
        self._sizes = [t for t in meant if t.filter in SIZE_FILTERS and not t.negated]
        self._wishes = [t for t in meant if t.filter in _MAY_DIFFER and not t.negated]
        self._required: list[Term] = []
        for term in meant:
            if term not in (*self._sizes, *self._wishes):
                self._required.append(self._narrowest(term))
        self._members = view.search.matching_members(self._required)
        naming = (term for term in terms if term.filter in _NAMING and not term.negated)
        self._naming = {word: t for t in naming for word in words_in(str(t.value).lower())}

    def fits(self) -> list[GroupFit]:
        """Returns the groups that are worth showing.

        An operation's constant axes rule most of them out.
        """
        self.maker.load_groups(self._members)
        groups = map(self.maker.group, sorted(self._members))
        misses = {group: self._constant_misses(group.operation) for group in groups}
        fits = list(filter(None, (self._fit(group) for group in misses if not misses[group])))
        settled = {fit.hardware for fit in fits if fit.is_exact and self.fronts(fit)}
        for group, missed in misses.items():
            if missed and (not settled or (missed == 1 and self._product(group) not in settled)):
                fits += filter(None, [self._fit(group)])
        while True:
            # A group in which nothing ranks is no fit, and must not hide its neighbours.
            shown = worth_showing(fits)
            empty = {fit.group_id for fit in shown if not self.fronts(fit)}
            if not empty:
                return shown
            fits = [fit for fit in fits if fit.group_id not in empty]

    def fronts(self, fit: GroupFit) -> list[_Front]:
        """Finds a front for each unit, since serving runs rank only within a unit."""
        if fit.group_id not in self._fronts:
            group, members = self.maker.group(fit.group_id), self._members[fit.group_id]
            met = [wish for wish in self._wishes if wish not in fit.unmet and group.basis.model]

            def front(unit: str | None) -> _Front:
                matching = (
                    (rank, run)
                    for rank, run in self.maker.ranked(group, unit)
                    if run.seq in members and all(self._grants(group, w, [run]) for w in met)
                )
                return ranks.front(matching, group.better(unit))

            self._fronts[group.id] = list(filter(None, map(front, self._view.runs.units(group))))
        return self._fronts[fit.group_id]

    def count_exact_fits(self) -> int:
        leaders = ((fit, front[0][1]) for fit in self.fits() for front in self.fronts(fit))
        return sum(not any(self.differences(fit, run)) for fit, run in leaders)

    def differences(self, fit: GroupFit, run: IndexedRun) -> Iterator[str]:
        """Says in which ways a group and its leader are not what was asked for."""
        group = self.maker.group(fit.group_id)
        for term in fit.unmet:
            facts = self.reader.facts(group)
            dtypes = " ".join(self.dtypes(group, [run]))
            found = {"dtype": dtypes, "gpu": facts.gpu, "arch": facts.architecture}
            yield f"{term.filter} {found[term.filter] or 'unknown'}, not {term.value}"
        yield from fit.sizes.differences
        yield from (text for _, text in self._misnamed(group, run))

    def unmet_terms(self, fit: GroupFit, run: IndexedRun) -> tuple[str, ...]:
        """Lists the terms, as they were written, that a group and its leader do not meet."""
        misnamed = self._misnamed(self.maker.group(fit.group_id), run)
        return tuple(dict.fromkeys([*fit.unmet_terms, *(term.spelling for term, _ in misnamed)]))

    def dtypes(self, group: Group, runs: Collection[IndexedRun]) -> list[str]:
        """Lists a group's dtypes, which for serving are those of the given runs' configurations."""
        if not group.basis.model:
            return self.reader.inputs(group).dtypes
        served = (self.reader.spec(digest_text(r.contender), "ServingConfiguration") for r in runs)
        return [dtype for configuration in served for dtype in dtypes_in(configuration)]

    def is_named_for_other_dtype(self, facts: GroupFacts) -> bool:
        """Tells an `NVFP4 GEMM`, whose scales are in fp8, from what a question about fp8 wants."""
        asked = {wish.value for wish in self._wishes if wish.filter == "dtype"}
        named = list(filter(None, map(spellings.known_dtype, words_in(facts.title))))
        return bool(asked and named) and asked.isdisjoint(spellings.dtype_names(named))

    def _meaning(self, term: Term) -> Term:
        """Reads a plain word as the dtype, size, shape or hardware that it names."""
        word = str(term.value)
        if term.filter != "text" or term.negated:
            return term
        if dtype := spellings.known_dtype(word):
            return term._replace(filter="dtype", value=dtype)
        if shape := parse_shape(word):
            return term._replace(filter="shape" if shape[1:] else "size", value=spell_shape(shape))
        if architecture := spellings.known_architecture(word):
            return term._replace(filter="arch", value=architecture)
        as_gpu = term._replace(filter="gpu")
        has_digit = any(map(str.isdigit, word))
        is_gpu = spellings.is_known_product(word) or (
            has_digit and self._view.search.occurs(as_gpu)
        )
        return as_gpu if is_gpu else term

    def _narrowest(self, term: Term) -> Term:
        """Reads a plain word as an operation if it can: `rmsnorm` is not all that mentions it."""
        if term.filter != "text" or term.negated:
            return term
        as_operation = term._replace(filter="operation")
        if self._view.search.count_runs([*self._required, as_operation]):
            return as_operation
        return term._replace(filter="word")

    def _count_constant_misses(self, operation: str | None) -> int:
        (case,) = cases_of(None, self.reader.spec(operation, "OperationSpec"))
        asked = (str(term.value).split("=") for term in self._sizes if term.filter == "axis")
        return sum(not case.has_axis(axis, size) for axis, size in asked if case.axis_named(axis))

    def _product(self, group: Group) -> str:
        return str(self.reader.hardware(group).get("product", ""))

    def _fit(self, group: Group) -> GroupFit | None:
        if not group.basis.ranked_on[0]:
            return None
        inputs = self.reader.inputs(group)
        asked = [term for term in self._sizes if not self._is_in_title(term, group)]
        sizes = size_fit(inputs.cases, asked, inputs.fixed) if asked else SizeFit()
        if sizes is None:
            return None
        served = self._view.runs.in_group(group.id) if group.basis.model else ()
        runs = [r for r in served if r.seq in self._members[group.id]]
        runs = [run for run in runs if not self.maker.why_ineligible(run, group)]
        unmet = tuple(wish for wish in self._wishes if not self._grants(group, wish, runs))
        operation = inputs.title, inputs.operation
        return GroupFit(group.id, operation, self._product(group), inputs.fixed, unmet, sizes)

    def _grants(self, group: Group, wish: Term, runs: Collection[IndexedRun]) -> bool:
        value, hardware = str(wish.value), self.reader.hardware(group)
        if wish.filter == "gpu":
            stated = " ".join(hardware.get(f, "") for f in ("vendor", "product", "architecture"))
            is_met = _has_words(stated, value)
        elif wish.filter == "arch":
            is_met = value in spellings.architecture_names(hardware)
        else:
            is_met = value in spellings.dtype_names(self.dtypes(group, runs))
        return is_met or self._is_in_title(wish, group)

    def _is_in_title(self, term: Term, group: Group) -> bool:
        """Tells whether a plain word such as `fp4` or `12` is part of the operation's name."""
        if ":" in term.spelling or "=" in term.spelling:
            return False
        inputs = self.reader.inputs(group)
        return _has_words(f"{inputs.title} {inputs.operation}", term.spelling)

    def _misnamed(self, group: Group, run: IndexedRun) -> Iterator[tuple[Term, str]]:
        """Finds the words that the index matches, although they do not name this group."""
        for term in self._required:
            if term.filter == "word" and not self._is_named(str(term.value), group, run):
                yield term, f"{term.value} is only mentioned, and is not in any name"
        title = self.reader.inputs(group).title
        for version, start in spellings.longer_versions(title, self._naming):
            yield self._naming[start], f"{version}, not {start}"

    def _is_named(self, word: str, group: Group, run: IndexedRun) -> bool:
        basis, facts = group.basis, self.reader.facts(group)
        names = [facts.heading, facts.operation]
        others = (basis.workload, basis.protocol, basis.environment, basis.model)
        for digest in (run.digest, digest_text(run.contender), *others):
            if manifest := self.reader.manifest(digest):
                names += [manifest["metadata"]["name"], title_of(manifest), authors_of(manifest)]
                names += _stated_names(manifest["spec"])
        return _has_words(" ".join(names), word)


@lru_cache(1024)
def _has_words(text: str, wanted: str) -> bool:
    words = words_in(wanted.lower())
    return bool(words) and set(words_in(text.lower())).issuperset(words)


def _stated_names(spec: JsonObject) -> list[str]:
    native, revision = spec.get("sourceNative", {}), spec.get("projectRevision", spec)
    stated = (
        spec.get("callable", {}).get("language"),
        *map(native.get, ("source", "benchmark")),
        *map(revision.get, ("project", "commit", "version")),
        *spec.get("hardware", {}).values(),
        *spec.get("topology", {}).values(),
        *spec.get("parameters", {}).values(),
    )
    return [str(name) for name in stated if name is not None]


class _Answer(NamedTuple):
    """A fitting group and its front, which becomes a row unless the limit cuts it off."""

    fit: GroupFit
    facts: GroupFacts
    distinction: str
    front: _Front
    differences: tuple[str, ...]


def _order(answer: _Answer, is_for_other_dtype: bool) -> tuple[Any, ...]:
    """Sorts by closeness, and then by plainness: `rmsnorm` precedes `fused_add_rmsnorm`."""
    fit, facts = answer.fit, answer.facts
    words = [word for word in words_in(facts.title) if not word.isdigit()]
    sizes = [(isinstance(value, str), value) for value in map(comparable, facts.axes.values())]
    is_neighbouring_suite = bool(fit.sizes.misses) and facts.cases > 1
    closeness = bool(answer.differences), len(fit.unmet), fit.gaps, is_neighbouring_suite
    plainness = is_for_other_dtype, len(words), words
    setting = facts.cases == 1, facts.gpu or "", facts.gpu_count or 1, sizes
    return *closeness, *plainness, *setting, facts.title, answer.distinction, facts.group


def _row(view: Snapshot, question: _Question, answer: _Answer) -> BestRow:
    fit, facts, distinction, front, differences = answer
    (rank, run), runner_up = front[0], front[1] if front[1:] else None
    manifest = question.reader.manifest(run.digest)
    assert manifest is not None
    group = question.maker.group(run.group_id)
    row = question.maker.placed_row(run, group, rank)
    origin = code_origin(view, manifest, question.reader)
    contender = question.reader.manifest(digest_text(run.contender)) or manifest
    return BestRow(
        **attrs.asdict(row, recurse=False),
        match="near" if differences else "exact",
        differences=differences,
        unmet_terms=question.unmet_terms(fit, run),
        title=facts.title,
        distinction=distinction,
        gpu=facts.gpu,
        hardware=facts.hardware,
        sizes=facts.sizes,
        dtypes=tuple(question.dtypes(group, [run])),
        axes=facts.axes,
        shapes=facts.shapes,
        cases=facts.cases,
        contender=row.configuration or title_of(contender),
        authors=authors_of(contender),
        lead=runner_up and ranks.lead_over(run.ranked_value, runner_up[1].ranked_value, row.better),
        tied=runner_up is not None and runner_up[0] == rank,
        language=origin.language,
        license=origin.license,
        data_license=origin.data_license,
        install=origin.install,
        url=origin.url,
    )
