"""Settings of an Iceberg REST catalog."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import SecretStr, model_validator

from cdc_assets.config.base import Section

REST_SCHEMES = ("iceberg+https", "iceberg+http")


class OAuthSettings(Section):
    """OAuth 2 client credentials."""

    client_id: str
    client_secret: SecretStr
    # Left out: the catalog's own v1/oauth/tokens.
    token_url: str | None = None
    scope: str = "catalog"

    @model_validator(mode="after")
    def _refuse_other_schemes(self) -> Self:
        if self.token_url and urlsplit(self.token_url).scheme not in ("https", "http"):
            raise ValueError("write token_url as https://host/path")
        return self


class SigV4Settings(Section):
    """Requests are signed with the credentials of lake.s3, or else with boto3's own."""

    region: str
    service: str = "execute-api"


class RestSettings(Section):
    warehouse: str | None = None
    token: SecretStr | None = None
    oauth: OAuthSettings | None = None
    sigv4: SigV4Settings | None = None

    @model_validator(mode="after")
    def _refuse_two_logins(self) -> Self:
        if sum(each is not None for each in (self.token, self.oauth, self.sigv4)) > 1:
            raise ValueError("give only one of token, oauth and sigv4")
        return self


def check_rest_url(url: str) -> None:
    parts = urlsplit(url)
    if not parts.hostname or parts.username or parts.query or parts.fragment:
        raise ValueError(
            "write a REST catalog as iceberg+https://host/path, and its warehouse and login as "
            "catalog.warehouse and catalog.token, oauth or sigv4"
        )
