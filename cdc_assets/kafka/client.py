"""A cluster's client settings, topics and offsets, and its errors with their fixes."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from cdc_assets.config.kafka import KafkaClient
from cdc_assets.errors import CdcError, ConfigError, Conflict, SourceUnavailable, missing_extra
from cdc_assets.kafka.logins import NO_KERBEROS, security
from cdc_assets.model.kafka import Partition

try:
    from confluent_kafka import (
        IsolationLevel,
        KafkaError,
        KafkaException,
        TopicCollection,
        TopicPartition,
    )
    from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec  # type: ignore[attr-defined]
    from confluent_kafka.cimpl import NewTopic
except ImportError:
    raise missing_extra("Kafka", "kafka") from None

T = TypeVar("T")
# The client repeats each fault that it also reports as an error.
_client_log = logging.getLogger(f"{__name__}.librdkafka")
_client_log.propagate = False
_client_log.addHandler(logging.NullHandler())

_GRANT = "Grant this account the ACLs that docs/kafka.md lists."
_FIXES = {
    KafkaError._AUTHENTICATION: "Check the user, password and mechanism under sasl.",
    KafkaError._SSL: "Check the files under tls, and that this port speaks TLS.",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.GROUP_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.INVALID_REPLICATION_FACTOR: "Lower replication_factor.",
    KafkaError.INVALID_CONFIG: "Correct topic_config.",
}
_SILENT = (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT)
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
_DAY_MS = 86_400_000
_NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"


class Cluster:
    def __init__(self, settings: KafkaClient) -> None:
        self.settings = settings
        self.timeout = settings.timeout.total_seconds()
        # Why the last connection failed. A call that then times out does not say.
        self._causes: list[KafkaError] = []
        self._security = security(settings)
        self.admin = self.client(AdminClient, {})
        self.id = ""
        self._has_controller = False

    def client(self, kind: Callable[[dict[str, Any]], T], defaults: Mapping[str, Any]) -> T:
        """Make a consumer, producer or admin client. The user's properties win over `defaults`."""
        causes = self._causes

        def note(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                causes[:] = [error]

        given = {name: each.get_secret_value() for name, each in self.settings.properties.items()}
        own = {"client.id": "cdc-assets", "logger": _client_log, "error_cb": note}
        try:
            return kind({**own, **self._security, **defaults, **given})
        except KafkaException as error:
            if "No provider for SASL mechanism GSSAPI" in error.args[0].str():
                raise ConfigError(NO_KERBEROS) from None
            raise ConfigError(
                f"The Kafka client refuses its settings: {self._reason(error.args[0])}. "
                "Check sasl, tls and properties, which take librdkafka's names."
            ) from None

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.fault(error.args[0]) from None

    def fault(self, error: KafkaError) -> CdcError:
        if error.code() in _SILENT:
            self.admin.poll(0)
            error = self._causes[0] if self._causes else error
        what = f"Kafka at {self.settings.brokers}: {self._reason(error)}."
        if error.code() in _FENCED:
            return Conflict(f"{what} Another run of this sink has taken over.")
        account = self.settings.account
        if (
            error.code() == KafkaError._AUTHENTICATION
            and account
            and account.mechanism == "aws-msk-iam"
        ):
            return CdcError(f"{what} Check the AWS credentials, their IAM policy, and the region.")
        if fix := _FIXES.get(error.code()):
            return CdcError(f"{what} {fix}")
        if error.code() not in (*_SILENT, KafkaError._RESOLVE):
            return SourceUnavailable(f"{what} Nothing is lost. If it lasts, see the brokers' logs.")
        return SourceUnavailable(
            f"{what} Check that the brokers are up, that their advertised listeners can be "
            "reached from here, and whether they need sasl or tls. Nothing is lost meanwhile."
        )

    def topics(self) -> dict[str, int]:
        """List the topics, with how many partitions each has."""
        deadline, wait = time.monotonic() + self.timeout, 1.0
        while True:
            try:
                found = self.admin.list_topics(timeout=wait)
            except KafkaException as error:
                fault = self.fault(error.args[0])
                wait = min(2 * wait, deadline - time.monotonic())
                # A wrong password does not get better with waiting.
                if wait <= 0 or not isinstance(fault, SourceUnavailable):
                    raise fault from None
            else:
                self.id = found.cluster_id or ""
                self._has_controller = found.controller_id in found.brokers
                self._causes.clear()
                return {name: len(topic.partitions) for name, topic in found.topics.items()}

    def topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        """Fetch the ids that tell a topic from a later one of its name, from Kafka 2.8 on."""
        with self.explained():
            asked = self.admin.describe_topics(
                TopicCollection(list(topics)), request_timeout=self.timeout
            )
            ids = {name: str(answer.result().topic_id) for name, answer in asked.items()}
        return {name: each for name, each in ids.items() if each != _NO_TOPIC_ID}

    def tombstone_retention(self, topics: Collection[str]) -> dict[str, int]:
        """Fetch for how many microseconds each of these topics that is compacted keeps a tombstone.

        An account that may not ask gets Kafka's default, since the topic may be compacted.
        """
        if not topics or not self._has_controller:
            return {}
        wanted, found = [ConfigResource("topic", name) for name in topics], {}
        for topic, answer in self.admin.describe_configs(
            wanted, request_timeout=self.timeout
        ).items():
            if (error := answer.exception()) is None:
                config = {name: entry.value for name, entry in answer.result().items()}
                if "compact" in config.get("cleanup.policy", ""):
                    found[topic.name] = 1000 * int(config.get("delete.retention.ms", _DAY_MS))
            elif error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                found[topic.name] = 1000 * _DAY_MS
            else:
                raise self.fault(error.args[0])
        return found

    def offsets(self, partitions: Collection[Partition], at: str | int) -> dict[Partition, int]:
        """Find the offsets at "earliest", at "latest", or at a time in microseconds.

        "latest" stops before any open transaction.
        """
        if not partitions:
            return {}
        specs: Any = OffsetSpec
        spec = specs.for_timestamp(at // 1000) if isinstance(at, int) else getattr(specs, at)()
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                asked = self.admin.list_offsets(
                    {TopicPartition(*each): spec for each in partitions},
                    isolation_level=IsolationLevel.READ_COMMITTED,
                    request_timeout=self.timeout,
                )
                found = {
                    Partition(each.topic, each.partition): answer.result().offset
                    for each, answer in asked.items()
                }
                break
            except KafkaException as error:
                # A new partition has no leader for a moment.
                fault = self.fault(error.args[0])
                if time.monotonic() > deadline or not isinstance(fault, SourceUnavailable):
                    raise fault from None
                time.sleep(0.2)
        return found | self.offsets([each for each in found if found[each] < 0], "latest")

    def create(
        self, topics: Collection[str], partitions: int | None, copies: int | None, config: Any
    ) -> dict[str, int]:
        """Create the topics, and return `topics()` once it has them all."""
        new = [NewTopic(name, partitions or -1, copies or -1, config=config) for name in topics]
        for answer in self.admin.create_topics(new, request_timeout=self.timeout).values():
            error = answer.exception()
            if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise self.fault(error.args[0])
        deadline = time.monotonic() + self.timeout
        while not all(map((found := self.topics()).get, topics)):
            if time.monotonic() > deadline:
                raise self.fault(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))
            time.sleep(0.02)
        return found

    def _reason(self, error: KafkaError) -> str:
        reason = error.str().rstrip(". ")
        for name, value in self.settings.properties.items():
            if value.get_secret_value() and f'"{name}"' in reason:
                reason = reason.replace(f'"{value.get_secret_value()}"', "...")
        return reason
