"""Feeds the reader damaged dumps. It must answer with items or DamagedLog, and nothing else.

    NUMBA_BOUNDSCHECK=1 python -m tests.mysql.binlog.fuzz ROUNDS URL...

Each URL is a throwaway server, from which a dump with every kind of event is recorded.
"""

import contextlib
import random
import struct
import sys
import zlib
from collections import Counter
from pathlib import Path

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import SourceUnavailable
from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.binlog import chunks, walk
from cdc_assets.mysql.catalog import describe
from cdc_assets.mysql.connection import ServerError, connect
from cdc_assets.mysql.dump import dump_from_offset
from cdc_assets.mysql.events import Rewind
from cdc_assets.mysql.server import current_position, log_end

ROWS = "INSERT INTO t VALUES (REPEAT('row', 100)); UPDATE t SET note = 'new'; DELETE FROM t"
WORK = f"""{ROWS}; BEGIN; {ROWS}; SAVEPOINT a; {ROWS}; INSERT INTO m VALUES (1); ROLLBACK TO a;
    COMMIT; XA START 'x'; {ROWS}; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'; FLUSH BINARY LOGS;
    /*!80300 SET gtid_next = 'AUTOMATIC:fuzz' */; {ROWS}; /*!80300 SET gtid_next = AUTOMATIC */;
    /*!80020 SET binlog_transaction_compression = 1 */; /*M! SET GLOBAL log_bin_compress = 1 */;
    {ROWS}; ALTER TABLE m COMMENT '{"long" * 70}'; /*M! SET GLOBAL log_bin_compress = 0 */"""


class Recording:
    """Stands in for the dump's connection."""

    def __init__(self, conn, data):
        self.packet_error, self.source = conn.packet_error, conn.source
        self._rest = memoryview(data)

    def read_into(self, buffer):
        if not self._rest:
            raise SourceUnavailable
        count = min(len(buffer), len(self._rest), 1500)
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def record(conn):
    for sql in ("DROP DATABASE IF EXISTS fuzz", "CREATE DATABASE fuzz", "USE fuzz"):
        conn.query(sql)
    conn.query("CREATE TABLE t (note TEXT CHARSET utf8mb4)")
    conn.query("CREATE TABLE m (id INT) ENGINE=MyISAM")
    start = current_position(conn)
    for sql in WORK.split(";"):
        # Each server refuses some of this.
        with contextlib.suppress(ServerError):
            conn.query(sql)
    with conn.another() as dump:
        dump_from_offset(dump, start.file, start.offset)
        events = []
        while (packet := dump.read_packet())[0] == 0:
            events.append(packet[1:])
    return start, events


def damage(events, chance):
    """Checksums and sizes are mostly put right again, or the damage would get no further."""
    events = [bytearray(event) for event in events]
    for _ in range(chance.choice([1, 1, 2, 5])):
        index = chance.randrange(1, len(events))
        event, kind = events[index], chance.randrange(7)
        at = chance.randrange(min(len(event), chance.choice([48, 9999])))
        if kind == 0:
            event[max(at, 19) :] = bytes(4)
        elif kind == 1:
            event[4] = chance.choice([*range(45), *range(160, 173)])
        elif kind == 2:
            events.insert(index, events.pop(chance.randrange(1, len(events))))
        elif kind == 3:
            event[at:at] = chance.randbytes(chance.randrange(1, 12))
        else:
            size = min(chance.choice([1, 1, 2, 4, 9]), len(event) - at)
            event[at : at + size] = bytes([chance.choice([0, 252, 254, 255, at % 256])]) * size
        event[9:13] = struct.pack("<I", len(event))
        event[-4:] = struct.pack("<I", zlib.crc32(event[:-4]))
    data = bytearray()
    for number, payload in enumerate([*(b"\0" + event for event in events), b"\xfe\0\0\0\0"], 1):
        data += struct.pack("<I", len(payload) | number % 256 << 24) + payload
    if chance.random() < 0.1:
        data[chance.randrange(len(data))] = chance.randrange(256)
    return data


def fuzz(url, rounds):
    outcomes = Counter()
    with connect(MySQLSource(url=url)) as conn:
        start, events = record(conn)
        until = BinlogPosition(log_end(conn).file, 1 << 31)
        definitions = describe(conn, [TableName("fuzz", "t"), TableName("fuzz", "m")])
        for seed in range(rounds):
            chance = random.Random(seed)
            chunks.CHUNK_BYTES = chance.choice([100, 3000, 1 << 16])
            walk.MAX_HELD_BYTES = chance.choice([300, 1 << 20])
            dump = chunks.read_chunks(Recording(conn, damage(events, chance)))
            try:
                list(walk.TransactionAssembler(conn, definitions.get, {}, start).over(dump, until))
            except (chunks.DamagedLog, Rewind, SourceUnavailable, ServerError) as error:
                outcomes[f"{type(error).__name__} {str(error)[:50]}"] += 1
            except Exception as error:
                raise AssertionError(f"seed {seed}") from error
            else:
                outcomes["read to the end"] += 1
    return outcomes


if __name__ == "__main__":
    for url in sys.argv[2:]:
        print(*fuzz(url, int(sys.argv[1])).most_common(20), sep="\n")
    # Unlike ru_maxrss, this does not count the process that started this one.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    assert int(peak) < 800_000
