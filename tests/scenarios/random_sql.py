"""Seeded random DDL and DML. It need not be valid: the server refuses what is not."""

import random

from cdc_assets.model.types import BINARY, GEOMETRY, INTEGER_BITS, MOMENTS, TEXT
from cdc_assets.mysql.connection import quote
from cdc_assets.mysql.ddl import parse_column_type

STRICT = "STRICT_TRANS_TABLES"
SQL_MODES = (STRICT, STRICT, STRICT, "", "", "TRADITIONAL", "ANSI", "NO_BACKSLASH_ESCAPES")
ZONES = ("+00:00", "SYSTEM", "+05:45", "-09:30")
NAMES = (*"abcdefgh", "A", "key", "first", "2nd", "a b", "名", "x`y", "comment")
INTEGERS = (
    *("TINYINT", "SMALLINT", "MEDIUMINT", "INT", "INT", "INT(4)", "BIGINT", "INTEGER", "BOOL"),
    *("INT1", "INT2", "INT3", "INT4", "INT8", "MIDDLEINT"),
)
FRACTIONS = (
    *("DECIMAL", "DEC(5)", "NUMERIC(8,3)", "FIXED(12,4)", "DECIMAL(30,6)", "DECIMAL(45,6)"),
    *("DECIMAL(65,6)", "FLOAT", "FLOAT(10)", "FLOAT(30)", "FLOAT(7,2)", "FLOAT4", "FLOAT8", "REAL"),
    *("DOUBLE", "DOUBLE PRECISION", "DOUBLE(12,3)"),
)
TEXTS = (
    *(
        "CHAR",
        "CHAR(8)",
        "CHARACTER(20)",
        "VARCHAR(8)",
        "VARCHAR(20)",
        "VARCHAR(20)",
        "VARCHAR(300)",
    ),
    *("CHAR VARYING(70)", "TINYTEXT", "TEXT", "TEXT(70)", "TEXT(20000)", "MEDIUMTEXT", "LONGTEXT"),
    *("LONG", "LONG VARCHAR", "VARCHAR(1000)"),
)
LABELLED = (
    *("ENUM('a','b')", "ENUM('a','b','it''s')", "ENUM('b','é ','a','why?')", "ENUM('2','1','a')"),
    *(
        "ENUM('A','b')",
        "ENUM('a','b','🌵')",
        "SET('a','b')",
        "SET('a','b','c\\\\d')",
        "SET('b','a')",
    ),
)
OTHERS = (
    *("NCHAR(4)", "NATIONAL VARCHAR(9)", "NVARCHAR(30)", "NCHAR VARYING(12)", "CHAR(3) BYTE"),
    *("BINARY", "BINARY(4)", "BINARY(9)", "VARBINARY(9)", "VARBINARY(300)", "TINYBLOB", "BLOB"),
    *("BLOB(70000)", "LONG VARBINARY", "BIT", "BIT(9)", "BIT(64)", "YEAR", "YEAR(4)", "JSON"),
    *("DATE", "TIME", "TIME(3)", "DATETIME", "DATETIME(3)", "DATETIME(6)", "TIMESTAMP"),
    *("TIMESTAMP", "TIMESTAMP(4)", "POINT", "GEOMETRY"),
)
MARIADB = ("UUID", "INET4", "INET6", "TEXT COMPRESSED", "VARCHAR(200) COMPRESSED")
CHARSETS = ("utf8mb4", "utf8mb4", "utf8", "latin1", "latin1", "ascii", "gbk", "utf16")
COLLATIONS = ("utf8mb4_bin", "utf8mb4_unicode_ci", "latin1_general_cs", "utf8_bin")
ACTIONS = ("CASCADE", "CASCADE", "SET NULL", "RESTRICT")

