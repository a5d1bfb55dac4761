"""Results go to standard output. Progress, warnings and errors go to standard error."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.status import Status

_VISIBLE = {code: repr(chr(code))[1:-1] for code in range(32)}
# The other controls, and marks that reorder the text around them. JSON reads this escape too.
_CONTROLS = (*range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_VISIBLE |= {code: f"\\u{code:04x}" for code in _CONTROLS}
_VISIBLE_IN_LINES = {code: text for code, text in _VISIBLE.items() if chr(code) not in "\n\t"}


_spinners: "list[Status]" = []


def spin(message: str) -> None:
    """Show the latest progress beside a spinner, until something else is printed."""
    from rich.console import Console
    from rich.text import Text

    if not _spinners:
        _spinners.append(Console(stderr=True).status(""))
        _spinners[0].start()
    _spinners[0].update(Text(message))


def stop_spinner() -> None:
    while _spinners:
        _spinners.pop().stop()


def say(*lines: str) -> None:
    stop_spinner()
    print("\n".join(lines).translate(_VISIBLE_IN_LINES), flush=True)


def warn(message: str) -> None:
    stop_spinner()
    print(message.translate(_VISIBLE_IN_LINES), file=sys.stderr)


def visible(value: str) -> str:
    """Escape a name or value, which must not steer the terminal."""
    return value.translate(_VISIBLE)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def grid(header: Sequence[str], rows: Iterable[Sequence[str]], right: Iterable[int] = ()) -> str:
    """Aligned columns, never cut or wrapped, so that they can be searched and copied."""
    from rich.cells import cell_len

    lines = [[visible(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    numbers = set(right)

    def padded(index: int, cell: str) -> str:
        room = " " * (widths[index] - cell_len(cell))
        return room + cell if index in numbers else cell + room

    return "\n".join("  ".join(map(padded, range(len(row)), row)).rstrip() for row in lines)
