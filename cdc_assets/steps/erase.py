"""Removing some rows from every file of a table."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cdc_assets.errors import CdcError, ConfigError, Fault, FaultKind, StepFailed
from cdc_assets.lake import Lake
from cdc_assets.lake.rereading import rereading
from cdc_assets.lake.stream import Stream
from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.reports import faults_of
from cdc_assets.model.stream import Gap, Reset, Table
from cdc_assets.privacy import masks
from cdc_assets.sinks import ErasingSink, sink_module
from cdc_assets.sinks.base import Feed, consumer_name
from cdc_assets.sources import source_of
from cdc_assets.sources.base import Source
from cdc_assets.sources.requests import Repair, Restate
from cdc_assets.sources.submit import submit
from cdc_assets.steps import unreadable
from cdc_assets.steps.capture import capture
from cdc_assets.steps.consumers import Consumers
from cdc_assets.steps.derive import update
from cdc_assets.steps.leftovers import remove_leftovers
from cdc_assets.steps.redact import file_groups, redact_until_clean
from cdc_assets.steps.row_eraser import RowEraser, RowKey, keys_where, parse_key
from cdc_assets.storage.log import Key
from cdc_assets.storage.old_versions import require_no_old_versions
from cdc_assets.storage.stores import open_store
from cdc_assets.tables.registry import CHANGES, of_rows

logger = logging.getLogger(__name__)
# Set in a table's archive while an erase that found rows has not ended well.
_UNFINISHED = Key("erasing", bool)


@dataclass
class Erased:
    """What `erase` has removed, or in a dry run would remove."""

    # Row images, in changes, snapshots and all that is derived from them.
    rows: int = 0
    files: int = 0
    not_found: list[str] = field(default_factory=list)
    # The sinks that the rows were removed from too.
    sinks: list[str] = field(default_factory=list)
    # A sentence on each place that may still hold them, and that `erase` never changes.
    unreached: list[str] = field(default_factory=list)
    # How many keys had rows, and how many of those keep their current version.
    keys: int = 0
    still_current: int = 0
    # An earlier erase of the table was cut short, and may have removed the rows already.
    resumed: bool = False


@dataclass
class _Search:
    """The rows to erase, from the named tables first and then from their copies."""

    erasers: list[RowEraser] = field(default_factory=list)
    # By table id, the stored keys of the rows whose current version stays.
    current: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)
    erased: Erased = field(default_factory=Erased)


def erase(
    lake: Lake,
    table: str,
    keys: Sequence[str] = (),
    *,
    where: str | None = None,
    past_only: bool = False,
    dry_run: bool = False,
) -> Erased:
    """Remove rows, named by key or by condition, from a table and its copies.

    Raises StepFailed, with the report, if it leaves anything that it should have removed.
    """
    if bool(keys) == (where is not None):
        raise ConfigError("Name the rows to erase either by their keys or with --where.")
    if not dry_run:
        # A change that is captured afterwards, such as the delete, would bring the values back.
        for name in lake.by_source(each for each in _named(lake, table) if not each.retired):
            capture(lake, name)
        lake.refresh()
    search = rereading(lake, partial(_search, lake, table, keys, where, past_only, dry_run))
    erasers, erased = search.erasers, search.erased
    if dry_run:
        return erased
    logs = [CHANGES.log(lake, each.stream.table) for each in erasers]
    erased.resumed = any(log.get(_UNFINISHED) is not None for log in logs)
    if erased.rows:
        logs[0].set_once(_UNFINISHED, True)
    # Before the files, whose rewriting ends by purging the source's log.
    erased.unreached += _blank_unreadable(lake, erasers)
    tables = [each.stream.table for each in erasers]
    for each in tables:
        _restate(lake, each, search.current.get(each.id, []))
    erased.files = sum(redact_until_clean(lake, each.stream.table, each) for each in erasers)
    logger.info("Erased %d rows of %s from %d files", erased.rows, table, erased.files)
    faults = [fault for each in erasers for fault in _restore(lake, each, past_only)]
    faults += _erase_downstream(lake, search)
    if faults := faults + remove_leftovers(lake, tables):
        raise StepFailed(faults, erased)
    for log in [log for log in logs if log.get(_UNFINISHED) is not None]:
        log.refresh()
        log.update(lambda commit: commit.set(_UNFINISHED, None))
    return erased


def _named(lake: Lake, table: str) -> list[Table]:
    return [each for each in lake.tables(only=[table], retired=True) if each.schema]


def _search(
    lake: Lake, table: str, texts: Sequence[str], where: str | None, past_only: bool, dry_run: bool
) -> _Search:
    """Find the rows, and refuse whatever cannot be done right. It changes nothing."""
    search, tables, consumers = _Search(), _named(lake, table), Consumers(lake)
    erasers, erased = search.erasers, search.erased
    for stream in (Stream(lake, each) for each in tables):
        keys = [*keys_where(stream, where)] if where is not None else _parsed(stream, texts)
        erasers.append(RowEraser(stream, keys))
    for original in list(erasers):
        for copy in _copies(lake, original.stream.table):
            if all(copy != each.stream.table for each in erasers):
                try:
                    erasers.append(_eraser_of_copy(Stream(lake, copy), original, texts, where))
                except ConfigError:
                    note = f"{copy.name} has another key, so nothing was erased from it."
                    erased.unreached.append(note)
    seqs = [eraser.search() for eraser in erasers]
    for eraser in erasers:
        for files, own in file_groups(eraser.stream):
            erased.files += len(eraser.edits(files, own))
    for at, text in enumerate(texts):
        holders = [each for each in erasers if each.keys[at] in each.found]
        erased.not_found += [] if holders else [text]
        if (
            len(named := [each.stream.table.id for each in holders if each.stream.table in tables])
            > 1
        ):
            raise ConfigError(
                f"{table} stands for several tables, and {len(named)} of them have that key: "
                f"{', '.join(named[:10])}. Nothing was erased. Name the one that you mean."
            )
    for eraser, seq in zip(erasers, seqs, strict=True):
        if past_only and not eraser.stream.table.retired:
            live = eraser.live() or {}
            eraser.spared, search.current[eraser.stream.table.id] = set(live.values()), list(live)
        else:
            _require_deleted(eraser, captured=not dry_run)
        consumers.require_read(eraser.stream.table, seq)
    erased.rows = sum(len(found) for eraser in erasers for found in eraser.hits.values())
    erased.keys = len({key for eraser in erasers for key in eraser.found})
    erased.still_current = len({key for eraser in erasers for key in eraser.spared})
    erased.unreached += [note for eraser in erasers for note in eraser.unreached()]
    erased.unreached += _relatives(lake, [eraser.stream.table for eraser in erasers])
    return search


def _parsed(stream: Stream, texts: Sequence[str]) -> list[RowKey]:
    return [parse_key(stream, text) for text in texts]


def _eraser_of_copy(
    copy: Stream, original: RowEraser, texts: Sequence[str], where: str | None
) -> RowEraser:
    """Make the eraser of a table's copy. Raises ConfigError if the copy has another key."""
    if where is None:
        return RowEraser(copy, _parsed(copy, texts))
    ours, theirs = ([column.mask for column in e.schema().key] for e in (copy, original.stream))
    if ours != theirs:
        raise ConfigError
    keys = set(original.keys)
    # The copy may lack a column of the condition.
    with suppress(ConfigError):
        keys |= keys_where(copy, where)
    return RowEraser(copy, list(keys))


