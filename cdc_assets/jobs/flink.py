"""Flink's SQL as DuckDB's, and what keeps a SELECT right when it sees a stream in batches."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

import sqlglot
from sqlglot import exp
from sqlglot.time import format_time

from cdc_assets.engines.sql import quote
from cdc_assets.errors import ConfigError

# Each row of a stream has these: where it came from, its place in the batch, and for a lake
# table's changes what happened to it.
CARRIED = ("_cdc_id", "_cdc_order", "_cdc_op")
FRACTION = "DECIMAL(38,18)"

_TOO_DEEP = "the SQL is nested too deeply. Split the expression over two steps."
_CLOCK = "'%Y-%m-%d %H:%M:%S'"
_MATCHED = "CASE WHEN regexp_matches({0}, {1}) THEN regexp_extract({0}, {1}, %s) END"
# By name and number of arguments: those that DuckDB lacks, or gives another meaning.
_FUNCTIONS = {
    ("date_format", 2): "strftime(CAST({0} AS TIMESTAMP), {1})",
    ("dayofweek", 1): "(dayofweek({0}) + 1)",
    ("from_base64", 1): "decode(from_base64({0}))",
    ("from_unixtime", 1): f"strftime(to_timestamp({{0}}), {_CLOCK})",
    ("from_unixtime", 2): "strftime(to_timestamp({0}), {1})",
    ("json_value", 2): (
        "TRY(CASE WHEN json_type({0}, {1}) NOT IN ('OBJECT', 'ARRAY') "
        "THEN json_extract_string({0}, {1}) END)"
    ),
    ("log", 1): "ln({0})",
    ("log", 2): "(ln({1}) / ln({0}))",
    ("regexp", 2): "regexp_matches({0}, {1})",
    ("regexp_extract", 2): _MATCHED % 0,
    ("regexp_extract", 3): _MATCHED % "{2}",
    ("regexp_replace", 3): "regexp_replace({0}, {1}, {2}, 'g')",
    ("split_index", 3): "CASE WHEN {2} >= 0 THEN list_extract(string_split({0}, {1}), {2} + 1) END",
    ("to_base64", 1): "to_base64(encode(CAST({0} AS TEXT)))",
    ("to_date", 1): "TRY_CAST({0} AS DATE)",
    ("to_date", 2): "CAST(try_strptime({0}, {1}) AS DATE)",
    ("to_timestamp", 1): "TRY_CAST({0} AS TIMESTAMP)",
    ("to_timestamp", 2): "try_strptime({0}, {1})",
    ("to_timestamp_ltz", 2): "to_timestamp({0} / power(10, {1}))",
    ("unix_timestamp", 0): "CAST(floor(epoch(now())) AS BIGINT)",
    ("unix_timestamp", 1): f"CAST(epoch(try_strptime({{0}}, {_CLOCK})) AS BIGINT)",
    ("unix_timestamp", 2): "CAST(floor(epoch(try_strptime({0}, {1}))) AS BIGINT)",
}
_WITH_FORMAT = ("date_format", "from_unixtime", "to_date", "to_timestamp", "unix_timestamp")
_NULL_IF_ANY = ("concat", "greatest", "least")
_UNITS = ("timestampadd", "timestampdiff")
_OWN = "|".join({name for name, _ in _FUNCTIONS} | {*_NULL_IF_ANY, *_UNITS})
_TOKEN = re.compile(
    rf"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|`((?:[^`]|``)*)`|\b({_OWN})(?=\s*\()""",
    re.IGNORECASE | re.DOTALL,
)
_JAVA_TIME = {"yyyy": "%Y", "YYYY": "%Y", "yy": "%y", "MM": "%m", "M": "%-m", "dd": "%d"}
_JAVA_TIME |= {"d": "%-d", "HH": "%H", "H": "%-H", "hh": "%I", "mm": "%M", "ss": "%S"}
_JAVA_TIME |= {"SSS": "%g", "SSSSSS": "%f", "a": "%p", "MMM": "%b", "EEE": "%a", "ww": "%V"}


def time_format(java: str) -> str:
    """Convert a Java pattern, such as yyyy.MM.dd, for strftime."""
    parts = java.replace("%", "%%").split("'")
    for part in parts[::2]:
        for letters in re.finditer(r"([A-Za-z])\1*", part):
            if letters[0] not in _JAVA_TIME:
                raise ConfigError(f"{letters[0]} in the time format {java} is not supported.")
    parts[::2] = (format_time(part, _JAVA_TIME) or "" for part in parts[::2])
    return "".join(parts)


