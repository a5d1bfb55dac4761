"""What replaying a table's changes holds in the engine."""

from datetime import UTC, datetime

import cdc_assets
from cdc_assets.engines import DuckDB


def test_a_query_of_the_past_holds_only_the_changed_keys(pipeline, monkeypatch):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, n INT, note TEXT)")
    pipeline.check(
        """INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c');
        UPDATE t SET id = 4, n = 40 WHERE id = 1;
        DELETE FROM t WHERE id = 2"""
    )
    then = datetime.now(UTC)
    pipeline.check("UPDATE t SET n = 0")
    held, materialize = [], DuckDB.materialize

    def noting(engine, select):
        name = materialize(engine, select)
        held.extend(engine.rows(f"SELECT * FROM {name} ORDER BY 1"))
        return name

    monkeypatch.setattr(DuckDB, "materialize", noting)
    query = f"SELECT id, n FROM {pipeline.database}.t ORDER BY id"
    found = cdc_assets.sql(query, pipeline.config_file, as_of=then)
    assert found.to_pydict() == {"id": [3, 4], "n": [3, 40]}
    assert [key for key, _seq in held] == [1, 2, 3, 4]
