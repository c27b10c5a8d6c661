"""Gives each kind of quantity one unit, so that equal things share a series."""

import math
import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from kstore.core.model.units import BINARY_SIZES, DECIMAL_SIZES, TIMES


class Conversion(NamedTuple):
    """How a unit, as a tool spells it, is stored."""

    token: str
    """The unit of the stored value."""
    factor: Decimal = Decimal(1)
    """What the tool's value is multiplied by."""
    metric: str = "value"
    better: str | None = None


_NANOSECONDS = {
    spelling: Decimal(str(unit.size)) for unit in TIMES for spelling in (*unit.tokens, *unit.words)
}
_DECIMAL, _BINARY = (
    {unit.symbol[:-1][:1].lower(): int(unit.size) for unit in sizes}
    for sizes in (DECIMAL_SIZES, BINARY_SIZES)
)
_SIZE = re.compile(r"(?:([kKMGTP])(i)?)?B|(?i:(?:([kmgtp])(?:(i)(?:bi)?|ilo|ega|iga|era)?)?bytes?)")
_BITS = re.compile(r"([kKMGTP]?)bits?|([kKMGTP]?)b")
_OPERATIONS = {"op", "ops", "iter", "iters", "iteration", "iterations", "it", "call", "calls"}
_COUNTED = re.compile(r"([kKMGTP]?)((?i:ops?|flops?|items?|elem|req|tokens?))")
_PLURALS = {"op": "ops", "flop": "flops", "item": "items", "elem": "items", "token": "tokens"}
_WORK = re.compile(
    r"[kmgt]?_?(?:op|operation|flop|item|elem|element|req|request|tok|token|query|queries|row|"
    r"record|line|char|character|word|msg|message|packet|frame|image|img|pixel|sample|step|"
    r"tx|txn|transaction|read|write|lookup|insert|hash|hashes|doc|document|file|job|task|run)s?"
)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")


@lru_cache(maxsize=1024)
def unit_of(spelling: str) -> Conversion:
    """Finds the stored unit for a tool's spelling, and the metric and direction it implies."""
    spelling = unicodedata.normalize("NFKC", spelling).strip().removesuffix(".")
    if re.fullmatch(r"[kKMGTP]?(?i:flops)", spelling):
        spelling += "/s"
    if re.fullmatch(r"[kKMGTP]?bps", spelling):
        spelling = spelling.removesuffix("ps") + "it/s"
    amount, slash, per = (part.strip() for part in spelling.replace(" per ", "/").partition("/"))
    if slash and (interval := _nanoseconds(per)):
        return _rate(amount, Decimal("1e9") / interval)
    if not slash or per.lower() in _OPERATIONS:
        if amount != "m" and (factor := _nanoseconds(amount)):
            return Conversion("ns", factor, "latency", "lower")
        if factor := _bytes(amount):
            return Conversion("bytes", factor, "memory", "lower")
        if amount.lower() in ("allocs", "allocations"):
            return Conversion("allocs", metric="allocations", better="lower")
    if spelling.lower() == "hz":
        return _rate("ops", Decimal(1))
    # Go's custom metrics name a cost as `p99-ns` or `ns/elem`.
    is_cost = amount.rpartition("-")[2] in ("ns", "us", "ms", "sec", "B", "bytes")
    return Conversion(
        token_of(spelling) if spelling else "count", better="lower" if is_cost else None
    )


def _rate(amount: str, per_second: Decimal) -> Conversion:
    if factor := _bytes(amount):
        return Conversion("bytes_s", factor * per_second, "bandwidth", "higher")
    if bits := _BITS.fullmatch(amount):
        per_second *= _DECIMAL[(bits[1] or bits[2] or "").lower()]
        return Conversion("bits_s", per_second, "bandwidth", "higher")
    if counted := _COUNTED.fullmatch(amount):
        per_second *= _DECIMAL[counted[1].lower()]
        amount = _PLURALS.get(counted[2].lower(), counted[2].lower())
    elif amount.lower() in _OPERATIONS or amount in ("", "1"):
        amount = "ops"
    # More work a second is better. A rate of anything else could as well count errors.
    token = token_of(amount)
    better = "higher" if _WORK.fullmatch(token) else None
    return Conversion(f"{token}_s", per_second, "throughput", better)


def _nanoseconds(spelling: str) -> Decimal | None:
    spelling = spelling.replace("\N{GREEK SMALL LETTER MU}", "u")
    return _NANOSECONDS.get(spelling.lower() if len(spelling) > 1 else spelling)


def _bytes(spelling: str) -> Decimal | None:
    size = _SIZE.fullmatch(spelling) if spelling.isascii() else None
    if size is None:
        return None
    prefixes = _BINARY if size[2] or size[4] else _DECIMAL
    return Decimal(prefixes[(size[1] or size[3] or "").lower()])


@lru_cache(maxsize=1024)
def token_of(text: str) -> str:
    """Spells text as a token. Symbols are spelled out, so that different units stay different."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", text.strip())
    words = words.replace("%", "_percent_").replace("/", "_per_")
    words = re.sub(r"[^\w\s.·()\[\],:-]|[^\x00-\x7f·]", lambda m: f"_u{ord(m[0]):04x}_", words)
    token = re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_")
    return token if token[:1].isalpha() else f"x_{token}".rstrip("_")


def scaled(value: float, factor: Decimal) -> float:
    """Multiplies in decimal arithmetic, so that 1.1 µs is 1100 ns and not 1100.0000000000002."""
    return float(value) if factor == 1 else float(Decimal(repr(float(value))) * factor)


def parse_number(text: str) -> float | None:
    """Parses a finite number, with or without commas between its thousands."""
    plain = text.replace(",", "") if _GROUPED.fullmatch(text) else text
    return float(plain) if _NUMBER.fullmatch(plain) and math.isfinite(float(plain)) else None
