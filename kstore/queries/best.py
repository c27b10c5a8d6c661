"""`best`: the leader of each group that fits a question, exactly or nearly."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal

import attrs

from kstore.model.digests import digest_text
from kstore.model.errors import InputError
from kstore.model.json_values import JsonObject
from kstore.queries.front_runners import lead_over, ranked_runs
from kstore.queries.group_facts import FactsReader, GroupFacts
from kstore.queries.manifest_text import authors_of, title_of
from kstore.queries.provenance import code_origin
from kstore.queries.rows import RowMaker, RunRow
from kstore.rules import spellings
from kstore.rules.fits import SIZE_FILTERS, GroupFit, SizeFit, size_fit, worth_showing
from kstore.rules.query import Term, parse_query, word_by_word
from kstore.rules.workloads import AxisValue, Shape, comparable, dtypes_in, parse_shape, spell_shape
from kstore.storage.index.runs import IndexedRun
from kstore.storage.index.search import wants_runs
from kstore.storage.snapshot import Snapshot

_MAY_DIFFER = ("dtype", "gpu", "arch")
Front = list[tuple[int, IndexedRun]]
"""The best of a group's matching runs and the next one, with their ranks."""


@attrs.frozen(kw_only=True)
class BestRow(RunRow):
    """The best run of one group among those that match the terms."""

    match: Literal["exact", "near"]
    differences: tuple[str, ...]
    """Each way in which the group is not what was asked for."""
    title: str
    distinction: str
    """What tells the group from another in this answer that looks alike."""
    gpu: str | None
    hardware: str
    """The GPU, with the number of them if there are several."""
    sizes: str
    """The axes in words, and the number of cases of a suite."""
    dtypes: tuple[str, ...]
    axes: Mapping[str, AxisValue] = attrs.field(hash=False)
    shapes: Mapping[str, Shape] = attrs.field(hash=False)
    cases: int
    contender: str
    """The title of the implementation or the revision, or the serving configuration."""
    authors: str
    lead: float | None
    """How many times better it is than the next run. None if it stands alone."""
    tied: bool
    language: str | None
    license: str | None
    """The licence of the code itself, or None if it is unknown."""
    data_license: str | None
    install: tuple[str, ...]
    url: str | None


def best(view: Snapshot, terms: Iterable[str], limit: int | None = None) -> list[BestRow]:
    """Exact fits come first. Within each sort, the order says nothing about speed."""
    return _Question(view, word_by_word(parse_query(terms))).answer(limit)


def count_exact_fits(view: Snapshot, terms: Sequence[Term]) -> int:
    return sum(fit.is_exact for fit in _Question(view, terms).shown_fits())


