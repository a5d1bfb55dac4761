"""`cdc-assets init`: a working cdc.yaml and Dagster workspace for a server."""

import itertools
import json
import re
from pathlib import Path

from cdc_assets.config.load import expand, parse_source, read_environment
from cdc_assets.errors import ConfigError
from cdc_assets.mysql.catalog import list_tables
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.server import check_server
from cdc_assets.sources.mysql.discovery import check_patterns

PASSWORD = "CDC_MAIN_PASSWORD"
_ACCOUNT = re.compile(r"(?P<before>[^:]*://[^:]*:)(?P<password>.+)(?P<after>@[^@]*)", re.DOTALL)
_IGNORED = (b".env", b"/.dagster/", b"/lake/", b"__pycache__/")

_CONFIG = """\
sources:
  main:
    url: {url}
    include: {include}
    # exclude: ["*.tmp_*"]
    interval: 1m

lake:
  url: ./lake
  # Days begin and end in this zone. Choose it before the first sync.
  timezone: UTC

# Masks apply before anything is written. Set them before the first sync.
# tables:
#   shop.users: {{drop: [password], history: true}}
"""
_DEFINITIONS = """\
from pathlib import Path

import cdc_assets

# To add assets of your own: dagster.Definitions.merge(defs, dagster.Definitions(assets=[...]))
defs = cdc_assets.build_definitions(Path(__file__).with_name({name}))
"""
_WORKSPACE = """\
load_from:
  - python_file:
      relative_path: definitions.py
      location_name: cdc
"""


def scaffold(url: str, path: Path, include: list[str]) -> list[str]:
    """Check the server, then write the files. Returns what to tell the user."""
    if path.exists():
        raise ConfigError(f"{path} exists already. Edit it, or run init in another folder.")
    environment = read_environment(path)
    given = {"url": expand(url, environment), "include": include or None}
    source = parse_source(given, path.absolute().parent)
    with connect(source) as connection:
        check_server(connection)
        check_patterns(connection, source)
        tables = [name for name in list_tables(connection) if source.selects(name)]

    path.parent.mkdir(parents=True, exist_ok=True)
    said = []
    account = _ACCOUNT.fullmatch(url)
    if account and not re.fullmatch(r"\$\{\w+\}", account["password"]):
        # Another configuration in this folder may use the plain name.
        names = (f"{PASSWORD}_{n}" if n > 1 else PASSWORD for n in itertools.count(1))
        variable = next(name for name in names if name not in environment)
        password = source.password.get_secret_value()
        _keep_password(path.with_name(".env"), variable, password)
        url = f"{account['before']}${{{variable}}}{account['after']}"
        said.append(f"Wrote the password to {path.with_name('.env')}, which only you can read.")
    files = {
        path.name: _CONFIG.format(url=_quoted(url), include=_quoted(source.include)),
        "definitions.py": _DEFINITIONS.format(name=_quoted(path.name)),
        "workspace.yaml": _WORKSPACE,
    }
    for name, text in files.items():
        file = path.with_name(name)
        if file.exists():
            said.append(f"Left {file} as it is. It should hold:\n\n{text}")
        else:
            file.write_text(text, encoding="utf-8")
            said.append(f"Wrote {file}.")
    _ignore_in_git(path.with_name(".gitignore"))
    databases = sorted({name.database for name in tables})
    found = f"{len(tables):,} in {', '.join(databases[:10])}" if tables else "none yet"
    return [
        *said,
        f"Tables: {found}.",
        "Next: cdc-assets plan shows what would be read.",
        "Then: cdc-assets sync, or cdc-assets dev for the UI.",
    ]


def _keep_password(dotenv: Path, variable: str, password: str) -> None:
    escaped = password.replace("\\", "\\\\").replace("'", "\\'")
    dotenv.touch(mode=0o600)
    dotenv.chmod(0o600)
    with dotenv.open("a", encoding="utf-8") as file:
        file.write(f"\n{variable}='{escaped}'\n")


def _ignore_in_git(gitignore: Path) -> None:
    had = gitignore.read_bytes().splitlines() if gitignore.exists() else []
    if missing := [line for line in _IGNORED if line not in had]:
        with gitignore.open("ab") as file:
            file.write(b"\n" * bool(had) + b"\n".join(missing) + b"\n")


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
