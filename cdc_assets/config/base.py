"""What every section of cdc.yaml shares."""

import difflib
import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    model_validator,
)

from cdc_assets.errors import ConfigError
from cdc_assets.model.definition import TableName

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Section(BaseModel):
    # Inputs stay out of errors, since they hold passwords.
    model_config = ConfigDict(
        frozen=True, hide_input_in_errors=True, defer_build=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), known)}")
        # A key with nothing after it, as left by commenting out its lines, is not set.
        return {key: value for key, value in given.items() if value is not None}


def suggest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if near := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(choices[:20])}."


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        hint = suggest(name, known) if known else "The configuration has none."
        raise ConfigError(f"There is no {kind} {name!r}. {hint}")


def is_name(pattern: str) -> bool:
    """Whether a pattern matches nothing but itself."""
    return not _is_regex(pattern) and not set(pattern) & set("*?[")


def _is_regex(pattern: str) -> bool:
    return len(pattern) > 1 and pattern[0] == pattern[-1] == "/"


@cache
def _compile(pattern: str, fold: bool = False) -> re.Pattern[str]:
    regex = pattern[1:-1] if _is_regex(pattern) else fnmatch.translate(pattern)
    return re.compile(regex, re.IGNORECASE if fold else 0)


def matches(pattern: str, name: TableName | str, fold: bool = False) -> bool:
    """Whether a glob, or a /regex/, covers the whole of database.table. `fold` ignores case."""
    same = pattern.lower() == str(name).lower() if fold else pattern == str(name)
    return same or _compile(pattern, fold).fullmatch(str(name)) is not None


def _pattern(text: str) -> str:
    """Refuse the slips that match nothing: under `exclude`, nobody would notice."""
    text = text.strip()
    if _is_regex(text):
        try:
            _compile(text)
        except re.error as error:
            raise ValueError(f"{text} is not a valid regular expression: {error}") from None
    elif text.startswith(tuple("`“”‘’")):
        raise ValueError(f"write {text} with plain quotes around it, and none inside")
    elif "\\." in text:
        raise ValueError(f"put a regular expression between slashes, as in /{text}/")
    elif re.match(r"[^.]*\.[^.,;，；\s]*[,;，；\s][^.]*\.", text):
        raise ValueError(f"{text} holds several patterns. Write a list, such as [a.b, c.*]")
    elif is_name(text) and "." not in text:
        raise ValueError(f"{text!r} is not database.table. Write '{text}.*' or '*.{text}'")
    return text


def _duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(
        r"(\d+(?:\.\d+)?) *(s|sec|second|m|min|minute|h|hour|d|day)?s?", value.lower()
    )
    if not found or value.lower().endswith("ms"):
        raise ValueError(f"{value!r} is not a duration. Write it as 30s, 5m, 1h or 7d")
    return float(found[1]) * _SECONDS[(found[2] or "s")[0]]


def seconds_of(name: str, duration: timedelta | float | str) -> float:
    """Read an argument that is a duration. Unlike those in cdc.yaml, it may be in ms."""
    try:
        if isinstance(duration, str) and duration.lower().endswith("ms"):
            duration = float(duration[:-2]) / 1000
        seconds = (
            duration.total_seconds() if isinstance(duration, timedelta) else _duration(duration)
        )
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 86_400:
        raise ConfigError(
            f"{name} must be above 0 and at most a day.", "Write it as 250ms, 5s or 1m."
        )
    return float(seconds)


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        if known := {zone.lower(): zone for zone in available_timezones()}.get(name.lower()):
            return known
        raise ValueError(f"unknown time zone {name!r}. Use a name such as Asia/Shanghai") from None
    return name


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return (folder / path.expanduser()).resolve()


def _store_url(url: str, info: ValidationInfo) -> str:
    url = url.removeprefix("file://")
    return url if "://" in url else str(_beside_config(Path(url), info))


OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
LowerCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Pattern = Annotated[str, AfterValidator(_pattern)]
Patterns = Annotated[tuple[Pattern, ...], OneOrMany]
Names = Annotated[tuple[str, ...], OneOrMany]
Duration = Annotated[timedelta, BeforeValidator(_duration)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
# Relative paths start at the folder of cdc.yaml.
LocalPath = Annotated[Path, AfterValidator(_beside_config)]
StoreUrl = Annotated[str, AfterValidator(_store_url)]


class Selection(Section):
    """A section that applies to some tables."""

    include: Patterns = ("*",)
    exclude: Patterns = ()
    _folds: bool = False

    def selects(self, name: TableName) -> bool:
        included = any(self.matches(pattern, name) for pattern in self.include)
        return included and not any(self.matches(pattern, name) for pattern in self.exclude)

    def matches(self, pattern: str, name: TableName) -> bool:
        return matches(pattern, name, self._folds)

    def folded(self) -> Self:
        """Copy the section, for a server to which letter case means nothing in names."""
        copy = self.model_copy()
        copy._folds = True
        return copy


def unmatched(
    setting: str, patterns: Iterable[str], tables: Collection[TableName], fold: bool = False
) -> Iterator[tuple[Literal["warning"], str]]:
    """Warn of each pattern that matches no table. That is no error: its table may yet come."""
    for pattern in patterns:
        if tables and not any(matches(pattern, name, fold) for name in tables):
            hint = suggest(pattern, map(str, tables))
            yield "warning", f"{pattern}, under {setting}, matches no table. {hint}"
