"""Putting the demo together, and taking it down again."""

import contextlib
import logging
import secrets
import shutil
import threading
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from subprocess import Popen

import yaml
from filelock import FileLock, Timeout

import cdc_assets
from cdc_assets.demo import shop
from cdc_assets.demo.deployment import dagster_dev
from cdc_assets.demo.server import Server, start_mysql
from cdc_assets.errors import ConfigError

log = logging.getLogger(__name__)
# The page to begin on: the way of the orders from the binlog. With the marts in view, Dagster's
# "Materialize all" would show an error, since they are in another code location.
GRAPH = "/assets/shop/orders?view=lineage&lineageScope=upstream&lineageDepth=2"
_HERE = Path(__file__).parent
_MARK = ".cdc-assets-demo"
_MADE = ("mysql", "lake", "dbt", ".dagster")


@contextlib.contextmanager
def demo(folder: Path, port: int) -> Iterator[Popen[bytes]]:
    """Run the demo, and yield Dagster's process. The folder's lake stays until the next demo."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_emptied(folder))
        log.info("Starting MySQL. The first time, that downloads about 50 MB")
        stack.callback(shutil.rmtree, folder / "mysql", ignore_errors=True)
        server = stack.enter_context(start_mysql("8.4", folder / "mysql"))
        shop.open_shop(server)
        root_password = secrets.token_hex(8)
        config = _write_project(folder, server, root_password)
        for _ in shop.past_days(server):
            cdc_assets.sync(config)
        # Once more with the clock put right, so that the lake is not a day behind as the UI opens.
        cdc_assets.sync(config)
        closing = threading.Event()
        customers = threading.Thread(target=shop.trade, args=(server.connect(), closing))
        server.sql("ALTER USER root@localhost IDENTIFIED BY %s", root_password)
        customers.start()
        stack.callback(customers.join)
        stack.callback(closing.set)
        log.info("Starting Dagster")
        output = stack.enter_context((folder / "dagster.log").open("wb"))
        yield stack.enter_context(dagster_dev(config, port, log=output))


@contextlib.contextmanager
def _emptied(folder: Path) -> Iterator[None]:
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise ConfigError(f"{folder} holds files that no demo made. Give another --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    try:
        held = FileLock(folder / "demo.lock").acquire(timeout=0)
    except Timeout:
        raise ConfigError(f"A demo is running in {folder}. Stop it, or give --folder.") from None
    with held:
        for name in _MADE:
            shutil.rmtree(folder / name, ignore_errors=True)
        yield


def _write_project(folder: Path, server: Server, root_password: str) -> Path:
    password = secrets.token_hex(8)
    server.sql(
        "CREATE USER cdc IDENTIFIED BY %s;"
        "GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc",
        password,
    )
    settings = {
        "DEMO_MYSQL_PORT": server.port,
        "DEMO_MYSQL_PASSWORD": password,
        "DEMO_MYSQL_ROOT_PASSWORD": root_password,
        "DEMO_HASH_KEY": secrets.token_hex(16),
    }
    (folder / ".env").touch(mode=0o600)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    locations = {"shop": "cdc_assets.demo.definitions"}
    if find_spec("dagster_dbt"):
        # Apart, so that a capture does not wait for dbt to be imported.
        built = shutil.ignore_patterns("target", "logs", "*.duckdb")
        shutil.copytree(_HERE / "dbt", folder / "dbt", ignore=built)
        locations["marts"] = "cdc_assets.demo.marts"
    workspace = [
        {"python_module": {"module_name": module, "location_name": name}}
        for name, module in locations.items()
    ]
    (folder / "workspace.yaml").write_text(yaml.safe_dump({"load_from": workspace}))
    return Path(shutil.copyfile(_HERE / "cdc.yaml", folder / "cdc.yaml"))
