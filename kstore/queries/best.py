"""Finds the leader of each group that fits a question, exactly or nearly."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import attrs

from kstore.model.digests import digest_text
from kstore.queries.fitting import Front, Question
from kstore.queries.front_runners import lead_over
from kstore.queries.group_facts import GroupFacts
from kstore.queries.manifest_text import authors_of, title_of
from kstore.queries.provenance import code_origin
from kstore.queries.rows import RunRow
from kstore.rules.fits import GroupFit
from kstore.rules.query import Term, parse_query, word_by_word
from kstore.rules.spellings import words_in
from kstore.rules.workloads import AxisValue, Shape, comparable
from kstore.storage.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class BestRow(RunRow):
    """This is the best run of one group among those that match the terms."""

    match: Literal["exact", "near"]
    differences: tuple[str, ...]
    """These are the ways in which the group is not what was asked for."""
    unmet_terms: tuple[str, ...]
    """These are the terms, as they were written, that no case of the group meets."""
    title: str
    distinction: str
    """This tells the group from another in this answer that looks alike."""
    gpu: str | None
    hardware: str
    """This is the GPU, with the number of them if there are several."""
    sizes: str
    """This spells out the axes, and the number of cases of a suite."""
    dtypes: tuple[str, ...]
    axes: Mapping[str, AxisValue] = attrs.field(hash=False)
    shapes: Mapping[str, Shape] = attrs.field(hash=False)
    cases: int
    contender: str
    """This is the title of the implementation or the revision, or the serving configuration."""
    authors: str
    lead: float | None
    """This says how many times better it is than the next run, if there is one."""
    tied: bool
    language: str | None
    license: str | None
    """This is the licence of the code itself, or None if it is unknown."""
    data_license: str | None
    install: tuple[str, ...]
    url: str | None


def best(view: Snapshot, terms: Iterable[str], limit: int | None = None) -> list[BestRow]:
    """Exact fits come first. Within each sort, the order says nothing about speed."""
    question = Question(view, word_by_word(parse_query(terms)))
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


def count_exact_fits(view: Snapshot, terms: Sequence[Term]) -> int:
    question = Question(view, terms)
    leaders = ((fit, front[0][1]) for fit in question.fits() for front in question.fronts(fit))
    return sum(not any(question.differences(fit, run)) for fit, run in leaders)


class _Answer(NamedTuple):
    fit: GroupFit
    facts: GroupFacts
    distinction: str
    front: Front
    differences: tuple[str, ...]


def _row(view: Snapshot, question: Question, answer: _Answer) -> BestRow:
    fit, facts, distinction, front, differences = answer
    (rank, run), runner_up = front[0], front[1] if front[1:] else None
    manifest = question.reader.manifest(run.digest)
    assert manifest is not None
    row, origin = question.maker.row(run, rank), code_origin(view, manifest, question.reader)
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
        dtypes=tuple(question.dtypes(question.maker.group(run.group_id), [run])),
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


def _order(answer: _Answer, is_for_other_dtype: bool) -> tuple[Any, ...]:
    """The plainest operation comes first, so `rmsnorm` precedes `fused_add_rmsnorm`."""
    fit, facts = answer.fit, answer.facts
    words = [word for word in words_in(facts.title) if not word.isdigit()]
    sizes = [(isinstance(value, str), value) for value in map(comparable, facts.axes.values())]
    is_neighbouring_suite = bool(fit.sizes.misses) and facts.cases > 1
    closeness = bool(answer.differences), len(fit.unmet), fit.gaps, is_neighbouring_suite
    plainness = is_for_other_dtype, len(words), words
    setting = facts.cases == 1, facts.gpu or "", facts.gpu_count or 1, sizes
    return *closeness, *plainness, *setting, facts.title, answer.distinction, facts.group
