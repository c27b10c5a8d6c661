"""Estimates how precisely a run, or several runs of one revision, pin a value down."""

import math
from collections.abc import Mapping, Sequence

from kstore.model.json_values import JsonObject
from kstore.rules.noise import MAD_TO_DEVIATION, Z_95, deviation, middle
from kstore.rules.verdicts import Estimate

_LEAST_REPEATS = 3
_MEDIAN_INEFFICIENCY = math.sqrt(math.pi / 2)
_DEVIATIONS_BETWEEN = {("p25", "p75"): 1.349, ("p20", "p80"): 1.683, ("p05", "p95"): 3.29}
"""Two percentiles of a bell curve are this many deviations apart."""


def estimate(values: Sequence[float], newest_spec: JsonObject) -> Estimate:
    """Repeated runs show their noise best. With fewer, the newest one's own spread has to do."""
    value = middle(values)
    if len(values) >= _LEAST_REPEATS:
        return Estimate(value, deviation(values) / math.sqrt(len(values)), len(values))
    statistic, count, figures = _figures(newest_spec)
    spread = _deviation(figures)
    if count == 1:
        return Estimate(value)
    if spread is not None:
        inefficiency = _MEDIAN_INEFFICIENCY if statistic == "median" else 1
        return Estimate(value, inefficiency * abs(spread) / math.sqrt(count or 1), count)
    if "ci95_low" in figures and "ci95_high" in figures:
        return Estimate(value, abs(figures["ci95_high"] - figures["ci95_low"]) / (2 * Z_95), count)
    if "range" in figures:
        # Tools mean different things by `±`. Each is at least a 95% margin.
        return Estimate(value, abs(figures["range"]) / Z_95, count)
    return Estimate(value)


def _figures(spec: JsonObject) -> tuple[str, int | None, dict[str, float]]:
    """Finds the primary statistic, its count of samples, and the other statistics by name."""
    measurements, timing = spec.get("measurements", []), spec.get("timing")
    figures = {}
    if timing is None:
        primary = measurements[0]
        statistic, count = primary["statistic"], primary.get("sampleCount")
        measured = (primary["metric"], primary["unit"])
    else:
        statistic, count = timing["primaryStatistic"], timing.get("samples")
        measured, figures = ("latency", "ns"), dict(timing["latencyNs"])
        figures |= zip(("ci95_low", "ci95_high"), figures.pop("confidence95", ()), strict=False)
    for other in measurements:
        if (other["metric"], other["unit"]) == measured:
            figures.setdefault(other["statistic"], other["value"])
    return statistic, count, figures


def _deviation(figures: Mapping[str, float]) -> float | None:
    if "std" in figures:
        return figures["std"]
    if "mad" in figures:
        return figures["mad"] * MAD_TO_DEVIATION
    for (low, high), deviations in _DEVIATIONS_BETWEEN.items():
        if low in figures and high in figures:
            return (figures[high] - figures[low]) / deviations
    return None
