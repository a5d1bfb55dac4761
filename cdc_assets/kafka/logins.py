"""The client's settings for TLS and for each kind of login."""

import re
from collections.abc import Callable
from typing import Any

from cdc_assets.config.kafka import KafkaClient, Sasl
from cdc_assets.errors import CdcError, ConfigError, missing_extra

NO_KERBEROS = (
    "The confluent-kafka that pip installs has no Kerberos, which gssapi needs. Use conda-forge's "
    "python-confluent-kafka, or build it on a librdkafka that has Cyrus SASL: "
    "pip install --force-reinstall --no-binary confluent-kafka confluent-kafka"
)
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


def security(settings: KafkaClient) -> dict[str, Any]:
    """Translate `url`, `sasl` and `tls` into librdkafka's properties."""
    account, tls = settings.account, settings.tls
    # MSK takes IAM only over TLS, and its token must not travel in plain.
    encrypted = tls or (account and account.mechanism == "aws-msk-iam")
    found: dict[str, Any] = {
        "bootstrap.servers": settings.brokers,
        "security.protocol": ("sasl_" if account else "") + ("ssl" if encrypted else "plaintext"),
    }
    if tls:
        files = {"ca": tls.ca, "certificate": tls.cert, "key": tls.key}
        found |= {f"ssl.{name}.location": str(path) for name, path in files.items() if path}
    if account:
        found |= {name: value for name, value in _login(account, settings).items() if value}
    return found


def _login(account: Sasl, settings: KafkaClient) -> dict[str, Any]:
    password = account.password and account.password.get_secret_value()
    if account.mechanism == "aws-msk-iam":
        return {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": _msk_tokens(account, settings.brokers)}
    found = {"sasl.mechanism": account.mechanism.upper()}
    if account.mechanism != "oauthbearer":
        return found | {"sasl.username": account.user, "sasl.password": password}
    by_properties = any("oauthbearer" in name for name in settings.properties)
    if not (account.token_url and account.user and password) and not by_properties:
        raise ConfigError(
            "sasl: oauthbearer needs token_url, and the client id and secret as user and password."
        )
    oauth = {
        "method": "oidc",
        "token.endpoint.url": account.token_url,
        "client.id": account.user,
        "client.secret": password,
        "scope": account.scope,
        "extensions": ",".join(f"{name}={value}" for name, value in account.extensions.items()),
    }
    given = oauth if account.token_url else {}
    return found | {f"sasl.oauthbearer.{name}": value for name, value in given.items()}


def _msk_tokens(account: Sasl, brokers: str) -> Callable[[object], tuple[str, float]]:
    """Make the callback that signs a token with the usual AWS credentials."""
    try:
        import boto3
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise missing_extra("aws-msk-iam", "msk") from None
    named = _MSK_REGION.search(brokers)
    try:
        session = boto3.Session()
        credentials = session.get_credentials()
        credentials = credentials and credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise CdcError(f"aws-msk-iam cannot get AWS credentials: {error}") from None
    if not credentials:
        raise ConfigError(
            "aws-msk-iam found no AWS credentials. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or run with a role."
        )
    if not (region := account.region or (named and named[1]) or session.region_name):
        raise ConfigError("aws-msk-iam cannot tell the cluster's region. Set region under sasl.")

    def token(_: object) -> tuple[str, float]:
        text, expiry = MSKAuthTokenProvider.generate_auth_token(region)
        return text, expiry / 1000

    return token
