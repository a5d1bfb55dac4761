"""Capture and snapshot of the orders table with one thing changed at a time."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from benchmarks import capture, snapshot
from benchmarks.harness import Peer, Result, benchmark
from benchmarks.workloads import ORDERS_COLUMNS, Workload

_CUSTOMER = ORDERS_COLUMNS[0]
_KINDS = (
    ("INT", "h % (7 + {} * 1000)"),
    ("VARCHAR(20)", "CONCAT('v', h % (50 + {}))"),
    ("DECIMAL(10,2)", "h % (1000 * {}) / 100"),
    ("DATE", "IF(h % 3, FROM_DAYS(739000 + h % {}), NULL)"),
)
_WIDE = tuple((f"c{i} {_KINDS[i % 4][0]}", _KINDS[i % 4][1].format(i)) for i in range(1, 199))
_DOCUMENT = (
    "JSON_OBJECT('id', n, 'paid', h % 2 = 0, 'score', h / 7e6, 'tags', JSON_ARRAY('web', h % 97),"
    " 'customer', JSON_OBJECT('name', CONCAT('Zoë ', h % 9973), 'city', MD5(h % 500)),"
    " 'items', JSON_ARRAY(JSON_OBJECT('sku', CONCAT('A-', h % 5000), 'price', h % 9999 / 1e2),"
    " JSON_OBJECT('sku', CONCAT('B-', h % 777), 'price', h % 555 / 1e2)))"
)
_BLOB = f"CONCAT({', '.join(['RANDOM_BYTES(1024)'] * 64)})"
_LEGACY_TEXT = (
    ("west VARCHAR(80) CHARACTER SET latin1", "CONCAT('Café Müller, Straße ', h % 9973)"),
    ("east VARCHAR(80) CHARACTER SET gbk", "CONCAT('上海市浦东新区世纪大道', h % 9973, '号')"),
)
_DECIMALS = (
    ("wide DECIMAL(38,10)", "h * 123456789012345.0123456789"),
    ("wider DECIMAL(65,30)", "h * 1234567890123456789012.012345678901234567890123456789"),
)
_BASE = Workload("", 4_000_000)
_TENTH = replace(_BASE, name="tenth", changes=capture.BULK.changes // 10)
SHAPES = (
    replace(_BASE, name="narrow", changes=20_000_000, columns=(_CUSTOMER,)),
    replace(_BASE, name="200-columns", changes=250_000, columns=(_CUSTOMER, *_WIDE), batch=2000),
    replace(_BASE, name="json", changes=4_000_000, columns=(_CUSTOMER, ("body JSON", _DOCUMENT))),
    replace(
        _BASE,
        name="blobs",
        changes=12_000,
        columns=(_CUSTOMER, ("body MEDIUMBLOB", _BLOB)),
        batch=100,
    ),
    replace(_BASE, name="latin1-gbk", columns=(*ORDERS_COLUMNS, *_LEGACY_TEXT)),
    replace(_BASE, name="wide-decimals", columns=(*ORDERS_COLUMNS, *_DECIMALS)),
    replace(
        _BASE, name="text-key", key=("id VARCHAR(40) NOT NULL", "CONCAT('order-', 1000000000 + n)")
    ),
    replace(_BASE, name="uuid-key", key=("id BINARY(16) NOT NULL", "UNHEX(MD5(n))")),
    replace(_BASE, name="500-tables", tables=500, batch=40),
    replace(_BASE, name="mostly-uncaptured", tables=20, captured=1, batch=1000),
    replace(
        _BASE, name="compressed", session=("SET binlog_transaction_compression = ON",), batch=1000
    ),
    replace(_BASE, name="tls", source={"tls": "required"}),
    replace(_BASE, name="mariadb", server="mariadb"),
    replace(
        _BASE,
        name="masked",
        sections={
            "tables": {"shop.orders": {"hash": ["email"], "drop": ["note"]}},
            "hash_key": "a key that only the benchmark uses",
        },
    ),
    _TENTH,
)


def capture_shape(workload, bench):
    capture.warm_up(bench)
    with capture.backlog(bench, workload) as log:
        sending = capture.sending_rate(bench, log)
        work = f"capture, {workload.name}", capture.capture(bench, log), log.changes
        # mysql-replication cannot read compressed transactions, so it gets plain ones.
        with capture.backlog(bench, _TENTH) if workload.session else nullcontext(log) as plain:
            reader = capture.python_reader(bench, plain)
        # Either target will do.
        results = [
            Result(*work, sending, times=0.5, memory=capture.MEMORY),
            Result(*work, reader, times=50, memory=capture.MEMORY),
        ]
        yield max(results, key=lambda result: result.ratio / result.times)
        if workload.name == "blobs":
            yield Result(*work, _disk_rate(bench, log))
        yield from capture.other_interfaces(bench, log, work[0])


def _disk_rate(bench, log):
    """The rows are random bytes, so their files are as large as the log."""
    size = sum(int(size) for _, size, *_ in log.server.sql("SHOW BINARY LOGS"))

    def write():
        with bench.folder() as folder:
            return bench.python("benchmarks.peers.disk", folder, size)

    return Peer("writing as many bytes to disk", log.changes / bench.median(write).seconds)


def snapshot_shape(workload, bench):
    capture.warm_up(bench)
    with capture.backlog(bench, workload) as log, bench.folder() as folder:
        # Counting also fills the server's cache.
        counts = (f"SELECT COUNT(customer_id + 1) n FROM shop.{name}" for name in workload.names)
        rows = int(log.server.sql(f"SELECT SUM(n) FROM ({' UNION ALL '.join(counts)}) t")[0][0])
        work = (
            f"snapshot, {workload.name}",
            snapshot.snapshot(bench, folder, log.server, workload, rows),
            rows,
        )
        if workload.tables > 1 or workload.name == "wide-decimals":
            # connectorx reads one table, and no decimal of more than 28 digits.
            yield Result(*work, memory=capture.MEMORY)
        else:
            peer = snapshot.connectorx(bench, log.server, rows, workload.key == _BASE.key)
            yield Result(*work, peer, times=1.5, memory=capture.MEMORY)


for _shape in SHAPES:
    _register = partial(benchmark, prepare=partial(capture.prepare, workload=_shape), default=False)
    _register(f"shapes-{_shape.name}")(partial(capture_shape, _shape))
    if not (_shape.captured or _shape.session):
        _register(f"snapshots-{_shape.name}")(partial(snapshot_shape, _shape))
