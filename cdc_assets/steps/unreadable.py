"""Dead letters, the Kafka messages that could not be read: listing, replaying and discarding."""

from collections.abc import Sequence

from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import DEAD_LETTERS
from cdc_assets.model.kafka import DeadLetterFile, DeadLetters
from cdc_assets.model.reports import CaptureReport
from cdc_assets.sources.requests import ReplaceDeadLetters, ReplayDeadLetters
from cdc_assets.sources.submit import submit


def unreadable(lake: Lake, name: str) -> list[DeadLetters]:
    source = lake.source(name)
    return source.dead_letters() if source else []


def replay(lake: Lake, name: str) -> CaptureReport:
    """Read dead letters again with today's settings. Those that still fail stay."""
    for entry, _ in _files(lake, name):
        submit(lake, lake.source_ids()[name], ReplayDeadLetters((), entry))
    source = lake.source(name)
    return CaptureReport(name, faults=source.dead_letter_faults(name) if source else [])


def discard(lake: Lake, name: str) -> int:
    """Give the dead letters up, and return how many there were."""
    count = sum(each.count for each in unreadable(lake, name))
    for entry, _ in _files(lake, name):
        submit(lake, lake.source_ids()[name], ReplaceDeadLetters((), entry, {}))
    return count


def blank(lake: Lake, source_id: str, keys: Sequence[Sequence[str]] | None) -> int:
    """Keep just the offsets of those that mention one of these keys, or of all. Count the rest."""
    # Every message mentions all the parts of a key that has none.
    keys = [()] if keys is None else keys
    lake.refresh()
    name = lake.source_name(source_id)
    for entry, file in _files(lake, name):
        from cdc_assets.sources.kafka.dead_letters import blanked

        if not file.masked and (request := blanked(lake, source_id, entry, file, keys)):
            submit(lake, source_id, request)
    return sum(file.file.rows for _, file in _files(lake, name) if not file.masked)


def _files(lake: Lake, name: str) -> list[tuple[str, DeadLetterFile]]:
    source = lake.source(name)
    return sorted(source.log.items(DEAD_LETTERS), key=lambda pair: pair[1].seq) if source else []
