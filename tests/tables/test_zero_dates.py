"""A zero date's text is shown under its column's present name, however the column came to be."""

import pytest


@pytest.mark.parametrize(
    ("columns", "change"),
    [
        (", dt DATE NOT NULL", ""),
        (", due DATE NOT NULL", "ALTER TABLE t RENAME COLUMN due TO paid"),
        (", due DATE NOT NULL", "ALTER TABLE t MODIFY due DATETIME(3)"),
        ("", "ALTER TABLE t ADD due DATE NOT NULL"),
    ],
)
def test_zero_date_is_shown(pipeline, columns, change):
    pipeline.check(f"SET sql_mode = '';\nCREATE TABLE t (id INT PRIMARY KEY{columns});")
    pipeline.check("INSERT INTO t (id) VALUES (1)")
    pipeline.check(change)