def tables_of(sql: str) -> list[str]:
    query = _parse(sql)
    own = {cte.alias.lower() for cte in query.find_all(exp.CTE)}
    names = (table.name for table in query.find_all(exp.Table))
    return list(dict.fromkeys(name for name in names if name and name.lower() not in own))


def passed_key(sql: str, keys: Mapping[str, str]) -> str:
    """Find the key column, of those in `keys` by table, that the SELECT leaves as it is."""
    query = _parse(sql)
    for index, part in enumerate(_parts(query) if isinstance(query, exp.Select) else ()):
        table = part.this
        if (
            isinstance(table, exp.Table)
            and not query.ctes
            and (key := keys.get(table.name.lower()))
        ):
            for item in query.expressions:
                value = item.unalias()
                ours = value.text("table").lower() in ("", table.alias_or_name.lower())
                if item.is_star:
                    plain = not any(value.find(exp.Star).args.values())
                    return key if ours and plain and (not index or value.text("table")) else ""
                if item.alias_or_name.lower() == key:
                    same = isinstance(value, exp.Column) and value.name.lower() == key
                    return key if ours and same else ""
    return ""


@cache
def translate(sql: str, streams: frozenset[str], fractions: frozenset[str]) -> str:
    """Translate a query. `streams` and `fractions` name tables and columns in lower case."""
    query = _parse(sql)
    with suppress(RecursionError):
        _carry(query, streams)
        # From the leaves up, so that each node is made of parts that are done.
        for node in reversed(list(query.walk())):
            if (replacement := _in_duckdb(node, fractions)) is not None:
                # Some repeat an argument, which doubles with each level.
                if len(replacement) > 20 * len(sql) + 20_000:
                    raise ConfigError(_TOO_DEEP)
                node.replace(sqlglot.parse_one(replacement, "duckdb"))
        return query.sql("duckdb")
    raise ConfigError(_TOO_DEEP)


def _parse(sql: str) -> exp.Query:
    def token(found: re.Match[str]) -> str:
        if found[1] is not None:
            return quote(found[1].replace("``", "`"))
        return f"flink_{found[2].lower()}" if found[2] else found[0]

    try:
        query = sqlglot.parse_one(_TOKEN.sub(token, sql), "duckdb")
    except sqlglot.ParseError as error:
        near = error.errors[0].get("highlight") if error.errors else None
        raise ConfigError(f"the SQL cannot be read at {near!r}, in: {sql[:500]}") from None
    except sqlglot.TokenError:
        raise ConfigError(f"a quote or a bracket is left open in: {sql[:500]}") from None
    except RecursionError:
        raise ConfigError(_TOO_DEEP) from None
    if not isinstance(query, exp.Query):
        raise ConfigError(f"this must be one SELECT: {sql[:500]}")
    return query


def _in_duckdb(node: exp.Expr, fractions: frozenset[str]) -> str | None:
    if isinstance(node, exp.Anonymous) and node.name.startswith("flink_"):
        return _call(node.name.removeprefix("flink_"), node.expressions)
    if isinstance(node, exp.Div):
        # In DuckDB this divides whole numbers as Flink does, and any others as usual.
        return f"(({node.left.sql('duckdb')}) // NULLIF({node.right.sql('duckdb')}, 0))"
    if isinstance(node, exp.Mul):
        # Their product would have 36 decimal places, and no room for a number past 100.
        sides = node.left, node.right
        names = ({each.name.lower() for each in side.find_all(exp.Column)} for side in sides)
        if all(each & fractions for each in names):
            left, right = (f"CAST({side.sql('duckdb')} AS DECIMAL(38,9))" for side in sides)
            return f"({left} * {right})"
    if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.INTEGER_TYPES):
        # DuckDB would round.
        cast = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST"
        value, kind = node.this.sql("duckdb"), node.to.sql("duckdb")
        cut = f"trunc(TRY_CAST({value} AS {FRACTION}))"
        return f"COALESCE({cast}({cut} AS {kind}), {cast}({value} AS {kind}))"
    return None


