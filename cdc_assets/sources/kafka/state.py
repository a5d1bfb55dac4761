"""What capture keeps of a Kafka source, besides its checkpoint and tables."""

from cdc_assets.config.kafka import KafkaSource
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.kafka import KafkaState
from cdc_assets.storage.log import Key

STATE = Key("kafka", KafkaState)


def load_state(source: SourceLog) -> KafkaState:
    return source.log.get(STATE) or KafkaState()


def settings_of(source: KafkaSource) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
    return source.include, source.exclude, source.snapshot_from is not None
