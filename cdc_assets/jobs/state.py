"""What a job remembers between runs, in a commit log of its own."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from cdc_assets.errors import CdcError, Conflict
from cdc_assets.storage.log import Key, Log
from cdc_assets.storage.stores import Store

T = TypeVar("T")


class State:
    def __init__(self, store: Store, path: str) -> None:
        self._log = Log(store, path, timedelta(0))
        self.url = store.url(path)

    def get(self, key: str, kind: type[T]) -> T | None:
        return self._log.get(Key(key, kind))

    def rows(self, key: str) -> pa.Table | None:
        path = self.get(key, str)
        return pq.read_table(pa.BufferReader(self._log.store.read(path))) if path else None

    def commit(self, values: Mapping[str, Any]) -> None:
        """Save all the values or none. An Arrow table is saved as a file, for `rows`."""
        if all(self._has(key, value) for key, value in values.items()):
            return
        try:
            with self._log.begin() as commit:
                for key, value in values.items():
                    if isinstance(value, pa.Table):
                        data = pa.BufferOutputStream()
                        pq.write_table(value, data)
                        value = f"{self._log.path}/rows/{commit.unique()}.parquet"
                        self._log.store.write(commit.stage(value), memoryview(data.getvalue()))
                        commit.delete_now(filter(None, [self.get(key, str)]))
                    commit.set(Key(key, object), value)
                commit.commit()
        except Conflict:
            raise CdcError(
                "Another run of this job has moved on, so this one stops. Run a job in one place."
            ) from None

    def _has(self, key: str, value: Any) -> bool:
        if isinstance(value, pa.Table):
            return False
        return bool(msgspec.to_builtins(value) == self.get(key, object))

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Lock out a second run, which could write older rows before its commit fails."""
        name = hashlib.sha256(self.url.encode()).hexdigest()[:16]
        lock = FileLock(user_cache_path("cdc-assets", ensure_exists=True) / "jobs" / name)
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            raise CdcError("This job is running already. Wait for that run to end.") from None
        with held:
            self._log.refresh()
            self._log.finish()
            yield