class _Question:
    def __init__(self, view: Snapshot, terms: Sequence[Term]) -> None:
        if not wants_runs(terms):
            raise InputError("best finds runs; `kstore query` lists manifests of other kinds")
        self._view, self._reader, self._maker = view, FactsReader(view), RowMaker(view)
        self._fronts: dict[int, list[Front]] = {}
        meant = [self._meaning(term) for term in terms]
        self._sizes = [t for t in meant if t.filter in SIZE_FILTERS and not t.negated]
        wishes = [t for t in meant if t.filter in _MAY_DIFFER and not t.negated]
        self._required: list[Term] = []
        for term in meant:
            if term not in (*self._sizes, *wishes):
                self._required.append(self._narrowest(term))
        self._members = view.search.matching_members(self._required)
        self._granted = {term: self._granting(term) for term in wishes}

    def answer(self, limit: int | None) -> list[BestRow]:
        fits = self.shown_fits()
        groups = [self._maker.group(fit.group_id) for fit in fits]
        found = []
        for fit, group, distinction in zip(
            fits, groups, self._reader.distinctions(groups), strict=True
        ):
            facts = self._reader.facts(group)
            for front in self._fronts[group.id]:
                unlike = (*self._differences(fit, facts, front[0][1]), *fit.sizes.differences)
                found.append((_order(fit, facts, unlike), facts, front, unlike, distinction))
        found.sort(key=lambda item: (item[0], item[4], item[1].group))
        return [self._row(*item[1:]) for item in found[: None if limit is None else max(limit, 0)]]

    def shown_fits(self) -> list[GroupFit]:
        """A group in which nothing ranks is no fit, and must not hide its neighbours."""
        self._maker.load_groups(self._members)
        fits = list(filter(None, map(self._fit, sorted(self._members))))
        while True:
            shown = worth_showing(fits)
            empty = {fit.group_id for fit in shown if not self._leading(fit.group_id)}
            if not empty:
                return shown
            fits = [fit for fit in fits if fit.group_id not in empty]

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
        """A plain word names the operation if it can: `rmsnorm` is not all that mentions it."""
        if term.filter != "text" or term.negated:
            return term
        as_operation = term._replace(filter="operation")
        if self._view.search.count_runs([*self._required, as_operation]):
            return as_operation
        return term._replace(filter="word")

    def _granting(self, wish: Term) -> dict[int, set[int]]:
        """A plain word such as `fp4` is also granted by an operation that has it in its name."""
        found = self._view.search.matching_members([*self._required, wish])
        if ":" not in wish.spelling:
            in_name = Term("op", wish.spelling)
            found |= self._view.search.matching_members([*self._required, in_name])
        return found

    def _fit(self, group_id: int) -> GroupFit | None:
        group = self._maker.group(group_id)
        if not group.basis.ranked_on[0]:
            return None
        inputs, sizes = self._reader.inputs(group), SizeFit()
        if self._sizes:
            in_name = spellings.words_in(f"{inputs.title} {inputs.operation}")
            asked = [term for term in self._sizes if term.spelling not in in_name]
            found = size_fit(inputs.cases, asked, inputs.fixed)
            if found is None:
                return None
            sizes = found
        unmet = tuple(term for term, groups in self._granted.items() if group_id not in groups)
        hardware = self._reader.hardware(group).get("product", "")
        return GroupFit(
            group_id, (inputs.title, inputs.operation), hardware, inputs.fixed, unmet, sizes
        )

    def _leading(self, group_id: int) -> list[Front]:
        """One front for each unit, since serving runs rank only within a unit."""
        if group_id not in self._fronts:
            group = self._maker.group(group_id)
            granted = (found[group_id] for found in self._granted.values() if group_id in found)
            members = self._members[group_id].intersection(*granted)
            fronts = (
                list(
                    islice(
                        (
                            r
                            for r in ranked_runs(self._view, group, unit, self._maker.rank_from)
                            if r[1].seq in members
                        ),
                        2,
                    )
                )
                for unit in self._view.runs.units(group)
            )
            self._fronts[group_id] = list(filter(None, fronts))
        return self._fronts[group_id]

    def _differences(self, fit: GroupFit, facts: GroupFacts, run: IndexedRun) -> Iterator[str]:
        for term in fit.unmet:
            found = {
                "dtype": " ".join(self._dtypes(facts, run)),
                "gpu": facts.gpu,
                "arch": facts.architecture,
            }
            yield f"{term.filter} {found[term.filter] or 'unknown'}, not {term.value}"
        for term in self._required:
            if term.filter == "word" and not self._is_named(str(term.value), facts, run):
                yield f"{term.value} is only mentioned, and is not in any name"

    def _is_named(self, word: str, facts: GroupFacts, run: IndexedRun) -> bool:
        basis, names = self._maker.group(run.group_id).basis, [facts.heading, facts.operation]
        others = (basis.workload, basis.protocol, basis.environment, basis.model)
        for digest in (run.digest, digest_text(run.contender), *others):
            if manifest := self._reader.manifest(digest):
                names += [manifest["metadata"]["name"], title_of(manifest), authors_of(manifest)]
                names += _stated_names(manifest["spec"])
        known = set(spellings.words_in(" ".join(names).lower()))
        return known.issuperset(spellings.words_in(word.lower()))

    def _dtypes(self, facts: GroupFacts, run: IndexedRun) -> tuple[str, ...]:
        served = self._reader.spec(digest_text(run.contender), "ServingConfiguration")
        return facts.dtypes or tuple(dtypes_in(served))

    def _row(
        self, facts: GroupFacts, front: Front, differences: tuple[str, ...], distinction: str
    ) -> BestRow:
        (rank, run), runner_up = front[0], front[1] if front[1:] else None
        manifest = self._reader.manifest(run.digest)
        assert manifest is not None
        row = self._maker.row(run, rank)
        origin = code_origin(self._view, manifest, self._reader)
        contender = self._reader.manifest(digest_text(run.contender)) or manifest
        return BestRow(
            **attrs.asdict(row, recurse=False),
            match="near" if differences else "exact",
            differences=differences,
            title=facts.title,
            distinction=distinction,
            gpu=facts.gpu,
            hardware=facts.hardware,
            sizes=facts.sizes,
            dtypes=self._dtypes(facts, run),
            axes=facts.axes,
            shapes=facts.shapes,
            cases=facts.cases,
            contender=row.configuration or title_of(contender),
            authors=authors_of(contender),
            lead=runner_up and lead_over(run.value, runner_up[1].value, row.better),
            tied=runner_up is not None and runner_up[0] == rank,
            language=origin.language,
            license=origin.license,
            data_license=origin.data_license,
            install=origin.install,
            url=origin.url,
        )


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


def _order(fit: GroupFit, facts: GroupFacts, differences: Sequence[str]) -> tuple[object, ...]:
    """The plainest operation comes first, so `rmsnorm` precedes `fused_add_rmsnorm`."""
    words = [word for word in spellings.words_in(facts.title) if not word.isdigit()]
    values = [comparable(value) for value in facts.axes.values()]
    sizes = [(isinstance(value, str), value) for value in values]
    is_neighbouring_suite = bool(fit.sizes.misses) and facts.cases > 1
    place = (bool(differences), len(fit.unmet), fit.gaps, is_neighbouring_suite)
    return *place, len(words), words, facts.cases == 1, facts.hardware, sizes, facts.title
