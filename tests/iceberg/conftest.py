import pytest

from cdc_assets.tables import ranges


@pytest.fixture
def small_ranges(monkeypatch):
    """Ranges have twenty rows, and get delete files however small they are."""
    monkeypatch.setattr(ranges, "RANGE_ROWS", 20)
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "DELTA_SHARE", 1)
