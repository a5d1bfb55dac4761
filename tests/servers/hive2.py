"""Hive itself, from the jars in the pyspark package, without HiveServer2's Thrift front."""

import base64
import importlib.util
import subprocess
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from cdc_assets.config.hive import HiveUrl
from cdc_assets.hive.hiveql import StatementFailed
from tests.servers.hdfs import write_site
from tests.servers.process import SMALL_JVM

OPENED = [
    f"--add-opens=java.base/java.{name}=ALL-UNNAMED"
    for name in ("net", "util", "lang", "nio", "util.concurrent.atomic")
]
PARSERS = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), int),
    **dict.fromkeys(("float", "double"), float),
    "decimal": Decimal,
    "boolean": "true".__eq__,
}


class Hive:
    """It stands where a session would. Its SELECTs cannot join, group or sort."""

    address, version, spark, spark_zone = "stdin", "2.3.9", False, None
    url = HiveUrl(hosts=[("localhost", 10000)])

    def __init__(self, process):
        self._process = process

    def execute(self, sql):
        print(base64.b64encode(sql.encode()).decode(), file=self._process.stdin, flush=True)
        rows, parsers = [], []
        for line in self._process.stdout:
            kind, _, text = line.removesuffix("\n").partition(" ")
            if kind == "types":
                parsers = [PARSERS.get(type.partition("(")[0], str) for type in text.split()]
            elif kind == "row":
                values = zip(parsers, base64.b64decode(text).decode().split("\t"), strict=False)
                rows.append(
                    tuple(None if each == "NULL" else parse(each) for parse, each in values)
                )
            elif kind == "end" and text:
                raise StatementFailed(f"{sql}: {text}")
            elif kind == "end":
                return rows
        raise RuntimeError("Hive has stopped. See server.log.")


@contextmanager
def start(folder, timezone="UTC"):
    settings = {
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": folder / "warehouse",
        "hive.exec.scratchdir": folder / "scratch",
        "hive.exec.local.scratchdir": folder / "local",
        "hive.downloaded.resources.dir": folder / "resources",
        "hive.cbo.enable": "false",
        "hive.fetch.task.conversion": "more",
    }
    write_site(folder / "hive-site.xml", settings)
    jars = Path(importlib.util.find_spec("pyspark").origin).with_name("jars")
    command = ["java", *SMALL_JVM, f"-Duser.timezone={timezone}", "-Dfile.encoding=UTF-8"]
    command += [*OPENED, "-cp", f"{folder}:{jars}/*"]
    command += [Path(__file__).with_name("MiniHive.java")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with (
        (folder / "server.log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stderr=log, **pipes) as process,
    ):
        try:
            yield Hive(process)
        finally:
            process.kill()
