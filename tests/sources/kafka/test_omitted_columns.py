"""A column that MySQL has and a message lacks is left out by the producer, or just newer."""

import pytest

from tests.kafka.downstream import canal, ddl
from tests.lakes import files_holding

CUT_OVER = "RENAME TABLE items TO _items_del, _items_gho TO items"


@pytest.fixture
def lagging(pipeline, source):
    """MySQL is past a cut-over that added `m`, and the topic has only reached the row before."""
    db = pipeline.database
    pipeline.run(
        "CREATE TABLE items (id INT PRIMARY KEY, n INT, m VARCHAR(9));\n"
        "INSERT INTO items VALUES (1, 1, 'private');"
    )
    lake = source("canal-json", snapshot_from=pipeline.server.url)

    def send(*messages):
        lake.sync(*(each | {"database": db} for each in messages), faults=None)
        return lake.table(f"{db}.items").incomplete, lake.rows(f"{db}.items")

    assert send(canal("INSERT", {"id": 1, "n": 1})) == (None, [(1, 1)])
    return lake, send


def with_m(kind, id, **more):
    return canal(kind, {"id": id, "n": 2, "m": "new"}, at=2, types={"m": "varchar(9)"}, **more)


@pytest.mark.parametrize("kind", ["INSERT", "UPDATE"])
def test_a_column_that_a_later_row_has_is_read(pipeline, lagging, kind):
    _, send = lagging
    if kind == "INSERT":
        pipeline.run("INSERT INTO items VALUES (2, 2, 'new')")
        row = with_m(kind, 2)
    else:
        pipeline.run("UPDATE items SET n = 2, m = 'new'")
        row = with_m(kind, 1, old=[{"n": "1", "m": "private"}])
    rows = pipeline.server.sql(f"SELECT * FROM {pipeline.database}.items ORDER BY id")
    assert send(ddl(CUT_OVER, at=1), row) == (None, list(rows))


def test_the_table_is_partial_until_a_row_tells(pipeline, lagging):
    lake, send = lagging
    reason, _ = send(ddl(CUT_OVER, at=1))
    assert "it lacks columns that MySQL has" in reason.text
    assert send()[0] == reason
    pipeline.run("INSERT INTO items VALUES (2, 2, 'private')")
    assert send(canal("INSERT", {"id": 2, "n": 2}, at=2)) == (None, [(1, 1), (2, 2)])
    assert not files_holding(lake.config_file.parent, "private")


def test_a_cut_over_that_is_newer_than_the_comparison_leaves_no_question(lagging):
    _, send = lagging
    in_a_century = 100 * 365 * 86400
    assert send(ddl(CUT_OVER, at=in_a_century)) == (None, [(1, 1)])
