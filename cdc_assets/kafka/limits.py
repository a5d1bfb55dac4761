"""How much a message may hold. Past any of these it is refused, and the others go on."""

from cdc_assets.errors import CdcError

# A broker takes no larger request by default, and by default no message over 1 MB.
MAX_BYTES = 100 << 20
# MySQL's JSON stops at 100.
MAX_DEPTH = 500
# InnoDB stops at 1017.
MAX_COLUMNS = 2000
MAX_ROWS = 200_000
# Rows times columns. A row takes room for each column that any row beside it has.
MAX_VALUES = 20_000_000

TOO_LARGE = f"it is over the limit of {MAX_BYTES >> 20} MB"
TOO_DEEP = f"its JSON is nested past the limit of {MAX_DEPTH} levels"
TOO_MANY = f"it is over the limit of {MAX_ROWS:,} rows or names, or of {MAX_VALUES:,} values"


class TooMuch(CdcError):
    """A batch is past a limit, though fewer messages at a time may fit."""


def check_size(rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_VALUES:
        raise TooMuch(TOO_MANY)
