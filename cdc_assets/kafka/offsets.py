"""Where a run begins and ends in each partition, and whether Kafka still has what lies between."""

import hashlib
from collections import Counter
from datetime import datetime
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from cdc_assets.config.base import matches, suggest
from cdc_assets.config.kafka import TOPIC, KafkaSource
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.kafka.client import Cluster
from cdc_assets.model.days import to_micros
from cdc_assets.model.kafka import KafkaPosition, Partition

if TYPE_CHECKING:
    from cdc_assets.kafka.messages import Messages


class Offsets:
    def __init__(self, cluster: Cluster, name: str, stored: KafkaPosition | None) -> None:
        assert isinstance(cluster.settings, KafkaSource)
        self._name, self._settings, self._stored = name, cluster.settings, stored
        self.topics = self._choose(cluster.topics())
        self._cluster, self._client = cluster.id, cluster
        self._retention: dict[str, int | None] = {}
        self._ids = cluster.topic_ids(self.topics) if self.topics else {}
        partitions = [
            Partition(topic, n) for topic, count in self.topics.items() for n in range(count)
        ]
        # In this order, retention between the two calls cannot put a start past its end.
        earliest = cluster.offsets(partitions, "earliest")
        self.end = cluster.offsets(partitions, "latest")
        # `start` is for the first run alone: a topic or partition that is added is read whole.
        self.next = dict(earliest if stored else self._start(cluster, earliest))
        used = Counter(each.topic for each, end in self.end.items() if end)
        self.ordered = frozenset(topic for topic, count in used.items() if count == 1)
        # What is gone, and the topics that are read from their very beginning.
        self.lost: list[str] = []
        known = stored.offsets if stored else {}
        self.whole = (
            self.topics.keys() - known - {each.topic for each, at in self.next.items() if at}
        )
        for topic in self.topics.keys() & known:
            self._resume(topic, known[topic], earliest)

    @property
    def lag(self) -> int:
        return sum(max(0, end - self.next[each]) for each, end in self.end.items())

    @property
    def token(self) -> str:
        """The value of `confirm_loss` that confirms a loss from this position alone."""
        return "loss-" + hashlib.sha256(repr(self._stored).encode()).hexdigest()[:8]

    def position(self) -> KafkaPosition:
        """Make the position. A topic that is no longer read keeps its offsets, for its return."""
        was = self._stored or KafkaPosition("", {})
        offsets = {
            topic: [self.next[Partition(topic, number)] for number in range(count)]
            for topic, count in self.topics.items()
        }
        return KafkaPosition(self._cluster, was.offsets | offsets, was.ids | self._ids)

    def advance(self, messages: "Messages") -> set[str]:
        """Move past a batch. Returns the topics in which it has skipped offsets."""
        skipped = set()
        for stretch in messages.stretches():
            each, end = messages.place(stretch.start), int(messages.offset[stretch.stop - 1]) + 1
            if end - self.next[each] > stretch.stop - stretch.start:
                skipped.add(each.topic)
            self.next[each] = end
        return skipped

    def skipped_at_end(self) -> set[str]:
        return {each.topic for each, end in self.end.items() if self.next[each] < end}

    def compacted_within(self, topics: set[str], pause: int) -> list[str]:
        """List the topics that may have lost tombstones in a pause of so many microseconds.

        Each is listed once, and none on its first read.
        """
        new = (
            topics & self._stored.offsets.keys() if self._stored else set()
        ) - self._retention.keys()
        self._retention |= dict.fromkeys(new) | self._client.tombstone_retention(new)
        return [
            topic for topic in new if (kept := self._retention[topic]) is not None and pause > kept
        ]

    def check(self) -> None:
        """Raise if messages are lost, unless the settings confirm this very loss."""
        if self.lost and self._settings.confirm_loss != self.token:
            then = "read again from MySQL" if self._settings.snapshot_from else "marked partial"
            more = f", and {len(self.lost) - 1} more alike" if len(self.lost) > 1 else ""
            raise CdcError(
                f"{min(self.lost)}{more}. "
                "If the url is right, raise the topic's retention or capture more often. To go on "
                f"from what is left, with the tables {then}, set under sources.{self._name}: "
                f"confirm_loss: {self.token}"
            )

    def _choose(self, topics: dict[str, int]) -> dict[str, int]:
        wanted = self._settings.topics
        for pattern in wanted:
            if TOPIC.fullmatch(pattern) and pattern not in topics:
                hint = suggest(pattern, topics) if topics else "It has none at all."
                raise ConfigError(
                    f"Kafka at {self._settings.brokers} has no topic {pattern} that this account "
                    f"may see. {hint} A pattern, such as {pattern}*, would wait for it."
                )
        return {
            topic: count
            for topic, count in sorted(topics.items())
            if topic in wanted
            or (not topic.startswith("__") and any(matches(each, topic) for each in wanted))
        }

    def _start(self, cluster: Cluster, earliest: dict[Partition, int]) -> dict[Partition, int]:
        start = self._settings.start
        if not isinstance(start, datetime):
            return earliest if start == "earliest" else self.end
        moment = start.replace(tzinfo=start.tzinfo or ZoneInfo(self._settings.timezone))
        return cluster.offsets(self.end, max(0, to_micros(moment)))

    def _resume(self, topic: str, offsets: list[int], earliest: dict[Partition, int]) -> None:
        assert self._stored
        known_id = self._stored.ids.get(topic)
        if self._stored.cluster != self._cluster:
            self.lost.append(f"{topic} was read from another Kafka cluster than this one")
        elif len(offsets) > self.topics[topic] or known_id not in (
            None,
            self._ids.get(topic, known_id),
        ):
            self.lost.append(f"The topic {topic} was deleted and made again since it was last read")
        else:
            for number in range(self.topics[topic]):
                each, at = Partition(topic, number), offsets[number] if number < len(offsets) else 0
                if at < earliest[each]:
                    self.lost.append(
                        f"Retention removed offsets {at} to {earliest[each] - 1} of {topic} "
                        f"partition {number} before they were read"
                    )
                elif at > self.end[each]:
                    self.lost.append(
                        f"{topic} partition {number} ends at offset {self.end[each]}, although it "
                        f"was read up to {at}: it was cut short or made again"
                    )
                else:
                    self.next[each] = at
