"""The comparison with MySQL, which other tests rely on, notices the smallest differences."""

import pytest

from tests.pipeline import assert_equals_source


@pytest.mark.parametrize(
    ("kind", "captured", "unlogged"),
    [
        ("DOUBLE", "0e0", "-0e0"),
        ("FLOAT", "-0e0", "0e0"),
        ("DATE", "NULL", "'0000-00-00'"),
        ("DATE", "'0000-00-00'", "NULL"),
        ("DATETIME(3)", "'2027-00-01'", "'2027-01-00'"),
    ],
)
def test_difference_is_noticed(pipeline, kind, captured, unlogged):
    pipeline.check(f"SET sql_mode = '';\nCREATE TABLE t (v {kind});")
    pipeline.check(f"INSERT INTO t VALUES ({captured})")
    pipeline.run(f"SET sql_log_bin = 0;\nDELETE FROM t;\nINSERT INTO t VALUES ({unlogged})")
    rows = pipeline.read("t")
    with pytest.raises(AssertionError, match="t lacks"):
        assert_equals_source(rows, pipeline.server, pipeline.database, "t", zero_dates=True)
