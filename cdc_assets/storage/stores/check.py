"""`doctor`'s check of a store, with each kind of call that a commit makes."""

import secrets
from contextlib import suppress

from cdc_assets.errors import CdcError
from cdc_assets.storage.stores.base import Store


def check_store(store: Store) -> str:
    folder, data = f"_cdc_doctor_{secrets.token_hex(4)}", secrets.token_bytes(64)
    first, second = f"{folder}/first", f"{folder}/moved/second"
    try:
        store.write(first, data[::-1])
        store.replace(first, data)
        store.move(first, second)
        if store.names(folder) != ["moved"] or store.read(second) != data:
            raise CdcError(f"{store.url()} does not show what was just written. Use another store.")
        if not store.put_if_absent(first, data) or store.put_if_absent(first, b"other"):
            raise CdcError(f"{store.url()} lets two writers create one file. Use another store.")
    except BaseException:
        with suppress(CdcError):
            store.remove(folder)
        raise
    store.remove(folder)
    return f"wrote, renamed, read back and removed a file in {store.url()}"
