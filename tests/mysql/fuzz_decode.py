"""Damages real events and rows, and decodes them with every array access checked.

NUMBA_BOUNDSCHECK=1 python -m tests.mysql.fuzz_decode [ROUNDS [SEED]] starts its own servers.
"""

import os
import pickle
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

import pyarrow as pa

from cdc_assets.errors import CdcError
from cdc_assets.mysql.decode import Mismatch, RowDecoder
from cdc_assets.mysql.decode.results import ResultDecoder
from tests.mysql.random_values import fill_table, random_table
from tests.mysql.row_events import Events, Scratch
from tests.servers.mysql import start

MOST_MEMORY = 1 << 24


def samples(server, count):
    """For each of some random tables: its definition, its events, and a result set's packets."""
    found = []
    for seed in range(count):
        random = Random(seed)
        with Scratch(server, "n INT") as first:
            columns, values = random_table(random, first.conn, 3)
        with Scratch(server, f"{columns}, c3 JSON") as table:
            document = "JSON_OBJECT('a', JSON_ARRAY(1.5, 2e0, NOW(), X'00'), 'b', REPEAT('x', 99))"
            fill_table(table, random, [*values, lambda d=document: d], 6)
            table.sql(f"SET binlog_row_image = {random.choice(('FULL', 'MINIMAL', 'NOBLOB'))}")
            if not table.conn.mariadb:
                table.sql("SET binlog_row_value_options = PARTIAL_JSON")
            table.sql("UPDATE t SET c3 = JSON_SET(c3, '$.a[0]', 7)")
            table.sql("INSERT INTO t (id) VALUES (99)")
            found.append((table.definition, table.events(), *_result_set(table)))
    return found


def _result_set(table):
    conn, count = table.conn, len(table.definition.columns)
    with conn.unconverted():
        conn.send(0x16, b"SELECT * FROM t")
        statement = conn.read_packet()[1:5]
        for _ in range(count + 1):
            conn.read_packet()
        conn.send(0x17, statement + b"\0\1\0\0\0")
        _, *descriptions, _ = (conn.read_packet() for _ in range(count + 2))
        rows = []
        while (packet := conn.read_packet())[0] == 0:
            rows.append(packet)
    return descriptions, rows


def damage(random, data):
    data = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 8))):
        at, size = random.randrange(len(data) + 1), random.choice((1, 1, 1, 2, 4, 9))
        filler = random.choice((random.randbytes(size), b"\xff" * size, bytes(size), b"\xfe\x7f"))
        how = random.random()
        if how < 0.8:
            data[at : at + len(filler)] = filler[: len(data) - at]
        elif how < 0.9:
            data[at : at + size] = filler * random.randrange(3)
        else:
            del data[at:]
    return bytes(data)


def fuzz(found, rounds, seed):
    """Returns how many damaged inputs were refused. Anything but a Mismatch is a fault."""
    assert os.getenv("NUMBA_BOUNDSCHECK") == "1"
    random, refused = Random(seed), 0
    for definition, events, descriptions, rows in found:
        sound = RowDecoder(definition, events.table_map)
        results = ResultDecoder(definition.columns, descriptions)
        for _ in range(rounds // len(found)):
            refused += 1
            index, target = random.randrange(len(events.bodies)), random.random()
            body, kind = events.bodies[index], events.kinds[index]
            with suppress(Mismatch, CdcError):
                if target < 0.1:
                    decoder = RowDecoder(definition, damage(random, events.table_map))
                    decoded = decoder.decode(*events.arguments()).rows
                elif target < 0.75:
                    kind = random.randrange(4) if random.random() < 0.05 else kind
                    one = Events(b"", [damage(random, body)], [kind])
                    decoded = sound.decode(*one.arguments()).rows
                else:
                    one = Events(b"", [damage(random, random.choice(rows))], [0])
                    decoded = results.decode(*one.arguments()[:3])
                for column in (*decoded.columns, *decoded.raw.values()):
                    column.validate(full=True)
                refused -= 1
    assert pa.default_memory_pool().max_memory() < MOST_MEMORY
    return refused


def main(rounds="1000000", seed="0", kept=None):
    if kept:
        found = pickle.loads(Path(kept).read_bytes())
    else:
        found = []
        for version in ("8.4", "mariadb"):
            with tempfile.TemporaryDirectory() as folder, start(version, folder) as server:
                found += samples(server, 100)
    print(fuzz(found, int(rounds), int(seed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