def _call(name: str, given: list[exp.Expr]) -> str:
    if name in _WITH_FORMAT and len(given) == 2:
        if not given[1].is_string:
            raise ConfigError(f"the format in {name.upper()} must be a constant.")
        given = [given[0], exp.Literal.string(time_format(given[1].name))]
    if name == "regexp_replace" and len(given) == 3 and given[2].is_string:
        given = [*given[:2], exp.Literal.string(given[2].name.replace("\\", "\\\\"))]
    args = [each.sql("duckdb") if each.is_string else f"({each.sql('duckdb')})" for each in given]
    if name == "concat" and args:
        return "(" + " || ".join(f"CAST({each} AS TEXT)" for each in args) + ")"
    if name in _NULL_IF_ANY and args:
        unknown = " OR ".join(f"{each} IS NULL" for each in args)
        return f"CASE WHEN NOT ({unknown}) THEN {name}({', '.join(args)}) END"
    if name in _UNITS and len(args) == 3 and (unit := given[0].name).isalpha():
        if name == "timestampadd":
            return f"({args[2]} + INTERVAL {args[1]} {unit})"
        return f"date_sub('{unit}', {args[1]}, {args[2]})"
    if (name, len(args)) not in _FUNCTIONS:
        raise ConfigError(f"{name.upper()} with {len(args)} arguments is not supported.")
    return _FUNCTIONS[name, len(args)].format(*args)


def _carry(query: exp.Expr, streams: frozenset[str]) -> bool:
    """Have a query over a stream pass CARRIED on. Returns whether it is over one."""
    if isinstance(query, exp.Table):
        return query.name.lower() in streams
    for cte in query.ctes if isinstance(query, exp.Query) else ():
        name = {cte.alias.lower()}
        streams = streams | name if _carry(cte.this, streams) else streams - name
    if isinstance(query, exp.Subquery):
        streamed = _carry(query.this, streams)
    elif isinstance(query, exp.SetOperation):
        streamed, right = _carry(query.left, streams), _carry(query.right, streams)
        if streamed != right:
            raise _endless("A union with a table that is no stream")
        if streamed and (query.args.get("distinct") or not isinstance(query, exp.Union)):
            raise _endless(f"{query.key.upper()}, unlike UNION ALL,")
    else:
        streamed = isinstance(query, exp.Select) and _carry_select(query, streams)
    if streamed and any(map(query.args.get, ("limit", "offset", "order"))):
        raise _endless("ORDER BY or LIMIT")
    return streamed


def _carry_select(query: exp.Select, streams: frozenset[str]) -> bool:
    parts = _parts(query)
    found = [index for index, part in enumerate(parts) if _carry(part.this, streams)]
    apart = {id(part.this) for part in parts} | {id(query.args.get("with_"))}
    for node in query.walk(prune=lambda node: id(node) in apart):
        if id(node) not in apart and isinstance(node, exp.Table) and node.name.lower() in streams:
            raise _endless("A subquery over a stream")
        if found and isinstance(node, exp.AggFunc | exp.Window) and node.parent_select is query:
            raise _endless("An aggregate or a window function", "Use DataAggregates.")
    if not found:
        return False
    if len(found) > 1:
        raise _endless("A join of two streams", "Join to a JdbcSource or a lake table's rows.")
    if any(map(query.args.get, ("group", "distinct", "qualify", "having"))):
        raise _endless("GROUP BY or DISTINCT", "Use DataAggregates.")
    for index, join in enumerate(parts[found[0] :], found[0]):
        kept = ("LEFT" if index == found[0] else "RIGHT", "FULL")
        if isinstance(join, exp.Join) and join.side in kept:
            raise _endless(
                "A join that keeps the rows that no row of the stream matches",
                "Use an inner join, or an outer one that keeps the stream's side.",
            )
    items = []
    for item in query.expressions:
        if item.is_star:
            star = item if isinstance(item, exp.Star) else item.this
            if star is item or item.table.lower() == parts[found[0]].this.alias_or_name.lower():
                star.set("except_", [*(star.args.get("except_") or ()), *map(exp.column, CARRIED)])
        if item.alias_or_name.lower() not in CARRIED:
            items.append(item)
    query.set("expressions", [*items, *map(exp.column, CARRIED)])
    return True


def _parts(query: exp.Expr) -> list[exp.Expr]:
    """List a query's FROM and its joins."""
    return [part for part in (query.args.get("from_"), *(query.args.get("joins") or ())) if part]


def _endless(what: str, fix: str = "") -> ConfigError:
    return ConfigError(f"{what} needs all of a stream at once, and a job sees it in batches. {fix}")
