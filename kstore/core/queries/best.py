"""Answers `best`: finds the leader of each group that fits a question, exactly or nearly.

Where a question has no answer, `terms_to_drop` says which of its terms are in the way.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import attrs

from kstore.core.model import spellings
from kstore.core.model.digests import digest_text
from kstore.core.model.errors import InputError, abridge
from kstore.core.model.json_values import JsonObject
from kstore.core.model.manifest_text import authors_of, title_of
from kstore.core.model.spellings import words_in
from kstore.core.model.terms import Term, parse_bounds, parse_query, wants_runs, word_by_word
from kstore.core.model.workloads import (
    AxisValue,
    InputCase,
    Shape,
    cases_of,
    comparable,
    dtypes_in,
    parse_shape,
    spell_shape,
)
from kstore.core.queries.fits import SIZE_FILTERS, GroupFit, SizeFit, size_fit, worth_showing
from kstore.core.queries.provenance import CodeOrigin, code_origin
from kstore.core.queries.sweeps import Leader, size_on, sweep
from kstore.core.ranking import ranks
from kstore.core.ranking.group_facts import FactsReader, GroupFacts
from kstore.core.ranking.rows import RowMaker, RunRow
from kstore.core.storage.index.runs import Group, IndexedRun
from kstore.core.storage.snapshot import Snapshot

_MAY_DIFFER = ("dtype", "gpu", "arch")
_NAMING = ("text", "op")
_Front = list[tuple[int, IndexedRun]]
"""The best of a group's matching runs and the next one, with their ranks."""
_MOST_TERMS_TO_TRY = 12
"""Each term costs a query of its own."""
_MOST_NARROWING_TERMS = 5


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


@attrs.frozen(kw_only=True)
class SweepRow(BestRow):
    """The leader at one size of the axis that `best` was asked to follow."""

    size: int | float | str
    """The group's value of the axis."""
    sweep: int
    """A number that rows share if they differ only in size. The longest sweep is 1."""
    takes_over: bool
    """Whether another contender led at the size before this one, in the same sweep."""


class Leaders(list[BestRow]):
    """The list of rows that `Store.best` returns, which also knows what its limit left out."""

    total: int
    """How many rows there are without a limit."""
    narrow_by: tuple[str, ...]
    """Examples of terms that would each leave fewer rows."""


class TermToDrop(NamedTuple):
    """Terms that keep a query from finding anything."""

    terms: tuple[str, ...]
    """One term, unless no single term is in the way."""
    matches: int
    """How many runs, or exact fits, the query finds without them."""


def best(
    view: Snapshot,
    terms: Iterable[str],
    where: Iterable[str] = (),
    near: bool = False,
    over: str | None = None,
    limit: int | None = None,
) -> Leaders:
    """Lists the leaders with the exact fits first, or with `over` by size. Neither is by speed."""
    question = _Question(view, [*word_by_word(parse_query(terms)), *parse_bounds(where)])
    found = [] if near else question.exact_answers()
    found = found or question.answers(question.fits())
    found.sort(key=lambda answer: _order(answer, question.is_named_for_other_dtype(answer.facts)))
    most = limit and max(limit, 0)
    if over is None:
        leaders = Leaders(_row(question, answer) for answer in found[:most])
    else:
        steps = sweep(over, _leaders_along(over, question, found))
        found = [found[step.position] for step in steps]
        leaders = Leaders(
            SweepRow(
                **attrs.asdict(_row(question, answer), recurse=False),
                size=step.size,
                sweep=step.sweep,
                takes_over=step.takes_over,
            )
            for step, answer in zip(steps[:most], found, strict=False)
        )
    leaders.total = len(found)
    leaders.narrow_by = _narrowing_terms([answer.facts for answer in found], over)
    return leaders


