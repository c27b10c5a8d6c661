"""Reads and writes instants, which are UTC times as manifests spell them."""

from datetime import UTC, datetime, timedelta

from kstore.core.model.errors import InputError, abridge

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def microseconds(instant: str) -> int:
    """Microseconds since 1970. Raises ValueError for a day or an hour that does not exist."""
    return (datetime.fromisoformat(instant) - _EPOCH) // _MICROSECOND


def spell_instant(moment: datetime) -> str:
    """Spells a time as `2026-03-05T08:38:15.000Z`. One without a zone is taken as UTC."""
    utc = moment.astimezone(UTC) if moment.tzinfo else moment
    precision = "microseconds" if utc.microsecond % 1000 else "milliseconds"
    return utc.replace(tzinfo=None).isoformat(timespec=precision) + "Z"


def now() -> str:
    moment = datetime.now(UTC)
    return spell_instant(moment.replace(microsecond=moment.microsecond // 1000 * 1000))


def parse_moment(text: str) -> datetime:
    """An ISO 8601 date or time as a user types it, in UTC unless it has an offset."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{abridge(text)!r} is not a date; write 2026-07-01 or 2026-07-01T12:00:00Z"
        ) from None
