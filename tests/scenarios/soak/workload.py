"""What the applications do to MySQL. Every statement goes into a history, for whoever debugs."""

import itertools
import random

import pymysql

from cdc_assets.mysql import catalog
from tests.scenarios.random_sql import RandomSql

DATABASE, SHOP = "soak", "shop"
FAMILY = (
    "CREATE TABLE t1 (id INT PRIMARY KEY, v VARCHAR(9))",
    "CREATE TABLE t2 (id INT PRIMARY KEY, ref INT, v INT,"
    " FOREIGN KEY (ref) REFERENCES t1 (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "CREATE TABLE t3 (id INT, ref INT, v INT, PRIMARY KEY (ref, id),"
    " FOREIGN KEY (ref) REFERENCES t2 (id) ON DELETE CASCADE ON UPDATE CASCADE)",
)
LOST = (0, 2003, 2006, 2013)


class RandomTables:
    """One session's random statements on tables of any shape."""

    def __init__(self, session, conn, seed, history, replicated):
        self.session, self.conn = session, conn
        self.sql = RandomSql(seed, self.conn.mariadb)
        self.random = self.sql.random
        self.ddl_share = self.sql.pick((0.03, 0.15, 0.5))
        self.history, self.tables, self.replicated = history, {}, replicated
        for statement in FAMILY[: self.sql.pick((0, 2, 3))]:
            self.define(statement)
        for _ in range(4):
            self.define(self.sql.ddl(self.tables))

    def run(self, statement):
        try:
            self.session.query(statement)
        except pymysql.MySQLError as error:
            if error.args[0] in LOST:
                raise
            self.history.append(f"-- refused ({error.args[0]}): {statement}")
        else:
            self.history.append(f"{statement};")

    def define(self, statement):
        self.run(statement)
        names = [name for name in catalog.list_tables(self.conn) if name.database == DATABASE]
        described = catalog.describe(self.conn, names, exact=False)
        self.tables = {name.table: table for name, table in described.items()}

    def step(self):
        sql, choice = self.sql, self.random.random()
        if not self.tables or self.random.random() < self.ddl_share:
            self.run(sql.settings())
            self.define(sql.ddl(self.tables))
        elif choice < 0.08:
            self.run(f"SET binlog_row_image = {sql.pick(('FULL', 'FULL', 'MINIMAL', 'NOBLOB'))}")
        elif choice < 0.1:
            self.run(f"SET binlog_transaction_compression = {sql.pick(('ON', 'OFF'))}")
        elif choice < 0.11:
            self.run("FLUSH BINARY LOGS")
        elif choice < 0.115 and not self.replicated:
            # A replica may give such a statement another result, and then stop.
            self.writes("SET binlog_format = STATEMENT", 1, "SET binlog_format = ROW")
        elif choice < 0.2:
            end = sql.pick(("COMMIT", "COMMIT", "ROLLBACK"))
            self.writes("BEGIN", 2, "SAVEPOINT s", 2, *sql.pick(((), ("ROLLBACK TO s",))), 1, end)
        elif choice < 0.24:
            end = sql.pick(("COMMIT", "COMMIT", "ROLLBACK"))
            self.writes("XA START 'x'", 3, "XA END 'x'", "XA PREPARE 'x'", f"XA {end} 'x'")
        else:
            self.writes(1)

    def writes(self, *plan):
        """A number in the plan stands for so many random writes."""
        for item in plan:
            for statement in [item] if isinstance(item, str) else [None] * item:
                self.run(statement or self.sql.dml(self.tables))


class Shop:
    """Tables whose values say what they are, so that a search of the lake's bytes finds them.

    `people` is there to be erased, and no id is used twice. `users` is there to be masked: it is
    renamed, copied and altered, and each of its columns of 40 to 49 characters is private.
    """

    USERS = "(id INT PRIMARY KEY, pin VARCHAR(41), email VARCHAR(42), city VARCHAR(9))"

    def __init__(self, relay, seed, history, expressions):
        self.relay, self.history, self.expressions = relay, history, expressions
        self.random = random.Random(seed)
        self.pick, self.ids = self.random.choice, itertools.count(1)
        self.people = []
        # A mask cannot follow DDL from before the lake began.
        self.users_ddl = False
        self.run("CREATE TABLE people (id INT PRIMARY KEY, name TEXT, land CHAR(3), phone TEXT)")
        self.run(f"CREATE TABLE users {self.USERS}")
        for _ in range(4):
            self.add_person()

    def run(self, *statements):
        for statement in statements:
            try:
                self.relay.run(SHOP, statement)
            except pymysql.MySQLError as error:
                if error.args[0] in LOST:
                    raise
                self.history.append(f"-- refused ({error.args[0]}): {statement}")
                return
            self.history.append(f"USE {SHOP}; {statement}; USE {DATABASE};")

    def step(self):
        steps = {self.add_person: 3, self.change_person: 4, self.alter_people: 0.5}
        steps |= {self.write_user: 4, self.alter_users: 1.5 if self.users_ddl else 0}
        self.random.choices(list(steps), list(steps.values()))[0]()

    def add_person(self):
        self.people.append(n := next(self.ids))
        values = f"{n}, 'person-{n}-', {self.land()}, 'phone-{n}'"
        self.run(f"INSERT INTO people (id, name, land, phone) VALUES ({values})")

    def land(self):
        return self.pick(("'DE'", "'a/b'", "''", "NULL"))

    def change_person(self):
        n = self.pick(self.people[-12:])
        renamed = f"name = 'person-{n}-{next(self.ids)}'"
        change = self.pick(
            (f"UPDATE people SET {renamed}", f"UPDATE people SET land = {self.land()}")
        )
        self.run(f"{self.pick((change, change, 'DELETE FROM people'))} WHERE id = {n}")

    def alter_people(self):
        clauses = ("ADD n INT DEFAULT 7", "DROP n", "MODIFY n BIGINT", "MODIFY n TINYINT")
        self.run(
            self.pick(("TRUNCATE people", *(f"ALTER TABLE people {each}" for each in clauses)))
        )

    def users(self):
        """Pick one of the tables that come from `users`, with its columns' types."""
        names = [name for (name,) in self.relay.select("SHOW TABLES") if name != "people"]
        name = self.pick(names)
        columns = self.relay.select(f"SHOW COLUMNS FROM {name}")[1:]
        return name, {each[0]: each[1] for each in columns if "GENERATED" not in each[5]}

    def write_user(self):
        name, columns = self.users()
        n = self.random.randrange(6)
        values = [
            f"{column} = '{'private-' if kind.startswith('varchar(4') else ''}{next(self.ids)}'"
            for column, kind in columns.items()
        ]
        replace = f"REPLACE {name} SET {', '.join([f'id = {n}', *values])}"
        self.run(self.pick((replace, replace, f"DELETE FROM {name} WHERE id = {n}")))

    def alter_users(self):
        name, columns = self.users()
        other = self.pick(("users", "members", "guests"))
        column, new = self.pick(list(columns)), self.pick(("a", "b", "c"))
        rename = f"CHANGE {column} {new} {columns[column]}"
        derived = f"CONCAT('x', {column if self.expressions else 'id'})"
        choices = [
            [f"RENAME TABLE {name} TO {other}"],
            [f"RENAME TABLE {name} TO parked, {other} TO {name}, parked TO {other}"],
            [f"CREATE TABLE {other} LIKE {name}"],
            [f"CREATE TABLE {other} (PRIMARY KEY (id)) SELECT * FROM {name}"],
            [f"CREATE TABLE {other} (PRIMARY KEY (id)) SELECT id, {derived} AS label FROM {name}"],
            [f"CREATE TABLE users {self.USERS}"],
            [f"ALTER TABLE {name} {rename}"],
            [f"ALTER TABLE {name} ADD {new} VARCHAR(9)"],
            [f"ALTER TABLE {name} ADD g TEXT AS ({derived}) {self.pick(('STORED', 'VIRTUAL'))}"],
            [f"TRUNCATE {name}"],
            [f"DROP TABLE {name}"] if len(self.relay.select("SHOW TABLES")) > 2 else [],
            [
                f"CREATE TABLE _{name}_gho LIKE {name}",
                f"INSERT INTO _{name}_gho SELECT * FROM {name}",
                f"ALTER TABLE _{name}_gho {rename}",
                f"RENAME TABLE {name} TO _{name}_del, _{name}_gho TO {name}",
            ],
        ]
        self.run(*self.pick(choices))
        if len(self.relay.select(f"SHOW TABLES LIKE '_{name}_%'")):
            self.run(f"DROP TABLE IF EXISTS _{name}_gho, _{name}_del")
