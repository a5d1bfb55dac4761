"""Kafka topics as a source: capture, schemas from messages, and dead letters."""
