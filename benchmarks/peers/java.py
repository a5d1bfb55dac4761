"""Commands that run the peers written in Java. They need a JDK and Maven."""

import hashlib
import subprocess
from pathlib import Path

from cdc_assets.demo.server import cached
from tests.servers.maven import classpath


def parser():
    jars = classpath("com.zendesk:mysql-binlog-connector-java:0.30.1")
    return _command("BinlogParser", jars, "-Xmx1g")


def debezium(program="EmbeddedDebezium"):
    jars = classpath(
        "io.debezium:debezium-embedded:3.6.1.Final",
        "io.debezium:debezium-connector-mysql:3.6.1.Final",
        "org.slf4j:slf4j-simple:2.0.17",
    )
    return _command(program, jars, "-Xmx1g")


def flink():
    parts = (
        *("clients", "table-planner-loader", "table-runtime", "table-api-java-bridge"),
        *("connector-base", "connector-files"),
    )
    core = classpath(*(f"org.apache.flink:flink-{part}:1.20.3" for part in parts))
    bundles = classpath(
        "org.apache.flink:flink-sql-connector-mysql-cdc:3.5.0",
        "org.apache.paimon:paimon-flink-1.20:1.3.1",
        "com.mysql:mysql-connector-j:8.0.33",
        "org.apache.hadoop:hadoop-client-api:3.3.6",
        "org.apache.hadoop:hadoop-client-runtime:3.3.6",
        exclude=["*:*"],
    )
    logging = classpath("commons-logging:commons-logging:1.2")
    return _command(
        "FlinkJob",
        f"{core}:{bundles}:{logging}",
        *("-Xmx3g", "-Duser.timezone=UTC", "-Djava.net.preferIPv4Stack=true"),
        *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("util", "lang")),
    )


def _command(name, jars, *options):
    source = Path(__file__).with_name(f"{name}.java")
    classes = cached(
        f"classes-{name}-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}",
        lambda folder: subprocess.run(["javac", "-cp", jars, "-d", folder, source], check=True),
    )
    return ["java", *options, "-XX:+UseParallelGC", "-cp", f"{classes}:{jars}", name]
