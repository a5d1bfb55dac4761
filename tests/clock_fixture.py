import pytest

from cdc_assets.sources.mysql import session
from tests.lakes import Clock


@pytest.fixture
def clock(monkeypatch):
    """The server's clock as capture sees it. No change gets a later `_cdc_ts`."""
    clock = Clock()
    monkeypatch.setattr(session, "server_clock", lambda _: clock.ts)
    return clock
