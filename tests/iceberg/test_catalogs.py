"""Iceberg tables in a REST catalog and in Glue."""

import shutil

import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.schema import Schema

import cdc_assets
from cdc_assets.errors import ConfigError
from cdc_assets.steps.clean import clean
from cdc_assets.steps.status import status
from cdc_assets.steps.sync import sync
from tests.iceberg import samples
from tests.iceberg.readers import assert_iceberg_equal
from tests.lakes import files_holding, succeeded
from tests.pipeline import assert_equals_source
from tests.servers import iceberg
from tests.servers.iceberg_python import AWS_KEYS, CLIENT, TOKEN, PythonRestServer

TABLE = "CREATE TABLE t (k VARCHAR(9) PRIMARY KEY);\nINSERT INTO t VALUES ('a'), ('b'), ('c')"


@pytest.fixture(scope="module")
def java_server(tmp_path_factory):
    with iceberg.start_rest(tmp_path_factory.mktemp("rest")) as server:
        yield server


@pytest.fixture
def python_server(tmp_path):
    with PythonRestServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["python", "glue", pytest.param("java", marks=pytest.mark.jvm)])
def catalog(request, pipeline):
    """PyIceberg's client of the pipeline's catalog."""
    if request.param == "glue":
        endpoint = request.getfixturevalue("s3").endpoint
        pipeline.configure(catalog={"url": "glue://us-east-1"})
        return load_catalog(type="glue", **{"glue.endpoint": endpoint, "glue.region": "us-east-1"})
    url = request.getfixturevalue(f"{request.param}_server").url
    pipeline.configure(catalog={"url": f"iceberg+{url}"})
    return load_catalog(type="rest", uri=url)


def assert_equal(pipeline, catalog, *names):
    for name in names:
        rows = catalog.load_table(f"{pipeline.database}.{name}").scan().to_arrow()
        assert_equals_source(rows, pipeline.server, pipeline.database, name)


def test_the_catalog_follows_rows_schemas_and_expiry(pipeline, catalog, small_ranges):
    for script in (samples.VALUES, *samples.CHANGES):
        pipeline.run(script)
        pipeline.sync()
        assert_equal(pipeline, catalog, *samples.TABLES)
    assert pipeline.lake().current(pipeline.table("every_type")).has_deltas
    pipeline.configure(lake={"keep_replaced": "0s"})
    succeeded(clean(pipeline.lake()))
    assert len(catalog.load_table(f"{pipeline.database}.altered").snapshots()) == 1
    assert_equal(pipeline, catalog, *samples.TABLES)


def test_someone_elses_snapshot_is_reported_and_ours_is_back(pipeline, catalog):
    pipeline.check(TABLE)
    for script in ("DELETE FROM t WHERE k = 'a'", "INSERT INTO t VALUES ('d')"):
        theirs = catalog.load_table(f"{pipeline.database}.t")
        theirs.append(theirs.scan().to_arrow())
        pipeline.run(script)
        [fault] = sync(pipeline.lake()).faults
        assert "Someone else committed to this table" in str(fault)
        assert_equal(pipeline, catalog, "t")
    pipeline.sync()

    # Their files hold copies of our rows.
    pipeline.check("DELETE FROM t WHERE k = 'b'")
    cdc_assets.erase(f"{pipeline.database}.t", ["b"], config=pipeline.config_file)
    assert not list((pipeline.folder / "lake/iceberg").rglob("*.parquet"))


def test_erase_and_forget_reach_the_catalog(pipeline, catalog):
    name, config = f"{pipeline.database}.t", pipeline.config_file
    pipeline.check(TABLE)
    for script in ("INSERT INTO t VALUES ('zz-erased')", "DELETE FROM t WHERE k > 'z'"):
        pipeline.check(script)
    cdc_assets.erase(name, ["zz-erased"], config=config)
    assert files_holding(pipeline.folder / "lake", "zz-erased") == []
    assert len(catalog.load_table(name).snapshots()) == 1
    assert_equal(pipeline, catalog, "t")
    pipeline.check("DROP TABLE t")
    cdc_assets.forget(name, config=config)
    with pytest.raises(NoSuchTableError):
        catalog.load_table(name)


