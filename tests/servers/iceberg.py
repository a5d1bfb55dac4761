"""Iceberg's REST server, and Spark with Iceberg's runtime, both from Maven Central."""

from pathlib import Path

from cdc_assets.demo.server import free_port
from tests.servers import spark
from tests.servers.maven import classpath
from tests.servers.process import SMALL_JVM, Process

VERSION = "1.12.0"


class RestServer(Process):
    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


def start_rest(folder):
    jars = classpath(
        f"org.apache.iceberg:iceberg-core:{VERSION}",
        f"org.apache.iceberg:iceberg-core:{VERSION}:tests",
        "org.eclipse.jetty.ee10:jetty-ee10-servlet:12.1.15",
        "org.xerial:sqlite-jdbc:3.54.1.0",
        "org.apache.hadoop:hadoop-client-api:3.4.3",
        "org.apache.hadoop:hadoop-client-runtime:3.4.3",
    )
    port, source = free_port(), Path(__file__).with_name("IcebergCatalog.java")
    return RestServer(["java", *SMALL_JVM, "-cp", jars, source, port], Path(folder), port)


def start_spark(folder, catalogs, timezone):
    """`catalogs` has the settings of each Iceberg catalog, by its name."""
    jars = classpath(f"org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:{VERSION}")
    conf = {}
    for name, settings in catalogs.items():
        conf[f"spark.sql.catalog.{name}"] = "org.apache.iceberg.spark.SparkCatalog"
        settings = {"cache-enabled": "false", **settings}
        conf |= {f"spark.sql.catalog.{name}.{key}": value for key, value in settings.items()}
    return spark.start(folder, timezone, [jars], conf)
