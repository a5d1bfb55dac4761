"""The SELECTs of a table's history. A SELECT of *versions* gives HISTORY_FIELDS and the values."""

from cdc_assets.engines import Engine
from cdc_assets.engines.sql import FromItem, literal, names, same, signs
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_datetime
from cdc_assets.model.schema import VALID_TO, TableSchema
from cdc_assets.tables import select
from cdc_assets.tables.history import HISTORY_FIELDS
from cdc_assets.tables.replay import Plan, ReplaySegment, rows_of

_OPEN = f"{literal(None, VALID_TO.type)} AS _cdc_valid_to"
_START = "_cdc_seq, _cdc_missing, _cdc_repair, _cdc_valid_from"


class Versions:
    """The versions that are valid at a point of the stream, and those that ended on the way."""

    def __init__(self, engine: Engine, stream: Stream, valid: str, schema: TableSchema) -> None:
        self.engine, self.stream = engine, stream
        self.valid, self.schema = valid, schema
        # It is known that no version is valid.
        self.is_empty = False
        # By schema version.
        self.ended: dict[int, list[str]] = {}

    def apply(self, segment: ReplaySegment) -> None:
        """Apply changes. An image that adds a row begins a version, and its next one ends it."""
        self._project(segment.schema)
        if not segment.sets:
            return
        self.is_empty = False
        values = names(self.schema.fields)
        rows = (
            f"SELECT _cdc_seq, _cdc_missing, FALSE AS _cdc_deleted, {values} "
            f"FROM ({self.valid}) AS versions"
        )
        changes = self.engine.materialize(segment.whole_changes(self.engine, self.stream, rows))
        identity = self.schema.key_fields or self.schema.fields

        def valid(join: str) -> str:
            return (
                f"SELECT {names([*HISTORY_FIELDS, *self.schema.fields], 'earlier')} "
                f"FROM ({self.valid}) AS earlier {join} JOIN {changes} AS later "
                f"ON {same(identity, 'earlier', 'later')}"
            )

        images = (
            f"SELECT TRUE AS _cdc_adds, {_START}, {values} FROM ({valid('SEMI')}) AS touched "
            f"UNION ALL SELECT {select.ADDS}, _cdc_seq, _cdc_missing, _cdc_repair, _cdc_ts, "
            f"{values} FROM {changes}"
        )
        if self.schema.key:
            end = f"LEAD(_cdc_valid_from) OVER (PARTITION BY {names(identity)} ORDER BY _cdc_seq)"
            paired = f"SELECT *, {end} AS _cdc_valid_to FROM ({images}) AS images"
            touched = f"SELECT {_START}, _cdc_valid_to, {values} FROM ({paired}) AS paired "
            touched += "WHERE _cdc_adds"
        else:
            touched = self._paired(images)
        self._advance(touched, valid("ANTI"))

    def reset(self, plan: Plan) -> None:
        """Apply a reset. A row that the snapshot has too, value for value, keeps its version."""
        assert plan.reset
        self._project(plan.schema)
        values = names(self.schema.fields)
        moment = literal(to_datetime(plan.ts).isoformat(" "), VALID_TO.type)
        read = "TRUE" if plan.reset.snapshot else "FALSE"
        came = (
            f"SELECT CAST({plan.seq} AS BIGINT) AS _cdc_seq, _cdc_missing, {read} AS _cdc_repair, "
            f"{moment} AS _cdc_valid_from, {_OPEN}, {values} "
            f"FROM ({rows_of(self.engine, self.stream, plan)}) AS snapshot"
        )
        was_empty, self.is_empty = self.is_empty, False
        if was_empty:
            self.valid = came
            return
        old, new = (self.engine.materialize(self._numbered(each)) for each in (self.valid, came))

        def side(this: FromItem, join: str, other: FromItem, end: str) -> str:
            return (
                f"SELECT {names(HISTORY_FIELDS[:-1], 'this')}, {end}, "
                f"{names(self.schema.fields, 'this')} FROM {this} AS this "
                f"{join} JOIN {other} AS other ON {self._same_copy()}"
            )

        ended = side(old, "ANTI", new, f"{moment} AS _cdc_valid_to")
        self.ended.setdefault(self.schema.version, []).append(ended)
        self.valid = f"{side(old, 'SEMI', new, _OPEN)} UNION ALL {side(new, 'ANTI', old, _OPEN)}"

    def _paired(self, images: str) -> str:
        """Pair images without a key: the n-th removal of some values ends their n-th row."""
        came, went = (
            self._numbered(f"SELECT * FROM ({images}) AS images WHERE {which}")
            for which in ("_cdc_adds", "NOT _cdc_adds")
        )
        return (
            f"SELECT {names(HISTORY_FIELDS[:-1], 'this')}, other._cdc_valid_from AS _cdc_valid_to, "
            f"{names(self.schema.fields, 'this')} FROM ({came}) AS this "
            f"LEFT JOIN ({went}) AS other ON {self._same_copy()} "
            "AND other._cdc_seq > this._cdc_seq"
        )

    def _numbered(self, rows: str) -> str:
        alike = ", ".join([names(self.schema.fields), *signs(self.schema.fields)])
        # Rows with a key have no copies, and this would sort them whole.
        copy = (
            "1"
            if self.schema.key
            else f"ROW_NUMBER() OVER (PARTITION BY {alike} ORDER BY _cdc_seq)"
        )
        return f"SELECT *, {copy} AS _cdc_copy FROM ({rows}) AS copies"

    def _same_copy(self) -> str:
        fields = self.schema.fields
        this, other = ([f"{side}._cdc_copy", *signs(fields, side)] for side in ("this", "other"))
        return " AND ".join([same(fields, "this", "other"), *map("{} = {}".format, this, other)])

    def _advance(self, touched: str, untouched: str) -> None:
        stored = f"SELECT * FROM {self.engine.materialize(touched)} WHERE _cdc_valid_to IS"
        self.ended.setdefault(self.schema.version, []).append(f"{stored} NOT NULL")
        valid = self.engine.materialize(f"{untouched} UNION ALL {stored} NULL")
        self.valid = f"SELECT * FROM {valid}"

    def _project(self, schema: TableSchema) -> None:
        if schema.version != self.schema.version:
            source = self.engine.materialize(self.valid)
            self.valid = select.project(source, self.schema, schema, HISTORY_FIELDS)
            self.schema = schema
