"""A follower's /metrics and /healthz."""

import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake
from cdc_assets.model.status import Status, TableState
from cdc_assets.service.follower import Service
from cdc_assets.steps.status import status

# However many ask, the sources and the store are asked once in this time.
CACHE_SECONDS = 2.0
_EXAMPLE = "Give a host and a free port, as in 127.0.0.1:9464."


class FollowerMetrics(Collector):
    def __init__(self, follower: Service) -> None:
        self._follower, self._lock = follower, threading.Lock()
        self._status, self._until = Status([], [], [], [], []), 0.0

    def status(self) -> Status:
        with self._lock:
            if time.monotonic() >= self._until:
                known = self._follower.lake
                try:
                    lake = Lake(known.config, known.store)
                    lake.check_settings()
                    self._status = status(lake, self._follower.source)
                except (CdcError, OSError) as error:
                    self._status = Status([], [], [], [], [str(error)])
                self._until = time.monotonic() + CACHE_SECONDS
            return self._status

    def faults(self) -> list[str]:
        return list(dict.fromkeys([*self.status().faults, *map(str, self._follower.faults())]))

    def collect(self) -> Iterator[Metric]:
        found, follower = self.status(), self._follower
        yield _gauge("faults", "Faults that /healthz lists", {(): len(self.faults())})
        yield _gauge("leader", "1 if this process follows, 0 if it stands by", {(): follower.leads})
        for name, text, field in (
            ("lag_seconds", "How far capture is behind", "lag_seconds"),
            ("backlog", "Bytes of binlog, or messages, still to read", "backlog"),
            ("binlog_purge_seconds", "Least time until unread binlog may go", "purge_in_seconds"),
        ):
            values = {(each.name,): getattr(each, field) for each in found.sources}
            yield _gauge(name, text, values, "source")
        rows = {(each.source, each.id): each.rows for each in found.tables}
        yield _gauge("table_rows", "Current rows", rows, "source", "table")
        states = {
            (each.source, each.id, state.name.lower()): each.state is state
            for each in found.tables
            for state in TableState
        }
        yield _gauge("table_state", "1 for a table's state", states, "source", "table", "state")
        pending = {(each.name,): each.pending_rows for each in found.sinks}
        yield _gauge("sink_pending_rows", "Change rows not yet delivered", pending, "sink")
        yield _counter("captured_rows", "Change rows captured", dict(follower.rows), "source")
        failures = {each.name: each.failures for each in follower.workers}
        yield _counter("step_failures", "Runs of a step that ended in an error", failures, "step")


def _gauge(name: str, text: str, values: Mapping[Any, float | None], *labels: str) -> Metric:
    gauge = GaugeMetricFamily(f"cdc_assets_{name}", text, labels=labels)
    for key, value in values.items():
        # What is not known is left out, and never shown as 0.
        if value is not None:
            gauge.add_metric(key, value)
    return gauge


def _counter(name: str, text: str, values: dict[str, int], label: str) -> Metric:
    counter = CounterMetricFamily(f"cdc_assets_{name}", text, labels=[label])
    for key, value in values.items():
        counter.add_metric([key], value)
    return counter


@contextmanager
def serving(follower: Service, address: str) -> Iterator[None]:
    """Serve on HOST:PORT for as long as the block runs."""
    metrics, registry = FollowerMetrics(follower), CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)

    class Endpoints(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            code, kind, body = 404, "text/plain; charset=utf-8", b"See /metrics and /healthz.\n"
            path = urlsplit(self.path).path
            if path == "/metrics":
                code, kind, body = 200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)
            elif path == "/healthz":
                faults = metrics.faults()
                code, body = 503 if faults else 200, "\n".join([*(faults or ["ok"]), ""]).encode()
            with suppress(ConnectionError):
                self.send_response(code)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    host, port = _host_and_port(address)

    class MetricsServer(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = MetricsServer((host, port), Endpoints)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {address}: {error.strerror}.", _EXAMPLE) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    raise ConfigError(f"--listen is {address}.", _EXAMPLE)