NUMBERS = ("0", "1", "-1", "7", "'12'", "100", "2.5", "-0.125", "1e2", "TRUE", "1.2345678", "70000")
NUMBERS += ("b'101'", "0x31", "X'32'")
WORDS = (
    "''",
    "'a'",
    "'B'",
    "'b '",
    "'it''s'",
    "'é'",
    "'雪'",
    "'🌵'",
    "'x\\ny'",
    "'a' 'b'",
    "12",
    "N'n'",
)
LITERALS = {
    **dict.fromkeys((*INTEGER_BITS, "decimal", "float", "double"), NUMBERS),
    **dict.fromkeys(TEXT, (*WORDS, "_utf8mb4'u'", "0x41", "'?'")),
    **dict.fromkeys(BINARY, (*WORDS, "0xFF00", "x'80'", "b'101'", "'\\0'")),
    **dict.fromkeys(
        ("enum", "set"), ("'a'", "'b'", "'B'", "'b,a'", "''", "2", "'1'", "'why?'", "'🌵'")
    ),
    **dict.fromkeys(
        MOMENTS,
        (
            *("'2021-03-04'", "'2021-3-4 5:06:07'", "'1999-12-31 23:59:59.987'", "0", "20200229"),
            *("'0000-00-00 00:00:00'", "'1987-06-00'", "CURRENT_TIMESTAMP", "NOW(3)", "NOW(6)"),
        ),
    ),
    **dict.fromkeys(GEOMETRY, ("POINT(1, 2)", "POINT(-3.5, 0)")),
    "time": ("0", "'1:02:03'", "'-838:59:58.5'", "'12:30'", "'-00:00:00'", "1234"),
    "year": ("0", "'0'", "'0000'", "69", "'70'", "2024"),
    "bit": ("0", "1", "b'1'", "b'100000001'", "0xFF", "'1'"),
    "json": ("'{}'", "'[]'", '\'{"k": [1, "é"]}\'', "JSON_ARRAY()", "'null'"),
    "uuid": ("'3F2A9C10-5b7e-11ee-8c99-0a1b2c3d0000'",),
    "inet4": ("'192.0.2.0'",),
    "inet6": ("'2001:DB8::'", "'::'"),
}


