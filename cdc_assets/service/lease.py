"""Which of several followers works, while the others stand by.

It only saves double work. The commit logs keep a lake right with any number of writers.
"""

import os
import secrets
import socket
import time

import psutil
from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.lake import Lake, layout
from cdc_assets.storage.log import Commit, Key

RENEW_SECONDS = 10.0
EXPIRY_SECONDS = 30.0


class LeaseHolder(Struct, frozen=True):
    token: str
    host: str
    pid: int
    # A standby times how long this stays the same, so no two clocks are compared.
    renewals: int = 0


class Lease:
    def __init__(self, name: str) -> None:
        self._key = Key(f"holder/{name}", LeaseHolder)
        self._own = LeaseHolder(secrets.token_hex(8), socket.gethostname(), os.getpid())
        # The holder as last seen, and since when.
        self.holder: LeaseHolder | None = None
        self._since = 0.0

    @property
    def held(self) -> bool:
        return self._is_own(self.holder)

    def renew(self, lake: Lake) -> bool:
        """Take or keep the lease, unless a live follower has it."""
        log = lake.log(layout.FOLLOWERS_LOG)

        def take(commit: Commit) -> None:
            if self._is_free(log.get(self._key)):
                self._own = replace(self._own, renewals=self._own.renewals + 1)
                commit.set(self._key, self._own)

        if self._is_free(log.get(self._key)):
            log.update(take)
        self._see(log.get(self._key))
        return self.held

    def release(self, lake: Lake) -> None:
        log = lake.log(layout.FOLLOWERS_LOG)

        def give_up(commit: Commit) -> None:
            if self._is_own(log.get(self._key)):
                commit.set(self._key, None)

        if self.held:
            log.update(give_up)
            self.holder = None

    def _is_own(self, holder: LeaseHolder | None) -> bool:
        return holder is not None and holder.token == self._own.token

    def _see(self, holder: LeaseHolder | None) -> None:
        if holder != self.holder:
            self.holder, self._since = holder, time.monotonic()

    def _is_free(self, holder: LeaseHolder | None) -> bool:
        self._see(holder)
        if holder is None or self._is_own(holder):
            return True
        died_here = holder.host == self._own.host and not psutil.pid_exists(holder.pid)
        return died_here or time.monotonic() > self._since + EXPIRY_SECONDS
