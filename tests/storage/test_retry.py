import itertools

import pytest

from cdc_assets.errors import CdcError, CommitUnknown, Conflict, SourceUnavailable
from cdc_assets.storage import retry as retrying
from cdc_assets.storage.retry import ATTEMPTS, Starved, retry


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(retrying.time, "sleep", slept.append)
    return slept


class Failing:
    """Work that raises these errors in turn, and then succeeds."""

    def __init__(self, errors):
        self.errors, self.calls = iter(errors), 0

    def __call__(self):
        self.calls += 1
        if error := next(self.errors, None):
            raise error("It failed.")
        return "done"


@pytest.mark.parametrize(
    ("error", "verdict"),
    [(Conflict, "was not committed"), (CommitUnknown, "may have been committed")],
)
def test_it_gives_up_and_tells_a_lost_commit_from_an_unknown_one(error, verdict, pauses):
    work = Failing(itertools.repeat(error))
    with pytest.raises(Starved, match=verdict):
        retry(work)
    assert work.calls == ATTEMPTS
    assert max(pauses) <= 2
    assert len(set(pauses)) == len(pauses), "each pause has its own jitter"
    assert sum(pauses[:10]) < sum(pauses[-10:])


def test_an_enclosing_loop_does_not_multiply_the_attempts():
    work = Failing(itertools.repeat(Conflict))
    with pytest.raises(Starved):
        retry(lambda: retry(work))
    assert work.calls == ATTEMPTS


def test_progress_starts_the_count_again():
    work = Failing([Conflict] * 3 * ATTEMPTS)
    assert retry(work, progress=lambda: work.calls // 10) == "done"


@pytest.mark.parametrize(
    ("errors", "outage_pauses", "calls", "raised"),
    [
        ([Conflict, CommitUnknown], (), 3, None),
        ([CdcError], (1,), 1, CdcError),
        ([SourceUnavailable], (), 1, SourceUnavailable),
        ([SourceUnavailable, Conflict, SourceUnavailable], (1, 2), 4, None),
        ([SourceUnavailable] * 3, (1, 2), 3, SourceUnavailable),
    ],
)
def test_what_is_tried_again(errors, outage_pauses, calls, raised):
    work = Failing(errors)
    if raised:
        with pytest.raises(raised):
            retry(work, outage_pauses=outage_pauses)
    else:
        assert retry(work, outage_pauses=outage_pauses) == "done"
    assert work.calls == calls
