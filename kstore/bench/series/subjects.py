"""Says what each series measures, and which of the project's settings apply to it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from kstore.bench.series.notes import ComparisonNote, NoteCode
from kstore.bench.series.table import SeriesRow
from kstore.bench.settings import (
    BenchmarkSettings,
    ByName,
    Setting,
    Settings,
    matches,
    names_of,
    parse_direction,
    parse_threshold,
)
from kstore.core.model.revisions import without_count
from kstore.core.model.units import RATE_ENDINGS, RATE_UNITS, TIME_UNITS


@attrs.frozen(kw_only=True)
class Subject:
    """A subject is what a series measures. A benchmark that only ever failed has no metric."""

    benchmark: str
    """The benchmark's name, after any rename in the settings."""
    label: str
    """The benchmark's name, with whatever tells it from its namesakes in the same report."""
    parameters: Mapping[str, str | float | bool] = attrs.field(hash=False)
    suite: str | None
    variant: str | None
    testbed: str
    metric: str | None
    statistic: str | None
    unit: str | None
    better: str
    """The direction: `lower`, `higher` or `unknown`."""

    @property
    def is_timing(self) -> bool:
        """Tells whether a faster host would change it."""
        return is_timing_unit(self.unit or "")


def is_timing_unit(unit: str) -> bool:
    return unit in TIME_UNITS or unit in RATE_UNITS or unit.endswith(RATE_ENDINGS)


def cohort_of(row: SeriesRow, subject: Subject, settings: BenchmarkSettings) -> Hashable | None:
    """A cohort is the timings of one job. A benchmark's second metric is no witness to its host."""
    if settings.better == "unknown" or not subject.is_timing or settings.exact:
        return None
    return row.setup.scope, row.setup.stated.tool, subject.suite, subject.variant, subject.metric


def subjects(rows: Sequence[SeriesRow]) -> list[Subject]:
    """Gives each series its subject, with labels that tell these series apart."""
    distinct = {(row.setup.title, row.benchmark): _traits(row) for row in rows}
    named = [(title, traits) for (title, _), traits in distinct.items()]
    labels = dict(zip(distinct, distinct_labels(named), strict=True))
    return [_subject(row, labels[row.setup.title, row.benchmark]) for row in rows]


def distinct_labels(benchmarks: Sequence[tuple[str, Mapping[str, object]]]) -> list[str]:
    """Adds to each title the traits in which the benchmarks of that title are not all alike."""
    namesakes: dict[str, list[Mapping[str, object]]] = {}
    for title, traits in benchmarks:
        namesakes.setdefault(title, []).append(traits)
    telling = {
        title: [
            key
            for key in dict.fromkeys(key for traits in own for key in traits)
            if len({traits.get(key) for traits in own}) > 1
        ]
        for title, own in namesakes.items()
    }
    labels = []
    for title, traits in benchmarks:
        words = [f"{key}={traits[key]}" for key in telling[title] if traits.get(key) is not None]
        labels.append(f"{title} [{', '.join(words)}]" if words else title)
    return labels


def pattern_names(subject: Subject) -> tuple[str, ...]:
    """Lists what a name pattern may match. Go's `-8` can be left out, as it varies by host."""
    names = {subject.benchmark, without_count(subject.benchmark, subject.parameters), subject.label}
    return tuple(n for name in names for n in names_of(name, subject.metric, subject.unit))


class SubjectSettings:
    """Finds the settings of each subject. Flags win over the project's file."""

    def __init__(
        self, settings: Settings, threshold: Setting = None, better: Setting = None
    ) -> None:
        self._settings = settings
        self._thresholds = ByName(threshold, parse_threshold)
        self._directions = ByName(better, parse_direction)

    def of(self, subject: Subject) -> BenchmarkSettings:
        """Gives the subject's settings. Its `better` is always set, if only to `unknown`."""
        names = pattern_names(subject)
        stated: dict[str, Any] = {"threshold": self._settings.threshold}
        for pattern, own in self._settings.benchmarks.items():
            if any(matches(pattern, name) for name in names):
                stated |= {key: value for key, value in own._asdict().items() if value is not None}
        filed, threshold = BenchmarkSettings(**stated), self._thresholds.get(*names)
        known = None if subject.better == "unknown" else subject.better
        better = self._directions.specific(*names) or filed.better or known
        return filed._replace(
            threshold=filed.threshold if threshold is None else threshold,
            better=better or self._directions.default or "unknown",
        )

    def notes(self, used_on: Iterable[Subject]) -> list[ComparisonNote]:
        """Names the flags' patterns that match nothing, which are likely to be mistyped."""
        names = {name for subject in used_on for name in pattern_names(subject)}
        unused = [*self._thresholds.unused(names), *self._directions.unused(names)]
        filed = ByName(dict.fromkeys(self._settings.benchmarks, ""), str).unused(names)
        return [
            *(ComparisonNote(NoteCode.UNUSED_PATTERN, pattern=pattern) for pattern in unused),
            *(
                ComparisonNote(NoteCode.UNUSED_SETTING, pattern=p, file=self._settings.file)
                for p in filed
            ),
        ]


def _subject(row: SeriesRow, label: str) -> Subject:
    setup = row.setup
    metric, statistic, unit = row.measure or (None, None, None)
    is_named = setup.title == setup.stated.name
    return Subject(
        benchmark=setup.title if is_named else setup.group.benchmark or setup.title,
        label=label,
        parameters=setup.stated.parameters,
        suite=setup.stated.suite,
        variant=row.benchmark[1],
        testbed=setup.testbed,
        metric=metric,
        statistic=statistic,
        unit=unit,
        better=setup.group.better(unit) or "unknown",
    )


def _traits(row: SeriesRow) -> dict[str, object]:
    stated = row.setup.stated
    general = {"suite": stated.suite, "variant": row.benchmark[1], "testbed": row.setup.testbed}
    return {**general, "tool": stated.tool, **stated.parameters}
