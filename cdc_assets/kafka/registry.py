"""A schema registry with Confluent's REST API, and its framing of messages."""

import base64
import json
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

import fastavro
from pydantic import SecretStr

from cdc_assets.errors import CdcError, ConfigError, SourceUnavailable

_SECONDS = 30


class Registry:
    def __init__(self, url: SecretStr) -> None:
        parts = urlsplit(url.get_secret_value())
        if parts.scheme not in ("http", "https"):
            raise ConfigError("Write schema_registry as https://user:password@host:8081.")
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._account = parts.username and unquote(f"{parts.username}:{parts.password or ''}")
        self._schemas: dict[int, Any] = {}

    def schema(self, number: int) -> Any:
        """Fetch the Avro schema of that number, or None if the registry has none."""
        if number not in self._schemas:
            found = self._call(f"schemas/ids/{number}")
            avro = (
                found and found.get("schemaType", "AVRO") == "AVRO" and not found.get("references")
            )
            self._schemas[number] = (
                fastavro.parse_schema(json.loads(found["schema"])) if avro else None
            )
        return self._schemas[number]

    def register(self, subject: str, schema: object) -> int:
        path = f"subjects/{quote(subject, safe='')}/versions"
        return int(self._call(path, {"schema": json.dumps(schema)})["id"])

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
            # The API's own code for an unknown schema, as against a wrong address.
            if error.code == 404 and b"40403" in error.read():
                return None
            raise CdcError(
                f"The schema registry at {self._url} answered {error.code} {error.reason}. "
                "Check schema_registry, its account, and the subject's compatibility level."
            ) from None
        except (OSError, ValueError) as error:
            raise SourceUnavailable(
                f"The schema registry at {self._url} gave no answer: {error}. Check that it is up."
            ) from None


def framed(number: int) -> bytes:
    return b"\0" + number.to_bytes(4)


def unframed(data: bytes) -> tuple[int | None, bytes]:
    """Split a message into its schema's number and its record."""
    return (int.from_bytes(data[1:5]), data[5:]) if len(data) >= 5 and not data[0] else (None, data)
