"""Hadoop's minicluster: the nameservice ns1, with two NameNodes and one DataNode."""

import secrets
import subprocess
import time
from pathlib import Path

from cdc_assets.demo.server import free_port
from tests.servers import java, maven
from tests.servers.kdc import REALM
from tests.servers.process import SMALL_JVM, Process

VERSION = "3.4.2"
JARS = (
    *(
        f"org.apache.hadoop:hadoop-client-{part}:{VERSION}"
        for part in ("minicluster", "api", "runtime")
    ),
    "org.mockito:mockito-core:4.11.0",
    "junit:junit:4.13.2",
    "javax.xml.bind:jaxb-api:2.3.1",
    "org.slf4j:slf4j-simple:1.7.36",
)
FAILOVER = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"


class Hdfs(Process):
    """`conf_dir` holds the site's files. With a KDC, it lets in only those with a ticket."""

    def __init__(self, folder, kdc=None):
        self.conf_dir = folder / "conf"
        self.conf_dir.mkdir(parents=True)
        self.web_ports = free_port(), free_port()
        self.active = 0
        core = {"fs.defaultFS": "hdfs://ns1", "hadoop.tmp.dir": folder / "tmp"}
        site = {
            "hdfs.minidfs.basedir": folder / "data",
            "dfs.nameservices": "ns1",
            "dfs.ha.namenodes.ns1": "nn1,nn2",
            "dfs.client.failover.proxy.provider.ns1": FAILOVER,
            "dfs.client.failover.sleep.base.millis": 50,
            "dfs.datanode.hostname": "localhost",
            "dfs.replication": 1,
            "dfs.blocksize": "8m",
        }
        for name, port in zip(("nn1", "nn2"), self.web_ports, strict=True):
            site[f"dfs.namenode.http-address.ns1.{name}"] = f"localhost:{port}"
            site[f"dfs.namenode.rpc-address.ns1.{name}"] = f"localhost:{free_port()}"
        if kdc:
            _secure(core, site, kdc.keytab("hdfs/localhost", "HTTP/localhost"))
        self.settings = core | site
        write_site(self.conf_dir / "core-site.xml", core)
        write_site(self.conf_dir / "hdfs-site.xml", site)
        command = ["java", *SMALL_JVM, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        command += [
            *([kdc.java_option] if kdc else []),
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
        ]
        command += ["-cp", f"{self.conf_dir}:{maven.classpath(*JARS)}"]
        command += [Path(__file__).with_name("MiniHdfs.java")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        super().__init__(command, folder, self.web_ports[0], {"LC_ALL": "C.UTF-8"}, **pipes)
        self.order("folder", "/tmp", "hdfs", "777")

    def order(self, *words):
        print(*words, file=self.process.stdin)
        assert "done\n" in self.process.stdout, self.log.read_text()[-4000:]

    def home(self, user="etl", mode="755"):
        """The URL of a new folder that belongs to this user."""
        path = f"/data/{secrets.token_hex(4)}"
        self.order("folder", path, user, mode)
        return f"hdfs://ns1{path}"

    def fail_over(self):
        self.order("standby", self.active)
        self.active = 1 - self.active
        self.order("active", self.active)


def start(folder, kdc=None):
    return Hdfs(Path(folder), kdc)


def write_site(path, settings):
    properties = "".join(
        f"<property><name>{name}</name><value>{value}</value></property>\n"
        for name, value in settings.items()
    )
    path.write_text(f"<configuration>\n{properties}</configuration>\n")


def _secure(core, site, keytab):
    core["hadoop.security.authentication"] = "kerberos"
    core["hadoop.http.authentication.type"] = "kerberos"
    for settings, web in ((core, "hadoop.http"), (site, "dfs.web")):
        settings[f"{web}.authentication.kerberos.principal"] = f"HTTP/localhost@{REALM}"
        settings[f"{web}.authentication.kerberos.keytab"] = keytab
    for node in ("namenode", "datanode"):
        site[f"dfs.{node}.kerberos.principal"] = f"hdfs/localhost@{REALM}"
        site[f"dfs.{node}.keytab.file"] = keytab
    site["dfs.block.access.token.enable"] = "true"
    site["ignore.secure.ports.for.testing"] = "true"


def start_3_1_1(folder):
    """One NameNode of the Hadoop in HDP 3.1, without a login. `port` is its web port."""
    parts = ("hdfs:3.1.1", "hdfs:3.1.1:tests", "hdfs-client:3.1.1", "common:3.1.1")
    coordinates = [f"org.apache.hadoop:hadoop-{part}" for part in (*parts, "common:3.1.1:tests")]
    jars = maven.classpath(*coordinates, "junit:junit:4.13.2", exclude=["jdk.tools:*"])
    port = free_port()
    command = [java.java_8(), *SMALL_JVM]
    command += java.on_loopback([jars], "org.apache.hadoop.test.MiniDFSClusterManager")
    command += ["-format", "-httpport", port, "-writeDetails", "ready.json"]
    command += ["-D", "dfs.permissions.enabled=false"]
    server = Process(command, Path(folder), port, {"LC_ALL": "C.UTF-8"})
    while not (Path(folder) / "ready.json").exists():
        assert server.process.poll() is None, server.log.read_text()[-4000:]
        time.sleep(0.1)
    return java.checked(server)
