"""A column that is added with a default, and widened before a sink has seen it."""

from tests.kafka.tables import follow
from tests.kafka.test_round_trip import assert_mirrored
from tests.sinks.hudi_readers import SINK, check

TABLE = "CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)"
ALTERS = "ALTER TABLE t ADD n INT DEFAULT 7;\nALTER TABLE t MODIFY n BIGINT"


def test_hudi_gives_older_rows_the_default(pipeline):
    pipeline.configure(sinks={"hudi": SINK})
    check(pipeline, TABLE)
    check(pipeline, ALTERS)


def test_kafka_gives_older_rows_the_default(pipeline, mock):
    downstream = follow(pipeline, mock, "canal-json")
    for script in (TABLE, f"{ALTERS};\nINSERT INTO t VALUES (2, 2)"):
        pipeline.run(script)
        assert_mirrored(pipeline, downstream)
