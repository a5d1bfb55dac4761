"""What a run needs to know of the messages just before it."""

from contextlib import suppress

from msgspec import Struct

from cdc_assets.errors import DamagedFile
from cdc_assets.kafka.formats.reading import Memory
from cdc_assets.kafka.redelivery import Window
from cdc_assets.model.kafka import KafkaState
from cdc_assets.storage import documents
from cdc_assets.storage.stores import Store


class Recent(Struct):
    memory: Memory
    # By partition, what tells a redelivered message.
    deliveries: dict[str, Window] = {}


def load_recent(store: Store, state: KafkaState) -> Recent:
    # Without it a redelivered message is applied again, which a table with a key survives.
    with suppress(DamagedFile):
        if state.recent:
            return documents.require(store, state.recent, Recent)
    return Recent(Memory())
