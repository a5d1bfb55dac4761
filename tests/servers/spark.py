"""Spark's Thrift server, from the pyspark package, with a metastore of its own."""

import importlib.util
from pathlib import Path

from pydantic import SecretStr

from cdc_assets.demo.server import free_port
from cdc_assets.hive.hiveserver import connect
from tests.servers.process import SMALL_JVM, Process

SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.driver.memory": "800m",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.sql.shuffle.partitions": "2",
}


class ThriftServer(Process):
    """A server that speaks HiveServer2's protocol."""

    @property
    def url(self):
        return f"hive://localhost:{self.port}"

    def sql(self, *statements):
        """Run statements in a new session. Gives the last one's rows."""
        with connect(SecretStr(self.url), None) as session:
            return [session.execute(statement) for statement in statements][-1]


def start(folder, timezone="UTC", jars=(), conf=None, hiveconf=None, java_options=(), env=None):
    """`jars` are files, or folders followed by /*. A second start in a folder keeps its tables."""
    package = importlib.util.find_spec("pyspark")
    assert package, "Install Spark: pip install 'pyspark==3.5.*'"
    home, port = Path(package.origin).parent, free_port()
    settings = SETTINGS | (conf or {})
    settings["spark.local.dir"] = Path(folder) / "scratch"
    settings["spark.driver.extraJavaOptions"] = " ".join([*SMALL_JVM[1:], *java_options])
    if jars:
        settings["spark.driver.extraClassPath"] = ":".join(map(str, jars))
    server = {"hive.server2.thrift.port": port, "hive.server2.thrift.bind.host": "localhost"}
    command = [home / "bin/spark-submit", "--master", "local[2]"]
    command += ["--class", "org.apache.spark.sql.hive.thriftserver.HiveThriftServer2"]
    command += [*_flags("--conf", settings), "spark-internal"]
    command += _flags("--hiveconf", server | (hiveconf or {}))
    variables = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "LC_ALL": "C.UTF-8"}
    return ThriftServer(command, Path(folder), port, variables | {"TZ": timezone} | (env or {}))


def _flags(flag, settings):
    return [part for key, value in settings.items() for part in (flag, f"{key}={value}")]
