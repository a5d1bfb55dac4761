"""Sets of global transaction ids, in MySQL's and MariaDB's notation."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

_MARIADB = re.compile(r"(\d+)-(\d+)-(\d+)")


@dataclass
class GtidSet:
    # MySQL: by "uuid" or "uuid:tag", the first and last number of each run, in order.
    runs: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    # MariaDB: by replication domain, the last sequence number and the server that gave it.
    domains: dict[int, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Self:
        gtids = cls()
        for part in "".join(text.lower().split()).split(","):
            if found := _MARIADB.fullmatch(part):
                domain, server, number = map(int, found.groups())
                gtids.domains[domain] = max((number, server), gtids.domains.get(domain, (0, 0)))
                continue
            uuid, *pieces = part.split(":")
            origin = uuid
            runs: dict[str, list[tuple[int, int]]] = {}
            for piece in pieces:
                if piece[0].isdigit():
                    first, _, last = piece.partition("-")
                    runs.setdefault(origin, []).append((int(first), int(last or first)))
                else:
                    origin = f"{uuid}:{piece}"
            for origin, found_runs in runs.items():
                gtids.add(origin, found_runs)
        return gtids

    def add(self, origin: str, runs: Iterable[tuple[int, int]]) -> None:
        merged: list[tuple[int, int]] = []
        for first, last in sorted([*self.runs.get(origin, ()), *runs]):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
            else:
                merged.append((first, last))
        self.runs[origin] = merged

    def update(self, other: "GtidSet") -> None:
        for origin, runs in other.runs.items():
            self.add(origin, runs)
        for domain, last in other.domains.items():
            self.domains[domain] = max(last, self.domains.get(domain, last))

    def covers(self, other: "GtidSet") -> bool:
        return all(
            any(low <= first and last <= high for low, high in self.runs.get(origin, ()))
            for origin, runs in other.runs.items()
            for first, last in runs
        ) and all(
            self.domains.get(domain, (0, 0))[0] >= number
            for domain, (number, _) in other.domains.items()
        )

    def __str__(self) -> str:
        # A server's UUID comes once, before its untagged runs and then each tag with its own.
        servers: dict[str, str] = {}
        for origin, runs in sorted(self.runs.items()):
            uuid, colon, tag = origin.partition(":")
            numbers = "".join(f":{a}" if a == b else f":{a}-{b}" for a, b in runs)
            servers[uuid] = servers.get(uuid, uuid) + colon + tag + numbers
        mariadb = [f"{d}-{server}-{n}" for d, (n, server) in sorted(self.domains.items())]
        return ",".join([*servers.values(), *mariadb])
