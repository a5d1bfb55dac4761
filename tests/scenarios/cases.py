"""Awkward keys, values and DDL in few tables, for readers and engines that are slow to ask."""

STEPS = (
    r"""
    SET sql_mode = '';
    CREATE TABLE kinds (id INT PRIMARY KEY, tiny TINYINT, huge BIGINT UNSIGNED,
        money DECIMAL(38,10), cents DECIMAL(5,2), single FLOAT, wide DOUBLE, day DATE,
        wall DATETIME(6), moment TIMESTAMP(3) NULL, span TIME(2), words TEXT, bytes BLOB, doc JSON);
    INSERT INTO kinds (id) VALUES (0);
    INSERT INTO kinds VALUES (1, -128, 18446744073709551615,
        -9999999999999999999999999999.9999999999,
        -999.99, 1.17549e-38, 1.7976931348623157e308, '1000-01-01', '1000-01-01 00:00:00.000001',
        '1970-01-01 00:00:01', '-838:59:59', CONCAT('a', CHAR(0), '😀\\'), x'00ff', '{"a": [1]}');
    CREATE TABLE pairs (a VARCHAR(20) COLLATE utf8mb4_bin, b VARBINARY(9), c DATETIME(3), n INT,
        PRIMARY KEY (a, b, c));
    INSERT INTO pairs VALUES ('', '', '1582-10-10', 1), ('it''s', x'ff', '2020-01-01', 2),
        ('${x}\\', x'80', '0000-00-00', 3), ('😀', x'00', '9999-12-31', 4),
        ('～', x'7f', '2020-01-01', 5);
    CREATE TABLE bag (n INT, note VARCHAR(9), weight DOUBLE);
    INSERT INTO bag VALUES (1, 'a', 0.5), (1, 'a', 0.5), (1, 'a', 0.5), (NULL, NULL, NULL),
        (2, '', 1);
    """,
    r"""
    INSERT INTO kinds VALUES (2, 127, 0, 0.0000000001, 0.01, -3.4e38, 5e-324, '1582-10-10',
        '9999-12-31 23:59:59.999999', '2038-01-19 03:14:07.999', '00:00:00.01', '', '', 'null');
    INSERT INTO kinds (id, day, wall) VALUES (3, '0000-00-00', '2020-02-00 01:02:03'),
        (4, NULL, NULL);
    UPDATE kinds SET id = 10 WHERE id = 1;
    DELETE FROM kinds WHERE id = 0;
    UPDATE pairs SET n = n + 10;
    UPDATE pairs SET a = 'moved' WHERE n = 12;
    INSERT INTO pairs VALUES ('${x}\\', x'80', '0000-00-01', 6), ('z', x'', '2020-01-01', 7);
    DELETE FROM bag WHERE n = 1 LIMIT 1;
    INSERT INTO bag VALUES (NULL, NULL, NULL), (3, 'c', 3), (4, 'd', 4), (5, 'e', 5), (6, 'f', 6);
    """,
    r"""
    ALTER TABLE kinds ADD COLUMN added VARCHAR(9) DEFAULT 'o''k\\' AFTER id,
        ADD raw BINARY(2) DEFAULT 0xff00, ADD since DATE NOT NULL DEFAULT '1999-12-31',
        MODIFY tiny BIGINT, MODIFY cents DECIMAL(12,4),
        RENAME COLUMN words TO renamed, DROP COLUMN span;
    UPDATE kinds SET tiny = 1e12 WHERE id = 2;
    SET binlog_row_image = MINIMAL;
    UPDATE pairs SET a = 'again' WHERE n = 12;
    UPDATE pairs SET a = 'and again' WHERE n = 12;
    UPDATE pairs SET n = NULL WHERE n = 14;
    SET binlog_row_image = FULL;
    ALTER TABLE bag ADD extra INT;
    UPDATE bag SET extra = 1 WHERE n IS NULL LIMIT 1;
    """,
)
