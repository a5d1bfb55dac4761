"""Which snapshot and which changes lead to a table's rows, for streams written as text."""

from types import SimpleNamespace

import pytest

from cdc_assets.model.schema import evolve
from cdc_assets.model.stream import NEW, ChangeSet, DataFile, Gap, NewSchema, Reset, RowSet
from cdc_assets.tables.replay import plan
from tests.model.test_schema import defined


class TextStream:
    """An entry for each word, numbered from 1.

    c: changes. g: a gap. t: a truncation. s: the snapshot for the last gap. a: a new column.
    k: a new key.
    """

    def __init__(self, text):
        self._schemas = [evolve(None, defined("v int")[0], None, {}, lossless=False)]
        self._entries, gap = [], 0
        for seq, word in enumerate(text.split(), 1):
            version = len(self._schemas)
            if word == "c":
                entry = ChangeSet(seq, seq, seq, seq, "", (DataFile(str(seq), 1, 1, version),))
            elif word == "g":
                entry, gap = Gap(seq, seq, NEW), seq
            elif word in "ts":
                entry = Reset(seq, seq, NEW, version, gap if word == "s" else seq)
            else:
                new, _ = defined("v int, w int", ("id",) if word == "a" else ("v",))
                self._schemas.append(evolve(self._schemas[-1], new, None, {}, lossless=True))
                entry = NewSchema(seq, seq, version + 1)
            self._entries.append(entry)
        self.table = SimpleNamespace(seq=len(self._entries))

    def entries(self, after=0):
        return self._entries[after:]

    def backwards(self, after=0):
        return reversed(self.entries(after))

    def schema(self, version):
        return self._schemas[version - 1]

    def snapshot(self, reset):
        return ()


@pytest.mark.parametrize(
    ("stream", "start", "until", "expected"),
    [
        # The reset that it starts from, each segment's changes, the seq reached, and any gap.
        ("g c", None, None, None),
        ("g c s", None, 2, None),
        ("t c c", None, None, (1, [[2, 3]], 3, None)),
        ("t c c", None, 2, (1, [[2]], 2, None)),
        ("t c c", 2, None, (None, [[3]], 3, None)),
        ("t c c", 3, 2, (1, [[2]], 2, None)),
        ("t c t c", 2, None, (3, [[4]], 4, None)),
        ("t c g c", None, None, (1, [[2]], 2, 3)),
        ("t c g c s c", 2, None, (5, [[4, 6]], 6, None)),
        ("t g c g c s", None, None, (6, [[5]], 6, None)),
        ("t c a c", None, None, (1, [[2, 4]], 4, None)),
        ("t c k c", None, None, (1, [[2], [4]], 4, None)),
        ("t c k", None, None, (1, [[2], []], 3, None)),
    ],
)
def test_plan(stream, start, until, expected):
    found = plan(TextStream(stream), start and RowSet(start, start, 1, (), ()), until)
    if found:
        sets = [[each.seq for each in segment.sets] for segment in found.segments]
        found = found.reset and found.reset.seq, sets, found.seq, found.gap and found.gap.seq
    assert found == expected


def test_a_consumer_that_applied_every_change_goes_through_gaps():
    found = plan(TextStream("t c g c"), None, through_gaps=True)
    assert ([file.path for file in found.files], found.seq, found.gap) == (["2", "4"], 4, None)
