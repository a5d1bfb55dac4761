"""A schema registry with Confluent's REST API, and its framing of messages."""

import base64
import json
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

import numpy as np
import pyarrow as pa
from pydantic import SecretStr

from cdc_assets.errors import CdcError, ConfigError, SourceUnavailable
from cdc_assets.kafka.formats.columns import content
from cdc_assets.kafka.messages import Ints

# A zero, and the schema's id in four bytes.
FRAME_BYTES = 5
_SECONDS = 30
# The API's own codes for an unknown subject, version and schema, as against a wrong address.
_UNKNOWN = (b"40401", b"40402", b"40403")


class RegisteredSchema(NamedTuple):
    # AVRO, JSON or PROTOBUF.
    type: str
    # The schemas that it refers to, each before those that use it, and then its own.
    texts: list[str]


class Registry:
    def __init__(self, url: SecretStr) -> None:
        parts = urlsplit(url.get_secret_value())
        if parts.scheme not in ("http", "https"):
            raise ConfigError("Write schema_registry as https://user:password@host:8081.")
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._account = parts.username and unquote(f"{parts.username}:{parts.password or ''}")
        self._answers: dict[str, Any] = {}

    def schema(self, number: int) -> RegisteredSchema | None:
        """Fetch the schema of that id, or None if the registry lacks it."""
        texts: dict[str, str] = {}
        seen = set()

        def collect(path: str) -> Any:
            if path not in self._answers:
                self._answers[path] = self._call(path)
            if (found := self._answers[path]) and path not in seen:
                seen.add(path)
                for each in found.get("references") or ():
                    collect(f"{_versions(each['subject'])}/{each['version']}")
                texts[path] = found["schema"]
            return found

        found = collect(f"schemas/ids/{number}")
        return found and RegisteredSchema(found.get("schemaType") or "AVRO", list(texts.values()))

    def register(self, subject: str, schema: object) -> int:
        text = json.dumps(schema, separators=(",", ":"))
        return int(self._call(_versions(subject), {"schema": text})["id"])

    def _call(self, path: str, body: object = None) -> Any:
        request = Request(f"{self._url}/{path}", json.dumps(body).encode() if body else None)
        request.add_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        if self._account:
            token = base64.b64encode(self._account.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            with urlopen(request, timeout=_SECONDS) as answer:
                return json.load(answer)
        except HTTPError as error:
            said = error.read() if error.code == 404 and not body else b""
            if any(code in said for code in _UNKNOWN):
                return None
            fix = "Check schema_registry and its account."
            if error.code == 409:
                subject = unquote(path.split("/")[1])
                fix = f"The table has changed in a way that the subject {subject} does not allow. "
                fix += "Lower its compatibility level, to NONE for any change."
            raise CdcError(
                f"The schema registry at {self._url} answered {error.code} {error.reason}. {fix}"
            ) from None
        except (OSError, ValueError) as error:
            raise SourceUnavailable(
                f"The schema registry at {self._url} gave no answer: {error}. Check that it is up."
            ) from None


def _versions(subject: str) -> str:
    return f"subjects/{quote(subject, safe='')}/versions"


def frame(number: int) -> bytes:
    return number.to_bytes(FRAME_BYTES)


def schema_ids(values: pa.Array) -> Ints:
    """Read the id in each message's frame, or -1 if it has none."""
    data, bounds = content(values)
    rows = np.flatnonzero(np.diff(bounds) >= FRAME_BYTES)
    rows = rows[data[bounds[rows]] == 0]
    found = np.full(len(values), -1)
    found[rows] = data[bounds[rows, None] + np.arange(1, FRAME_BYTES)].view(">u4")[:, 0]
    return found
