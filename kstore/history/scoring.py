"""Scores against a baseline that is named as any revision is: by commit, branch or version."""

from collections.abc import Collection, Iterable

from kstore.history.naming import RevisionFinder
from kstore.history.table import SeriesTable
from kstore.model.errors import AmbiguousError, abridge
from kstore.queries.standings import Standing, standings


def score(table: SeriesTable, terms: Iterable[str], baseline: str | None) -> list[Standing]:
    def digests_of(name: str) -> Collection[str]:
        revision = RevisionFinder(table).head(name)
        groups = [table.groups_of(revision.only(variant)) for variant in revision.variant_names]
        # Variants that ran the same benchmark are rivals, and the best of them is no baseline.
        if sum(map(len, groups)) > len(table.groups_of(revision)):
            variants = sorted(filter(None, revision.variant_names))
            candidates = [f"{revision.short_id}:{variant}" for variant in variants]
            raise AmbiguousError(f"the baseline {abridge(name)!r} could be:", candidates)
        return revision.variants

    return standings(table.view, terms, baseline, digests_of)
