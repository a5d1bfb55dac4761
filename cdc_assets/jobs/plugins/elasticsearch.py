"""Elasticsearch 7 and 8, and OpenSearch, through the bulk API that they share."""

import base64
import logging
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from cdc_assets.engines.sql import quote, string
from cdc_assets.errors import CdcError, ConfigError, missing_extra
from cdc_assets.jobs.flink import time_format
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.plugins.document_owners import DocumentOwners
from cdc_assets.jobs.step import SinkStep
from cdc_assets.jobs.work import Work, as_json, as_text
from cdc_assets.kafka.formats.columns import content
from cdc_assets.model.arrow import from_numpy
from cdc_assets.storage.futures import bounded_map
from cdc_assets.storage.tls import client_context

# The client logs each fault that it also raises.
logging.getLogger("opensearch").addHandler(logging.NullHandler())

_HOST = re.compile(r"(?:(https?)://)?([\w.-]+|\[[\da-f:]+])(?::(\d{1,5}))?(/[\w./-]*)?", re.I)
_INDEX = re.compile(r"""[^\x00-\x20A-Z\\/*?"<>|,#:_+-][^\x00-\x20A-Z\\/*?"<>|,#:]*""")
_BULK = "es.bulk.flush."
_BUSY = (429, 502, 503, 504)
_LONGEST_WAIT = 30
_MOST_REQUESTS = 32
_GONE = "COALESCE(_cdc_op IN ('delete', 'update_before'), FALSE)"
_NOTHING_LOST = "Nothing is lost: the job goes on from this batch."