def _source_of(eraser: RowEraser) -> Source | None:
    """Find the source that a repair would read the table from, if there is one."""
    lake, table = eraser.stream.lake, eraser.stream.table
    name = lake.source_name(table.source)
    if table.retired or name not in lake.config.sources or not eraser.keys:
        return None
    source = source_of(lake.config, name)
    return source if source.server else None


def _in_source(eraser: RowEraser, keys: Sequence[RowKey]) -> bool | None:
    """Ask whether the source has any of these rows. None if it cannot be asked."""
    source, stream = _source_of(eraser), eraser.stream
    if not source or not keys or (values := eraser.source_keys(keys)) is None:
        return None
    return source.has_rows(stream.table.name, stream.schema().definition, values)


def _require_deleted(eraser: RowEraser, *, captured: bool) -> None:
    if not _source_of(eraser):
        return
    name, there, live = eraser.stream.table.name, _in_source(eraser, eraser.keys), eraser.live()
    if there or (there is None and live):
        raise CdcError(
            f"Nothing was erased, since MySQL still has such a row in {name}, and a repair would "
            "bring it back.",
            "Delete it there first. To erase only its past versions, add --past-only.",
        )
    if (captured and live) or (there is None and live is None):
        raise CdcError(
            f"Nothing was erased, since the lake does not show those rows of {name} as deleted.",
            "Run cdc-assets sync first, and if they stay: cdc-assets verify --repair",
        )


def _restate(lake: Lake, table: Table, keys: list[tuple[str, ...]]) -> None:
    """Append the rows that stay once more, so that nothing needs their earlier images."""
    if not keys:
        return
    name = lake.source_name(table.source)
    positions = (
        source_of(lake.config, name).positions(lake) if name in lake.config.sources else None
    )
    at = positions[1] if positions else BinlogPosition("", 0)
    submit(lake, table.source, Restate((table.name,), table.schema, keys, at))
    for kind in of_rows():
        if not kind.by_day and (faults := faults_of(update(kind, lake, [lake.latest(table)]))):
            raise StepFailed(faults)


