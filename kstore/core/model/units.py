"""Holds the table of units, and spells quantities and ratios as people read them."""

from typing import NamedTuple


class Unit(NamedTuple):
    """A unit of time or of size, with its spellings."""

    symbol: str
    size: float
    """The unit in nanoseconds, or in bytes."""
    tokens: tuple[str, ...] = ()
    """The spellings in manifests, which the specification of groups lists."""
    words: tuple[str, ...] = ()
    """The further spellings that tools use."""


TIMES = (
    Unit("h", 3600 * 10**9, ("h", "hours"), ("hr", "hour")),
    Unit("min", 60 * 10**9, ("min", "minutes"), ("m", "mins", "minute")),
    Unit("s", 10**9, ("s", "sec", "seconds"), ("secs", "second")),
    Unit("ms", 10**6, ("ms", "milliseconds"), ("msec", "msecs", "millisecond")),
    Unit("µs", 10**3, ("us", "microseconds"), ("usec", "usecs", "microsecond")),
    Unit("ns", 1, ("ns", "nanoseconds"), ("nsec", "nsecs", "nanosecond")),
    Unit("ps", 0.001, ("ps",), ("picosecond", "picoseconds")),
)
BINARY_SIZES = (
    Unit("PiB", 2**50),
    Unit("TiB", 2**40, ("tib",)),
    Unit("GiB", 2**30, ("gib",)),
    Unit("MiB", 2**20, ("mib",)),
    Unit("KiB", 2**10, ("kib",)),
    Unit("B", 1, ("b", "byte", "bytes")),
)
DECIMAL_SIZES = (
    Unit("PB", 10**15),
    Unit("TB", 10**12, ("tb",)),
    Unit("GB", 10**9, ("gb",)),
    Unit("MB", 10**6, ("mb",)),
    Unit("kB", 10**3, ("kb",)),
    Unit("B", 1),
)

TIME_UNITS = tuple(token for unit in TIMES for token in unit.tokens)
SIZE_UNITS = tuple(token for unit in (*BINARY_SIZES, *DECIMAL_SIZES) for token in unit.tokens)
RATE_UNITS = (
    *("flops", "kflops", "mflops", "gflops", "tflops", "pflops", "gops", "tops"),
    *("tps", "qps", "rps", "fps", "iops", "bps", "kbps", "mbps", "gbps", "tbps"),
)
RATE_ENDINGS = ("_s", "_sec", "_second")

_PRINTED_TIMES = tuple(unit for unit in TIMES if 1 <= unit.size <= 10**9)
_PRINTED_SIZES = tuple(unit for unit in BINARY_SIZES if unit.size <= 2**30)
_PRINTED_RATES = tuple(unit for unit in DECIMAL_SIZES if unit.size <= 10**12)

NANOSECONDS_IN = {
    spelling: int(unit.size)
    for unit in reversed(_PRINTED_TIMES)
    for spelling in (unit.tokens[0], unit.symbol)
}
"""A manifest or a query may give a duration in these units."""


def format_quantity(value: float, unit: str) -> str:
    """Spells four significant digits in a fitting unit: 609670 ns is `609.7 µs`."""
    if unit in NANOSECONDS_IN:
        return _scaled(float(value) * NANOSECONDS_IN[unit], _PRINTED_TIMES)
    if unit == "bytes":
        return _scaled(value, _PRINTED_SIZES)
    if unit == "bytes_s":
        return _scaled(value, _PRINTED_RATES) + "/s"
    return f"{format_number(value)} {format_unit(unit)}"


def _scaled(value: float, steps: tuple[Unit, ...]) -> str:
    # The margin keeps 999.97 µs from printing as 1,000 µs.
    unit = next((step for step in steps if abs(value) >= step.size * 0.99995), steps[-1])
    return f"{format_number(value / unit.size)} {unit.symbol}"


def format_unit(unit: str) -> str:
    """Spells `tokens_s` as `tokens/s`."""
    return unit.removesuffix("_s") + "/s" if unit.endswith("_s") else unit


def format_number(value: float) -> str:
    """Spells four significant digits, but never fewer than the whole part has."""
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e15 else f"{value:.4g}"


def format_ratio(ratio: float) -> str:
    """Spells a ratio as `1.25×`.

    A ratio close to 1 gets a further digit, so that it does not read as equal.
    """
    if 0.0005 <= abs(ratio - 1) < 0.005:
        return f"{ratio:.3f}×"
    if 0.1 <= ratio < 99.995:
        return f"{ratio:.2f}×"
    return f"{ratio:,.0f}×" if 99.995 <= ratio < 1e15 else f"{ratio:.2g}×"


def format_change(before: float, after: float) -> str:
    """Spells a change as `+12.5%`, or from tenfold as `12.00×`. One from zero is empty."""
    if not before:
        return ""
    change = (after - before) / abs(before)
    if change >= 9 and before > 0:
        return format_ratio(after / before)
    return format(change, "+.2%" if 0 < abs(change) < 0.001 else "+.1%")


def format_share(fraction: float) -> str:
    """Spells a fraction as `4.2%`, or `31%`."""
    return format(fraction, ".1%" if abs(fraction) < 0.0995 else ".0%")
