"""Reads the figures that several tools print alike."""

from kstore.importers.quantities import parse_number, scaled, unit_of

NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?"
"""This matches a number without a sign or separators, which `float` always reads as finite."""
TIME = rf"{NUMBER} (?:[pnuµμm]?s|m|h)"
"""This matches a time with its unit, in which `m` is minutes."""


def nanoseconds(time: str) -> float:
    """Converts text that matches `TIME`."""
    number, unit = time.split()
    return scaled(float(number), unit_of("min" if unit == "m" else unit).factor)


def interval(value: float, percent: str) -> dict[str, float | None]:
    """Gives the 95% confidence interval that a relative margin of error stands for."""
    margin = parse_number(percent)
    if margin is None:
        return {}
    return {"ci95_low": value * (1 - margin / 100), "ci95_high": value * (1 + margin / 100)}
