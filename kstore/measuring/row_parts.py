"""Labels, ratios and the order of rows, as `compare` has them."""

from collections.abc import Mapping, Sequence

from kstore.history.comparison import ComparisonRow
from kstore.rules.name_patterns import names_of
from kstore.rules.verdicts import Verdict


def names(row: ComparisonRow) -> tuple[str, ...]:
    return (row.label, *names_of(row.benchmark, row.metric, row.unit))


def ratio_of(base: float, head: float) -> float | None:
    return 1.0 if base == head else head / base if base else None


def row_order(row: ComparisonRow) -> tuple[int, float, str]:
    size = max(row.ratio, 1 / row.ratio) if row.ratio else 1e300
    return list(Verdict).index(row.verdict), -size, row.label


def distinct_labels(items: Sequence[tuple[str, Mapping[str, object]]]) -> list[str]:
    def label(name: str, own: Mapping[str, object]) -> str:
        others = [traits for title, traits in items if title == name]
        words = [f"{k}={v}" for k, v in own.items() if any(o.get(k) != v for o in others)]
        return f"{name} [{', '.join(words)}]" if words else name

    return [label(*item) for item in items]