def test_a_table_that_was_dropped_or_deleted_comes_back(pipeline, catalog):
    pipeline.check(TABLE)
    catalog.drop_table(f"{pipeline.database}.t")
    pipeline.check("DELETE FROM t WHERE k = 'a'")
    assert_equal(pipeline, catalog, "t")
    shutil.rmtree(pipeline.folder / "lake/iceberg")
    succeeded(clean(pipeline.lake()))
    assert_equal(pipeline, catalog, "t")


def test_someone_elses_table_is_left_alone(pipeline, catalog, tmp_path):
    name = f"{pipeline.database}.t"
    catalog.create_namespace(pipeline.database)
    theirs = catalog.create_table(name, Schema(), f"file://{tmp_path}/theirs")
    pipeline.run(TABLE)
    [fault] = sync(pipeline.lake()).faults
    assert "not this lake's" in str(fault)
    assert catalog.load_table(name).metadata_location == theirs.metadata_location
    pipeline.configure(catalog=pipeline.settings["catalog"] | {"prefix": "cdc_"})
    pipeline.sync()
    assert len(catalog.load_table(f"cdc_{name}").scan().to_arrow()) == 3


def test_files_stay_while_the_catalog_is_down(pipeline, python_server):
    url, name = python_server.url, f"{pipeline.database}.t"
    pipeline.configure(catalog={"url": f"iceberg+{url}"}, lake={"keep_replaced": "0s"})
    pipeline.check(TABLE)
    python_server.down = True
    for key in "xyz":
        python_server.calls.clear()
        pipeline.run(f"INSERT INTO t VALUES ('{key}')")
        [fault] = sync(pipeline.lake()).faults
        assert "answered 503: Down for repairs" in str(fault)
        assert len(python_server.calls) == 1
    assert status(pipeline.lake()).faults
    assert len(python_server.catalog.load_table(name).scan().to_arrow()) == 3
    python_server.down = False
    pipeline.sync()
    assert_equal(pipeline, python_server.catalog, "t")
    assert_iceberg_equal(pipeline.lake())
    python_server.calls.clear()
    pipeline.sync()
    assert python_server.calls == []


@pytest.mark.parametrize("login", ["token", "oauth", "sigv4"])
def test_each_login_works_and_a_wrong_secret_is_not_shown(pipeline, python_server, login):
    def configure(suffix):
        settings = {
            "token": TOKEN + suffix,
            "oauth": {"client_id": CLIENT[0], "client_secret": CLIENT[1] + suffix},
            "sigv4": {"region": "eu-west-1", "service": "glue"},
        }
        keys = {"access_key_id": AWS_KEYS[0], "secret_access_key": AWS_KEYS[1] + suffix}
        url = f"iceberg+{python_server.url}"
        catalog = {"url": url, "warehouse": "a b/c", login: settings[login]}
        pipeline.configure(catalog=catalog, lake={"s3": keys})

    python_server.protected = True
    configure("-wrong")
    pipeline.run(TABLE)
    [fault] = sync(pipeline.lake()).faults
    assert "401" in str(fault) and "-wrong" not in str(fault)
    configure("")
    pipeline.sync()
    assert_equal(pipeline, python_server.catalog, "t")
    assert files_holding(pipeline.folder / "lake", "secret") == []


@pytest.mark.parametrize(
    ("catalog", "message"),
    [
        ({"url": "iceberg+https://me:pw@host/x"}, "write a REST catalog as"),
        ({"url": "iceberg+https://host", "token": "t", "sigv4": {"region": "r"}}, "only one of"),
        ({"url": "glue://eu-west-1", "token": "t"}, "only for an iceberg"),
    ],
)
def test_wrong_settings_are_refused(pipeline, catalog, message):
    pipeline.configure(catalog=catalog)
    with pytest.raises(ConfigError, match=message):
        pipeline.lake()
