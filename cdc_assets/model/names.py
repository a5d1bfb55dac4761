"""Names that Hive, Avro and every file system take."""

import hashlib
import re

from cdc_assets.model.definition import TableName

# Each database has namesakes with these endings.
SUFFIXES = ("_changes", "_daily", "_history")
_LONGEST = 100


def _safe(name: str) -> str:
    safe = re.sub(r"[^a-z0-9_]+", "_", name.lower())
    # Readers skip folders that start with an underscore, and Avro refuses a leading digit.
    return (safe if safe[:1].isalpha() else f"x{safe}")[:_LONGEST]


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:8]


def _part(name: str) -> str:
    safe = _safe(name)
    return safe if safe == name.lower() else f"{safe.rstrip('_')}_{_digest(name)}"


def table_ids(source: str, name: TableName) -> tuple[str, str]:
    """Make the id that a table prefers, and the one that it takes if another table has that."""
    plain = f"{_part(name.database)}.{_part(name.table)}"
    return plain, f"{plain}_{_digest(source, *name)}"


def namesakes(table_id: str) -> list[str]:
    """List the ids that would share one of this table's SQL names."""
    database, table = table_id.split(".")
    longer = [database + suffix for suffix in SUFFIXES]
    shorter = [database.removesuffix(suffix) for suffix in SUFFIXES if database.endswith(suffix)]
    return [f"{other}.{table}" for other in longer + shorter]


def stored_name(name: str, column_id: int, taken: set[str]) -> str:
    own = re.fullmatch(r"_(?!cdc_|hoodie_)[a-z0-9_]+", name.lower())
    stored = own[0] if own else _safe(name)
    if not re.search("[A-Za-z0-9]", name):
        stored = f"x_{column_id}"
    while stored in taken or stored == "dt":
        stored = f"{stored}_{column_id}"
    return stored


def backticks(name: str) -> str:
    """Quote a name as MySQL, Hive and Flink do."""
    return "`" + name.replace("`", "``") + "`"
