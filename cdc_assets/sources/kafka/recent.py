"""What a run needs to know of the messages just before it."""

from contextlib import suppress

from msgspec import Struct

from cdc_assets.errors import DamagedFile
from cdc_assets.kafka.formats.reading import Memory
from cdc_assets.lake import Lake
from cdc_assets.model.kafka import KafkaState
from cdc_assets.storage import documents


class Recent(Struct):
    memory: Memory
    # By partition, the marks that tell a redelivered message.
    windows: dict[str, bytes]


def load_recent(lake: Lake, state: KafkaState) -> Recent:
    # Without it a redelivered message is applied again, which a table with a key survives.
    with suppress(DamagedFile):
        if state.recent:
            return documents.require(lake.store, state.recent, Recent)
    return Recent(Memory(), {})
