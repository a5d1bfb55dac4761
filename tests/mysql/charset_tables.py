"""Asks a server how it converts each character. Run as a module, it rewrites charsets.npz."""

import sys

import numpy as np

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.ddl.column_types import character_bytes
from cdc_assets.mysql.decode import charsets
from cdc_assets.mysql.decode.kernels import text

BYTES = " UNION ALL ".join(f"SELECT {byte} n" for byte in range(256))
DIGITS = " UNION ALL ".join(f"SELECT {byte} n" for byte in range(0x30, 0x3A))


def table_charsets(conn):
    names = {name for name, *_ in conn.query("SHOW CHARACTER SET")}
    return sorted(names - {*charsets.UNICODE, "binary", "utf8", "utf8mb3", "utf8mb4"})


def characters(conn, charset):
    """Each well-formed character's bytes, its text, and whether that converts back to them."""
    pairs = f"FROM ({BYTES}) a, ({BYTES}) b WHERE a.n > 127"
    candidates = [f"SELECT CHAR(n) c FROM ({BYTES}) a"]
    if character_bytes(charset) > 1:
        candidates.append(f"SELECT CHAR(a.n, b.n) {pairs}")
    if character_bytes(charset) == 3:
        candidates.append(f"SELECT CHAR(0x8F, a.n, b.n) {pairs} AND b.n > 127")
    if charset == "gb18030":
        candidates.append(
            f"SELECT CHAR(a.n, b.n, c.n, d.n) FROM ({BYTES}) a, ({DIGITS}) b, ({BYTES}) c,"
            f" ({DIGITS}) d WHERE a.n BETWEEN 0x81 AND 0x84 AND c.n BETWEEN 0x81 AND 0xFE"
        )
    own = f"CONVERT(c USING {charset})"
    utf8 = f"CONVERT({own} USING utf8mb4)"
    rows = conn.query(
        f"SELECT HEX(c), HEX({utf8}), HEX(CONVERT({utf8} USING {charset})) = HEX(c)"
        f" FROM ({' UNION ALL '.join(candidates)}) t"
        f" WHERE HEX({own}) = HEX(c) AND CHAR_LENGTH({own}) = 1 AND LENGTH({utf8})"
    )
    found = [(bytes.fromhex(c), bytes.fromhex(u).decode(), back) for c, u, back in rows]
    # CONVERT lets these through in EUC-JP, but no column takes them.
    stray = character_bytes(charset) == 3
    return [
        each
        for each in found
        if not (stray and b"\x80" <= each[0] <= b"\xff" and len(each[0]) == 1)
    ]


def build_table(conn, charset):
    longest = character_bytes(charset)
    size = 256 if longest == 1 else text.FOUR_BYTES + text.FOUR_BYTE_COUNT * (longest == 4)
    table = np.full(size, ord("?") | text.LOSSY, np.int32)
    for code, character, converts_back in characters(conn, charset):
        index = int.from_bytes(code, "big")
        if len(code) == 3:
            index &= 0x7FFF
        elif len(code) == 4:
            digits = [byte - least for byte, least in zip(code, b"\x810\x810", strict=True)]
            index = text.FOUR_BYTES + int(np.dot(digits, [12600, 1260, 10, 1]))
        if index < size:
            table[index] = ord(character) | (0 if converts_back else text.LOSSY)
        if len(code) > 1:
            table[code[0]] = text.LEAD
    if charset == "gb18030":
        table[0x81:0xFF] = text.LEAD
    return table


if __name__ == "__main__":
    with connect(MySQLSource(url=sys.argv[1])) as server:
        built = {name: build_table(server, name) for name in table_charsets(server)}
    steps = {name: np.diff(table, prepend=0).astype(np.int32) for name, table in built.items()}
    np.savez_compressed(charsets.TABLES, **steps)
