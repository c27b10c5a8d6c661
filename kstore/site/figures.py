"""How the pages spell ratios and changes."""

from kstore.model.units import NANOSECONDS_IN, format_number


def percent_change(before: float, after: float) -> str:
    """`−12.5%`. Empty where the change is from zero."""
    if not before:
        return ""
    change = (after - before) / abs(before)
    if change >= 9:
        return times(after, before)
    return format(change, "+.1%" if not 0 < abs(change) < 0.001 else "+.2%").replace("-", "−")


def times(value: float, reference: float) -> str:
    """`1.25×`. Empty where the reference is zero."""
    if not reference:
        return ""
    ratio = value / reference
    return f"{ratio:.2f}×" if 0.1 <= ratio < 100 else f"{format_number(ratio)}×"


def share(fraction: float) -> str:
    """`4.2%`, or `31%`."""
    return format(fraction, ".1%" if fraction < 0.1 else ".0%")


def sort_key(value: float | None, unit: str | None = None) -> str:
    """A number for the script to sort by. Times are in one unit."""
    return "" if value is None else f"{float(value) * NANOSECONDS_IN.get(unit or '', 1):.9g}"
