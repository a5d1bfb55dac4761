"""The keys of one object in a job file, read as loosely as Filling's editor writes them."""

import json
import os
import re
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path
from typing import Any

from cdc_assets.config.base import suggest
from cdc_assets.errors import ConfigError

# Lower-case names are Filling's own, such as ${now}.
_VARIABLE = re.compile(r"\$(\$?)\{([A-Z][A-Z0-9_]*)\}")


def parse_json(text: str | bytes, where: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value:
                raise ConfigError(f"{where}: {key!r} is set twice in one object. Keep one.")
            found[key] = value
        return found

    try:
        return json.loads(text, strict=False, object_pairs_hook=unique, parse_float=Decimal)
    except json.JSONDecodeError as error:
        hint = "Look for a missing or extra comma or quote here. JSON has no comments."
        raise ConfigError(
            f"{where} is not JSON at line {error.lineno}, column {error.colno}: "
            f"{error.msg.removesuffix(' at')}. {hint}"
        ) from None
    except UnicodeError:
        raise ConfigError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{where} is nested too deeply, or has too long a number.") from None


class Options:
    """A step's options. Keys match in any case, an empty value is unset, and errors quote none."""

    def __init__(self, given: Any, where: str, folder: Path) -> None:
        self.where, self.folder = where, folder
        if not isinstance(given, dict):
            raise self.fault("expected an object, in { }.")
        self._given = {key.strip().lower(): value for key, value in given.items()}
        if len(self._given) < len(given):
            raise self.fault("two of its keys differ only in letter case. Keep one.")
        self._known: set[str] = set()

    def fault(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.where}: {problem}")

    def value(self, key: str, default: Any = None) -> Any:
        """Read an option, which is required unless it has a default."""
        self._known.add(key.lower())
        value = self._given.get(key.lower())
        if value not in (None, "", []):
            return value
        if default is None:
            near = suggest(key, self._given.keys() - self._known)
            found = f" Is {near.split()[-1][:-1]} a slip for it?" if near.startswith("Did") else ""
            raise self.fault(f"the option {key!r} is required.{found}")
        return default

    def text(self, key: str, default: str | None = None) -> str:
        return self._text(key, self.value(key, default))

    def name(self, key: str, default: str | None = None) -> str:
        return self.text(key, default).strip()

    def texts(self, key: str, default: list[str] | None = None) -> list[str]:
        given = self.value(key, default)
        listed = given if isinstance(given, list) else [given]
        return [self._text(key, one).strip() for one in listed]

    def names(self, key: str, default: list[str] | None = None) -> list[str]:
        """Read a list, or names with commas between them."""
        names = (name.strip() for text in self.texts(key, default) for name in text.split(","))
        if found := [name.strip("`") for name in names if name]:
            return found
        if default is None:
            raise self.fault(f"{key} names nothing.")
        return default

    def number(self, key: str, default: int | None = None, least: int = 0) -> int:
        found = re.fullmatch(r"(\d{1,18})(\.0*)?", str(self.value(key, default)).strip())
        if not found or int(found[1]) < least:
            raise self.fault(f"{key} must be a whole number, at least {least}.")
        return int(found[1])

    def flag(self, key: str, default: bool) -> bool:
        return self.choice(key, ("true", "false"), str(default)) == "true"

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        word = self.name(key, default).lower()
        if word not in choices:
            raise self.fault(f"{key} cannot be {word!r}. {suggest(word, choices)}")
        return word

    def path(self, key: str) -> Path:
        """Read a local path. A relative one starts at the job file's folder."""
        text = self.name(key).removeprefix("file://")
        if "://" in text:
            raise self.fault(f"{key} must be a local path.")
        return self.folder / Path(text).expanduser()

    def document(self, key: str) -> Any:
        """Read JSON, given in a string or in place."""
        given = self.value(key)
        return parse_json(given, f"{self.where}: {key}") if isinstance(given, str) else given

    def under(self, prefix: str) -> dict[str, str]:
        keys = [key for key in self._given if key.startswith(prefix)]
        return {key.removeprefix(prefix): text for key in keys if (text := self.text(key, ""))}

    def ignore(self, *keys: str) -> None:
        self._known.update(key.lower() for key in keys)

    def refuse_unknown(self) -> None:
        for key in self._given:
            if key not in self._known:
                raise self.fault(f"unknown option {key!r}. {suggest(key, self._known)}")

    def _text(self, key: str, value: Any) -> str:
        def expanded(found: re.Match[str]) -> str:
            if not found[1] and found[2] not in os.environ:
                raise self.fault(f"{found[2]} is not set. Run `export {found[2]}=...`")
            return found[0][1:] if found[1] else os.environ[found[2]]

        if isinstance(value, dict | list) or value is None:
            raise self.fault(f"{key} must be text, in double quotes.")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return _VARIABLE.sub(expanded, text)
