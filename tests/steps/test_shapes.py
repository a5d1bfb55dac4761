"""Tables of awkward shapes, through merge, cascade, rename and verify."""

import pytest

from cdc_assets.steps.verify import verify

ALIASES = """stored kept changed earlier later part images moves held wanted these those this other
    old new current side edge keyed was rowid file_row_number file_index filename dt"""


def go_through_every_step(pipeline, columns):
    """`columns` maps names to types that take a digit."""
    defined = "".join(f", `{name}` {kind}" for name, kind in columns.items())
    values = ", 1" * len(columns)
    pipeline.check(f"""
        CREATE TABLE parent (id INT PRIMARY KEY);
        CREATE TABLE keyed (id INT PRIMARY KEY {defined},
          FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
        CREATE TABLE keyless (id INT {defined});
        INSERT INTO parent VALUES (1), (2), (3), (4);
        INSERT INTO keyed VALUES (1 {values}), (2 {values}), (3 {values});
        INSERT INTO keyless SELECT * FROM keyed;
    """)
    pipeline.check("""
        DELETE FROM parent WHERE id = 1;
        UPDATE keyless SET id = 4 WHERE id = 2;
        RENAME TABLE keyless TO renamed;
        SET binlog_row_image = MINIMAL;
        UPDATE keyed SET id = 4 WHERE id = 2;
    """)
    pipeline.run("SET sql_log_bin = 0;\nDELETE FROM keyed LIMIT 1;\nDELETE FROM renamed LIMIT 1")
    lake = pipeline.lake()
    verdicts = verify(lake, lake.tables(), repair=True).verdicts
    found = {each.table.name.table: (each.differing, each.fault) for each in verdicts}
    assert found == {"parent": (0, None), "keyed": (1, None), "renamed": (1, None)}
    pipeline.assert_equal()


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param({}, id="only a key"),
        pytest.param(dict.fromkeys(ALIASES.split(), "INT"), id="named as aliases"),
        pytest.param({f"c{n}": "CHAR(1)" if n % 9 else "INT" for n in range(1010)}, id="wide"),
    ],
)
def test_a_table_of_an_awkward_shape(pipeline, columns):
    go_through_every_step(pipeline, columns)
