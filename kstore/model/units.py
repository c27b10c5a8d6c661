"""Units of time and size, and quantities as people read them."""

NANOSECONDS_IN = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}

_TIME_STEPS = (("s", 10**9), ("ms", 10**6), ("µs", 10**3), ("ns", 1))
_SIZE_STEPS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1))
_RATE_STEPS = (("TB/s", 10**12), ("GB/s", 10**9), ("MB/s", 10**6), ("kB/s", 10**3), ("B/s", 1))


def format_quantity(value: float, unit: str) -> str:
    """Four significant digits in a fitting unit: 609670 ns is `609.7 µs`."""
    if unit in NANOSECONDS_IN:
        return _scaled(float(value) * NANOSECONDS_IN[unit], _TIME_STEPS)
    if unit == "bytes":
        return _scaled(value, _SIZE_STEPS)
    if unit == "bytes_s":
        return _scaled(value, _RATE_STEPS)
    return f"{format_number(value)} {format_unit(unit)}"


def format_unit(unit: str) -> str:
    """`tokens_s` as `tokens/s`."""
    return unit.removesuffix("_s") + "/s" if unit.endswith("_s") else unit


def format_number(value: float) -> str:
    """Four significant digits, but never fewer than the whole part has."""
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e15 else f"{value:.4g}"


def format_ratio(ratio: float) -> str:
    """`1.25×`. A ratio close to 1 gets a further digit, so that it does not read as equal."""
    if 0.0005 <= abs(ratio - 1) < 0.005:
        return f"{ratio:.3f}×"
    if 0.1 <= ratio < 99.995:
        return f"{ratio:.2f}×"
    return f"{ratio:,.0f}×" if 99.995 <= ratio < 1e15 else f"{ratio:.2g}×"


def format_change(before: float, after: float) -> str:
    """`+12.5%`, or from ten times as much `12.00×`. It is empty for a change from zero."""
    if not before:
        return ""
    change = (after - before) / abs(before)
    if change >= 9 and before > 0:
        return format_ratio(after / before)
    return format(change, "+.2%" if 0 < abs(change) < 0.001 else "+.1%")


def format_share(fraction: float) -> str:
    """`4.2%`, or `31%`."""
    return format(fraction, ".1%" if abs(fraction) < 0.0995 else ".0%")


def _scaled(value: float, steps: tuple[tuple[str, int], ...]) -> str:
    # The margin keeps 999.97 µs from printing as 1,000 µs.
    unit, size = next((step for step in steps if abs(value) >= step[1] * 0.99995), steps[-1])
    return f"{format_number(value / size)} {unit}"
