"""Scan an Iceberg table with PyIceberg or ClickHouse. Prints the rows and the best seconds."""

import sys
import time


def scanner(reader, folder):
    if reader == "PyIceberg":
        from pyiceberg.table import StaticTable

        return lambda: len(StaticTable.from_metadata(f"file://{folder}").scan().to_arrow())
    import chdb.session

    session = chdb.session.Session()
    select = f"SELECT count() FROM icebergLocal('{folder}') WHERE NOT ignore(*)"
    return lambda: int(session.query(select, "CSV").bytes())


def timed(scan):
    began = time.perf_counter()
    rows = scan()
    return time.perf_counter() - began, rows


if __name__ == "__main__":
    scan = scanner(*sys.argv[1:])
    seconds, rows = min(timed(scan) for _ in range(5))
    print(rows, seconds)
