"""The commands that run beside each other and beside the workload, and may be killed."""

import itertools
import logging
import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager
from functools import partial
from unittest import mock

import cdc_assets
from cdc_assets.engines import out_of_line
from cdc_assets.errors import CdcError, FaultKind, StepFailed
from cdc_assets.kafka import consumer
from cdc_assets.kafka.client import Cluster
from cdc_assets.model.reports import faults_of
from cdc_assets.sources.mysql import snapshot
from cdc_assets.steps.compact import compact_open_days
from cdc_assets.steps.open import open_lake
from cdc_assets.tables import backlog, compaction, long_columns, ranges


def verify(config, repair=False):
    for verdict in cdc_assets.verify(config, repair=repair):
        assert not verdict.differing, (verdict.table.name, verdict.examples)


def erase(keys, config):
    for _ in range(5):
        try:
            return cdc_assets.erase("shop.people", keys, config)
        except CdcError as error:
            if "has yet to get" not in str(error):
                raise
        run(cdc_assets.sync, config)
    raise AssertionError("erase always finds a sink behind")


def join_open_day(config):
    lake = open_lake(cdc_assets.load_config(config), create=True)
    if faults := faults_of(compact_open_days(lake)):
        raise StepFailed(faults)


COMMANDS = {
    "capture": cdc_assets.capture,
    "sync": cdc_assets.sync,
    "snapshot again": partial(cdc_assets.snapshot, again=True),
    "verify": verify,
    "verify and repair": partial(verify, repair=True),
    "merge": cdc_assets.merge,
    "publish": cdc_assets.publish,
    "compact": cdc_assets.compact,
    "join the open day": join_open_day,
    "status": cdc_assets.status,
}


def run(command, config, excuses=()):
    """Run a command. Under load a table may be stale, but any other fault needs an excuse."""
    try:
        command(config)
    except CdcError as error:
        faults = error.faults if isinstance(error, StepFailed) else [error]
        for fault in faults:
            if fault.kind is not FaultKind.STALE and not any(e in str(fault) for e in excuses):
                raise


@contextmanager
def patched():
    """Make every size limit tiny, and spare the mock broker what it cannot answer."""
    with (
        mock.patch.object(Cluster, "topic_ids", lambda *_: {}),
        mock.patch.dict(consumer._PROPERTIES, {"check.crcs": False}),
        mock.patch.object(compaction, "GROWTH", 2),
        mock.patch.object(snapshot, "CHUNK_ROWS", 5),
        mock.patch.multiple(ranges, RANGE_ROWS=8, DELTA_MIN_BYTES=0, DELTA_SHARE=2),
        mock.patch.multiple(backlog, LARGE_ROW_BYTES=100, STEP_BYTES=500),
        mock.patch.multiple(long_columns, LARGE_ROW_BYTES=50, ROOM_BYTES=500),
        mock.patch.object(out_of_line, "LONG_BYTES", 3),
    ):
        yield


def run_until_killed(writes, *arguments):
    """Run a command, and die as by SIGKILL before its so-manieth change to the file system."""
    count = itertools.count(1)

    def watch(event, arguments):
        writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changing = writing or event in ("os.link", "os.rename", "os.remove", "os.mkdir")
        if changing and next(count) == writes:
            os.kill(os.getpid(), signal.SIGKILL)

    logging.disable()
    sys.addaudithook(watch)
    with patched():
        run(*arguments)


def kill(writes, *arguments):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__, "cdc_assets.steps.sync"])
    process = processes.Process(target=run_until_killed, args=(writes, *arguments))
    process.start()
    process.join(300)
    code = process.exitcode
    process.kill()
    assert code in (0, -signal.SIGKILL), f"{arguments[0]} exited with {code}"
