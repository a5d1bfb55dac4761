"""SQL text as MySQL's own lexer splits it, and a cursor for the parsers.

General SQL parsers skip version comments, which the server runs, and know no `sql_mode`.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum, IntFlag, auto
from functools import cache
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# Far above a table of 4,096 columns, or one ENUM of 65,535 labels.
MAX_TOKENS = 500_000
MAX_DEPTH = 200


class NotUnderstood(Exception):
    """The statement's outcome cannot be told for sure. The message quotes no value."""


class SqlMode(IntFlag):
    REAL_AS_FLOAT = 1 << 0
    ANSI_QUOTES = 1 << 2
    ORACLE = 1 << 9
    MAXDB = 1 << 12
    NO_BACKSLASH_ESCAPES = 1 << 20
    STRICT_TRANS_TABLES = 1 << 21
    STRICT_ALL_TABLES = 1 << 22
    PAD_CHAR_TO_FULL_LENGTH = 1 << 31
    MARIADB_EMPTY_STRING_IS_NULL = 1 << 32


class Kind(Enum):
    WORD = auto()
    QUOTED = auto()
    STRING = auto()
    NUMBER = auto()
    HEX = auto()
    BITS = auto()
    SYMBOL = auto()
    END = auto()


class Token(NamedTuple):
    kind: Kind
    # Without quotes and escapes.
    text: str
    # What keywords and symbols are matched against. Empty for any other token.
    upper: str = ""


_END = Token(Kind.END, "")
_LETTER = r"[0-9A-Za-z_$\x80-\U0010ffff]"
_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_ESCAPES |= {"%": "\\%", "_": "\\_"}


@cache
def _pattern(ansi_quotes: bool, backslashes: bool) -> re.Pattern[str]:
    def quoted(mark: str, escapes: bool) -> str:
        body = rf"[^{mark}\\]++|\\." if escapes else f"[^{mark}]++"
        return f"{mark}(?:{body}|{mark}{mark})*+{mark}"

    strings, names = [quoted("'", backslashes)], [quoted("`", False)]
    (names if ansi_quotes else strings).append(quoted('"', backslashes and not ansi_quotes))
    return re.compile(
        rf"""(?P<blank>[ \t-\r]++|(?:\#|--(?=[\x00-\x20]|\Z))[^\n]*+)
        |(?P<comment>/\*(?:(?P<vendor>M?)!(?P<version>[0-9]{{5,6}})?)?)
        |(?P<HEX>[xX]'[0-9A-Fa-f]*+'|0x[0-9A-Fa-f]++(?!{_LETTER}))
        |(?P<BITS>[bB]'[01]*+'|0b[01]++(?!{_LETTER}))
        |(?P<STRING>[nN]?(?:{"|".join(strings)}))
        |(?P<QUOTED>{"|".join(names)})
        |(?P<NUMBER>(?:[0-9]++(?:\.[0-9]*+)?+|(?<!{_LETTER}|[`"])\.[0-9]++)
            (?:[eE][+-]?[0-9]++)?+(?!{_LETTER}))
        |(?P<WORD>{_LETTER}++)
        |(?P<SYMBOL>\*/|[^'"`])""",
        re.VERBOSE | re.DOTALL,
    )


def _unquote(text: str, backslashes: bool) -> str:
    mark = text[-1]
    body = text[text.index(mark) + 1 : -1]
    if not backslashes or "\\" not in body:
        return body.replace(mark * 2, mark)
    return re.sub(
        rf"(?s)\\(.)|{mark}{mark}",
        lambda found: mark if found[1] is None else _ESCAPES.get(found[1], found[1]),
        body,
    )


def _runs(comment: re.Match[str], version: int, mariadb: bool) -> bool:
    if comment["vendor"] is None or (comment["vendor"] and not mariadb):
        return False
    needed = int(comment["version"] or 0)
    mysql_only = not comment["vendor"] and 50700 <= needed <= 99999
    return needed <= version and not (mariadb and mysql_only)


