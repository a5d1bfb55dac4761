"""From a commit in MySQL, through Dagster's sensors and Kerberized HDFS, to a SELECT in Hive."""

import dagster as dg
import pytest

from cdc_assets import build_definitions

pytestmark = pytest.mark.jvm


def run_sensors(definitions, instance, *words):
    """One tick of each sensor that has a word in its name, and the run that it must ask for."""
    for word in words:
        [sensor] = [each for each in definitions.sensors if word in each.name]
        context = dg.build_sensor_context(instance=instance, definitions=definitions)
        [request] = sensor.evaluate_tick(context).run_requests
        job = definitions.resolve_job_def(request.job_name)
        assert job.execute_in_process(instance=instance, tags=request.tags).success


@pytest.mark.parametrize("format", ["avro", "parquet"])
def test_a_commit_reaches_hive_across_a_failover(pipeline, hdfs, on_hdfs, spark_east, format):
    db = pipeline.database
    sink = {"type": "envelope", "url": f"{hdfs.home()}/binlog", "table": f"{db}_ods.binlog"}
    pipeline.configure(
        {"interval": "0s"},
        lake=on_hdfs["lake"] | {"format": format},
        sinks={"legacy": sink | {"roll_age": "0s"}},
        **spark_east.sections,
    )
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME)")
    pipeline.sync()
    definitions = build_definitions(pipeline.config_file)
    with dg.DagsterInstance.ephemeral() as instance:
        pipeline.run("INSERT INTO t VALUES (1, '2024-03-05 10:20:30')")
        run_sensors(definitions, instance, "capture")
        assert spark_east.sql(f"SELECT id FROM {db}_changes.t") == [(1,)]
        hdfs.fail_over()
        pipeline.run("UPDATE t SET id = 2")
        run_sensors(definitions, instance, "capture", "legacy")
    assert spark_east.sql(f"SELECT * FROM {db}.t WHERE at = '2024-03-05 10:20:30'") == [
        (2, "2024-03-05 10:20:30")
    ]
    assert spark_east.sql(f"SELECT count(*) FROM {db}_changes.t") == [(3,)]
    events = f"SELECT cdc_sequence_id, type, get_json_object(columns, '$.id') FROM {db}_ods.binlog"
    assert spark_east.sql(events) == [(0, "insert", "1"), (1, "delete", "1"), (2, "update", "2")]
