"""The server's character sets, as tables for `kernels.text`.

Python's codecs lack some and differ from MySQL's in others, so `charsets.npz` holds what the
server itself answered for every character. `python -m tests.mysql.charset_tables URL` writes it.
"""

from functools import cache
from pathlib import Path

import numpy as np

from cdc_assets.jit import Int32s
from cdc_assets.mysql.decode.kernels import text

# Each table is stored as the differences between its entries, which compress far better.
TABLES = Path(__file__).with_suffix(".npz")
UNICODE = {"ucs2": text.UCS2, "utf16": text.UTF16, "utf16le": text.UTF16LE, "utf32": text.UTF32}
_FAMILIES = {"ujis": text.EUC_JP, "eucjpms": text.EUC_JP, "gb18030": text.GB18030}


@cache
def known() -> frozenset[str]:
    with np.load(TABLES) as tables:
        return frozenset((*tables.files, *UNICODE))


@cache
def table(charset: str) -> tuple[int, Int32s]:
    """Load a character set's family, and its table if the family has one."""
    if charset in UNICODE:
        return UNICODE[charset], np.zeros(0, np.int32)
    with np.load(TABLES) as tables:
        return _FAMILIES.get(charset, text.TABLE), np.cumsum(tables[charset], dtype=np.int32)
