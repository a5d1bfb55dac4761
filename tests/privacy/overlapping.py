"""Running one command in the middle of another."""

import itertools
import shutil
import threading

import pytest

from cdc_assets.sources import loop
from cdc_assets.storage.stores.local import LocalStore


def interrupted(command, other, when):
    """Run `command`, and all of `other` before the first write for whose path `when` is true.

    Returns the command's error, if any, and whether `other` ran.
    """
    lock, ran = threading.Lock(), []

    def holding(write):
        def held(store, path, *rest):
            with lock:
                due = not ran and when(path)
                ran.extend([path] if due else [])
            if due:
                other()
                ran.append("done")
            return write(store, path, *rest)

        return held

    with pytest.MonkeyPatch.context() as patch:
        # A request need not wait for a capture that cannot go on.
        patch.setattr(loop, "BATCH_SECONDS", -2)
        for name in ("write", "put_if_absent", "copy", "replace"):
            patch.setattr(LocalStore, name, holding(getattr(LocalStore, name)))
        try:
            command()
            error = None
        except Exception as raised:
            error = raised
    if ran and "done" not in ran:
        raise error
    return error, bool(ran)


def at_each_write(pipeline, command, other, step=1):
    """Yield the command's error with `other` run before each of its writes, from the same lake."""
    saved = pipeline.folder.with_name("saved")
    shutil.copytree(pipeline.folder, saved)
    for turn in itertools.count(0, step):
        shutil.rmtree(pipeline.folder)
        shutil.copytree(saved, pipeline.folder)
        writes = itertools.count()
        error, ran = interrupted(command, other, lambda _, n=writes, at=turn: next(n) == at)
        if not ran:
            assert turn, "the command wrote nothing"
            return
        yield error
