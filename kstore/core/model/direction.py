"""Decides whether lower or higher is better. What is not listed here is not ranked."""

import re
from functools import lru_cache
from typing import Literal

from kstore.core.model.units import RATE_ENDINGS, RATE_UNITS, SIZE_UNITS, TIME_UNITS

Better = Literal["lower", "higher"]

_LOWER_METRICS = ("error_rate",)
_HIGHER_METRICS = ("throughput", "goodput", "bandwidth", "speedup", "speed_up")


@lru_cache(maxsize=1024)
def direction(metric: str | None, unit: str | None, stated: str | None = None) -> Better | None:
    """Gives a metric's direction, if known. `stated`, a NamedWorkload's `better`, overrides all."""
    if stated is not None:
        return "lower" if stated == "lower" else "higher" if stated == "higher" else None
    if metric is None or unit is None:
        return None
    if unit in TIME_UNITS or unit in SIZE_UNITS or _has_word(metric, _LOWER_METRICS):
        return "lower"
    if unit in RATE_UNITS or unit.endswith(RATE_ENDINGS) or _has_word(metric, _HIGHER_METRICS):
        return "higher"
    return None


def _has_word(metric: str, words: tuple[str, ...]) -> bool:
    return re.search(rf"(^|_)({'|'.join(words)})(_|$)", metric) is not None
