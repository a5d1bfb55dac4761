"""Tables and the writes to them. The server makes the rows itself, which is the fastest way."""

from dataclasses import dataclass, field

# What a value is made from: `n` counts the rows, and `h` is a hash of it.
ORDERS_COLUMNS = (
    ("customer_id INT NOT NULL", "h % 200000"),
    ("product_id INT NOT NULL", "h DIV 7 % 5000"),
    ("quantity SMALLINT NOT NULL", "1 + h % 9"),
    ("amount DECIMAL(12,2) NOT NULL", "h % 100000 / 100"),
    ("currency CHAR(3) NOT NULL", "ELT(1 + h % 3, 'EUR', 'USD', 'CNY')"),
    ("status ENUM('new', 'paid', 'shipped', 'done') NOT NULL", "1 + h DIV 11 % 4"),
    ("email VARCHAR(80) NOT NULL", "CONCAT(LEFT(MD5(h % 200000), 8 + h % 5), '@example.com')"),
    ("payment_hash CHAR(32) NOT NULL", "MD5(n)"),
    ("note VARCHAR(200)", "IF(h % 4, NULL, CONCAT('Leave the parcel at door ', h % 997))"),
    ("weight DOUBLE", "SQRT(h)"),
    (
        "created_at DATETIME(6) NOT NULL",
        "TIMESTAMP '2026-01-01 00:00:00' + INTERVAL n * 250001 MICROSECOND",
    ),
    ("updated_at TIMESTAMP NULL", "FROM_UNIXTIME(1767225600 + n DIV 4 + h % 86400)"),
)
# A check on tuning: nothing in the product is to be chosen by how this table does.
OTHER_COLUMNS = (
    ORDERS_COLUMNS[0],
    ("device BINARY(16) NOT NULL", "UNHEX(MD5(n))"),
    ("counter BIGINT UNSIGNED NOT NULL", "h * 1000003"),
    ("region MEDIUMINT", "IF(h % 10, h % 70000, NULL)"),
    ("active TINYINT(1) NOT NULL", "h DIV 3 % 2"),
    ("reading FLOAT", "SQRT(h % 999983)"),
    ("rate DECIMAL(20,8) NOT NULL", "h * 0.00012347"),
    ("due DATE", "FROM_DAYS(739000 + h % 1500)"),
    ("opens TIME(3)", "SEC_TO_TIME(h % 86400000 / 1000)"),
    ("built YEAR", "1990 + h % 36"),
    ("flags BIT(12) NOT NULL", "h DIV 13 % 4096"),
    ("channels SET('web', 'app', 'shop', 'phone') NOT NULL", "h DIV 17 % 16"),
    ("remark TEXT", "IF(h % 3, NULL, CONCAT('Geprüft: ', TO_BASE64(UNHEX(SHA1(h)))))"),
)
_NUMBERS = 10_000


