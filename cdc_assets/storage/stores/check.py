"""`doctor`'s check of a store, with each kind of call that a commit makes."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cdc_assets.errors import CdcError
from cdc_assets.storage.stores.base import Store

_RACERS = 8


def check_store(store: Store) -> str:
    folder, data = f"_cdc_doctor_{secrets.token_hex(4)}", secrets.token_bytes(64)
    first, second = f"{folder}/first", f"{folder}/moved/second"
    try:
        store.write(first, data[::-1])
        store.replace(first, data)
        store.move(first, second)
        if store.names(folder) != ["moved"] or store.read(second) != data:
            raise CdcError(f"{store.url()} does not show what was just written. Use another store.")
        if not _has_one_winner(store, first):
            raise CdcError(f"{store.url()} lets two writers create one file. Use another store.")
    except BaseException:
        with suppress(CdcError):
            store.remove(folder)
        raise
    store.remove(folder)
    return f"wrote, renamed, read back and removed a file in {store.url()}"


def _has_one_winner(store: Store, path: str) -> bool:
    """Create one file from several threads at once, and then once more."""
    contents = [secrets.token_bytes(64) for _ in range(_RACERS)]
    with ThreadPoolExecutor(_RACERS) as pool:
        won = list(pool.map(lambda data: store.put_if_absent(path, data), contents))
    if won.count(True) != 1 or store.put_if_absent(path, b"later"):
        return False
    return store.read(path) == contents[won.index(True)]
