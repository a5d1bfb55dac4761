"""Days in the lake's time zone, and times as microseconds since 1970."""

import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1000


def to_datetime(ts: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ts)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def day_of(ts: int, zone: str) -> str:
    return to_datetime(ts).astimezone(ZoneInfo(zone)).date().isoformat()


def end_of(dt: str, zone: str) -> int:
    """Find the first moment of the next day."""
    day = date.fromisoformat(dt) + timedelta(days=1)
    return to_micros(datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(zone)))
