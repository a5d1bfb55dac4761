"""The shared ways to group Arrow tables and to work ahead on them."""

from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa
import pytest

from cdc_assets.lake.batches import whole_updates
from cdc_assets.model.arrow import in_runs
from cdc_assets.storage.futures import InFlight, bounded_map

OPS = {"i": "insert", "b": "update_before", "a": "update_after"}


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (["ib", "ai"], ["i", "bai"]),
        (["b", "", "ab", "a"], ["ba", "ba"]),
        (["", "iba", ""], ["iba"]),
        (["ib"], ["i", "b"]),
    ],
)
def test_no_piece_splits_an_update_and_no_row_is_lost(given, wanted):
    def piece(letters):
        return pa.table({"_cdc_op": pa.array([OPS[each] for each in letters], pa.string())})

    assert list(whole_updates(map(piece, given))) == list(map(piece, wanted))


@pytest.mark.parametrize(("size", "rows", "wanted"), [(32, 99, [2, 2, 1]), (999, 5, [3, 2])])
def test_a_run_ends_on_reaching_either_limit(size, rows, wanted):
    tables = [pa.table({"n": [1, 2]})] * 5
    assert [len(list(run)) for run in in_runs(tables, size, rows)] == wanted


def test_bounded_map_keeps_the_order_and_takes_few_items_ahead():
    items = iter(range(10))
    with ThreadPoolExecutor(2) as pool:
        results = bounded_map(pool, str, items, 2)
        assert next(results) == "0"
        assert next(items) == 3
        assert "".join(results) == "12456789"


def test_a_failed_future_fails_every_later_call():
    running, failed = InFlight(), Future()
    failed.set_exception(OSError("full"))
    running.add(failed)
    for _ in range(2):
        with pytest.raises(OSError, match="full"):
            list(running.take())
