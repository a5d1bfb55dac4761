"""A source's clients of its cluster, which one capture may leave to the next."""

import time
from contextlib import ExitStack
from functools import cached_property

from cdc_assets.config.kafka import KafkaSource
from cdc_assets.kafka.client import Cluster
from cdc_assets.kafka.consumer import TopicReader
from cdc_assets.kafka.offsets import Offsets
from cdc_assets.model.kafka import KafkaPosition, Partition

# Listing the cluster's topics costs more than asking for offsets, so it is done less often.
_LISTING_SECONDS = 1.0


class ClusterLink(ExitStack):
    def __init__(self, name: str, settings: KafkaSource) -> None:
        super().__init__()
        self.cluster = Cluster(settings)
        self._name, self._group = name, settings.group_of(name)
        self._partitions: list[Partition] = []
        self._listed = 0.0

    @cached_property
    def reader(self) -> TopicReader:
        return self.enter_context(TopicReader(self.cluster, self._group))

    def offsets(self, position: KafkaPosition | None) -> Offsets:
        found = Offsets(self.cluster, self._name, position)
        self._partitions, self._listed = list(found.end), time.monotonic()
        return found

    def has_moved(self, position: KafkaPosition) -> bool:
        """Tell whether there are messages, partitions or topics that the position lacks."""
        if time.monotonic() > self._listed + _LISTING_SECONDS:
            found = self.offsets(position)
            return bool(found.lost or found.lag or found.position() != position)
        ends = self.cluster.offsets(self._partitions, "latest")
        read = {
            Partition(topic, number): offset
            for topic, offsets in position.offsets.items()
            for number, offset in enumerate(offsets)
        }
        return not ends.items() <= read.items()