def terms_to_drop(view: Snapshot, given: Iterable[str], best: bool) -> list[TermToDrop]:
    """Lists the terms in the way, starting with the one without which the fewest runs match."""
    terms = word_by_word(parse_query(given))
    if not wants_runs(terms) or not 1 < len(terms) <= _MOST_TERMS_TO_TRY:
        return []

    def count(kept: Sequence[Term]) -> int:
        return len(_Question(view, kept).exact_answers()) if best else view.search.count_runs(kept)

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
        self._view, self.reader, self.maker = view, FactsReader(view, lasting=True), RowMaker(view)
        self._fronts: dict[int, list[_Front]] = {}
        self._fit = cache(self._judge_fit)
        self._whole_front = view.remembered("fronts", self._read_whole_front)
        self._units = view.remembered("units", view.runs.units)
        self._operation = view.remembered("operations", self._read_operation)
        self.origin = view.remembered("origins", self._read_origin)
        self._constant_misses = cache(self._count_constant_misses)
        meant = [self._meaning(term) for term in terms]
        self._sizes = [t for t in meant if t.filter in SIZE_FILTERS and not t.negated]
        self._wishes = [t for t in meant if t.filter in _MAY_DIFFER and not t.negated]
        self._bounds = [t for t in meant if t.filter == "bound" and not t.negated]
        self._required: list[Term] = []
        for term in meant:
            if term not in (*self._sizes, *self._wishes, *self._bounds):
                self._required.append(self._narrowest(term))
        self._members = view.search.matching_members([*self._required, *self._bounds])
        self.groups: dict[int, Group] = view.memo.setdefault("groups", {})
        unknown = self._members.keys() - self.groups.keys()
        self.groups.update((group.id, group) for group in view.groups.with_ids(unknown))
        self._groups = [self.groups[group_id] for group_id in sorted(self._members)]
        naming = (term for term in terms if term.filter in _NAMING and not term.negated)
        self._naming = {word: t for t in naming for word in words_in(str(t.value).lower())}

    def exact_answers(self) -> list["_Answer"]:
        """Finds the exact fits, without the work of ranking and wording the near ones."""
        fits = (self._fit(g) for g in self._groups if not self._constant_misses(g.operation))
        return self.answers([fit for fit in fits if fit and fit.is_exact], exact=True)

    def answers(self, fits: Iterable[GroupFit], exact: bool = False) -> list["_Answer"]:
        """Pairs each fit with its leaders, and with `exact` keeps those that differ in nothing."""
        found = [
            (fit, self.groups[fit.group_id], front, differences)
            for fit in fits
            for front in self.fronts(fit)
            if not ((differences := tuple(self.differences(fit, front[0][1]))) and exact)
        ]
        groups = list(dict.fromkeys(group for _, group, _, _ in found))
        distinctions = dict(zip(groups, self.reader.distinctions(groups), strict=True))
        return [
            _Answer(fit, self.reader.facts(group), distinctions[group], front, differences)
            for fit, group, front, differences in found
        ]

    def fits(self) -> list[GroupFit]:
        """Returns the groups that are worth showing.

        An operation's constant axes rule most of them out.
        """
        misses = {group: self._constant_misses(group.operation) for group in self._groups}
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
            group, members = self.groups[fit.group_id], self._members[fit.group_id]
            met = [wish for wish in self._wishes if wish not in fit.unmet and group.basis.model]

            def matches(run: IndexedRun) -> bool:
                return run.seq in members and all(self._grants(group, w, [run]) for w in met)

            def front(unit: str | None) -> _Front:
                whole = self._whole_front((group, unit))
                # The best of all runs are also the best of the matching ones, if they match.
                is_whole = all(matches(run) for _, run in whole)
                return whole if is_whole else self._front(group, unit, matches)

            self._fronts[group.id] = list(filter(None, map(front, self._units(group))))
        return self._fronts[fit.group_id]

    def differences(self, fit: GroupFit, run: IndexedRun) -> Iterator[str]:
        """Says in which ways a group and its leader are not what was asked for."""
        group = self.groups[fit.group_id]
        for term in fit.unmet:
            facts = self.reader.facts(group)
            dtypes = " ".join(self.dtypes(group, [run]))
            found = {"dtype": dtypes, "gpu": facts.gpu, "arch": facts.architecture}
            yield f"{term.filter} {found[term.filter] or 'unknown'}, not {term.value}"
        yield from fit.sizes.differences
        yield from (text for _, text in self._misnamed(group, run))

    def unmet_terms(self, fit: GroupFit, run: IndexedRun) -> tuple[str, ...]:
        """Lists the terms, as they were written, that a group and its leader do not meet."""
        misnamed = self._misnamed(self.groups[fit.group_id], run)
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
        if not asked:
            return False
        named = list(filter(None, map(spellings.known_dtype, words_in(facts.title))))
        return bool(named) and asked.isdisjoint(spellings.dtype_names(named))

    def _front(
        self, group: Group, unit: str | None, matches: Callable[[IndexedRun], bool]
    ) -> _Front:
        board = ((rank, run) for rank, run in self.maker.ranked(group, unit) if matches(run))
        return ranks.front(board, group.better(unit))

    def _read_whole_front(self, board: tuple[Group, str | None]) -> _Front:
        return self._front(*board, lambda run: True)

    def _read_origin(self, run: IndexedRun) -> tuple[CodeOrigin, str, str]:
        """Returns where a run's code comes from, its title and its authors."""
        manifest = self.reader.manifest(run.digest)
        assert manifest is not None
        contender = self.reader.manifest(digest_text(run.contender)) or manifest
        origin = code_origin(self._view, manifest, self.reader)
        return origin, title_of(contender), authors_of(contender)

    def _read_operation(self, digest: str | None) -> InputCase:
        return cases_of(None, self.reader.spec(digest, "OperationSpec"))[0]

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
        if self._view.search.finds_runs([*self._required, as_operation]):
            return as_operation
        return term._replace(filter="word")

    def _count_constant_misses(self, operation: str | None) -> int:
        case = self._operation(operation)
        asked = (str(term.value).split("=") for term in self._sizes if term.filter == "axis")
        return sum(not case.has_axis(axis, size) for axis, size in asked if case.axis_named(axis))

    def _product(self, group: Group) -> str:
        return str(self.reader.hardware(group).get("product", ""))

    def _judge_fit(self, group: Group) -> GroupFit | None:
        if not group.basis.ranked_on[0]:
            return None
        inputs = self.reader.inputs(group)
        asked = [term for term in self._sizes if not self._is_in_title(term, group)]
        if not group.basis.model:
            # The search has found the groups with a case in range, and a suite has further cases.
            asked += self._bounds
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
                names += names_in(manifest)
        return any(_has_words(" ".join(names), way) for way in spellings.operation_spellings(word))


