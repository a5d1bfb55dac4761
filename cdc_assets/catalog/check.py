"""Checking that a catalog's server reads the lake's times right, and choosing an encoding."""

from msgspec import Struct

from cdc_assets.catalog import open_catalog, runs_queries
from cdc_assets.catalog.base import Catalog, digest
from cdc_assets.catalog.registration import registry
from cdc_assets.catalog.relations import name_of
from cdc_assets.catalog.trial import Trial
from cdc_assets.errors import CdcError
from cdc_assets.hive.hiveql import StatementFailed
from cdc_assets.lake import Lake
from cdc_assets.lake.lake import REENCODING
from cdc_assets.lake.partitions import METASTORE, Metastore
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import day_of, now
from cdc_assets.model.stream import ChangeSet, Charset
from cdc_assets.storage.log import Key
from cdc_assets.tables.registry import of_rows

# In the order of preference. Hive reads neither differently in another zone.
_ENCODINGS = ("int96_utc", "micros_ntz")
_SKIP = "If nobody reads the lake through this server, set catalog.check_timestamps: false."


class TimestampCheck(Struct, frozen=True):
    """The last trial that passed. It holds for that day, while nothing that it tried changes."""

    day: str
    server: str
    timestamps: str
    engine: bool


_PASSED = Key("timestamp_check", TimestampCheck)


def check_catalog(lake: Lake) -> str:
    """Register trial tables and read them back, for `doctor`. The lake need not exist yet."""
    if lake.config.catalog and lake.config.catalog.kind == "rest":
        from cdc_assets.catalog.iceberg.rest import RestCatalog

        return RestCatalog(lake).check()
    with open_catalog(lake) as catalog:
        trial = _trial(lake, catalog)
        if lake.exists:
            timestamps = lake.timestamps
            _require_finished(lake)
        else:
            timestamps = lake.config.lake.timestamps or _best(lake, trial)
        if _checked(lake, catalog):
            _require_exact(lake, trial, timestamps)
        # The lake's own format is tried even where its times are not.
        trial.misreading("text", lake.config.lake.format)
    return (
        f"registered and dropped a trial table in {trial.database}, with timestamps as {timestamps}"
    )


def best_timestamps(lake: Lake) -> str:
    """Choose the encoding that the catalog's server reads back unchanged, from each engine."""
    if not runs_queries(lake.config):
        return "micros"
    with open_catalog(lake) as catalog:
        return _best(lake, _trial(lake, catalog))


def require_exact_times(lake: Lake, catalog: Catalog) -> None:
    """Refuse to register a lake whose times the server would show changed."""
    if not _checked(lake, catalog):
        return
    _require_finished(lake)
    if lake.timestamps == "text" or not lake.tables(retired=True):
        return
    log, engine = registry(lake), lake.config.engine is not None
    check = TimestampCheck(day_of(now(), "UTC"), catalog.server(), lake.timestamps, engine)
    if (passed := log.get(_PASSED)) != check:
        if passed:
            # It must not count again if what has changed, such as the engine, is changed back.
            log.update(lambda commit: commit.set(_PASSED, None))
        try:
            _require_exact(lake, _trial(lake, catalog), lake.timestamps)
        except StatementFailed as error:
            raise CdcError(f"Could not try how the server reads times. {error}.", _SKIP) from None
        log.update(lambda commit: commit.set(_PASSED, check))


def metastore_charset(lake: Lake) -> Charset:
    """Find which characters the catalog keeps in its partitions. Each catalog is tried once."""
    settings = lake.config.catalog
    if settings is None or not runs_queries(lake.config):
        return "utf8mb4"
    address = digest(repr(settings.hive_url.hosts))
    if (known := lake.root.get(METASTORE)) is None or known.address != address:
        with open_catalog(lake) as catalog:
            known = Metastore(address, _trial(lake, catalog).charset())
        lake.root.update(lambda commit: commit.set(METASTORE, known))
    return known.charset


def _trial(lake: Lake, catalog: Catalog) -> Trial:
    # Rights are given by database, so one that real tables go to is best.
    tables = lake.tables(retired=True) if lake.exists else []
    database = name_of(lake, tables[0].id, "_changes").database if tables else catalog.database
    return Trial(lake, catalog, database)


def _checked(lake: Lake, catalog: Catalog) -> bool:
    assert lake.config.catalog
    # A Spark session can set its own zone, so there an encoding that is written out is accepted.
    accepted = catalog.spark and lake.config.lake.timestamps is not None
    return lake.config.catalog.check_timestamps and runs_queries(lake.config) and not accepted


def _best(lake: Lake, trial: Trial) -> str:
    if not runs_queries(lake.config):
        return "micros"
    writers = (False, True) if lake.config.engine else (False,)
    for timestamps in _ENCODINGS:
        if not any(trial.misreading(timestamps, spark=spark) for spark in writers):
            return timestamps
    return "text"


def _require_finished(lake: Lake) -> None:
    if lake.root.get(REENCODING):
        raise CdcError(
            "The lake's files are being rewritten with another encoding of times.",
            "If that has stopped, finish it with: cdc-assets reencode",
        )


def _require_exact(lake: Lake, trial: Trial, timestamps: str) -> None:
    if timestamps == "text":
        return
    fault, files = trial.misreading(timestamps), "the lake's files"
    if not fault and lake.config.lake.format == "avro":
        fault, files = trial.misreading(timestamps, "avro"), "the lake's Avro files"
    if not fault and (lake.config.engine or _has_spark_files(lake)):
        fault, files = trial.misreading(timestamps, spark=True), "the files that Spark writes"
    if fault:
        steps = ["take lake.timestamps out of cdc.yaml"] if lake.config.lake.timestamps else []
        if lake.exists:
            steps.append("run `cdc-assets reencode`, which rewrites every file")
        raise CdcError(
            f"The catalog's server {fault} in {files}, which hold times as {timestamps}.",
            f"To fix it, {' and '.join(steps)}. {_SKIP}",
        )


def _has_spark_files(lake: Lake) -> bool:
    """Look for files of an engine that is no longer in cdc.yaml. They have no checksum."""
    for table in lake.tables(retired=True) if lake.exists else ():
        entries = Stream(lake, table).entries()
        parts = [part for kind in of_rows() for part in kind.parts(lake, table).values()]
        changes = [entry for entry in entries if isinstance(entry, ChangeSet)]
        groups = [*(part.files for part in parts), *(each.files for each in changes)]
        if any(file.crc32 is None for files in groups for file in files):
            return True
    return False
