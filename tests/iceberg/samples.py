"""Tables that hold what Iceberg's readers are likeliest to get wrong."""

VALUES = """
    SET sql_mode = '', time_zone = '+00:00';
    CREATE TABLE every_type (
        id BIGINT UNSIGNED PRIMARY KEY, tiny TINYINT, small SMALLINT, big BIGINT, bits BIT(9),
        cents DECIMAL(9,2), wide DECIMAL(38,10), huge DECIMAL(65,5), single FLOAT, twice DOUBLE,
        day DATE, at DATETIME(6), stamp TIMESTAMP(6) NULL, span TIME(3), era YEAR,
        `Price List` VARCHAR(20), `数据` TEXT, bytes VARBINARY(9), doc JSON, size ENUM('s', 'm'),
        dt INT, file_row_number INT, file_index INT, pos INT
    );
    INSERT INTO every_type VALUES (
        18446744073709551615, -128, -32768, -9223372036854775808, b'111111111',
        -9999999.99, 9999999999999999999999999999.9999999999, 1.5, 1.25, -1e308,
        '1000-01-01', '1000-01-01 00:00:00.000001', '1970-01-01 00:00:01', '-838:59:59', 1901,
        'a''b', '😀', 0x00FF, '{"a": 1}', 's', 1, 2, 3, 4
    ), (
        0, 127, 32767, 9223372036854775807, b'0', 0.01, -0.0000000001, -1, -0e0, 0.1,
        '9999-12-31', '9999-12-31 23:59:59.999999', '2038-01-19 03:14:07.999999', '0:0:1', 2155,
        '', '', '', 'null', 'm', 5, 6, 7, 8
    );
    INSERT INTO every_type (id, day, at) VALUES (1, '0000-00-00', '2020-00-00'), (2, NULL, NULL);
    CREATE TABLE altered (id INT PRIMARY KEY, a TEXT, b TEXT, gone INT, n SMALLINT);
    INSERT INTO altered VALUES (1, 'a1', 'b1', 1, 10), (2, 'a2', 'b2', 2, 20), (3, '', '', 3, 30);
    CREATE TABLE keyless (v INT, w TEXT);
    INSERT INTO keyless VALUES (1, 'x'), (1, 'x'), (2, NULL);
"""
# Each is followed by a sync.
CHANGES = [
    """
    UPDATE every_type SET id = id ^ 4, file_row_number = 0 WHERE id <> 2;
    UPDATE altered SET gone = 9 WHERE id = 1;
    DELETE FROM keyless WHERE v = 1 LIMIT 1;
    """,
    """
    DELETE FROM every_type WHERE id = 2;
    ALTER TABLE altered CHANGE a b TEXT, CHANGE b a TEXT, DROP gone;
    ALTER TABLE altered ADD gone TEXT FIRST;
    UPDATE altered SET gone = 'back' WHERE id = 2;
    TRUNCATE keyless;
    """,
    """
    ALTER TABLE altered MODIFY n DECIMAL(12,1), ADD filled INT DEFAULT 7;
    INSERT INTO altered (id, n) VALUES (4, 0.5);
    INSERT INTO keyless VALUES (3, 'y'), (3, 'y');
    """,
]
TABLES = ("every_type", "altered", "keyless")
