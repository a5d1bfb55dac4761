"""Reading cdc.yaml, and saying what is wrong with it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cdc_assets.config.base import suggest
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.config.root import Config, parse_config
from cdc_assets.errors import ConfigError

MAX_BYTES = 2**20  # A line of settings for each of 10,000 tables.
MAX_DEPTH = 20
# As many as that file can hold without aliases, each of which counts as all that it stands for.
MAX_VALUES = 500_000
_FAULTS_SHOWN = 20
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_URL_ACCOUNT = re.compile(r"[\w+]+://.*@", re.DOTALL)
_EXAMPLE = "sources:\n  main:\n    url: mysql://user:password@host:3306"


def config_path(given: str | Path | None) -> Path:
    """Choose the file given, the one that $CDC_ASSETS_CONFIG names, or ./cdc.yaml."""
    return Path(given or os.environ.get("CDC_ASSETS_CONFIG") or "cdc.yaml")


def load_config(path: str | Path | None = None) -> Config:
    """Read and check a cdc.yaml. `${NAME}` comes from the environment, or the .env beside it."""
    path = config_path(path)
    given = _read(path)
    if not isinstance(given, dict):
        raise ConfigError(f"{path} holds no settings. The least that it needs is:\n{_EXAMPLE}")
    try:
        return parse_config(given, path.absolute().parent)
    except ValidationError as error:
        faults = error.errors()[:_FAULTS_SHOWN]
        raise ConfigError("\n".join(f"{path}: {_explain(one)}" for one in faults)) from None


def parse_source(given: dict[str, Any], folder: Path) -> MySQLSource:
    """Parse the source that `init` is given."""
    try:
        source = parse_config({"sources": {"main": given}}, folder).sources["main"]
    except ValidationError as error:
        raise ConfigError(_problem(error.errors()[0])) from None
    if not isinstance(source, MySQLSource):
        raise ConfigError("init takes a MySQL url. For Kafka, write the source in cdc.yaml.")
    return source


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ConfigError(f"{path} is over 1 MB. Use patterns instead of listing each table.")
        return _Loader(text, read_environment(path)).get_single_data()
    except FileNotFoundError:
        raise ConfigError(f"There is no {path}. {_instead_of(path)}") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except yaml.reader.ReaderError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line}: {_explain_syntax(error)}") from None


def _instead_of(missing: Path) -> str:
    for near in (missing.with_suffix(".yml"), missing.with_name(f"{missing.name}.txt")):
        if near.is_file():
            return f"Rename {near}, or name it with --config."
    return "Name one with --config, or write one with: cdc-assets init mysql://USER:PASSWORD@HOST"


def read_environment(config: Path) -> Mapping[str, str | None]:
    """The variables that this cdc.yaml can use."""
    dotenv = config.with_name(".env")
    if not dotenv.is_file():
        return os.environ
    from dotenv import dotenv_values

    try:
        return {**dotenv_values(dotenv, interpolate=False, encoding="utf-8-sig"), **os.environ}
    except UnicodeError:
        raise ConfigError(f"{dotenv} is not UTF-8 text. Save it as UTF-8.") from None


def expand(text: str, environment: Mapping[str, str | None]) -> str:
    """Fill in each `${NAME}`, with escapes where it is part of a url's account."""
    account = _URL_ACCOUNT.match(text)

    def value_of(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        if (value := environment.get(name)) is None:
            raise ConfigError(f"{name} is not set. Run `export {name}=...`, or add it to .env")
        return quote(value, safe=":") if account and found.end() < account.end() else value

    return _VARIABLE.sub(value_of, text)


class _Loader(yaml.SafeLoader):
    """YAML in which a value stays as it was typed: 007 is not 7, and a column `no` is not false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: bytes, environment: Mapping[str, str | None]) -> None:
        super().__init__(text)
        self.environment = environment
        self._depth = self._values = 0
        # Of each finished node, with its aliases expanded.
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        before = self._values
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _fault(event, f"this is nested over {MAX_DEPTH} deep. Check the brackets.")
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias inside its own anchor has no end.
        alias = isinstance(event, yaml.AliasEvent)
        self._values += self._sizes.get(node, MAX_VALUES) if alias else 1
        if self._values > MAX_VALUES:
            raise _fault(event, f"with its aliases, the file holds over {MAX_VALUES:,} values.")
        self._sizes[node] = self._values - before
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(key, "put quotes around the value that holds { or [.")
            if key.value in lines:
                raise _fault(
                    key, f"{key.value!r} is already set on line {lines[key.value]}. Keep one."
                )
            lines[key.value] = key.start_mark.line + 1
        super().flatten_mapping(node)
        # An anchor is flattened again at each use, when what it overrides must be gone.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())

    def construct_text(self, node: yaml.ScalarNode) -> str:
        try:
            return expand(self.construct_scalar(node), self.environment)
        except ConfigError as error:
            raise _fault(node, str(error)) from None


_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_text)
for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]{0,17}",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def _fault(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _explain_syntax(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own text quotes the line, an alias or a tag, any of which may be a password."""
    problem = f"{error.problem} {error.context}"
    if type(error) is yaml.MarkedYAMLError:
        return str(error.problem)
    if "'\\t'" in problem:
        return "YAML does not allow a tab here. Use spaces."
    if "'`'" in problem:
        return "remove the ``` lines, or put quotes around a value that starts with `."
    if "escape" in problem:
        return "a backslash in double quotes must be doubled. Or use single quotes."
    if re.search("alias|anchor|tag|cannot start any token", problem):
        return "put quotes around a value that starts with *, &, !, % or @, as in '*.orders'."
    if "flow" in problem:
        return "close each [ and {, and inside them put quotes around a url or a ${NAME}."
    if "quoted scalar" in problem and error.context_mark:
        return f"the quote opened on line {error.context_mark.line + 1} is not closed."
    return f"{error.problem}. Check the indentation, and that a plain space follows each key."


def _explain(fault: ErrorDetails) -> str:
    steps = [str(step) for step in fault["loc"]]
    # The tag that picks a kind of source or sink is no part of the path that the user wrote.
    if steps[:1] in (["sources"], ["sinks"]):
        del steps[2:3]
    where = ".".join(step for step in steps if "[" not in step)
    return f"{where}: {_problem(fault)}" if where else _problem(fault)


def _problem(fault: ErrorDetails) -> str:
    context = fault.get("ctx", {})
    match fault["type"]:
        case "missing":
            return "this key is required."
        case "literal_error" if fault["loc"][-1] != "start":
            return f"choose {context['expected']}."
        case "union_tag_not_found":
            return "give it a type, as in `type: kafka`."
        case "union_tag_invalid":
            known = re.findall(r"\w+", context["expected_tags"])
            return f"unknown type {context['tag']!r}. {suggest(context['tag'], known)}"
        case "dict_type" | "model_type" | "model_attributes_type":
            return "expected `key: value` lines here, indented under it."
        case "tuple_type":
            return "expected a list, such as [a, b]."
        case "string_type":
            return "expected text. Put quotes around the value."
        case "too_short" if fault["loc"] == ("sources",):
            return f"name at least one, as in:\n{_EXAMPLE}"
    return fault["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
