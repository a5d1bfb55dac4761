"""What is known of a source's producer, and what its settings may keep from the lake."""

from collections.abc import Iterator

from cdc_assets.config import Config
from cdc_assets.config.kafka import KafkaSource
from cdc_assets.kafka.client import Cluster
from cdc_assets.kafka.consumer import TopicReader
from cdc_assets.kafka.formats import format_module
from cdc_assets.kafka.formats.reading import Memory, release_of
from cdc_assets.model.kafka import Partition


def sample(config: Config, name: str, cluster: Cluster, ends: dict[Partition, int]) -> Memory:
    """Read each partition's last messages, for what they tell of their producer."""
    settings = config.sources[name]
    assert isinstance(settings, KafkaSource)
    earliest = cluster.offsets(ends, "earliest")
    # The very last offsets may hold a tombstone, or the end of a transaction.
    start = {each: max(earliest[each], end - 3) for each, end in ends.items()}
    reader = format_module(settings.format).Reader(config, name, memory := Memory())
    with TopicReader(cluster, settings.group_of(name)) as topics:
        for messages in topics.read(start, ends):
            list(reader.read(messages))
    return memory


def blind_spots(name: str, settings: KafkaSource, memory: Memory) -> Iterator[str]:
    """Tell what the producer may leave out, with no sign of it in its messages."""
    if settings.format == "maxwell-json":
        yield "Maxwell sends no TRUNCATE, so a table would keep its old rows. Use DELETE instead."
    elif memory.version and not (settings.skipped_operations or memory.sends_truncates):
        version = release_of(memory.version)
        if version >= (3, 2) or not memory.sends_ddl:
            fix = "Set skipped.operations=none in the connector, and then under "
            fix += f"sources.{name}: skipped_operations: none"
            if version < (2, 1):
                fix = "Add its schema change topic to topics."
            yield (
                f"Debezium {memory.version} sends no TRUNCATE to these topics by default, so a "
                f"table could keep its old rows. {fix}"
            )
    if memory.version and not memory.sends_ddl and not memory.schemas:
        yield (
            "No DDL has come, so a DROP or RENAME would go unseen. "
            "Add Debezium's schema change topic to topics."
        )
    if memory.defaulted and not memory.sends_nulls and settings.replace_null_with_default:
        yield (
            f"By default Kafka Connect sends a column's default in the place of NULL, as for "
            f"{memory.defaulted}. Turn that off in its converter, and then set under "
            f"sources.{name}: replace_null_with_default: false"
        )