class Elasticsearch(SinkStep):
    kind = "elasticsearch"

    def configure(self, options: Options) -> None:
        hosts = [_HOST.fullmatch(host) for host in options.names("hosts")]
        files = {key: options.name(f"es.{key}", "") for key in ("ca", "cert", "key")}
        self.files = {key: options.path(f"es.{key}") for key in files if files[key]}
        self.hosts = []
        for host in hosts:
            if not host:
                raise options.fault(
                    "write each of hosts as host:9200 or https://host:9200. "
                    "The account goes under es.username and es.password."
                )
            secure = (host[1] or "").lower() == "https" or bool(self.files)
            port = host[3] or (443 if (host[1] or "").lower() == "https" else 9200)
            scheme = "https" if secure else "http"
            self.hosts.append(f"{scheme}://{host[2]}:{port}{host[4] or ''}")
        self.account = options.name("es.username", ""), options.text("es.password", "")
        self.api_key = options.name("es.api_key", "")
        self.target = options.name("index", "filling")
        with self.explained():
            self.day = time_format(options.name("index_time_format", "yyyy.MM.dd"))
        if not _INDEX.fullmatch(self._index(datetime.now(UTC), "0")):
            raise options.fault(
                'index must be in lower case, with no space or any of \\ / * ? " < > | , # : '
                "in it, and not begin with _, - or +."
            )
        self.id_field = options.name("index_id_field", "")
        self.most_actions = options.number(f"{_BULK}max.actions", 1000, least=1)
        self.most_bytes = options.number(f"{_BULK}max.size.mb", 2, least=1) << 20
        self.delay = options.number(f"{_BULK}backoff.delay", 50) / 1000
        self.retries = options.number(f"{_BULK}backoff.retries", 8)
        if not options.flag(f"{_BULK}backoff.enable", True):
            self.retries = 0
        backoff = options.choice(f"{_BULK}backoff.type", ("exponential", "constant"), "exponential")
        self.growth = 2 if backoff == "exponential" else 1
        options.ignore("index_type", f"{_BULK}interval.ms")

    @property
    def mirrors(self) -> bool:
        """Whether a document is removed once the whole table no longer has it."""
        return not self.streams and all(source.mirrors for source in self.sources)

    def _joined_ids(self, work: Work) -> bool:
        """Tell whether a whole table has a say in the ids of a changed row's documents."""
        return self.changes and len(self.sources) > len(self.streams) and not self._by_key(work)

    def _by_key(self, work: Work) -> bool:
        return work.keys.get(self.input.lower()) == self.id_field.lower()

    def prepare(self, work: Work) -> None:
        if self.changes and "${now}" in self.target:
            raise ConfigError("with ${now} in index, a delete would not find its document.")
        if self.changes and self.shared and self.id_field:
            raise ConfigError(
                "another sink writes this index, and each could delete the other's documents. "
                "Put their rows together with UNION ALL, for one sink."
            )
        if any(stream.keyless for stream in self.streams) and not self.id_field:
            raise ConfigError(
                "the table has no key, so a delete would not find its document. Name a unique "
                "column under index_id_field, or read the table as a LakeTable."
            )
        work.db.sql(self._documents(work))

    def begin(self, work: Work) -> None:
        # Kept until a run has ended, so that a batch that comes again goes to the same index.
        began = work.lasting("began", datetime.now(UTC).isoformat())
        self.index = self._index(datetime.fromisoformat(began), work.identity)
        self._client = self._connect()
        work.callback(self._client.close)
        self._owners = DocumentOwners(work, self) if self._joined_ids(work) else None

    def select(self, work: Work) -> str:
        documents = self._documents(work)
        if self.id_field and work.one(f"SELECT count(*) FROM ({documents}) WHERE id IS NULL"):
            raise CdcError(
                f"some rows have no {self.id_field}, which is to be their id. Filter them out, "
                f"or take index_id_field out. {_NOTHING_LOST}"
            )
        if self.mirrors:
            documents = self._with_vanished(work, documents)
        elif self._owners:
            documents = self._owners.with_outdated(documents)
        action = """CASE WHEN doc IS NULL THEN '{"delete"' ELSE '{"index"' END"""
        head = f"""{action} || ':{{"_id":' || CAST(to_json(id) AS TEXT) || '}}}}' || chr(10)"""
        return f"SELECT {head} || COALESCE(doc || chr(10), '') FROM ({documents})"

    def write(self, work: Work, pieces: Iterator[pa.Table]) -> None:
        """Send the actions. No two have one id, so the requests may overtake each other."""
        if self._owners:
            self._owners.save_ahead()
        width = min(self.parallelism or 2, _MOST_REQUESTS)
        with ThreadPoolExecutor(width) as pool:
            list(bounded_map(pool, self._send, self._requests(pieces), width))

    def _index(self, began: datetime, identity: str) -> str:
        return self.target.replace("${now}", began.strftime(self.day)).replace("${uuid}", identity)

    def _documents(self, work: Work) -> str:
        """Select each `id` once, with its `doc`, or with NULL to delete it.

        `owner` is the `_cdc_id` of the stream's row, where the id is not simply that.
        """
        table, columns = quote(self.input), work.columns(self.input)
        own = ("_cdc_seq", "_cdc_ts") if self.changes else ()
        doc = as_json({name: kind for name, kind in columns.items() if name not in own})
        doc = f"CASE WHEN NOT {_GONE} THEN {doc} END" if self.changes else doc
        order = "_cdc_order" if self.streams else "rowid"
        rows = f"SELECT *, {doc} AS _cdc_doc, {order} AS _cdc_place FROM {table}"
        if self.id_field:
            name = work.column(self.input, self.id_field)
            key = f"NULLIF({as_text(name, columns[name])}, '')"
        elif not self.streams:
            key = "md5(_cdc_doc) || '#' || row_number() OVER (PARTITION BY _cdc_doc)"
        elif work.one(f"SELECT count(*) > count(DISTINCT _cdc_order) FROM {table}"):
            # One row of the stream has become several.
            same = "PARTITION BY _cdc_id, _cdc_order ORDER BY _cdc_doc"
            key = f"concat_ws('#', _cdc_id, NULLIF(row_number() OVER ({same}), 1))"
        else:
            key = "_cdc_id"
        owner = f"NULLIF(_cdc_id, {key})" if self.changes else "NULL"
        items = f"{key} AS id, _cdc_doc AS doc, _cdc_place AS place, {owner} AS owner"
        rows = f"SELECT {items} FROM ({rows})"
        for stream in self.streams if self._by_key(work) or not self.id_field else ():
            if stream.deletes:
                # Straight from the source: a join may no longer let them through.
                gone = f"FROM {quote(stream.name)} WHERE {_GONE}"
                its = key if self.id_field else "_cdc_id"
                rows += f" UNION ALL SELECT {its}, NULL, _cdc_order, NULL {gone}"
        if self.shared and not self.id_field:
            rows = f"SELECT * REPLACE (id || {string(f'@{self.input}')} AS id) FROM ({rows})"
        if self.id_field or self.changes:
            last = "row_number() OVER (PARTITION BY id ORDER BY place DESC, doc) = 1"
            rows = f"FROM ({rows}) QUALIFY {last}"
        short = "CASE WHEN strlen(id) > 512 THEN md5(id) ELSE id END"
        return f"SELECT {short} AS id, doc, owner FROM ({rows})"

    def _with_vanished(self, work: Work, documents: str) -> str:
        key = f"ids/{self.index}/{self.input}"
        work.create("_cdc_documents", documents)
        ids = work.pending[key] = work.arrow("SELECT id FROM _cdc_documents")
        known = work.state.rows(key)
        work.put("_cdc_known", ids if known is None else known)
        # Any of these may be in the index after a crash.
        either = "FROM _cdc_known UNION SELECT id FROM _cdc_documents"
        work.state.commit({key: work.arrow(either)})
        return f"SELECT id, doc FROM ({either}) LEFT JOIN _cdc_documents USING (id)"

    def _requests(self, pieces: Iterator[pa.Table]) -> Iterator[pa.Array]:
        for piece in filter(len, pieces):
            actions = piece[0].combine_chunks()
            bounds, start = content(actions)[1].astype(np.int64), 0
            while start < len(actions):
                fits = int(np.searchsorted(bounds, bounds[start] + self.most_bytes, "right")) - 1
                end = max(start + 1, min(fits, start + self.most_actions))
                yield actions[start:end]
                start = end

    def _connect(self) -> Any:
        try:
            from opensearchpy import OpenSearch
        except ImportError:
            raise missing_extra("Elasticsearch", "search") from None
        settings: dict[str, Any] = {}
        if any(host.startswith("https") for host in self.hosts):
            try:
                context = client_context(self.files.get("ca"))
                if "cert" in self.files:
                    context.load_cert_chain(self.files["cert"], self.files.get("key"), "")
            except OSError as error:
                raise ConfigError(
                    f"The files under es.ca, es.cert and es.key cannot be used: {error.strerror}. "
                    "Give PEM files, and a key without a passphrase."
                ) from None
            settings["ssl_context"] = context
        if self.api_key:
            settings["headers"] = {"authorization": f"ApiKey {self.api_key}"}
        elif self.account[0]:
            token = base64.b64encode(":".join(self.account).encode()).decode()
            settings["headers"] = {"authorization": f"Basic {token}"}
        others = len(self.hosts) - 1
        return OpenSearch(
            self.hosts, timeout=120, max_retries=others, pool_maxsize=_MOST_REQUESTS, **settings
        )

    def _send(self, actions: pa.Array) -> None:
        for attempt in range(self.retries + 1):
            if attempt:
                time.sleep(min(self.delay * self.growth ** min(attempt - 1, 20), _LONGEST_WAIT))
            actions, why = self._attempt(actions)
            if not len(actions):
                return
        raise CdcError(
            f"{', '.join(self.hosts)} did not take {len(actions):,} documents for {self.index} in "
            f"{self.retries + 1} tries: {why}. Check that the cluster is up and has room, or "
            f"raise {_BULK}backoff.retries. {_NOTHING_LOST}"
        )

    def _attempt(self, actions: pa.Array) -> tuple[pa.Array, str]:
        """Returns the actions that are worth another try, and why they failed."""
        from opensearchpy import exceptions

        body, wanted = content(actions)[0].tobytes(), "errors,items.*.status,items.*.error"
        try:
            reply = self._client.bulk(body=body, index=self.index, filter_path=wanted)
        except exceptions.SSLError as error:
            raise CdcError(
                f"TLS to {', '.join(self.hosts)} failed: {error.error}. Set es.ca to the authority "
                "that signed its certificate, and check that the port speaks TLS."
            ) from None
        except exceptions.ConnectionError as error:
            return actions, re.sub(r"<.*?>[:,] ?", "", str(error.error))
        except exceptions.TransportError as error:
            if error.status_code in _BUSY:
                return actions, f"status {error.status_code}"
            raise self._refusal("a bulk request", error.status_code, str(error.error)) from None
        except exceptions.SerializationError:
            reply = None
        items = reply.get("items", ()) if isinstance(reply, dict) else ()
        if len(items) != len(actions):
            raise CdcError(
                f"{', '.join(self.hosts)} does not answer as Elasticsearch. Check hosts."
            )
        again, why = [], ""
        for place, item in enumerate(items if reply.get("errors", True) else ()):
            [(action, outcome)] = item.items()
            status = outcome["status"]
            if status < 300 or (action, status) == ("delete", 404):
                continue
            cause = outcome.get("error", {})
            why = f"{cause.get('type')}: {cause.get('reason')}"
            if status not in _BUSY:
                named = actions[place].as_py().partition("\n")[0].partition('"_id":')[2][:-2]
                raise self._refusal(f"the document {named}", status, why)
            again.append(place)
        return actions.take(from_numpy(np.array(again, np.int64))), why

    def _refusal(self, what: str, status: object, why: str) -> CdcError:
        fix = {
            400: "Convert or remove the field with a transform, or change the index's mapping.",
            401: "Check es.username and es.password, or es.api_key.",
            403: "Check that the index is open to writes, and that the account may write it.",
            413: f"Lower {_BULK}max.size.mb.",
        }.get(status if isinstance(status, int) else 0, "See the cluster's log.")
        return CdcError(
            f"{', '.join(self.hosts)} refused {what} for {self.index} with status {status}: "
            f"{why[:300].rstrip('.')}. {fix} {_NOTHING_LOST}"
        )
