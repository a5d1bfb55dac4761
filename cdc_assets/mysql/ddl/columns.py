"""From a column's clause to its definition, as the server completes it."""

import struct

from msgspec.structs import replace

from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.types import BINARY, TEXT, ColumnType
from cdc_assets.mysql.ddl.clauses import ColumnClause
from cdc_assets.mysql.ddl.column_types import BLOB_BYTES, LABELLED, holds
from cdc_assets.mysql.ddl.defaults import Default, Form, Unsure, implicit_default, value_text
from cdc_assets.mysql.ddl.session import WIDE, DdlSession
from cdc_assets.mysql.ddl.tokens import NotUnderstood


def apply_timestamp_rules(first: ColumnClause | None, session: DdlSession) -> None:
    """Default the first TIMESTAMP to now, unless explicit_defaults_for_timestamp is on."""
    if first is None or session.explicit_timestamp_defaults or session.printed:
        return
    if not (first.nullable or first.default or first.on_update or first.generated):
        first.default = Default(Form.NOW)


def define_column(
    clause: ColumnClause, inherited: str | None, session: DdlSession, forced: str | None = None
) -> ColumnDefinition:
    """Complete a column. `inherited` is the table's collation, `forced` that of CONVERT TO."""
    declared = clause.declared
    collation = session.collation(declared.encoding, inherited) if declared.has_charset else None
    if declared.has_charset and not collation:
        raise NotUnderstood("the default character set is not known")
    if forced and declared.has_charset and collation not in (forced, "binary"):
        raise NotUnderstood("a column is given two character sets")
    kind = declared.complete(collation)

    nullable = clause.nullable
    if nullable is None:
        old_rules = kind.name == "timestamp" and not session.explicit_timestamp_defaults
        nullable = not old_rules or bool(clause.generated)
    column = ColumnDefinition(
        clause.name,
        kind,
        nullable and not clause.auto_increment,
        generated=clause.generated,
        derives_from=clause.expression.names,
        null_tested=clause.expression.null_tested,
        volatility=clause.expression.volatility,
        auto_increment=clause.auto_increment,
        unsure_labels=tuple(
            place
            for place, label in enumerate(kind.labels)
            if _unsure(label, place in declared.byte_labels, kind, session)
        ),
    )
    return with_default(column, clause.default, session)


def _unsure(label: str, as_bytes: bool, kind: ColumnType, session: DdlSession) -> bool:
    if as_bytes:
        plain = label.isascii() and kind.charset not in WIDE
        return not plain and (kind.charset != "utf8mb4" or "\ufffd" in label)
    if session.printed:
        return _may_hide(label, kind)
    return not holds(kind.charset, label)


def _may_hide(text: str, kind: ColumnType) -> bool:
    """Tell whether printed text may be inexact: the server puts "?" for what it cannot."""
    return "\ufffd" in text or ("?" in text and kind.charset != "latin1")


def printed_inexactly(default: Default | None, kind: ColumnType) -> bool:
    if default is None or default.form not in (Form.STRING, Form.NUMBER, Form.BYTES):
        return False
    if kind.name in ("float", "double"):
        return default.text != "0"
    if kind.name in BINARY:
        return default.form is Form.STRING and bool(default.text)
    if kind.name in TEXT or kind.name in LABELLED:
        text = default.text
        return default.form is Form.BYTES or _may_hide(text, kind) or not holds(kind.charset, text)
    return False


def with_default(
    column: ColumnDefinition, default: Default | None, session: DdlSession | None = None
) -> ColumnDefinition:
    if not column.generated:
        column = replace(column, derives_from=default.names if default else ())
    try:
        if column.generated or column.auto_increment:
            raise Unsure
        text = None
        if default and session:
            if session.printed and printed_inexactly(default, column.type):
                raise Unsure
            text = value_text(default, column.type, session)
        if implicit := text is None and not column.nullable:
            text = implicit_default(column.type)
        if text and any(column.type.labels[place] in text for place in column.unsure_labels):
            raise Unsure
    except Unsure:
        return replace(column, default=None, computed=True, implicit=False)
    return replace(column, default=text, computed=False, implicit=implicit)


def carried_over(column: ColumnDefinition) -> ColumnDefinition:
    """Carry a column into a definition that the server writes anew, as for ALTER or LIKE."""
    if column.type.name == "float" and column.default:
        # Some versions pass a default through its text of six digits.
        value = float(column.default)
        if struct.pack("f", value) != struct.pack("f", float(f"{value:.6g}")):
            return replace(column, default=None, computed=True)
    if column.type.name in BLOB_BYTES and column.default:
        # This one is an expression, which is parsed again in the table's character set.
        return replace(column, default=None, computed=True)
    return column


def not_null(column: ColumnDefinition) -> ColumnDefinition:
    """Make a column NOT NULL, as a primary key does."""
    column = replace(column, nullable=False)
    return with_default(column, None) if column.default is None and not column.computed else column
