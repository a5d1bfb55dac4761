"""Column types, with each synonym reduced to the name that the server's catalog shows."""

from dataclasses import dataclass

from msgspec.structs import replace

from cdc_assets.model.types import BINARY, GEOMETRY, INTEGER_BITS, TEXT, ColumnType
from cdc_assets.mysql.ddl.session import Encoding, charset_of
from cdc_assets.mysql.ddl.tokens import Cursor, Kind, NotUnderstood, tokenize
from cdc_assets.mysql.ddl.traits import modern_name

LABELLED = frozenset({"enum", "set"})
FRACTIONAL = frozenset({"time", "datetime", "timestamp"})
UNICODE = frozenset({"utf8mb4", "utf16", "utf16le", "utf32"})
_SIZES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
BLOB_BYTES = {size + kind: limit for size, limit in _SIZES.items() for kind in ("text", "blob")}
_CHARACTER_BYTES = {
    **dict.fromkeys(("big5", "cp932", "euckr", "gb2312", "gbk", "sjis", "ucs2"), 2),
    **dict.fromkeys(("eucjpms", "ujis", "utf8mb3"), 3),
    **dict.fromkeys(("gb18030", *UNICODE), 4),
}
_AS_BINARY = {"char": "binary", "varchar": "varbinary"}
_AS_BINARY |= {f"{size}text": f"{size}blob" for size in _SIZES}

# A longer synonym comes before the shorter one that it starts with.
_NATIONAL = {
    **dict.fromkeys(("NATIONAL CHAR VARYING", "NATIONAL CHARACTER VARYING"), "varchar"),
    **dict.fromkeys(("NATIONAL VARCHAR", "NCHAR VARCHAR", "NCHAR VARYING", "NVARCHAR"), "varchar"),
    **dict.fromkeys(("NATIONAL CHAR", "NATIONAL CHARACTER", "NCHAR"), "char"),
}
_ALIASES = {
    **_NATIONAL,
    **dict.fromkeys(("CHAR VARYING", "CHARACTER VARYING", "VARCHARACTER"), "varchar"),
    "LONG VARBINARY": "mediumblob",
    **dict.fromkeys(("LONG CHAR VARYING", "LONG CHARACTER VARYING"), "mediumtext"),
    **dict.fromkeys(("LONG VARCHAR", "LONG VARCHARACTER", "LONG"), "mediumtext"),
    **dict.fromkeys(("BOOL", "BOOLEAN", "INT1"), "tinyint"),
    **dict.fromkeys(("INT3", "MIDDLEINT"), "mediumint"),
    **dict.fromkeys(("INTEGER", "INT4"), "int"),
    **dict.fromkeys(("INT8", "SERIAL"), "bigint"),
    **dict.fromkeys(("DEC", "NUMERIC", "FIXED"), "decimal"),
    **dict.fromkeys(("DOUBLE PRECISION", "FLOAT8", "REAL"), "double"),
    "INT2": "smallint",
    "FLOAT4": "float",
    "CHARACTER": "char",
    "SQL_TSI_YEAR": "year",
    "GEOMCOLLECTION": "geometrycollection",
}
_TYPE_NAMES = tuple(_ALIASES)
KNOWN = frozenset(
    {*INTEGER_BITS, *TEXT, *BINARY, *GEOMETRY, *LABELLED, *FRACTIONAL}
    | {"decimal", "float", "double", "bit", "year", "date", "json", "vector"}
    | {"uuid", "inet4", "inet6"}
)


@dataclass
class DeclaredType:
    """A type as written. It is complete once the table's collation is known."""

    type: ColumnType
    encoding: Encoding
    # The BINARY attribute: the character set's _bin collation.
    binary_order: bool = False
    serial: bool = False
    # Labels that were given as bytes, whose text depends on the character set.
    byte_labels: frozenset[int] = frozenset()

    @property
    def has_charset(self) -> bool:
        return self.type.name in TEXT or self.type.name in LABELLED

    def complete(self, collation: str | None) -> ColumnType:
        kind = self.type
        if collation and self.has_charset:
            charset = charset_of(collation)
            if self.binary_order and not self.encoding.collation and charset != "binary":
                collation = f"{charset}_bin"
            kind = with_collation(kind, collation)
        if kind.name in LABELLED and kind.charset != "binary":
            kind = replace(kind, labels=tuple(label.rstrip(" ") for label in kind.labels))
        return fitted(kind)


def character_bytes(charset: str | None) -> int:
    """Get the most bytes that one character takes."""
    return _CHARACTER_BYTES.get(charset or "", 1)


def with_collation(kind: ColumnType, collation: str) -> ColumnType:
    if collation == "binary" and kind.name in TEXT:
        return replace(kind, name=_AS_BINARY[kind.name], charset=None, collation=None)
    return replace(kind, charset=charset_of(collation), collation=collation)


