"""MySQL, through a Kafka sink, into a second lake."""

import pytest

from cdc_assets.steps.verify import verify
from tests.kafka.tables import CHANGES, TABLES, follow
from tests.pipeline import assert_equals_source

FORMATS = ["canal-json", "debezium-json"]


def assert_mirrored(pipeline, downstream):
    pipeline.sync()
    downstream.sync()
    for (name,) in pipeline.run("SHOW TABLES"):
        rows = downstream.read(f"{pipeline.database}.{name}")
        assert_equals_source(rows, pipeline.server, pipeline.database, name)
        assert rows.schema.types == pipeline.read(name).select(rows.column_names).schema.types


@pytest.mark.parametrize(
    ("format", "updates"), [("canal-json", "one"), ("debezium-json", "one"), ("canal-json", "two")]
)
def test_every_type_and_kind_of_key_arrives(pipeline, mock, format, updates):
    downstream = follow(pipeline, mock, format, updates=updates, timezone="Asia/Kathmandu")
    downstream.configure(timezone="Asia/Kathmandu")
    for script in (TABLES, *CHANGES):
        pipeline.run(script)
        assert_mirrored(pipeline, downstream)


@pytest.mark.parametrize("format", FORMATS)
def test_schema_changes_and_resets_arrive(pipeline, mock, format):
    downstream = follow(pipeline, mock, format, schema_topic=f"{pipeline.database}.ddl")
    for script in (
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b TEXT);\nINSERT INTO t VALUES (1, 1, 'x');",
        "ALTER TABLE t ADD c VARCHAR(9) DEFAULT 'it''s', CHANGE a z BIGINT;\n"
        "CREATE TABLE u (n INT);",
        "INSERT INTO t VALUES (2, 2, 'y', 'c');\nALTER TABLE t DROP b;\n"
        "INSERT INTO u VALUES (1), (1);",
        "TRUNCATE u;\nINSERT INTO u VALUES (1);\nUPDATE t SET z = 1 << 40 WHERE id = 1;",
    ):
        pipeline.run(script)
        assert_mirrored(pipeline, downstream)
    assert [table.incomplete for table in downstream.lake().tables()] == [None, None]


@pytest.mark.parametrize("format", FORMATS)
def test_partial_row_images_are_not_taken_for_nulls(pipeline, mock, format):
    downstream = follow(pipeline, mock, format, partition="table")
    for script in (
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b TEXT);\n"
        "INSERT INTO t VALUES (1, 1, 'x'), (2, 2, 'y'), (3, 3, 'z');",
        "SET binlog_row_image = MINIMAL;\nUPDATE t SET a = NULL WHERE id = 1;\n"
        "DELETE FROM t WHERE id = 2;\nUPDATE t SET id = 4 WHERE id = 3;",
    ):
        pipeline.run(script)
        assert_mirrored(pipeline, downstream)


def test_messages_without_schemas_take_their_types_from_mysql(pipeline, mock):
    downstream = follow(pipeline, mock, "debezium-json", schemas=False, snapshot=False)
    downstream.configure(snapshot_from=pipeline.server.url, include=f"{pipeline.database}.*")
    for script in (TABLES, *CHANGES):
        pipeline.run(script)
        assert_mirrored(pipeline, downstream)


@pytest.mark.parametrize("format", FORMATS)
def test_snapshot_from_loads_what_is_older_than_the_topic(pipeline, mock, format):
    downstream = follow(pipeline, mock, format, snapshot=False)
    pipeline.check(TABLES)
    pipeline.check(CHANGES[0])
    downstream.sync()
    assert all(table.incomplete for table in downstream.lake().tables())
    downstream.configure(snapshot_from=pipeline.server.url)
    for script in (
        CHANGES[1],
        "ALTER TABLE seats ADD n INT DEFAULT 7;\nINSERT INTO seats (id) VALUES (9);",
    ):
        pipeline.run(script)
        assert_mirrored(pipeline, downstream)
    lake = downstream.lake()
    assert not any(table.incomplete for table in lake.tables())
    verdicts = verify(lake, lake.tables()).verdicts
    assert [(each.differing, each.fault) for each in verdicts] == [(0, None)] * len(lake.tables())


def test_keyless_changes_that_a_snapshot_has_seen_count_once(pipeline, mock):
    downstream = follow(pipeline, mock, "canal-json", snapshot=False)
    downstream.configure(snapshot_from=pipeline.server.url, include=f"{pipeline.database}.*")
    pipeline.check("CREATE TABLE t (n INT);\nINSERT INTO t VALUES (1);")
    pipeline.run("INSERT INTO t VALUES (2);")
    downstream.sync()
    assert_mirrored(pipeline, downstream)


@pytest.mark.parametrize("topic", ["{database}.{table}", "{database}.all"])
def test_debezium_avro_arrives_with_its_keys_and_ddl(pipeline, mock, registry, topic):
    own = {"schema_registry": registry.url, "schema_topic": f"{pipeline.database}.ddl"}
    downstream = follow(pipeline, mock, "debezium-avro", topic=topic, mode="upsert", **own)
    downstream.configure(schema_registry=registry.url)
    odd = "ALTER TABLE seats ADD `é 1` INT DEFAULT 1, ADD `1st` INT;\nUPDATE seats SET `1st` = id;"
    for script in (TABLES, *CHANGES, odd):
        pipeline.run(script)
        assert_mirrored(pipeline, downstream)
    for message in mock.read(topic.format(database=pipeline.database, table="texts")):
        for part in filter(None, (message.key(), message.value())):
            registry.decoded(part)
    subjects = {name.removeprefix(pipeline.database) for name in registry.subjects}
    assert ({".seats-key", ".seats-value"} <= subjects) == ("table" in topic)