class RandomSql:
    def __init__(self, seed, mariadb, tables=("t1", "t2", "t3", "t4")):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.mariadb = mariadb
        self.names = tables

    def maybe(self, chance, text):
        return text if self.random.random() < chance else ""

    def settings(self):
        clock = self.pick(("DEFAULT", f"{self.random.randrange(10**9, 17 * 10**8)}.250000"))
        return (
            f"SET sql_mode = '{self.pick(SQL_MODES)}', time_zone = '{self.pick(ZONES)}',"
            f" explicit_defaults_for_timestamp = {self.pick((0, 1))}, timestamp = {clock},"
            f" foreign_key_checks = {self.pick((0, 1, 1))}"
        )

    def encoding(self):
        charset, collation = self.pick(CHARSETS), self.pick(COLLATIONS)
        return self.pick((f"CHARACTER SET {charset}", f"CHARSET {charset}", f"COLLATE {collation}"))

    def type(self, like=None):
        families = [INTEGERS, INTEGERS, FRACTIONS, TEXTS, TEXTS, LABELLED, OTHERS, OTHERS]
        family = self.pick([*families, OTHERS + MARIADB] if self.mariadb else families)
        if like and self.random.random() < 0.8:
            family = next(
                (
                    each
                    for each in families
                    if like.name in {parse_column_type(s).name for s in each}
                ),
                family,
            )
        text = self.pick(family)
        if family in (INTEGERS, FRACTIONS):
            return text + self.maybe(
                0.3, self.pick((" UNSIGNED", " UNSIGNED", " ZEROFILL", " SIGNED"))
            )
        if family in (TEXTS, LABELLED):
            rare = self.pick(("BINARY", "ASCII", "UNICODE", "CHARSET latin1 BINARY"))
            return f"{text} {self.maybe(0.35, self.encoding()) or self.maybe(0.1, rare)}"
        return text

    def literal(self, kind):
        return self.pick(LITERALS[kind.name])

    def default(self, kind):
        literal = self.maybe(0.1, "NULL") or self.literal(kind)
        return self.maybe(0.1, f"({literal})") or self.maybe(0.02, "(1 + 1)") or literal

    def column(self, name, like=None, others=()):
        kind = self.type(like)
        if others and self.random.random() < 0.05:
            storage = self.pick(("VIRTUAL", "STORED"))
            function = self.pick(("LENGTH", "CRC32"))
            return f"{quote(name)} BIGINT AS ({function}({quote(self.pick(others))})) {storage}"
        attributes = [
            self.maybe(0.5, self.pick(("NOT NULL", "NOT NULL", "NULL"))),
            self.maybe(0.5, f"DEFAULT {self.default(parse_column_type(kind))}"),
            self.maybe(
                0.06, self.pick(("UNIQUE", "UNIQUE KEY", "PRIMARY KEY", "AUTO_INCREMENT UNIQUE"))
            ),
            self.maybe(0.1, "COMMENT 'drop, (this'"),
            self.maybe(0.04, "/*!80023 INVISIBLE */"),
            self.maybe(0.2 * (kind in ("TIMESTAMP", "DATETIME")), "ON UPDATE CURRENT_TIMESTAMP"),
        ]
        self.random.shuffle(attributes)
        return " ".join([quote(name), kind, *filter(None, attributes)])

    def key(self, columns, tables):
        parts = self.random.sample(columns, min(len(columns), self.pick((1, 1, 2))))
        listed = ", ".join(quote(part) + self.maybe(0.08, "(3)") for part in parts)
        name = self.maybe(0.4, quote(self.pick(NAMES)))
        kind = self.pick(("PRIMARY KEY", "UNIQUE", "UNIQUE KEY", "INDEX", "KEY", "FOREIGN", "rare"))
        if kind == "FOREIGN":
            return self.foreign_key(parts[0], tables)
        if kind == "rare":
            return self.pick(
                (
                    f"INDEX {name} ((LENGTH({quote(parts[0])})))",
                    f"UNIQUE {name} ({listed}) USING HASH",
                    f"CONSTRAINT {name} UNIQUE ({listed})",
                    f"CONSTRAINT {name} CHECK (1 = 1)",
                )
            )
        return f"{kind} {'' if kind == 'PRIMARY KEY' else name} ({listed})"

    def foreign_key(self, column, tables):
        parent = self.pick(list(tables) or self.names)
        target = (*tables[parent].key, "id")[0] if parent in tables else "id"
        return (
            f"{self.maybe(0.3, f'CONSTRAINT fk{self.random.randrange(99)}')}"
            f" FOREIGN KEY {self.maybe(0.1, f'fi{self.random.randrange(99)}')} ({quote(column)})"
            f" REFERENCES {quote(parent)} ({quote(target)})"
            f" ON DELETE {self.pick(ACTIONS)} ON UPDATE {self.pick(ACTIONS)}"
        )

    def create(self, name, tables):
        if tables and self.random.random() < 0.25:
            model = quote(self.pick(list(tables)))
            return f"CREATE TABLE {quote(name)} {self.pick(('LIKE', 'AS SELECT * FROM'))} {model}"
        names = self.random.sample(NAMES, self.random.randint(1, 4))
        first = self.pick(
            ("id INT PRIMARY KEY",) * 4 + ("id INT NOT NULL UNIQUE", "id INT", "id SERIAL")
        )
        elements = [first, *(self.column(each, others=names[:i]) for i, each in enumerate(names))]
        if self.random.random() < 0.4:
            elements += ["ref INT", self.foreign_key("ref", tables)]
        elements += [self.key(names, tables) for _ in range(self.pick((0, 0, 1, 2)))]
        options = [
            self.maybe(0.05, "ENGINE=MyISAM"),
            self.maybe(0.4, f"DEFAULT {self.encoding()}"),
            self.maybe(0.1, "/*!50100 PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (8),"
                " PARTITION p1 VALUES LESS THAN (16), PARTITION p2 VALUES LESS THAN MAXVALUE) */"),
        ]  # fmt: skip
        head = f"CREATE TABLE {self.maybe(0.1, 'IF NOT EXISTS')} {quote(name)}"
        return f"{head} ({', '.join(elements)}) {' '.join(options)}"

    def clause(self, table, tables):
        names = [column.name for column in table.columns]
        column, new = self.pick(table.columns), self.pick(NAMES)
        old = quote(self.maybe(0.1, column.name.upper()) or column.name)
        place = self.maybe(0.4, self.pick(("FIRST", f"AFTER {quote(self.pick([*names, new]))}")))
        index = quote(self.pick([index.name for index in table.indexes] or NAMES))
        foreign_key = quote(self.pick([key.name for key in table.foreign_keys] or NAMES))
        exists, absent = (self.maybe(0.2 * self.mariadb, f"IF {s}EXISTS") for s in ("", "NOT "))
        word = self.maybe(0.5, "COLUMN")
        weighted = {
            f"ADD {word} {absent} {self.column(new, others=names)} {place}": 6,
            f"ADD ({self.column(new)}, {self.column(self.pick(NAMES))})": 1,
            f"DROP {word} {exists} {old}": len(names) / 2,
            f"MODIFY {word} {exists} {self.column(column.name, column.type)} {place}": 6,
            f"CHANGE {word} {exists} {old} {self.column(new, column.type)} {place}": 3,
            f"RENAME COLUMN {old} TO {quote(new)}": 1,
            f"ALTER {word} {old} SET DEFAULT {self.default(column.type)}": 1,
            f"ALTER {word} {old} DROP DEFAULT": 0.5,
            f"ADD {self.key(names, tables)}": 3,
            f"DROP INDEX {exists} {index}": 1,
            f"DROP CONSTRAINT {self.pick((index, foreign_key))}": 0.3,
            f"DROP FOREIGN KEY {foreign_key}": 0.5,
            f"RENAME INDEX {index} TO {quote(new)}": 0.5,
            "DROP PRIMARY KEY": 0.5,
            f"CONVERT TO CHARACTER SET {self.pick(CHARSETS)}": 1,
            f"DEFAULT {self.encoding()}": 0.7,
            f"RENAME {self.pick(('TO', 'AS', ''))} {quote(self.pick(self.names))}": 0.5,
            self.pick(
                ("FORCE", "ENGINE=InnoDB", "ALGORITHM=COPY", "COMMENT 'x' AUTO_INCREMENT 5")
            ): 1.5,
        }
        return self.random.choices(list(weighted), list(weighted.values()))[0]

    def ddl(self, tables):
        """`tables` has the definitions by name."""
        name, other, third = self.random.sample(self.names, 3)
        if name not in tables:
            return self.create(name, tables)
        table, name, other, third = tables[name], quote(name), quote(other), quote(third)
        if self.random.random() < 0.85:
            clauses = [self.clause(table, tables) for _ in range(self.pick((1, 1, 1, 2, 2, 3)))]
            ignore = self.maybe(0.03 * self.mariadb, "IGNORE")
            return f"ALTER {ignore} TABLE {name} {', '.join(clauses)}"
        index, column = quote(self.pick(NAMES)), quote(self.pick(table.columns).name)
        return self.pick(
            (
                f"DROP TABLE {name}",
                f"DROP TABLE IF EXISTS missing, {name}",
                f"TRUNCATE {name}",
                f"RENAME TABLE {name} TO {other}",
                f"RENAME TABLE {name} TO parked, {other} TO {name}, parked TO {other}",
                f"CREATE {self.maybe(0.5, 'UNIQUE')} INDEX {index} ON {name} ({column})",
                f"DROP INDEX {index} ON {name}",
                f"ALTER TABLE {name} {self.pick(('TRUNCATE', 'DROP'))} PARTITION p0",
                f"ALTER DATABASE {self.encoding()}",
                f"OPTIMIZE TABLE {name}",
            )
        )

    def value(self, column):
        if column.nullable and self.random.random() < 0.15:
            return "NULL"
        if column.type.name in INTEGER_BITS and self.random.random() < 0.85:
            return str(self.random.randrange(24))
        return self.literal(column.type)

    def insert(self, name, table, count):
        columns = [column for column in table.columns if not column.generated]
        columns = [
            c for c in columns if c.name in table.key or self.random.random() < 0.85
        ] or columns
        rows = ", ".join(f"({', '.join(map(self.value, columns))})" for _ in range(count))
        listed = ", ".join(quote(column.name) for column in columns)
        verb = self.maybe(0.15, "REPLACE") or "INSERT IGNORE"
        return f"{verb} INTO {quote(name)} ({listed}) VALUES {rows}"

    def dml(self, tables):
        name = self.pick(list(tables))
        table, choice = tables[name], self.random.random()
        if choice < 0.5:
            return self.insert(name, table, self.random.randint(1, 8))
        hashed = f"CRC32(CONCAT_WS('', HEX({quote(self.pick(table.columns).name)})))"
        where = f"{hashed} % 3 = {self.pick((0, 1, 2))} LIMIT {self.pick((1, 2, 9))}"
        if choice < 0.65:
            return f"DELETE FROM {quote(name)} WHERE {where}"
        column = self.pick(table.columns)
        change = f"{quote(column.name)} = {self.value(column)}"
        return f"UPDATE IGNORE {quote(name)} SET {change} WHERE {where}"
