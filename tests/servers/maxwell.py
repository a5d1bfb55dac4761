"""Maxwell's own daemon on a database of a test's. Its last release on Maven Central needs 5.7."""

import subprocess

from tests.servers.debezium import Record
from tests.servers.maven import classpath
from tests.servers.process import SMALL_JVM

JAR = "com.zendesk:maxwell:1.22.6"


class Maxwell:
    """A context manager. Like `Debezium`, it makes the table `zz` to tell when it has caught up."""

    def __init__(self, pipeline, **options):
        self._pipeline, self._own = pipeline, f"maxwell_{pipeline.database}"
        pipeline.run("CREATE TABLE zz (n INT PRIMARY KEY AUTO_INCREMENT);")
        account = f"{self._own}@localhost"
        pipeline.run(f"CREATE USER {account} IDENTIFIED BY 'pw';\nGRANT ALL ON *.* TO {account};")
        own = {"host": "127.0.0.1", "port": pipeline.server.port}
        own |= {"user": self._own, "password": "pw"}
        own |= {"producer": "stdout", "schema_database": self._own, "bootstrapper": "sync"}
        own["filter"] = f"exclude: *.*, include: {pipeline.database}.*"
        command = ["java", *SMALL_JVM, "-Duser.timezone=UTC", "-Dfile.encoding=UTF-8"]
        command += [
            "-cp",
            f"{classpath(JAR)}:{_nashorn(pipeline.folder)}",
            "com.zendesk.maxwell.Maxwell",
        ]
        command += [f"--{name}={value}" for name, value in (own | options).items()]
        self._process = subprocess.Popen(
            command, cwd=pipeline.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def __enter__(self):
        self._until(lambda line: b"Binlog connected" in line)
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def bootstrap(self, table):
        names = f"'{self._pipeline.database}', '{table}'"
        self._pipeline.run(
            f"INSERT INTO {self._own}.bootstrap (database_name, table_name) VALUES ({names});"
        )
        return self._until(lambda line: b'"type":"bootstrap-complete"' in line)

    def records(self):
        self._pipeline.run("INSERT INTO zz VALUES ();")
        return self._until(lambda line: b'"table":"zz","type":"insert"' in line)

    def _until(self, is_last):
        lines = []
        for line in self._process.stdout:
            lines.append(line)
            if is_last(line):
                return [Record("maxwell", None, each[:-1]) for each in lines if each[:1] == b"{"]
            if line.startswith(b"Caused by: "):
                # After a fault in a bootstrap it would stay up, and send nothing.
                break
        raise RuntimeError(f"Maxwell stopped:\n{b''.join(lines[-30:]).decode()}")


def _nashorn(folder):
    """Maxwell asks of each value whether a script made it, by a class that Java 15 removed."""
    file = folder / "ScriptObjectMirror.java"
    file.write_text("package jdk.nashorn.api.scripting; public class ScriptObjectMirror {}")
    subprocess.run(["javac", "-d", folder / "classes", file], check=True)
    return folder / "classes"