def fitted(kind: ColumnType) -> ColumnType:
    """Turn TEXT(n), BLOB(n) or an overlong VARCHAR into the smallest type that holds it."""
    size = (kind.length or 0) * character_bytes(kind.charset)
    overlong = kind.name in ("varchar", "varbinary") and size > BLOB_BYTES["blob"]
    if kind.name not in BLOB_BYTES and not overlong:
        return kind
    if not size:
        return replace(kind, length=None)
    prefix = next((prefix for prefix, limit in _SIZES.items() if size <= limit), "long")
    return replace(kind, name=prefix + ("text" if kind.name in TEXT else "blob"), length=None)


def holds(charset: str | None, text: str) -> bool:
    """Tell whether the character set is sure to store the text unchanged."""
    if "\ufffd" in text:
        # It stands for bytes of the statement that were not text.
        return False
    if charset in UNICODE:
        return True
    if charset in ("utf8mb3", "ucs2"):
        return max(text, default="") <= "\uffff"
    if charset == "latin1":
        return text.encode("cp1252", "replace").decode("cp1252") == text
    return text.isascii() and charset != "swe7"


def read_type(
    cursor: Cursor, *, real_as_float: bool = False, mariadb: bool = False
) -> DeclaredType:
    declared = cursor.accept(*_TYPE_NAMES)
    name = _ALIASES[declared] if declared else cursor.name().lower()
    if name == "mariadb_schema" and cursor.accept("."):
        name = cursor.name().lower()
    if declared == "REAL" and real_as_float:
        name = "float"
    if name == "json" and mariadb:
        return DeclaredType(ColumnType("longtext"), Encoding("utf8mb4"), binary_order=True)

    encoding = Encoding("utf8mb3" if declared in _NATIONAL else None)
    result = DeclaredType(ColumnType(name), encoding, serial=declared == "SERIAL")
    if name in LABELLED:
        labels = cursor.listed(lambda: _label(cursor))
        result.type = ColumnType(name, labels=tuple(text for text, _ in labels))
        result.byte_labels = frozenset(i for i, (_, as_bytes) in enumerate(labels) if as_bytes)
    else:
        result.type = _sized(name, cursor.listed(cursor.integer) if cursor.at("(") else [])
    if result.serial:
        result.type = replace(result.type, unsigned=True)
    while read_type_attribute(cursor, result):
        pass
    return result


def read_type_attribute(cursor: Cursor, declared: DeclaredType) -> bool:
    """Read a type attribute, if one comes next."""
    word = cursor.accept(
        *("UNSIGNED", "ZEROFILL", "SIGNED", "BINARY", "COMPRESSED", "COLLATE"),
        *("CHARACTER SET", "CHAR SET", "CHARSET", "ASCII", "UNICODE", "BYTE"),
    )
    kind, given = declared.type, declared.encoding
    if word in ("UNSIGNED", "ZEROFILL"):
        declared.type = replace(kind, unsigned=kind.name != "year")
    elif word == "BINARY":
        declared.binary_order = True
    elif word == "COMPRESSED":
        declared.type = replace(kind, compressed=True)
        if cursor.at("="):
            cursor.setting()
    elif word == "COLLATE":
        declared.encoding = Encoding(given.charset, cursor.setting())
    elif word and word != "SIGNED":
        shorthand = {"ASCII": "latin1", "UNICODE": "ucs2", "BYTE": "binary"}.get(word)
        declared.encoding = Encoding(shorthand or cursor.setting(), given.collation)
    return word is not None


def literal_bytes(kind: Kind, digits: str) -> bytes:
    base, per_byte = (16, 2) if kind is Kind.HEX else (2, 8)
    return int(digits or "0", base).to_bytes(-(-len(digits) // per_byte))


def _label(cursor: Cursor) -> tuple[str, bool]:
    token = cursor.take()
    if token.kind in (Kind.HEX, Kind.BITS):
        return literal_bytes(token.kind, token.text).decode(errors="replace"), True
    if token.kind is not Kind.STRING:
        raise NotUnderstood("expected a label")
    return token.text, False


def _sized(name: str, sizes: list[int]) -> ColumnType:
    first, second, *_ = *sizes, None, None
    if name == "decimal":
        return ColumnType(name, precision=first or 10, scale=second or 0)
    if name in ("float", "double"):
        if second is not None:
            return ColumnType(name, precision=first, scale=second)
        return ColumnType("double" if (first or 0) > 24 else name)
    if name in FRACTIONAL:
        return ColumnType(name, scale=first or 0)
    if name in ("char", "binary", "bit"):
        return ColumnType(name, length=1 if first is None else first)
    if name == "vector":
        return ColumnType(name, length=first or 2048)
    if name in ("varchar", "varbinary", "text", "blob"):
        return ColumnType(name, length=first)
    return ColumnType(name)


def parse_column_type(text: str) -> ColumnType | None:
    """Parse a type such as `int(10) unsigned`. Return None if it is no type of MySQL's.

    The character set and the collation are None unless the text names them.
    """
    try:
        declared = read_type(Cursor(tokenize(text)))
    except NotUnderstood:
        return None
    if declared.type.name not in KNOWN:
        return None
    given = declared.encoding
    if given.collation or given.charset == "binary":
        return declared.complete(modern_name(given.collation or "binary"))
    return replace(declared.complete(None), charset=given.charset and modern_name(given.charset))
