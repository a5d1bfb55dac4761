"""OAuth and MSK's IAM, on a real broker that checks their tokens, and the refusals."""

import os

import pytest

from cdc_assets.config.kafka import KafkaClient
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.kafka.client import Cluster
from tests.kafka.tables import follow
from tests.kafka.test_round_trip import assert_mirrored
from tests.servers.oauth import CLIENT, SCOPE, SECRET, token_endpoint


@pytest.fixture
def no_aws(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))


def both_sides(pipeline, broker, sasl):
    secure = {"url": broker.secure_url, "tls": {"ca": str(broker.ca)}, "sasl": sasl}
    downstream = follow(pipeline, broker, "canal-json", **secure)
    downstream.configure(**secure)
    pipeline.run("CREATE TABLE t (n INT);\nINSERT INTO t VALUES (1);")
    assert_mirrored(pipeline, downstream)
    return downstream


@pytest.mark.jvm
def test_oauth_with_a_token_endpoint(pipeline, broker):
    with token_endpoint() as url:
        sasl = {"mechanism": "oauthbearer", "token_url": url, "scope": SCOPE}
        sasl |= {"user": CLIENT, "password": SECRET}
        downstream = both_sides(pipeline, broker, sasl)
        downstream.configure(sasl=sasl | {"password": "wrong-secret"}, timeout="5s")
        with pytest.raises(CdcError, match=r"token.*Check the user, password") as raised:
            downstream.sync()
    assert "wrong-secret" not in str(raised.value)


@pytest.mark.jvm
def test_msk_iam_signs_with_the_usual_credentials(pipeline, broker, no_aws, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "TESTKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    downstream = both_sides(pipeline, broker, {"mechanism": "aws-msk-iam", "region": "eu-west-1"})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "OTHERKEY")
    with pytest.raises(CdcError, match=r"invalid_token.*IAM policy"):
        downstream.sync()


@pytest.mark.parametrize(
    ("mechanism", "said"),
    [
        ("gssapi", "has no Kerberos.*conda-forge"),
        ("oauthbearer", "needs token_url"),
        ("AWS_MSK_IAM", "found no AWS credentials"),
    ],
)
def test_login_that_cannot_work_is_refused_with_its_fix(mock, no_aws, mechanism, said):
    settings = KafkaClient.model_validate({"url": mock.url, "sasl": {"mechanism": mechanism}})
    with pytest.raises(ConfigError, match=said):
        Cluster(settings)