def tokenize(
    sql: str, sql_mode: int = 0, version: int = 0, mariadb: bool = False
) -> Iterator[Token]:
    """Split SQL into tokens. `version` is the server's, as in comments: 80400 for 8.4.0."""
    backslashes = not sql_mode & SqlMode.NO_BACKSLASH_ESCAPES
    match = _pattern(bool(sql_mode & SqlMode.ANSI_QUOTES), backslashes).match
    position, in_comment = 0, False
    while position < len(sql):
        found = match(sql, position)
        if not found:
            raise NotUnderstood("a quote is not closed")
        position, group, text = found.end(), found.lastgroup, found[0]
        if group == "WORD":
            # Right after a dot, even a reserved word is a name.
            keyword = text.isascii() and not sql.endswith(".", 0, found.start())
            yield Token(Kind.WORD, text, text.upper() if keyword else "")
        elif group == "comment":
            if _runs(found, version, mariadb):
                in_comment = True
            elif (position := sql.find("*/", position) + 2) == 1:
                raise NotUnderstood("a comment is not closed")
        elif text == "*/" and in_comment:
            in_comment = False
        elif text == "*/":
            position -= 1
            yield Token(Kind.SYMBOL, "*", "*")
        elif group == "SYMBOL":
            yield Token(Kind.SYMBOL, text, text)
        elif group in ("STRING", "QUOTED"):
            yield Token(Kind[group], _unquote(text, backslashes and group == "STRING"))
        elif group in ("HEX", "BITS"):
            yield Token(Kind[group], text[2:].rstrip("'"))
        elif group == "NUMBER":
            yield Token(Kind.NUMBER, text)


class Cursor:
    """Reads tokens only as far as asked, so that a long statement of no concern costs nothing."""

    def __init__(self, tokens: Iterator[Token]) -> None:
        self._source = tokens
        self._tokens: list[Token] = []
        self._fault: NotUnderstood | None = None
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        while len(self._tokens) <= self.position + ahead:
            if len(self._tokens) > MAX_TOKENS:
                self._fault = NotUnderstood("the statement is too long")
            if self._fault:
                raise self._fault
            try:
                self._tokens.append(next(self._source, _END))
            except NotUnderstood as fault:
                # A parser that starts over must meet it again, and not an early end.
                self._fault = fault
        return self._tokens[self.position + ahead]

    def take(self) -> Token:
        token = self.peek()
        if token.kind is Kind.END:
            raise NotUnderstood("the statement ends early")
        self.position += 1
        return token

    @property
    def done(self) -> bool:
        return self.peek().kind is Kind.END or self.peek().upper == ";"

    def at(self, *phrases: str) -> bool:
        """Tell whether one of the phrases, each keywords or symbols between spaces, comes next."""
        return self._find(phrases) is not None

    def accept(self, *phrases: str) -> str | None:
        """Skip the first of the phrases that comes next, and return it."""
        phrase = self._find(phrases)
        if phrase:
            self.position += phrase.count(" ") + 1
        return phrase

    def expect(self, *phrases: str) -> str:
        phrase = self.accept(*phrases)
        if not phrase:
            raise NotUnderstood(f"expected {' or '.join(phrases)}")
        return phrase

    def _find(self, phrases: tuple[str, ...]) -> str | None:
        for phrase, rest in _by_first_word(phrases).get(self.peek().upper, ()):
            if all(self.peek(ahead).upper == word for ahead, word in enumerate(rest, 1)):
                return phrase
        return None

    def name(self) -> str:
        token = self.take()
        if token.kind not in (Kind.WORD, Kind.QUOTED) or "\ufffd" in token.text:
            raise NotUnderstood("expected a name")
        return token.text

    def setting(self) -> str:
        """Read the value of an option, which may follow `=` and may be quoted."""
        self.accept("=")
        return self.take().text.lower().removesuffix("\ufffd")

    def integer(self) -> int:
        token = self.take()
        if token.kind is not Kind.NUMBER or not token.text.isdigit() or len(token.text) > 20:
            raise NotUnderstood("expected a whole number")
        return int(token.text)

    def listed(self, item: Callable[[], T]) -> list[T]:
        """Read a list of items between parentheses."""
        self.expect("(")
        items = [item()]
        while self.expect(",", ")") == ",":
            items.append(item())
        return items

    def skip(self) -> None:
        """Skip one token, or all up to the matching parenthesis."""
        depth = 0
        while True:
            depth += {"(": 1, ")": -1}.get(self.take().upper, 0)
            if depth == 0:
                return
            if not 0 < depth <= MAX_DEPTH:
                raise NotUnderstood("its parentheses do not match, or nest too deeply")

    def since(self, start: int) -> list[Token]:
        """List the tokens taken since that position."""
        return self._tokens[start : self.position]

    def rest(self) -> list[Token]:
        """List the tokens still to come, without taking them."""
        count = 0
        while self.peek(count).kind is not Kind.END:
            count += 1
        return self._tokens[self.position : self.position + count]


@cache
def _by_first_word(phrases: tuple[str, ...]) -> dict[str, list[tuple[str, list[str]]]]:
    table: dict[str, list[tuple[str, list[str]]]] = {}
    for phrase in phrases:
        first, *rest = phrase.split()
        table.setdefault(first, []).append((phrase, rest))
    return table