def _restore(lake: Lake, eraser: RowEraser, past_only: bool) -> Iterator[Fault]:
    """Repair the table if a row that the source has now may have gone with the others."""
    was, table = eraser.stream.table, lake.latest(eraser.stream.table)
    if table.retired or table.snapshot_request or not (source := _source_of(eraser)):
        return
    # The rows of a snapshot have no seq to be spared by.
    later = rereading(lake, lambda: Stream(lake, lake.latest(was)).entries(was.seq))
    reset = eraser.spared and any(isinstance(entry, Reset) for entry in later)
    there = _in_source(eraser, [key for key in eraser.keys if key not in eraser.spared])
    if reset or there or (there is None and later and set(eraser.keys) - eraser.spared):
        submit(lake, table.source, Repair((table.name,), "rows of it were erased"))
        capture(lake, source.name)
    if there and not past_only:
        yield Fault(
            FaultKind.FAILED,
            f"A row was put into {table.name} again while it was erased, so the lake has it too.",
            "Delete it in MySQL, and erase it again.",
        )


def _blank_unreadable(lake: Lake, erasers: list[RowEraser]) -> Iterator[str]:
    for name, source_id in lake.source_ids().items():
        own = [each for each in erasers if each.stream.table.source == source_id]
        keys = [key.parts for eraser in own for key in eraser.keys]
        if keys and (left := unreadable.blank(lake, source_id, keys)):
            yield (
                f"The lake keeps {left:,} unreadable messages of {name} that do not show these "
                "keys, but may hide them. To remove them, run: cdc-assets unreadable --discard"
            )


def _erase_downstream(lake: Lake, search: _Search) -> list[Fault]:
    """Erase from the sinks, also rows that retention or an earlier try took from the lake."""
    erased, faults = search.erased, []
    erasures = [eraser.erasure() for eraser in search.erasers]
    readers = Consumers(lake).readers([each.table for each in erasures])
    for name, settings in lake.config.sinks.items():
        module, had = sink_module(settings.type), readers.get(("sink", name), ())
        if had and isinstance(module, ErasingSink):
            del readers["sink", name]
            own = [each for each in erasures if each.table.id in had]
            try:
                feed = Feed(lake, name)
                before = dict(feed.consumer.progress)
                erased.unreached += module.erase(feed, own)
                if feed.consumer.progress == before:
                    _send_again(lake, name, search)
                assert isinstance(settings.url, str)
                require_no_old_versions(open_store(settings.url, lake.config))
                erased.sinks.append(name)
            except CdcError as error:
                cause = f"The rows are gone from the lake, but the sink {name} still has them."
                faults.append(Fault(error.kind, f"{cause} {error}", "Then erase again."))
    erased.unreached += [
        f"The {kind} {name} keeps what it was sent. Remove the rows there."
        for kind, name in readers
    ]
    return faults


def _send_again(lake: Lake, sink: str, search: _Search) -> None:
    """Restate the rows that stay, if a sink that was not loaded anew got them before it erased."""
    sent = lake.progress(consumer_name(sink))
    for table in (eraser.stream.table for eraser in search.erasers):
        if table.id in sent and sent[table.id].seq > table.seq:
            _restate(lake, table, search.current.get(table.id, []))


def _copies(lake: Lake, original: Table) -> list[Table]:
    """Find a table's shadow tables, and what it left behind under its earlier names."""
    others = [each for each in lake.tables(retired=True) if each.schema]
    found = [original]
    for table in found:
        for other in others:
            shadow = table.name in masks.originals(other.name)
            renamed = other.renamed_to == table.name
            if other.source == table.source and (shadow or renamed) and other not in found:
                found.append(other)
    return found[1:]


def _relatives(lake: Lake, tables: list[Table]) -> Iterator[str]:
    """Name the tables that a rename gave these rows or took them from, and that have their own."""
    erased = {(table.source, table.name) for table in tables}
    linked: set[TableName] = set()
    known = lake.tables(retired=True)
    for table in known:
        for entry in Stream(lake, table).entries():
            if isinstance(entry, Gap) and entry.renamed_from:
                pair = {(table.source, table.name), (table.source, entry.renamed_from)}
                linked |= {name for _, name in pair - erased} if pair & erased else set()
    for name in sorted(linked & {table.name for table in known if table.schema}):
        yield (
            f"{name} shares rows with this table through a rename, and was left as it is. If the "
            "keys mean the same there, erase them from it too."
        )
