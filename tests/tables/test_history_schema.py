"""Past versions after a change of schema, as a reader sees them that goes by stored names."""

import pyarrow.parquet as pq

from cdc_assets.lake.consumer import Consumer
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import Progress
from cdc_assets.tables import history_writer
from cdc_assets.tables.registry import HISTORY

RETYPE = "ALTER TABLE t MODIFY amount DECIMAL(12, 2), ADD extra VARCHAR(9) DEFAULT 'old';\n"


def begin(pipeline):
    pipeline.configure(tables={"*.t": {"history": True}})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, amount INT);\nINSERT INTO t VALUES (2, 2)")
    pipeline.check("UPDATE t SET amount = 3")


def in_files(pipeline):
    lake, table = pipeline.lake(), pipeline.table("t")
    names = [column.stored for column in Stream(lake, table).schema().columns]
    files = [pipeline.folder / "lake" / file.path for file in HISTORY.rows(lake, table).files]
    rows = [row for path in files for row in pq.ParquetFile(path).read().to_pylist()]
    return sorted((tuple(map(row.get, names)) for row in rows), key=repr)


def test_past_versions_follow_a_retype_and_an_added_default(pipeline):
    begin(pipeline)
    pipeline.check(f"UPDATE t SET amount = 4;\n{RETYPE}UPDATE t SET amount = 5, extra = 'new'")
    assert in_files(pipeline) == [(2, 2, "old"), (2, 3, "old"), (2, 4, "old"), (2, 5, "new")]
    pipeline.check("ALTER TABLE t MODIFY amount DOUBLE;\nALTER TABLE t MODIFY id BIGINT")
    select = "SELECT id, amount, extra FROM {db}_history.t ORDER BY amount"
    assert in_files(pipeline) == pipeline.query(select) and len(in_files(pipeline)) == 4


def test_a_new_column_without_a_default_rewrites_no_past_version(pipeline):
    begin(pipeline)
    before = HISTORY.parts(pipeline.lake(), pipeline.table("t"))["past"].files
    pipeline.check("ALTER TABLE t ADD extra INT, RENAME COLUMN amount TO total")
    assert HISTORY.parts(pipeline.lake(), pipeline.table("t"))["past"].files == before != []


def test_an_earlier_releases_history_is_converted_though_nothing_changes(pipeline, monkeypatch):
    begin(pipeline)
    with monkeypatch.context() as patch:
        patch.setattr(history_writer, "_outdated", lambda *_: False)
        pipeline.check(RETYPE)
    consumer, table = Consumer(pipeline.lake(), HISTORY.consumer), pipeline.table("t")
    consumer.put({table.id: Progress(consumer.position(table).seq)})
    consumer.save()
    assert (2, None, None) in in_files(pipeline)
    pipeline.sync()
    assert in_files(pipeline) == [(2, 2, "old"), (2, 3, "old")]
