"""Reads and writes instants, which are UTC times as manifests spell them, and lengths of time."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from kstore.core.model.errors import InputError, abridge

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

_DAY = 86_400
_SECONDS_IN = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600}
_SECONDS_IN |= {"d": _DAY, "w": 7 * _DAY, "y": 365 * _DAY}
_DURATION_PART = rf"([0-9]{{1,20}}(?:\.[0-9]{{1,20}})?) ?({'|'.join(_SECONDS_IN)}) ?"


def now() -> str:
    """Returns the present instant, to the millisecond."""
    moment = datetime.now(UTC)
    return spell_instant(moment.replace(microsecond=moment.microsecond // 1000 * 1000))


def spell_instant(moment: datetime) -> str:
    """Spells a time as `2026-03-05T08:38:15.000Z`. One without a zone is taken as UTC."""
    utc = moment.astimezone(UTC) if moment.tzinfo else moment
    precision = "microseconds" if utc.microsecond % 1000 else "milliseconds"
    return utc.replace(tzinfo=None).isoformat(timespec=precision) + "Z"


def microseconds(instant: str) -> int:
    """Counts the microseconds since 1970. A day or an hour that does not exist is a ValueError."""
    return (datetime.fromisoformat(instant) - _EPOCH) // _MICROSECOND


def parse_moment(text: str) -> datetime:
    """Reads an ISO 8601 date or time as a user types it, in UTC unless it has an offset."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{abridge(text)!r} is not a date; write 2026-07-01 or 2026-07-01T12:00:00Z"
        ) from None


def parse_duration(given: str | float | timedelta, *, needs_unit: bool = False) -> float:
    """Reads a length of time above zero, such as `90s`, `1h30m` or `30d`, as seconds.

    A bare number is seconds, unless `needs_unit` says that the user could as well mean days.
    """
    text, seconds = str(given).strip(), 0.0
    if isinstance(given, timedelta):
        seconds = given.total_seconds()
    elif re.fullmatch(f"(?:{_DURATION_PART})+", text):
        seconds = sum(float(n) * _SECONDS_IN[unit] for n, unit in re.findall(_DURATION_PART, text))
    elif not needs_unit:
        with suppress(ValueError):
            seconds = float(text)
    if not seconds > 0:
        raise InputError(f"{abridge(text)!r} is not a length of time; write 90s, 1h30m or 30d")
    return seconds
