"""What a statement's outcome depends on that the binlog does not say."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from cdc_assets.mysql.connection import Connection


class ServerTraits(Struct, frozen=True):
    # As in a version comment: 80400 for 8.4.0.
    version: int
    mariadb: bool = False
    lower_case_table_names: int = 0
    collations: dict[int, str] = {}
    # By character set.
    default_collations: dict[str, str] = {}
    default_engine: str = "innodb"
    explicit_timestamp_defaults: bool = True
    # Seconds east of UTC of the time zone SYSTEM, if it has not moved since `system_offset_since`.
    system_offset: int | None = None
    system_offset_since: datetime = datetime.min
    # By code point, the capitals that the server puts in lower case otherwise than Unicode does.
    own_lower_case: dict[int, str] = {}

    @property
    def folds_names(self) -> bool:
        """Tell whether the names of databases and tables match in any letter case."""
        return self.lower_case_table_names != 0

    def fold(self, name: str) -> str:
        """Put a name in lower case as the server does: each letter by itself, into one letter."""
        if name.isascii():
            return name.lower()
        return "".join(self.own_lower_case.get(ord(each)) or each.lower()[0] for each in name)


def modern_name(name: str) -> str:
    """Normalize the name of a character set or collation: `utf8` becomes `utf8mb3`."""
    charset, separator, rest = name.lower().partition("_")
    return ("utf8mb3" if charset == "utf8" else charset) + separator + rest


def server_traits(conn: "Connection") -> ServerTraits:
    # The zone's name is an abbreviation such as CST, which several zones share. So sample it.
    months = [f"UTC_TIMESTAMP() - INTERVAL {month} MONTH" for month in range(13)]
    samples = [
        f"TIMESTAMPDIFF(SECOND, {at}, CONVERT_TZ({at}, '+00:00', 'SYSTEM'))" for at in months
    ]
    [(lower_case, engine, explicit, zone, now, *offsets)] = conn.query(
        "SELECT @@lower_case_table_names, @@global.default_storage_engine,"
        " @@global.explicit_defaults_for_timestamp + 0, @@system_time_zone,"
        f" CAST(UTC_TIMESTAMP() AS CHAR), {', '.join(samples)}"
    )
    # From MariaDB 10.10, only this table has the collations that go with several character sets.
    collations = conn.query(
        "SELECT id, full_collation_name"
        " FROM information_schema.collation_character_set_applicability"
        if conn.mariadb and conn.version >= (10, 10)
        else "SELECT id, collation_name FROM information_schema.collations"
    )
    charsets = conn.query(
        "SELECT character_set_name, default_collate_name FROM information_schema.character_sets"
    )
    major, minor, patch = conn.version[:3]
    year_ago = datetime.fromisoformat(now) - timedelta(days=365)
    return ServerTraits(
        version=major * 10_000 + minor * 100 + patch,
        mariadb=conn.mariadb,
        lower_case_table_names=int(lower_case),
        collations={int(number): modern_name(name) for number, name in collations},
        default_collations={modern_name(charset): modern_name(name) for charset, name in charsets},
        default_engine=engine.lower(),
        explicit_timestamp_defaults=bool(int(explicit)),
        system_offset=int(offsets[0]) if len(set(offsets)) == 1 else None,
        system_offset_since=datetime.min if zone == "UTC" else year_ago,
        own_lower_case=_own_lower_case(conn) if int(lower_case) else {},
    )


def _own_lower_case(conn: "Connection") -> dict[int, str]:
    capitals = "".join(each for each in map(chr, range(0x80, 0x10000)) if each != each.lower())
    # Joined to the account's name, the text takes the collation that the server uses for names.
    [(lowered,)] = conn.query("SELECT LOWER(CONCAT(LEFT(CURRENT_USER(), 0), %s))", capitals)
    pairs = zip(capitals, lowered, strict=True)
    return {ord(capital): small for capital, small in pairs if small != capital.lower()[0]}
