"""Which of several followers works, while the others stand by.

It only saves double work. The commit logs keep a lake right with any number of writers.
"""

import math
import os
import secrets
import socket
import time
import zlib
from contextlib import suppress

import psutil
from msgspec import Struct

from cdc_assets.lake import Lake, layout
from cdc_assets.storage.log import Commit, Key
from cdc_assets.storage.stores import Store

RENEW_SECONDS = 10.0
EXPIRY_SECONDS = 30.0
_LOOK_SECONDS = 300.0


class LeaseHolder(Struct, frozen=True):
    token: str
    host: str
    pid: int


class Lease:
    def __init__(self, name: str) -> None:
        self._key = Key(f"holder/{name}", LeaseHolder)
        self._own = LeaseHolder(secrets.token_hex(8), socket.gethostname(), os.getpid())
        self._heartbeat = f"{layout.FOLLOWERS_LOG}/heartbeats/{zlib.crc32(name.encode()):08x}"
        self.holder: LeaseHolder | None = None
        # A standby times how long the heartbeat stays the same, so no two clocks are compared.
        self._seen: tuple[LeaseHolder | None, bytes] = None, b""
        self._since = self._beaten = self._looked = -math.inf

    @property
    def held(self) -> bool:
        return self._is_own(self.holder)

    @property
    def is_certain(self) -> bool:
        """It was held at a recent look, and the heartbeat has not paused for long since."""
        until = min(self._beaten + EXPIRY_SECONDS / 2, self._looked + _LOOK_SECONDS)
        return self.held and time.monotonic() < until

    def beat(self, store: Store) -> None:
        """Keep a lease that is certain, with one call."""
        began = time.monotonic()
        store.replace(self._heartbeat, secrets.token_hex(8).encode())
        self._beaten = began

    def renew(self, lake: Lake) -> bool:
        """Take or keep the lease, unless a live follower has it."""
        log = lake.log(layout.FOLLOWERS_LOG)

        def take(commit: Commit) -> None:
            if self._is_free(lake.store, log.get(self._key)):
                commit.set(self._key, self._own)

        if self._is_free(lake.store, log.get(self._key)):
            log.update(take)
        self.holder, self._looked = log.get(self._key), time.monotonic()
        if self.held:
            self.beat(lake.store)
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

    def _is_free(self, store: Store, holder: LeaseHolder | None) -> bool:
        if holder is None or self._is_own(holder):
            return holder is None
        heartbeat = b""
        with suppress(FileNotFoundError):
            heartbeat = store.read(self._heartbeat)
        if (holder, heartbeat) != self._seen:
            self._seen, self._since = (holder, heartbeat), time.monotonic()
        died_here = holder.host == self._own.host and not psutil.pid_exists(holder.pid)
        return died_here or time.monotonic() > self._since + EXPIRY_SECONDS
