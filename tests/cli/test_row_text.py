"""Rows as JSON, built a column at a time, read back as the values that they came from."""

import json
import math
import random
import struct
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from cdc_assets.cli import row_text
from cdc_assets.cli.row_text import as_text, json_lines


def lines_of(table):
    lines = json_lines([table]).to_pylist()
    assert all(line.count("\n") == 1 and line.endswith("\n") for line in lines)
    return lines


def refuse(constant):
    raise AssertionError(f"{constant} is no JSON")


@pytest.mark.parametrize("seed", range(3))
def test_random_values_come_back_the_same(seed, monkeypatch):
    monkeypatch.setattr(row_text, "_ROWS_AT_ONCE", 37)
    monkeypatch.setattr(row_text, "_one_by_one", None)
    draw, name = random.Random(seed), 'a "b"\\\n茶'
    letters = [*map(chr, range(40)), "\\", "\x7f", "é", "\u2028", "😀", "n", "u"]
    doubles = [0.0, -0.0, 1.0, -7.0, 1e15, 1e21, 5e-324, math.inf, math.nan]
    makers = {
        name: (pa.string(), lambda: "".join(draw.choices(letters, k=draw.randrange(9)))),
        "raw": (pa.binary(), lambda: draw.randbytes(draw.randrange(5))),
        "n": (pa.int64(), lambda: draw.randint(-(2**63), 2**63 - 1)),
        "flag": (pa.bool_(), lambda: draw.random() < 0.5),
        "any": (pa.float64(), lambda: struct.unpack("d", draw.randbytes(8))[0]),
        "edge": (pa.float64(), lambda: draw.choice(doubles)),
        "exact": (
            pa.decimal128(38, 12),
            lambda: Decimal(
                f"{draw.randint(-1, 1) * draw.randrange(10 ** draw.randint(1, 38))}e-12"
            ),
        ),
    }
    table = pa.table(
        {
            column: pa.array([make() if draw.random() < 0.8 else None for _ in range(300)], kind)
            for column, (kind, make) in makers.items()
        }
    ).slice(3)
    for line, row in zip(lines_of(table), table.to_pylist(), strict=True):
        found = json.loads(line, parse_constant=refuse)
        assert json.loads(line, parse_float=Decimal)["exact"] == row.pop("exact")
        del found["exact"]
        row["raw"] = None if row["raw"] is None else row["raw"].hex()
        row |= {each: None for each in ("any", "edge") if not math.isfinite(row[each] or 0)}
        assert repr(found) == repr(row)


@pytest.mark.parametrize(
    ("value", "expected", "text"),
    [
        ("1.1::FLOAT", "1.1", "1.1"),
        ("2::FLOAT", "2.0", "2"),
        ("TIMESTAMPTZ '9999-12-31 23:00:00.5+00'", '"9999-12-31T23:00:00.500000Z"', None),
        ("TIMESTAMP '0001-01-01 00:00:00'", '"0001-01-01T00:00:00.000000"', None),
        ("TIME '12:30:00'", '"12:30:00"', "12:30:00.000000"),
        ("[1, NULL]", "[1,null]", "[1,null]"),
        ("{'a': 'é'}", '{"a":"é"}', '{"a":"é"}'),
        ("'b'::ENUM('a', 'b')", '"b"', "b"),
        ("''::BLOB", '""', ""),
        ("18446744073709551615::UBIGINT", "18446744073709551615", "18446744073709551615"),
    ],
)
def test_each_type_of_a_query(value, expected, text):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        table = connection.sql(f"SELECT {value} AS v UNION ALL SELECT NULL").to_arrow_table()
    assert lines_of(table) == [f'{{"v":{expected}}}\n', '{"v":null}\n']
    if text is None:
        text = json.loads(expected).replace("T", " ")
    assert as_text(table["v"].combine_chunks()).to_pylist() == [text, None]
    assert lines_of(table.slice(0, 0)) == []
