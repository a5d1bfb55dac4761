"""Reading and formatting dates and times, in each of their encodings."""

from cdc_assets.jit import Bytes, inline, load8, quotient, routine
from cdc_assets.mysql.decode.kernels.cells import big, little, signed
from cdc_assets.mysql.decode.kernels.numbers import MINUS, POINT, POWERS, put, put_digits

# Encodings. OLD is MySQL's before 5.6.4, HIRES is MariaDB's before 10.1, SENT the protocol's.
DATE, DATETIME, OLD_DATETIME, HIRES_DATETIME, TIMESTAMP, OLD_TIMESTAMP, HIRES_TIMESTAMP = range(7)
TIME, OLD_TIME, HIRES_TIME, SENT = range(7, 11)

SECOND = 1_000_000
DAY = 86_400 * SECOND
TIME_LIMIT = 839 * 3600 * SECOND
NO_SUCH_DAY = -(1 << 40)
_EPOCH = 1970 << 9 | 1 << 5 | 1
_COLON, _SPACE = b": "


@inline
def _clock(hours: int, minutes: int, seconds: int) -> int:
    return ((hours * 60 + minutes) * 60 + seconds) * SECOND


@inline
def unpack_clock(bits: int) -> int:
    return _clock(bits >> 12, bits >> 6 & 63, bits & 63)


@inline
def unpack_date(bits: int) -> int:
    year = quotient(bits >> 5, 13)
    return year << 9 | ((bits >> 5) - year * 13) << 5 | bits & 31


@inline
def _decimal_clock(digits: int) -> int:
    return _clock(digits // 10_000, digits // 100 % 100, digits % 100)


@inline
def read_moment(encoding: int, buffer: Bytes, at: int, size: int, scale: int) -> tuple[int, int]:
    """Read a date as `year << 9 | month << 5 | day`, and the microseconds since its start."""
    if encoding == SENT:
        date = clock = 0
        if size >= 4:
            date = little(buffer, at, 2) << 9 | load8(buffer, at + 2) << 5 | load8(buffer, at + 3)
        if size >= 7:
            clock = _clock(load8(buffer, at + 4), load8(buffer, at + 5), load8(buffer, at + 6))
        return date, clock + (little(buffer, at + 7, 4) if size >= 11 else 0)
    if encoding == DATE:
        return little(buffer, at, 3), 0
    if encoding == DATETIME:
        bits = big(buffer, at, 5) ^ 1 << 39
        fraction = big(buffer, at + 5, size - 5) * POWERS[16 - 2 * size]
        return unpack_date(bits >> 17), unpack_clock(bits & 0x1FFFF) + fraction
    if encoding == TIMESTAMP:
        clock = big(buffer, at, 4) * SECOND + big(buffer, at + 4, size - 4) * POWERS[14 - 2 * size]
        return _EPOCH if clock else 0, clock
    return _read_old_moment(encoding, buffer, at, size, scale)


@routine
def _read_old_moment(
    encoding: int, buffer: Bytes, at: int, size: int, scale: int
) -> tuple[int, int]:
    if encoding == OLD_DATETIME:
        day, clock = divmod(little(buffer, at, 8), 1_000_000)
        return day // 10_000 << 9 | day // 100 % 100 << 5 | day % 100, _decimal_clock(clock)
    if encoding == HIRES_DATETIME:
        day, clock = divmod(big(buffer, at, size) * POWERS[6 - scale], DAY)
        return unpack_date(day), clock
    clock = little(buffer, at, 4) * SECOND
    if encoding == HIRES_TIMESTAMP:
        clock = big(buffer, at, 4) * SECOND + big(buffer, at + 4, size - 4) * POWERS[6 - scale]
    return _EPOCH if clock else 0, clock


@inline
def read_time(encoding: int, buffer: Bytes, at: int, size: int, scale: int) -> int:
    """Read a TIME, in microseconds."""
    if encoding == HIRES_TIME:
        return int(big(buffer, at, size) * POWERS[6 - scale] - TIME_LIMIT)
    if encoding == SENT:
        if size < 8:
            return 0
        hours = little(buffer, at + 1, 4) * 24 + load8(buffer, at + 5)
        clock = _clock(hours, load8(buffer, at + 6), load8(buffer, at + 7))
        clock += little(buffer, at + 8, 4) if size >= 12 else 0
        return -clock if load8(buffer, at) else clock
    if encoding == OLD_TIME:
        value = signed(little(buffer, at, 3), 3)
        clock = _decimal_clock(abs(value))
    else:
        bits = 8 * (size - 3)
        value = big(buffer, at, size) - (0x800000 << bits)
        fraction = (abs(value) & ((1 << bits) - 1)) * POWERS[12 - 2 * size]
        clock = unpack_clock(abs(value) >> bits) + fraction
    return -clock if value < 0 else clock


@inline
def days_since_epoch(date: int) -> int:
    """Count the days since 1970 in the proleptic Gregorian calendar, or return NO_SUCH_DAY."""
    year, month, day = date >> 9, date >> 5 & 15, date & 31
    if day == 0 or month == 0 or month > 12:
        return NO_SUCH_DAY
    if day > 28:
        leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        if day > (28 + leap if month == 2 else 30 + ((month + (month >> 3)) & 1)):
            return NO_SUCH_DAY
    # Years that begin in March have their leap day last. Adding 400 keeps year 0 positive.
    year += 400 - (month <= 2)
    in_year = quotient(153 * (month + 9 if month <= 2 else month - 3) + 2, 5) + day - 1
    return year * 365 + (year >> 2) - quotient(year, 100) + quotient(year, 400) + in_year - 865_565


@routine
def put_time(out: Bytes, to: int, clock: int, scale: int) -> int:
    """Write a TIME as text, in up to 17 bytes."""
    if clock < 0:
        to, clock = put(out, to, MINUS), -clock
    seconds = quotient(clock, SECOND)
    minutes = quotient(seconds, 60)
    hours = quotient(minutes, 60)
    to = put(out, put_digits(out, to, hours, 3 if hours > 99 else 2), _COLON)
    to = put(out, put_digits(out, to, minutes - hours * 60, 2), _COLON)
    to = put_digits(out, to, seconds - minutes * 60, 2)
    if scale:
        fraction = quotient(clock - seconds * SECOND, POWERS[6 - scale])
        to = put_digits(out, put(out, to, POINT), fraction, scale)
    return to


@routine
def put_moment(out: Bytes, to: int, date: int, clock: int, scale: int) -> int:
    """Write a date and time in up to 28 bytes: the date alone if `scale` is negative."""
    to = put(out, put_digits(out, to, date >> 9, 4), MINUS)
    to = put(out, put_digits(out, to, date >> 5 & 15, 2), MINUS)
    to = put_digits(out, to, date & 31, 2)
    return to if scale < 0 else put_time(out, put(out, to, _SPACE), clock, scale)