@lru_cache(1024)
def _has_words(text: str, wanted: str) -> bool:
    words = words_in(wanted.lower())
    return bool(words) and set(words_in(text.lower())).issuperset(words)


def names_in(manifest: JsonObject) -> list[str]:
    """Lists what a manifest names. A plain word that is found elsewhere in it is only mentioned."""
    spec = manifest["spec"]
    native, revision = spec.get("sourceNative", {}), spec.get("projectRevision", spec)
    stated = (
        *(manifest["metadata"]["name"], title_of(manifest), authors_of(manifest)),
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
    """Sorts by closeness, and then by plainness."""
    fit, facts = answer.fit, answer.facts
    is_neighbouring_suite = bool(fit.sizes.misses) and facts.cases > 1
    closeness = bool(answer.differences), len(fit.unmet), fit.gaps, is_neighbouring_suite
    return *closeness, is_for_other_dtype, plainness(facts), answer.distinction, facts.group


def plainness(facts: GroupFacts) -> tuple[Any, ...]:
    """Makes the key that orders groups which fit equally well: `rmsnorm` precedes `add_rmsnorm`."""
    words = [word for word in words_in(facts.title) if not word.isdigit()]
    sizes = [(isinstance(value, str), value) for value in map(comparable, facts.axes.values())]
    setting = facts.cases == 1, facts.gpu or "", facts.gpu_count or 1, sizes
    return len(words), words, *setting, facts.title


def _leaders_along(axis: str, question: _Question, answers: Sequence[_Answer]) -> list[Leader]:
    if answers and all(size_on(axis, answer.facts) is None for answer in answers):
        axes = Counter(name for answer in answers for name in answer.facts.axes)
        others = ", ".join(name for name, _ in axes.most_common(12))
        advice = f"; their axes are {others}" if others else ""
        raise InputError(f"no group that fits has one value of {abridge(axis)!r}{advice}")
    leaders = []
    for fit, facts, _, ((_, run), *_), _ in answers:
        setup = question.groups[fit.group_id].basis._replace(workload="")
        is_constant = axis.lower() in map(str.lower, fit.fixed)
        leaders.append(Leader(facts, setup, is_constant, run.contender))
    return leaders


def _narrowing_terms(groups: Sequence[GroupFacts], over: str | None) -> tuple[str, ...]:
    """Offers the commonest value of each fact that would drop at least a third of the groups."""
    stated: list[tuple[str, AxisValue]] = []
    for facts in groups:
        stated += [("dtype:", dtype) for dtype in facts.dtypes]
        stated += [("op:", facts.operation), ("gpu:", facts.gpu or "")]
        stated += [(f"{name}=", size) for name, size in facts.axes.items() if name != over]
    found: dict[str, str] = {}
    for (name, value), number in Counter(stated).most_common():
        if value != "" and 3 * number <= 2 * len(groups):
            found.setdefault(name, f"{name}{value}")
    return tuple(sorted(found.values(), key=lambda term: "=" in term)[:_MOST_NARROWING_TERMS])


def _row(question: _Question, answer: _Answer) -> BestRow:
    fit, facts, distinction, front, differences = answer
    (rank, run), runner_up = front[0], front[1] if front[1:] else None
    group = question.groups[run.group_id]
    row = question.maker.placed_row(run, group, rank)
    origin, title, authors = question.origin(run)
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
        axes=dict(facts.axes),
        shapes=dict(facts.shapes),
        cases=facts.cases,
        contender=row.configuration or title,
        authors=authors,
        lead=runner_up and ranks.lead_over(run.ranked_value, runner_up[1].ranked_value, row.better),
        tied=runner_up is not None and runner_up[0] == rank,
        language=origin.language,
        license=origin.license,
        data_license=origin.data_license,
        install=origin.install,
        url=origin.url,
    )
