import random

import pyarrow as pa
import pytest

from cdc_assets.engines.disk_sort import sorted_on_disk


@pytest.mark.parametrize("seed", range(8))
def test_random_rows_come_out_sorted_and_leave_no_file(seed, tmp_path):
    rng = random.Random(seed)
    keys = [rng.choice([None, "", "a", "B", "é", str(n)]) for n in range(seed * 20)]
    table = pa.table({"k": pa.array(keys, pa.string()), "n": pa.array(range(len(keys)), "int64")})
    tables = (table.slice(start, 17) for start in range(0, len(keys) + 1, 17))
    pieces = list(sorted_on_disk(tables, ["k"], (tmp_path / "a", tmp_path / "b"), 100))
    expected = sorted(table.to_pylist(), key=lambda row: (row["k"] is not None, row["k"]))
    assert [row for piece in pieces for row in piece.to_pylist()] == expected
    assert all(0 < len(piece) < 10 for piece in pieces) and not list(tmp_path.iterdir())
