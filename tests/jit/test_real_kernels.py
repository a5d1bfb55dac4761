"""The product's own kernels: compiled ahead of use, and run through plain Numba."""

import subprocess
import sys

import pyarrow as pa

import cdc_assets
from cdc_assets.cli.compile import argument_kinds
from cdc_assets.jit import KERNELS
from cdc_assets.kafka.formats.documents import Documents

ROWS = """
CREATE TABLE IF NOT EXISTS t (
    id INT AUTO_INCREMENT PRIMARY KEY, price DECIMAL(9, 2), ratio DOUBLE, due DATETIME(3),
    name VARCHAR(9) CHARACTER SET latin1, document JSON
);
SET sql_mode = '';
INSERT INTO t VALUES (NULL, -1.25, 0.1, '2027-01-31 01:02:03.456', 'café', '{"a": [1, 2.5]}'),
    (NULL, NULL, NULL, '0000-00-00', NULL, NULL);
UPDATE t SET price = price * 2;
"""


def command(*arguments, before=""):
    program = f"{before}\nimport sys, cdc_assets.cli\ncdc_assets.cli.main(sys.argv[1:])"
    arguments = [sys.executable, "-X", "importtime", "-c", program, *arguments]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return done


def test_after_compile_nothing_needs_numba(pipeline):
    assert "decoders compiled" in command("compile").stdout
    assert "numba" not in command("compile").stderr
    for loaded in KERNELS.values():
        loaded.clear()
    pipeline.check(ROWS)
    pipeline.check("SET binlog_transaction_compression = ON;\n" + ROWS)
    cdc_assets.verify(pipeline.config_file)
    Documents(pa.array(['{"a": 1}'])).cells()
    used = {function: set(loaded) for function, loaded in KERNELS.items() if loaded}
    assert len(used) >= 17
    assert used == {function: {tuple(argument_kinds(function))} for function in used}


def test_rows_are_decoded_through_plain_numba_if_a_layout_differs(pipeline):
    pipeline.check(ROWS)
    pipeline.run(ROWS)
    wrong = "from cdc_assets.jit import objects\nobjects.ARRAY_DATA += 1"
    done = command("sync", "--config", pipeline.config_file, before=wrong)
    assert "each run compiles the decoders again" in done.stderr
    assert len(pipeline.read("t")) == 4
    pipeline.assert_equal()
