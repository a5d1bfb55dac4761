"""Calls to an Iceberg REST catalog, with a bearer token, OAuth 2 or AWS's SigV4."""

import hashlib
import json
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from cdc_assets.catalog.iceberg.base import TableRefused
from cdc_assets.config import Config
from cdc_assets.config.iceberg import OAuthSettings, SigV4Settings
from cdc_assets.errors import CdcError

_SECONDS = 30
_LOGIN_FIX = "Check catalog.token, oauth or sigv4, and that account's rights."


class RestClient:
    def __init__(self, config: Config) -> None:
        assert config.catalog
        self._config, self._settings = config, config.catalog
        self._url = config.catalog.url.get_secret_value().partition("+")[2].rstrip("/")
        self._token, self._token_ends = "", 0.0

    def call(
        self, method: str, path: str, body: object = None, expected: Collection[int] = ()
    ) -> tuple[int, Any]:
        """Return the status and the answer. A failure that is not `expected` is raised."""
        return self._call(method, f"{self._root}/{path}", body, expected)

    @cached_property
    def _root(self) -> str:
        warehouse = self._settings.warehouse
        query = f"?{urlencode({'warehouse': warehouse})}" if warehouse else ""
        try:
            _, found = self._call("GET", f"{self._url}/v1/config{query}", None, ())
        except TableRefused as error:
            cause = str(error).removesuffix(error.fix).rstrip()
            raise CdcError(cause, "Check catalog.url and catalog.warehouse.") from None
        prefix = (found.get("defaults", {}) | found.get("overrides", {})).get("prefix", "")
        return f"{self._url}/v1/{prefix}".rstrip("/")

    def _call(
        self, method: str, url: str, body: object, expected: Collection[int]
    ) -> tuple[int, Any]:
        data = None if body is None else json.dumps(body).encode()
        request = Request(url, data, {"Content-Type": "application/json"}, method=method)
        for name, value in self._login(request, data).items():
            # A redirect must not carry these to another host.
            request.add_unredirected_header(name, value)
        status, answer = _send(request, f"The Iceberg catalog at {self._url}")
        if status < HTTPStatus.MULTIPLE_CHOICES or status in expected:
            return status, answer
        cause = f"The Iceberg catalog at {self._url} answered {status}"
        with suppress(KeyError, TypeError):
            cause += f": {answer['error']['message'].rstrip('.')}"
        if status == HTTPStatus.UNAUTHORIZED:
            raise CdcError(f"{cause}.", _LOGIN_FIX)
        if status == HTTPStatus.FORBIDDEN:
            raise TableRefused(f"{cause}.", _LOGIN_FIX)
        if status > HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            raise CdcError(f"{cause}.", "Once it is back, run: cdc-assets sync")
        raise TableRefused(f"{cause}.", "Its server must be able to read and write the lake.")

    def _login(self, request: Request, data: bytes | None) -> dict[str, str]:
        settings = self._settings
        if settings.sigv4:
            return self._signature(request, data or b"", settings.sigv4)
        if settings.oauth:
            return {"Authorization": f"Bearer {self._access_token(settings.oauth)}"}
        if settings.token:
            return {"Authorization": f"Bearer {settings.token.get_secret_value().strip()}"}
        return {}

    def _access_token(self, oauth: OAuthSettings) -> str:
        if time.monotonic() >= self._token_ends:
            url = oauth.token_url or f"{self._url}/v1/oauth/tokens"
            form = {
                "grant_type": "client_credentials",
                "client_id": oauth.client_id,
                "client_secret": oauth.client_secret.get_secret_value(),
                "scope": oauth.scope,
            }
            server = f"The OAuth server at {url}"
            status, answer = _send(Request(url, urlencode(form).encode()), server)
            if "access_token" not in answer:
                raise CdcError(f"{server} answered {status} with no token.", "Check catalog.oauth.")
            self._token = answer["access_token"]
            self._token_ends = time.monotonic() + float(answer.get("expires_in", 3600)) / 2
        return self._token

    def _signature(self, request: Request, data: bytes, sigv4: SigV4Settings) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        digest = {"X-Amz-Content-SHA256": hashlib.sha256(data).hexdigest()}
        signed = AWSRequest(request.get_method(), request.full_url, digest, data)
        SigV4Auth(self._credentials, sigv4.service, sigv4.region).add_auth(signed)
        return dict(signed.headers)

    @cached_property
    def _credentials(self) -> Any:
        from cdc_assets.storage.stores.s3 import aws_session

        if credentials := aws_session(self._config).get_credentials():
            return credentials
        raise CdcError("catalog.sigv4 found no AWS credentials.", "Check lake.s3 and AWS_*.")


def _send(request: Request, server: str) -> tuple[int, Any]:
    try:
        with urlopen(request, timeout=_SECONDS) as answer:
            return answer.status, json.loads(answer.read() or "{}")
    except HTTPError as error:
        with error, suppress(OSError, ValueError):
            return error.code, json.loads(error.read())
        return error.code, {}
    except (OSError, HTTPException) as error:
        raise CdcError(f"{server} gave no answer: {error}.", "Check that it is up.") from None
    except ValueError:
        # The error's own text may quote a token.
        fix = "Check its URL, and that the token is one line of text."
        raise CdcError(f"{server} could not be called, or did not answer in JSON.", fix) from None
