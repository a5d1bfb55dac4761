"""Debezium's change events in Avro. One reader serves both of its formats."""

from cdc_assets.kafka.formats.debezium import Reader
from cdc_assets.kafka.formats.debezium_writer import AvroWriter as Writer

__all__ = ["Reader", "Writer"]
