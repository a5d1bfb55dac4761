"""A site's core-site.xml and hdfs-site.xml, read for the addresses of its NameNodes."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

from cdc_assets.errors import ConfigError

_INCLUDE = "{http://www.w3.org/2001/XInclude}include"
_REFERENCE = re.compile(r"\$\{([^}$]+)}")
# Hadoop's own limit for references. It serves for includes too.
_DEPTH = 20
# Hadoop 3's, then Hadoop 2's.
_PORTS = {"http": (9870, 50070), "https": (9871, 50470)}


class Site:
    def __init__(self, folder: Path | None) -> None:
        home = os.environ.get("HADOOP_HOME")
        usual = f"{home}/etc/hadoop" if home else "/etc/hadoop/conf"
        self.folder = folder or Path(os.environ.get("HADOOP_CONF_DIR") or usual)
        self._values: dict[str, str] = {}
        self._final: set[str] = set()
        files = [self.folder / name for name in ("core-site.xml", "hdfs-site.xml")]
        if folder and not any(map(Path.exists, files)):
            raise ConfigError(
                f"lake.hdfs.conf_dir: {folder} has no core-site.xml or hdfs-site.xml."
            )
        for file in filter(Path.exists, files):
            self._load(file, 0)

    def get(self, key: str) -> str:
        value = self._values.get(key, "")
        for _ in range(_DEPTH):
            value = _REFERENCE.sub(self._referred, value, count=1)
        return value

    def default_authority(self) -> str:
        default = self.get("fs.defaultFS") or self.get("fs.default.name")
        if not default.startswith("hdfs://"):
            raise ConfigError(
                f"{self.folder}/core-site.xml has no hdfs:// fs.defaultFS. Write the URL as "
                "hdfs://nameservice/path, or set lake.hdfs.conf_dir."
            )
        return default.removeprefix("hdfs://").strip("/")

    def web_addresses(self, scheme: str, authority: str) -> list[str]:
        """List the base URLs of the NameNodes that a URL's scheme and authority stand for."""
        secure = self.get("dfs.http.policy").upper() in ("HTTPS_ONLY", "HTTP_AND_HTTPS")
        web = "https" if scheme == "swebhdfs" or (secure and scheme == "hdfs") else "http"
        host, _, port = authority.partition(":")
        if authority in self._list("dfs.nameservices"):
            nodes = self._list(f"dfs.ha.namenodes.{authority}")
            suffixes = [f".{authority}.{node}" for node in nodes] or [f".{authority}"]
            return [url for suffix in suffixes for url in self._namenode(web, suffix, None)]
        if scheme != "hdfs" and port:
            return [f"{web}://{authority}"]
        if not port and "." not in host and host != "localhost" and not self._serves(host):
            known = ", ".join(self._list("dfs.nameservices")) or "none"
            raise ConfigError(
                f"{self.folder}/hdfs-site.xml has no nameservice {authority} (it has {known}). Set "
                "lake.hdfs.conf_dir or HADOOP_CONF_DIR to the site's folder, or name a NameNode: "
                "webhdfs://host:9870/path."
            )
        rpc = "dfs.namenode.rpc-address"
        named = (key for key in self._values if key.startswith(rpc) and self.get(key) == authority)
        return self._namenode(web, next(named, rpc).removeprefix(rpc), host)

    def _namenode(self, web: str, suffix: str, host: str | None) -> list[str]:
        own, _, port = self.get(f"dfs.namenode.{web}-address{suffix}").partition(":")
        if host is None and own in ("", "0.0.0.0"):
            own = self.get(f"dfs.namenode.rpc-address{suffix}").partition(":")[0]
        if not (host or own):
            raise ConfigError(
                f"{self.folder}/hdfs-site.xml lacks dfs.namenode.{web}-address{suffix}."
            )
        return [f"{web}://{host or own}:{each}" for each in ([port] if port else _PORTS[web])]

    def _serves(self, host: str) -> bool:
        return self.get("fs.defaultFS").strip("/").removeprefix("hdfs://").split(":")[0] == host

    def _list(self, key: str) -> list[str]:
        return re.findall(r"[^,\s]+", self.get(key))

    def _referred(self, found: re.Match[str]) -> str:
        name = found[1]
        return os.environ.get(name[4:], "") if name[:4] == "env." else self._values.get(name, "")

    def _load(self, file: Path, depth: int) -> None:
        try:
            root = ElementTree.parse(file).getroot()
        except (OSError, ElementTree.ParseError) as error:
            raise ConfigError(f"Hadoop's {file} cannot be read: {error}.") from None
        for element in root.iter():
            if element.tag == _INCLUDE:
                included = file.parent / element.get("href", "").removeprefix("file://")
                if depth == _DEPTH:
                    raise ConfigError(f"Hadoop's {file} includes itself.")
                # With a fallback, the file is optional.
                if included.exists() or not len(element):
                    self._load(included, depth + 1)
            elif element.tag == "property":
                name, value, final = (
                    (element.findtext(part) or element.get(part) or "").strip()
                    for part in ("name", "value", "final")
                )
                if name not in self._final:
                    self._values[name] = value
                if final == "true":
                    self._final.add(name)
