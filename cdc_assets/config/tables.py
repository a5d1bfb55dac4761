"""Settings of single tables."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cdc_assets.config.base import Duration, LowerCase, Names, Patterns, Section


class TableSettings(Section):
    # If any are listed, every other column is dropped, also one that is added later.
    columns: Names = ()
    drop: Names = ()
    hash: Names = ()
    # Columns that stay plain although they would inherit a mask.
    unmask: Names = ()
    # `drop` and `hash` may name columns or tables that do not exist yet.
    allow_missing: bool = False
    # Without a first snapshot the lake has only the table's changes, and no current rows.
    snapshot: bool = True
    key: Names = ()
    partition_by: Names = ()
    daily: bool = False
    history: bool = False
    merge_every: Duration = timedelta(0)
    deletes: Annotated[Literal["remove", "keep"], LowerCase] = "remove"
    retention: Duration | None = None
    shards: Patterns = Field((), alias="from")

    @property
    def has_masks(self) -> bool:
        return bool(self.columns or self.drop or self.hash)

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        masked = {name.lower() for name in self.drop + self.hash}
        if both := [name for name in self.unmask if name.lower() in masked]:
            raise ValueError(f"{both[0]} is both masked and under unmask. Remove one of the two")
        if "columns" in self.model_fields_set and not self.columns:
            raise ValueError("columns is empty. List those to keep, or put the table under exclude")
        if not self.snapshot and (self.daily or self.history):
            raise ValueError("daily and history need the table's rows. Remove snapshot: false")
        if self.retention is not None and self.retention < timedelta(days=1):
            raise ValueError("retention counts whole days. Write it as 1d or more")
        return self
