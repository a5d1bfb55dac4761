"""Tables of every type and kind of key, and a second lake that follows them through Kafka."""

from tests.kafka.downstream import Downstream

MEMBERS = ",".join(f"'m{number}'" for number in range(64))
TABLES = rf"""
SET sql_mode = '';
CREATE TABLE numbers (id INT PRIMARY KEY, t TINYINT, tu TINYINT UNSIGNED, s SMALLINT,
  su SMALLINT UNSIGNED, m MEDIUMINT, mu MEDIUMINT UNSIGNED, iu INT UNSIGNED ZEROFILL, b BIGINT,
  bu BIGINT UNSIGNED, d DECIMAL(10,2), tiny DECIMAL(12,12), huge DECIMAL(65,30), f FLOAT, db DOUBLE,
  b1 BIT(1), b9 BIT(9), b64 BIT(64), y YEAR);
INSERT INTO numbers VALUES
  (1, -128, 255, -32768, 65535, -8388608, 16777215, 4294967295, -9223372036854775808,
   18446744073709551615, -1.28, 0.000000000007, CONCAT('-', REPEAT('8', 35), '.', REPEAT('3', 30)),
   16777216, 5e-324, 1, 258, 0xFEDCBA9876543210, 0),
  (2, 1, 0, 0, 0, 0, 0, 0, 0, 9223372036854775808, 1.28, 0, 0, 0.1, 1e21, 0, 0, 0, 2155);
INSERT INTO numbers (id) VALUES (3);
CREATE TABLE moments (id INT PRIMARY KEY, d DATE, dt DATETIME, d3 DATETIME(3), d6 DATETIME(6),
  ts TIMESTAMP(2) NULL, t TIME, t4 TIME(4), needed DATE NOT NULL DEFAULT 0);
INSERT INTO moments VALUES
  (1, '0001-01-01', '9999-12-31 23:59:59', '1969-12-31 23:59:59.001', '1500-03-01 00:00:00.000001',
   '2038-01-19 03:14:07.99', '-838:59:59', '-00:00:00.0100', '2024-02-29'),
  (2, '0000-00-00', '2020-00-10 01:02:03', '0000-00-00', NULL, '0000-00-00',
   '00:00:00', '100:00:00', '0000-00-00');
CREATE TABLE texts (id INT PRIMARY KEY, c CHAR(3), v VARCHAR(40) CHARACTER SET latin1, `a "b` TEXT,
  e ENUM('1', 'a,b', 'it''s', 'x\\y'), s SET({MEMBERS}), j JSON,
  bin BINARY(4), raw BLOB, p POINT, g GEOMETRY);
INSERT INTO texts VALUES
  (1, '😀', '€ÿ', 'q" b\\ nul\0 line\n', 'a,b', 'm0,m63', '{{"n": 1.50, "s": "\\""}}',
   0x0100, 0xFF00C3A9,
   POINT(1.5, -2), ST_GeomFromText('LINESTRING(0 0, 1 1)', 3857)),
  (2, '', 'null', '', 'none', '', 'null', '', '', NULL, NULL),
  (3, NULL, NULL, NULL, 'x\\y', NULL, NULL, NULL, NULL, NULL, NULL);
CREATE TABLE seats (id INT PRIMARY KEY, who VARCHAR(9) DEFAULT 'nobody');
INSERT INTO seats VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');
CREATE TABLE pairs (n INT, b VARBINARY(9), a VARCHAR(9) DEFAULT '', PRIMARY KEY (a, b));
INSERT INTO pairs VALUES (1, 'b', 'a'), (2, '', 'ab'), (3, 0xFF, 'c');
CREATE TABLE ticks (kind VARCHAR(9), n INT);
INSERT INTO ticks VALUES ('in', 1), ('in', 1), (NULL, NULL), (NULL, NULL);
"""
CHANGES = (
    """
UPDATE numbers SET id = id + 10;
UPDATE moments SET id = id + 10;
UPDATE texts SET id = id + 10;
UPDATE seats SET id = id + 1 ORDER BY id DESC;
INSERT INTO seats VALUES (1, 'e');
UPDATE pairs SET a = 'A' WHERE n = 1;
INSERT INTO ticks VALUES ('in', 1), ('in', 1);
""",
    """
UPDATE numbers SET t = NULL, bu = 1, d = 0.5;
UPDATE moments SET d = '2001-02-00', ts = NULL WHERE id = 11;
UPDATE texts SET e = '1', s = 'm5' WHERE id > 11;
DELETE FROM seats WHERE id = 3;
UPDATE pairs SET n = 7;
DELETE FROM ticks WHERE kind IS NULL LIMIT 1;
UPDATE ticks SET n = 2 WHERE kind = 'in' LIMIT 2;
""",
)
# Replaces the values that Debezium itself changes, which docs/from-debezium.md lists.
UNCHANGED_BY_DEBEZIUM = """
UPDATE numbers SET y = 1999 WHERE y = 0;
UPDATE numbers SET f = 0 WHERE f > 0;
UPDATE moments SET needed = '2001-01-01', d = '1000-01-01', dt = NULL, d3 = NULL WHERE id = 2;
UPDATE moments SET ts = NULL WHERE id = 2;
"""
DDL = """
CREATE TABLE n (id INT PRIMARY KEY, v INT);
INSERT INTO n VALUES (1, 1), (2, 2);
TRUNCATE n;
INSERT INTO n VALUES (3, 3), (4, 4);
ALTER TABLE n ADD w INT NOT NULL DEFAULT 4;
UPDATE n SET v = 0 WHERE id = 3;
ALTER TABLE n CHANGE v renamed BIGINT;
CREATE TABLE n2 LIKE n;
INSERT INTO n2 SELECT * FROM n WHERE id = 4;
RENAME TABLE n TO n_old, n2 TO n;
INSERT INTO n VALUES (5, 1 << 40, 5);
DROP TABLE n_old, ticks;
CREATE TABLE ticks (n INT);
INSERT INTO ticks VALUES (1), (1), (2);
DELETE FROM ticks WHERE n = 1 LIMIT 1;
"""
# A column, and a value of it that some producer changes.
EDGES = {
    "float": ("FLOAT", "16777216"),
    "scaled_float": ("FLOAT(12,4)", "12345.6789"),
    "double": ("DOUBLE", "0.1234567890123456789"),
    "year": ("YEAR", "0"),
    "bit9": ("BIT(9)", "258"),
    "bit40": ("BIT(40)", "0x0102030405"),
    "time": ("TIME", "'100:00:00'"),
    "shape": ("GEOMETRY", "ST_GeomFromText('LINESTRING(0 0, 1 1)', 3857)"),
    "json_null": ("JSON", "'null'"),
    "needed_json_null": ("JSON NOT NULL", "'null'"),
    "latin1": ("VARCHAR(9) CHARACTER SET latin1", "_latin1 0x81"),
    "zero_date": ("DATE NULL", "'0000-00-00'"),
    "needed_zero_date": ("DATETIME NOT NULL", "'0000-00-00'"),
    "zero_month": ("DATE NOT NULL", "'2020-00-10'"),
    "zero_default": ("DATE NULL DEFAULT '0000-00-00'", "DEFAULT"),
    "zero_timestamp": ("TIMESTAMP NULL", "'0000-00-00'"),
    "null_with_default": ("INT DEFAULT 5", "NULL"),
    "null_with_clock": ("DATETIME NULL DEFAULT CURRENT_TIMESTAMP", "NULL"),
    "bool": ("BOOL", "2"),
}


def edge_tables(prefix):
    """Make a table for each of the EDGES, so that none is flagged for another's value."""
    return "SET sql_mode = '';\n" + "".join(
        f"CREATE TABLE {prefix}_{name} (id INT PRIMARY KEY, v {kind});\n"
        f"INSERT INTO {prefix}_{name} VALUES (1, {value});\n"
        for name, (kind, value) in EDGES.items()
    )


def publish_to(pipeline, broker, format, **settings):
    sink = {"type": "kafka", "url": broker.url, "format": format, "snapshot": True}
    pipeline.configure(sinks={"bus": sink | settings})


def follow(pipeline, broker, format, **settings):
    publish_to(pipeline, broker, format, **settings)
    topics = f"{pipeline.database}.*"
    return Downstream(broker, pipeline.folder / "downstream", format, topics=topics)