@dataclass(frozen=True)
class Workload:
    """The orders table, unless something is said otherwise."""

    name: str
    # Changes in the log at scale 1. An update counts as one.
    changes: int
    columns: tuple[tuple[str, str], ...] = ORDERS_COLUMNS
    key: tuple[str, str] = ("id BIGINT NOT NULL", "n")
    # Rows that each transaction inserts. It also updates a fifth as many and deletes a twentieth.
    batch: int = 1000
    tables: int = 1
    # How many of the tables are captured.
    captured: int | None = None
    server: str = "8.4"
    session: tuple[str, ...] = ()
    # Settings for cdc.yaml: the source's own, and further sections.
    source: dict = field(default_factory=dict)
    sections: dict = field(default_factory=dict)

    @property
    def names(self):
        return ["orders", *(f"orders_{number}" for number in range(1, self.tables))]

    def create(self, server):
        columns = ", ".join(column for column, _ in (self.key, *self.columns))
        server.sql(
            "SET sql_log_bin = 0; CREATE DATABASE seed; CREATE DATABASE shop CHARACTER SET utf8mb4;"
            " CREATE TABLE seed.numbers (i INT PRIMARY KEY);"
            f" INSERT INTO seed.numbers VALUES {', '.join(f'({i})' for i in range(_NUMBERS))};"
            + "".join(
                f" CREATE TABLE shop.{name} ({columns}, PRIMARY KEY (id));" for name in self.names
            )
        )

    def insert(self, table, first, count):
        """Of up to 10,000 rows, or a multiple of that."""
        numbers = f"SELECT {first} + i n FROM seed.numbers WHERE i < {count}"
        if count > _NUMBERS:
            numbers = (
                f"SELECT {first} + a.i * {_NUMBERS} + b.i n FROM seed.numbers a"
                f" STRAIGHT_JOIN seed.numbers b ON b.i >= a.i - {_NUMBERS}"
                f" WHERE a.i < {count // _NUMBERS}"
            )
        hashed = f"SELECT n, n * 2654435761 % 4294967291 h FROM ({numbers}) numbers"
        return f"INSERT INTO shop.{table} SELECT {self._values} FROM ({hashed}) hashed"

    def write_in_bulk(self, server, changes):
        """Returns how many changes were made to captured tables."""
        batch = min(self.batch, max(1, changes // 25) * 20)
        made = captured = turn = 0
        with server.connect(database="shop") as connection, connection.cursor() as cursor:
            for statement in self.session:
                cursor.execute(statement)
            while made < changes:
                table, first = self.names[turn % self.tables], turn * batch
                chosen = (
                    f"(SELECT {self.key[1]} k FROM (SELECT {first} + i n FROM seed.numbers"
                    f" WHERE i < {batch} AND i % {{}} = {{}}) numbers) chosen"
                    f" STRAIGHT_JOIN shop.{table} t ON id = k"
                )
                cursor.execute("BEGIN")
                count = cursor.execute(self.insert(table, first, batch))
                count += cursor.execute(f"UPDATE {chosen.format(5, 1)} SET {self.change}")
                count += cursor.execute(f"DELETE t FROM {chosen.format(20, 2)}")
                cursor.execute("COMMIT")
                made += count
                captured += count * (turn % self.tables < (self.captured or self.tables))
                turn += 1
        return captured

    def write_row_by_row(self, server, changes):
        """The same mix, with each change in a transaction of its own."""
        rows = changes * 4 // 100 * 20
        server.sql(
            "SET sql_log_bin = 0;"
            " CREATE PROCEDURE seed.write_rows() BEGIN"
            "   DECLARE n, h BIGINT DEFAULT 0;"
            f"  WHILE n < {rows} DO"
            "     SET h = n * 2654435761 % 4294967291;"
            f"    INSERT INTO shop.orders VALUES ({self._values});"
            f"    IF n % 5 = 1 THEN UPDATE shop.orders SET {self.change} WHERE id = n - 1; END IF;"
            "     IF n % 20 = 2 THEN DELETE FROM shop.orders WHERE id = n - 1; END IF;"
            "     SET n = n + 1;"
            "   END WHILE;"
            " END;"
            " SET sql_log_bin = 1; CALL seed.write_rows()"
        )
        return rows + rows // 5 + rows // 20

    def load(self, server, rows):
        """Fill the table without logging it. Returns the rows, rounded to suit `insert`."""
        rows = rows if rows <= _NUMBERS else rows // _NUMBERS * _NUMBERS
        server.sql("ALTER INSTANCE DISABLE INNODB REDO_LOG")
        for first in range(0, rows, 50 * _NUMBERS):
            count = min(rows - first, 50 * _NUMBERS)
            server.sql(f"SET sql_log_bin = 0; {self.insert('orders', first, count)}")
        server.sql("ALTER INSTANCE ENABLE INNODB REDO_LOG; ANALYZE LOCAL TABLE shop.orders")
        return rows

    @property
    def change(self):
        return "customer_id = customer_id + 1"

    @property
    def _values(self):
        return ", ".join(value for _, value in (self.key, *self.columns))
