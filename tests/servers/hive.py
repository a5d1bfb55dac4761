"""HiveServer2 3.1 and 4.0, from Maven's jars, each with a metastore of its own."""

import getpass
from pathlib import Path

from cdc_assets.demo.server import free_port
from tests.servers import maven
from tests.servers.hdfs import write_site
from tests.servers.java import checked, java_8, on_loopback
from tests.servers.process import SMALL_JVM, Process
from tests.servers.spark import ThriftServer

HADOOP = ("common", "hdfs", "hdfs-client", "mapreduce-client-common", "mapreduce-client-core")
JARS = {
    "3.1.3": (
        "org.apache.hive:hive-service:3.1.3",
        "com.lmax:disruptor:3.3.6",
        *(f"org.apache.hadoop:hadoop-{part}:3.1.0" for part in HADOOP),
    ),
    "4.0.1": (
        "org.apache.hive:hive-service:4.0.1",
        "org.apache.hive:hive-standalone-metastore-server:4.0.1",
        "org.apache.tez:tez-dag:0.10.4",
        *(f"org.apache.hadoop:hadoop-{part}:3.3.6" for part in HADOOP),
    ),
}
# These are not on Maven Central, or clash with the others.
EXCLUDED = (
    "org.pac4j:pac4j-saml-opensamlv3",
    "io.grpc:*",
    "org.apache.hbase:*",
    "co.cask.tephra:*",
    "org.pentaho:*",
    "jdk.tools:*",
    "org.apache.directory.client.ldap:*",
    "org.apache.hadoop:hadoop-client-api",
    "org.slf4j:slf4j-log4j12",
    "org.slf4j:slf4j-reload4j",
)
OPENED = [
    f"--add-opens=java.base/java.{name}=ALL-UNNAMED"
    for name in (
        *("lang", "net", "nio", "time", "util"),
        *("util.concurrent", "util.concurrent.atomic", "util.regex"),
    )
]
SETTINGS = {
    "hive.server2.thrift.bind.host": "localhost",
    "hive.server2.webui.port": 0,
    "hive.server2.enable.doAs": "false",
    "hive.server2.logging.operation.enabled": "false",
    "hive.server2.materializedviews.registry.impl": "DUMMY",
    "hive.notification.event.poll.interval": "0s",
    "hive.scheduled.queries.executor.enabled": "false",
    "hive.query.results.cache.enabled": "false",
    "hive.metastore.schema.verification": "false",
    "datanucleus.schema.autoCreateAll": "true",
    "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
    # Joins and counts run in the server's own process.
    "hive.execution.engine": "mr",
    "hive.exec.submit.local.task.via.child": "false",
    "mapreduce.task.io.sort.mb": 16,
}
# In local mode, Tez 0.9.2 leaves a reducer waiting for ever in about one join of thirty.
TEZ = {"3.1.3": "0.10.1", "4.0.1": "0.10.4"}
TEZ_SETTINGS = {
    "hive.execution.engine": "tez",
    "hive.tez.container.size": 128,
    "hive.jar.directory": "${hive.exec.scratchdir}/jars",
    "hive.user.install.directory": "${hive.exec.scratchdir}/users",
    "tez.local.mode": "true",
    "tez.local.mode.without.network": "true",
    # With one thread, a map join may wait for a task that cannot start.
    "tez.am.inline.task.execution.max-tasks": 8,
    "tez.am.tez-ui.webservice.enable": "false",
    "tez.ignore.lib.uris": "true",
    "tez.runtime.optimize.local.fetch": "true",
    "tez.runtime.io.sort.mb": 16,
    "tez.runtime.unordered.output.buffer.size-mb": 16,
}


def jars(version):
    return maven.jars(*JARS[version], exclude=EXCLUDED)


def start(folder, version, timezone="UTC", settings=None, hdfs=None, java_options=(), more_jars=()):
    """`settings` go to hive-site.xml. With `hdfs`, it can read that cluster."""
    folder, port = Path(folder), free_port()
    folder.mkdir(parents=True, exist_ok=True)
    own = {
        "hive.server2.thrift.port": port,
        "hive.server2.thrift.http.port": port,
        "fs.defaultFS": "file:///",
        "hive.metastore.warehouse.dir": f"file://{folder}/warehouse",
        "hive.exec.scratchdir": f"file://{folder}/scratch",
        "hive.exec.local.scratchdir": folder / "local",
        "hive.downloaded.resources.dir": folder / "resources",
        "hadoop.tmp.dir": folder / "tmp",
        "mapreduce.jobtracker.staging.root.dir": folder / "staging",
    }
    for name in ("hive-site.xml", "core-site.xml"):
        write_site(
            folder / name, SETTINGS | (hdfs.settings if hdfs else {}) | own | (settings or {})
        )
    library = jars(version)
    paths = [folder, library / f"hive-exec-{version}.jar", library / "*", *more_jars]
    command = [java_8()] if version < "4" else ["java", *OPENED]
    command += [*SMALL_JVM, f"-Duser.timezone={timezone}", "-Dfile.encoding=UTF-8"]
    command += [f"-Djava.io.tmpdir={folder}", f"-Dhive.log.dir={folder}", "-Dhive.log.level=WARN"]
    command += ["-DHADOOP_USER_NAME=hive", *java_options]
    command += on_loopback(paths, "org.apache.hive.service.server.HiveServer2")
    return checked(ThriftServer(command, folder, port, {"LC_ALL": "C.UTF-8"}))


def start_on_tez(folder, version, timezone="UTC"):
    """Its jobs run on Tez, as in most clusters, though in the server's own process."""
    parts = (f"org.apache.tez:tez-{part}:{TEZ[version]}" for part in ("dag", "mapreduce"))
    tez = maven.jars(*parts, exclude=(*EXCLUDED, "org.apache.hadoop:*")) / "*"
    # Tez refuses a staging folder that another user owns.
    user = f"-DHADOOP_USER_NAME={getpass.getuser()}"
    return start(folder, version, timezone, TEZ_SETTINGS, java_options=[user], more_jars=[tez])


def zookeeper(folder):
    """The ZooKeeper that Hive 4 depends on."""
    port = free_port()
    command = ["java", *OPENED, *SMALL_JVM, "-Dzookeeper.admin.enableServer=false"]
    command += on_loopback([jars("4.0.1") / "*"], "org.apache.zookeeper.server.ZooKeeperServerMain")
    return checked(Process([*command, port, folder / "data"], folder, port))
