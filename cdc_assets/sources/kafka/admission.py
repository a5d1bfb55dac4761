"""Making a table fit the rows that come for it: beginning it, or changing its columns."""

from collections.abc import Callable

from cdc_assets.config.kafka import FORMATS
from cdc_assets.kafka.formats.reading import Images
from cdc_assets.kafka.ordering import Order, Timeline, is_exact
from cdc_assets.model.definition import Lineage, TableDefinition
from cdc_assets.model.kafka import Place, SchemaHistory
from cdc_assets.model.stream import NEW, Cause, Reason
from cdc_assets.sources.kafka.columns import default_of, fitted, is_complete, matched, names_of
from cdc_assets.sources.kafka.early_masks import Guesses, announced, early_masks, twin_masks
from cdc_assets.sources.kafka.tables import KEY_UNCONFIRMED, UNSEEN, TopicTables, is_partial


def admit(
    tables: TopicTables,
    images: Images,
    timeline: Timeline,
    newest: int,
    *,
    ordered: bool,
    first: bool,
    flush: Callable[[], None],
) -> bool:
    """Make the table fit some of these images, up to that of the message `newest`.

    `ordered`: messages of the same time come in the source's order. `first`: nothing of the
    topic was missed. `flush` writes the rows before them. False if later ones need asking too.
    """
    name, place, order = images.table, timeline.place(newest), tables.order(images.table)
    changed = order.reshaped if tables.followed(name) else order.reset
    known = timeline.order(newest, changed)

    def later(moment: int) -> bool:
        if changed and is_exact(changed) and changed.log == place.log:
            return known is not Order.BEFORE
        return place.ts > moment or (place.ts == moment and ordered)

    gone = name in tables.writer.tables and not tables.followed(name)
    if gone and not later(tables.history(name).since):
        return False
    after_ddl = not order.statement or timeline.order(newest, order.statement[0]) is Order.AFTER
    mirrored = _admit_from_mysql(
        tables, images, place, current=known is not Order.BEFORE, after_ddl=after_ddl
    )
    if mirrored is not None:
        return mirrored
    if not tables.followed(name):
        _begin(tables, images, place, whole=first and images.begins)
        return True
    table, old, history = tables.writer.tables[name], tables.definition(name), tables.history(name)
    begins = first and images.begins and not table.changes and not order.last_row
    if is_partial(table, Cause.NEW) or (begins and is_partial(table, Cause.BEGINNING_UNSEEN)):
        tables.writer.set_incomplete(name, None)
    key = tables.key_for(images, newer=later(history.since))
    if images.captured and not images.lists_all and tables.is_empty(name):
        # The rows of earlier messages may be waiting still.
        flush()
    drops = images.lists_all or (images.captured and tables.is_empty(name))
    new, settled = fitted(images, old, history, key, later, drops=drops)
    if new != old:
        flush()
        _guess(tables, images, new, place)
        return False
    lacking = names_of(old) - matched(images.wires, old, history).keys()
    stated = images.captured and not drops and is_complete(images, True)
    if lacking and stated and later(history.since):
        tables.await_ddl(name, f"its rows lack {min(lacking)}, which no DDL has dropped")
    return settled


def mask_twin(tables: TopicTables, images: Images, flush: Callable[[], None]) -> str | None:
    """Mask a table whose name a masked one could have taken. Returns why not, if it has rows."""
    name = images.table
    if not (tables.followed(name) and FORMATS[tables.settings.format].changes):
        return None

    def exposed() -> Guesses:
        # A column that is new to the table is judged when it is added.
        definition = tables.definition(name)
        sent = set(matched(images.wires, definition, tables.history(name)))
        found = twin_masks(tables.writer, name, sent, tables.masked)
        return {column: found[column] for column in sorted(found.keys() & names_of(definition))}

    if not (tables.masked and (twins := exposed())):
        return None
    # The rows of earlier messages may be waiting still.
    flush()
    if tables.mirrors(name):
        tables.invalidate([name], "it has the columns of a masked table")
    elif tables.is_empty(name):
        tables.withhold(name, announced(name, twins))
    for column, (_, origin) in exposed().items():
        return (
            f"it may hold {origin}, whose table could take the name {name} before its RENAME "
            f"comes. Under tables.{name}, mask {column} too or list it under unmask, and run: "
            "cdc-assets confirm-masks"
        )
    return None


