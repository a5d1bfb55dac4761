import dagster as dg
import pytest

from tests.assets.daemon import Daemon


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.fixture
def daemon(pipeline, instance):
    """For a database with two tables, whose lake exists and has read nothing."""
    pipeline.configure({"interval": 0})
    pipeline.run("""
        CREATE TABLE a (id INT PRIMARY KEY, v INT);
        CREATE TABLE b (id INT PRIMARY KEY, v INT);
        INSERT INTO a VALUES (1, 1), (2, 2);
        INSERT INTO b VALUES (1, 1);
    """)
    pipeline.lake()
    return Daemon(pipeline, instance)
