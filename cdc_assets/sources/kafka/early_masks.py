"""The masks of columns whose rows come before the DDL that copied or renamed them."""

import logging
from collections.abc import Collection, Iterable

from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import TableName
from cdc_assets.model.schema import Mask
from cdc_assets.model.stream import Cause
from cdc_assets.privacy.masks import configured, unmasked

logger = logging.getLogger(__name__)
# By lower-case name, a column's mask and the masked column that it may stand for.
Guesses = dict[str, tuple[Mask, str]]


def early_masks(
    writer: StreamWriter, name: TableName, columns: set[str], sent: Collection[str] | None = None
) -> dict[str, Mask]:
    """Mask those of a table's next columns that are new, and may be masked ones of some table.

    Names are in lower case. `sent` are the columns that the rows have, if rows ask for the change.
    """
    config = writer.lake.config
    if not config.tables:
        return {}
    models = {
        table.name: {each.name.lower(): each.mask for each in writer.schema(table.name).columns}
        for table in writer.tables.values()
        if table.schema
    }
    own = models.pop(name, {})
    new = columns - own.keys() - configured(config, name).keys() - unmasked(config, name, columns)
    guesses = [
        (column, mask, f"{other}.{was}")
        for other, model in models.items()
        for column, was in _suspects(model, columns).items()
        if (mask := model[was])
    ]
    lost = {was: mask for was, mask in own.items() if mask and sent is not None and was not in sent}
    guesses += [(column, mask, f"{name}.{was}") for was, mask in lost.items() for column in new]
    # Of a table that has not been seen, only the names of the masked columns are known.
    seen = {pattern for other in (*models, name) for pattern in config.entries(other)}
    for pattern in config.tables.keys() - seen:
        settings = config.tables[pattern]
        guesses += [(each.lower(), "hash", f"{pattern}.{each}") for each in settings.hash]
        guesses += [(each.lower(), "drop", f"{pattern}.{each}") for each in settings.drop]
    return announced(name, _strictest(each for each in guesses if each[0] in new))


def twin_masks(
    writer: StreamWriter, name: TableName, columns: set[str], masked: Collection[TableName]
) -> Guesses:
    """Find the plain columns that would get masked values if a table just like it took its name.

    Rows with these `columns` would then fit as before, with no sign until the RENAME comes.
    """
    config, table = writer.lake.config, writer.tables.get(name)
    if not masked:
        return {}
    own = writer.schema(name).by_name if table and table.schema else {}
    plain = {each for each in columns if each not in own or not own[each].mask}
    plain -= configured(config, name, columns).keys() | unmasked(config, name, columns)
    guesses = []
    for other in filter(None, map(writer.tables.get, sorted(masked))):
        model = writer.schema(other.name).by_name
        alike = columns <= model.keys() and model.keys() in (columns, own.keys())
        if alike and not (other.retired and other.retired.cause is Cause.DROPPED):
            masks = ((each, model[each].mask) for each in sorted(plain))
            guesses += [(each, mask, f"{other.name}.{each}") for each, mask in masks if mask]
    return _strictest(guesses)


def announced(name: TableName, guesses: Guesses) -> dict[str, Mask]:
    """Warn of each guessed mask, and return them."""
    for column, (_, origin) in guesses.items():
        logger.warning(
            "%s: its column %s may get the values of %s ahead of any DDL, so it is masked too. If "
            "it need not be, list it under unmask in cdc.yaml, and run: cdc-assets confirm-masks",
            *(name, column, origin),
        )
    return {column: mask for column, (mask, _) in guesses.items()}


def _strictest(guesses: Iterable[tuple[str, Mask, str]]) -> Guesses:
    found: Guesses = {}
    for column, mask, origin in sorted(guesses, key=lambda guess: guess[1] != "drop"):
        found.setdefault(column, (mask, origin))
    return found


def _suspects(model: dict[str, Mask | None], columns: set[str]) -> dict[str, str]:
    """Map columns to the model's masked ones, if their table is alike enough to be its copy."""
    masked = {name for name, mask in model.items() if mask}
    shared, lacking = model.keys() & columns, model.keys() - columns
    alike = 2 * len(shared) >= len(model) or shared == columns
    found = {name: name for name in masked & columns if alike}
    # A single masked column may have a new name too.
    if len(model) == len(columns) > 2 and len(lacking) == 1 and lacking <= masked:
        found[min(columns - shared)] = min(lacking)
    return found