def _admit_from_mysql(
    tables: TopicTables, images: Images, place: Place, *, current: bool, after_ddl: bool
) -> bool | None:
    """Admit images as `admit` does, or return None if MySQL has no say in their table."""
    name, table = images.table, tables.followed(images.table)
    if not tables.settings.snapshot_from:
        return None
    sent = images if images.captured and current and is_complete(images, True) else None
    if not table or (table.incomplete and not tables.has_had_rows(name)):
        if not tables.mirror([name], NEW, sent=sent, proven=True):
            return None
    elif not tables.mirrors(name):
        return None
    else:
        old, history = tables.definition(name), tables.history(name)
        new, _ = fitted(images, old, history, old.key, lambda _: True, drops=bool(sent))
        if new == old:
            if sent and after_ddl and history.omitted_unsure:
                tables.remember(name, omitted_unsure=False)
            return True
        if current:
            # An update does not tell which columns are left out, but those that it has are not.
            tables.remember(name, omitted=history.omitted - names_of(new))
        # Only MySQL knows what the change did to the rows that were there.
        reason = Reason(Cause.ALTERED, "its columns changed")
        if not tables.mirror([name], reason, if_changed=True, sent=sent):
            return None
    if sent:
        tables.note(name, reshaped=place)
        tables.remember(name, omitted_unsure=not after_ddl)
    return True


def _guess(tables: TopicTables, images: Images, new: TableDefinition, place: Place) -> None:
    """Change a table's columns by its rows alone."""
    name, schema = images.table, tables.writer.schema(images.table)
    old, history = schema.definition, tables.history(name)
    added, gone = names_of(new) - names_of(old), names_of(old) - names_of(new)
    sent, lineage, unknown = matched(images.wires, new, history), [], []
    for column in new.columns:
        if column.name.lower() not in added:
            lineage.append(Lineage(column.name))
            continue
        # Only Debezium's own schemas tell a default.
        fill, told = default_of(images.wires[sent[column.name.lower()]])
        lineage.append(Lineage(fill=fill if images.captured else None))
        unknown += [] if told and images.captured and images.whole else [column.name]
    withheld = early_masks(tables.writer, name, names_of(new), sent) if added else {}
    back = added & history.dropped.keys()
    tables.alter(name, new, lineage, place, withheld=withheld, guessed=True)
    if added or gone:
        tables.declare(name, history.declared or old)
    if tables.is_empty(name) and not back:
        return
    if new.key != old.key and tables.writer.tables[name].incomplete == KEY_UNCONFIRMED:
        tables.invalidate([name], "its earlier rows were told apart by another key")
    if back:
        tables.remember(name, sparse=True)
        why = f"rows left out its column {min(back)}, whose earlier values are lost"
        tables.invalidate([name], why)
    elif added and gone:
        tables.invalidate([name], f"{min(gone)} may have been renamed, and its values are lost")
    elif unknown and FORMATS[tables.settings.format].changes:
        tables.await_ddl(name, f"no DDL has told what its older rows hold in {unknown[0]}")


def _begin(tables: TopicTables, images: Images, place: Place, *, whole: bool) -> None:
    name, known = images.table, tables.writer.tables.get(images.table)
    nothing = TableDefinition(()), SchemaHistory()
    definition, _ = fitted(images, *nothing, tables.key_for(images), lambda _: True, drops=False)
    plain = not FORMATS[tables.settings.format].changes
    # A table that is in the producer's first snapshot was there before any DDL.
    told = plain or whole or name in tables.mask_origins
    withheld = {} if told else early_masks(tables.writer, name, names_of(definition))
    tables.create(name, definition, place, withheld)
    if not known or not known.schema:
        tables.empty(name, NEW)
    if known or not (whole or plain):
        tables.writer.set_incomplete(name, UNSEEN)
