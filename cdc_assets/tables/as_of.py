"""A table's rows at a time. Where the lake cannot know them, that is an error."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from cdc_assets.engines import Engine, engine_for
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_datetime, to_micros
from cdc_assets.model.schema import ROW_FIELDS, Field, TableSchema
from cdc_assets.model.stream import DataFile, Gap, Reset
from cdc_assets.storage.log import Commit
from cdc_assets.tables import ranges
from cdc_assets.tables.daily import DAILY
from cdc_assets.tables.long_columns import long_columns
from cdc_assets.tables.replay import Plan, plan, rows_of

# Ranges are about 16 MB.
_RANGES_IN_A_FILE = 4


class RowsUnknown(CdcError):
    """The lake does not know a table's rows at that time, and never will."""


def parse_time(given: datetime | str, zone: str) -> int:
    """Parse a time. One without an offset is in the lake's time zone."""
    try:
        moment = given if isinstance(given, datetime) else datetime.fromisoformat(_iso(given))
    except ValueError:
        raise ConfigError(
            f"{given!r} is not a time. Write it as 2027-01-31 14:00:00, which is in the lake's "
            f"time zone ({zone}), or with an offset, as 2027-01-31T14:00:00+08:00."
        ) from None
    if moment.tzinfo is None:
        first, second = (moment.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
        if first.utcoffset() != second.utcoffset():
            raise ConfigError(
                f"The clocks change at {moment} in {zone}, so it is no one time. "
                f"Add the offset, as in {first.isoformat()}."
            )
        moment = first
    return to_micros(moment)


def _iso(text: str) -> str:
    return str(text).strip().upper().replace("/", "-").replace(" UTC", "Z")


def plan_at(stream: Stream, ts: int) -> Plan:
    """Plan the way to the rows after every change up to and including this time."""
    table, checkpoint = stream.table, stream.source.checkpoint

    def clock(ts: int) -> str:
        zone = ZoneInfo(stream.lake.config.lake.timezone)
        return to_datetime(ts).astimezone(zone).isoformat(" ")

    unknown = f"The rows of {table.name} at {clock(ts)} are not known"
    if ts > checkpoint.watermark:
        raise CdcError(
            f"{unknown} yet: its source has been read up to {clock(checkpoint.watermark)}. "
            "Choose an earlier time, or run: cdc-assets sync"
        )
    entries, seq = stream.entries(), stream.seq_at(ts)
    later = next((each for each in entries if isinstance(each, Reset) and each.seq > seq), None)
    again = f"Choose a time from {clock(later.ts)} on." if later else "Run: cdc-assets sync"
    found = plan_to(stream, seq)
    if found is None:
        cause = (
            later.reason if later and stream.archive.horizon else "its first snapshot came later"
        )
        raise RowsUnknown(f"{unknown}: {cause}. {again}")
    if gap := found.gap:
        raise RowsUnknown(f"{unknown}: a gap began at {clock(gap.ts)} ({gap.reason}). {again}")
    if table.retired and seq == table.seq and not _ends_empty(stream) and ts > entries[-1].ts:
        raise RowsUnknown(f"{unknown}: it is no longer followed ({table.retired}).")
    for each in table.skipped:
        if each.since < ts and (each.until is None or ts < each.until):
            raise RowsUnknown(f"{unknown}: its changes were skipped then ({each.reason}). {again}")
    if repair := next((each for each in table.repairs if each.ts <= ts), None):
        raise CdcError(f"{unknown} yet: {repair.reason}. Run: cdc-assets sync")
    if inside := [
        (each.since, each.ts) for each in stream.repaired() if each.since <= ts < each.ts
    ]:
        raise RowsUnknown(
            f"{unknown}: rows changed at {clock(min(inside)[0])} in a way that the log leaves "
            "out, such as by a cascade, and were only read again later. Choose an earlier time, "
            f"or one from {clock(max(end for _, end in inside))} on."
        )
    return found


def existed_at(stream: Stream, ts: int) -> bool:
    """Tell whether the table may have existed, under this name, at a time."""
    entries = stream.entries()
    first = next((each for each in entries if isinstance(each, Gap | Reset)), None)
    created = isinstance(first, Reset) and first.snapshot is None
    renamed = isinstance(first, Gap) and first.renamed_from
    if first and ts < first.ts and (created or renamed):
        return False
    return not (stream.table.retired and _ends_empty(stream) and entries[-1].ts <= ts)


def _ends_empty(stream: Stream) -> bool:
    last = stream.table.recent[-1]
    return isinstance(last, Reset) and last.snapshot is None


def plan_to(stream: Stream, seq: int) -> Plan | None:
    """Plan from the nearest rows that are stored: the current ones, or a day's end."""
    stored = [stream.lake.current(stream.table), *DAILY.parts(stream.lake, stream.table).values()]
    starts = [each for each in stored if each and each.seq <= seq]
    return plan(stream, max(starts, key=lambda each: each.seq, default=None), seq)


def write_rows(stream: Stream, found: Plan, commit: Commit, folder: str) -> tuple[DataFile, ...]:
    """Carry a plan out, and write its rows to one folder."""
    size, long = sum(file.size for file in found.files), long_columns(stream, found.files)
    with engine_for(stream.lake, size, long) as engine:
        rows = rows_of(engine, stream, found)
        return write_folder(engine, rows, found.schema, ROW_FIELDS, commit, folder, found.files)


def write_folder(
    engine: Engine,
    select: str,
    schema: TableSchema,
    own: Sequence[Field],
    commit: Commit,
    folder: str,
    inputs: Sequence[DataFile],
) -> tuple[DataFile, ...]:
    """Write rows in key order, as files of bounded size. `inputs` tell how large a row is."""
    rows_each = ranges.rows_each(inputs) * _RANGES_IN_A_FILE
    writer = ranges.RangeWriter(engine, commit, schema, own, lambda: folder, rows_each)
    return tuple(file for each in writer.split(select) for file in each.files)
