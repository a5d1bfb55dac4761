"""File formats. Each module has `encode` and `decode`, and is named as its files end."""

import importlib
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, cast

from cdc_assets.model.schema import Field

if TYPE_CHECKING:
    import pyarrow as pa


class Format(Protocol):
    def encode(
        self,
        tables: Iterable["pa.Table"],
        fields: Sequence[Field],
        timestamps: str,
        compression: str = "snappy",
        keys: Collection[str] = (),
    ) -> memoryview:
        """Encode tables of exactly these fields as one file. Text may be a dictionary array.

        A format may use `compression` in place of snappy, and help a reader to look up `keys`.
        """

    def decode(self, data: bytes, fields: Sequence[Field]) -> "pa.Table":
        """Read these fields in their lake types, whatever the encoding of timestamps."""


def format_of(path: str) -> Format:
    return cast(Format, importlib.import_module(f"{__name__}.{path.rpartition('.')[2]}"))
