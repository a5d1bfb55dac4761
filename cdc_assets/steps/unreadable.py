"""The Kafka messages that could not be read: listing, replaying and giving them up."""

from collections.abc import Sequence
from contextlib import suppress

from cdc_assets.errors import Conflict
from cdc_assets.lake import Lake
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.kafka import UNREADABLE, DeadLetterFile, DeadLetters
from cdc_assets.model.reports import CaptureReport
from cdc_assets.storage.log import Commit


def unreadable(lake: Lake, name: str) -> list[DeadLetters]:
    source = lake.source(name)
    files = source.log.items(UNREADABLE, DeadLetterFile) if source else ()
    found = (each for _, kept in files for each in kept.messages)
    return sorted(found, key=lambda each: (each.topic, each.partition, each.offset))


def faults(lake: Lake, name: str) -> list[str]:
    if not (found := unreadable(lake, name)):
        return []
    count = sum(each.count for each in found)
    which = "A message could not be read" if count == 1 else f"{count:,} messages could not be read"
    return [
        f"{name}: {which}, at {found[0]}. Mend the cause and run cdc-assets unreadable --replay, "
        "or give them up with --discard."
    ]


def replay(lake: Lake, name: str) -> CaptureReport:
    """Read them again with today's settings. Those that still fail stay."""
    from cdc_assets.sources.kafka.dead_letters import read_kept

    report, source = CaptureReport(name), lake.source(name)
    files = (
        sorted(source.log.items(UNREADABLE, DeadLetterFile), key=lambda pair: pair[1].seq)
        if source
        else []
    )
    for entry, kept in files:
        assert source
        while source.log.get(UNREADABLE + entry, DeadLetterFile):
            with suppress(Conflict), StreamWriter(lake, source) as writer:
                read_kept(writer, name, entry, kept)
                report.changes += writer.commit(source.checkpoint.position)
            source.log.refresh()
    report.faults = faults(lake, name)
    return report


def discard(lake: Lake, name: str) -> int:
    """Returns how many there were."""
    source, count = lake.source(name), sum(each.count for each in unreadable(lake, name))

    def change(commit: Commit) -> None:
        for entry, kept in commit.log.items(UNREADABLE, DeadLetterFile):
            commit.set(UNREADABLE + entry, None)
            commit.delete_after_grace([kept.file.path])

    if source and count:
        source.log.update(change)
    return count


def blank(lake: Lake, source_id: str, keys: Sequence[Sequence[str]]) -> int:
    """For `erase`: keep just the offsets of the messages that mention any of these keys.

    Returns how many are still kept with their bytes.
    """
    log, left = lake.source_by_id(source_id).log, [0]

    def change(commit: Commit) -> None:
        from cdc_assets.sources.kafka.dead_letters import blank_kept

        files = [
            pair for pair in commit.log.items(UNREADABLE, DeadLetterFile) if not pair[1].masked
        ]
        left[:] = [blank_kept(lake, commit, source_id, *pair, keys) for pair in files]

    log.refresh()
    if any(not kept.masked for _, kept in log.items(UNREADABLE, DeadLetterFile)):
        log.update(change)
    return sum(left)
