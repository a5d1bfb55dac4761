"""An asset for each table and sink of each Filling job."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import dagster as dg

from cdc_assets.assets.ops import Context, Reports, as_assets
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.config import Config
from cdc_assets.config.jobs import job_files
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.resources import CdcAsset
from cdc_assets.sensors.work import polling_sensor


def job_definitions(pipeline: Pipeline) -> Iterator[dg.Definitions]:
    for name, path in job_files(pipeline.config).items():
        yield _definitions(pipeline, f"job_{_plain(name)}", path)


def job_texts(config: Config) -> dict[Path, bytes]:
    """Read the jobs' files, from which their definitions are made."""
    return {path: path.read_bytes() for path in job_files(config).values() if path.is_file()}


def _definitions(pipeline: Pipeline, name: str, path: Path) -> dg.Definitions:
    from cdc_assets.jobs.graph import load_job
    from cdc_assets.jobs.run import due, run

    def asset(table: str) -> CdcAsset:
        # No database's folder has a hyphen in its name, so no table has this key.
        parts = [name.replace("_", "-", 1), _plain(table)]
        group = re.sub(r"\W+", "_", title) if title.isascii() else name
        return pipeline.asset("job", f"{path.stem}.{table}", parts, group)

    def key(table: str) -> dg.AssetKey:
        return pipeline.key(asset(table))

    lake, specs, title = pipeline.lake, [], path.stem
    try:
        job = load_job(path)
    except CdcError as error:
        # It fails with this when it runs, and the other definitions still load.
        specs.append(pipeline.spec(asset("job"), description=str(error), skippable=True))
    else:
        title = job.title
        for step in job.steps:
            deps = [key(table) for table in step.inputs]
            layer = "changes" if step.changes else "current"
            with suppress(CdcError):
                read = lake.tables(only=[step.lake_table]) if step.lake_table else []
                deps += [pipeline.table_key(table.id, layer) for table in read]
            about = f"{step.label}: {step.description}" if step.description else step.label
            details: dict[str, Any] = {"deps": deps, "kinds": {step.kind}, "skippable": True}
            specs += [
                pipeline.spec(asset(each), description=about, **details) for each in step.outputs
            ]

    def work(_: Context, lake: Lake) -> Reports:
        report = run(load_job(path), lake)
        for table in (table for step in report.job.steps for table in step.outputs):
            metadata: dict[str, Any] = {"rows": report.rows.get(table, 0)}
            metadata |= {cause: n for (of, cause), n in report.notes.items() if of == table}
            if columns := report.columns.get(table):
                listed = [dg.TableColumn(*column) for column in columns.items()]
                metadata["dagster/column_schema"] = dg.TableSchema(listed)
            yield dg.AssetMaterialization(key(table), metadata=metadata)

    assets = as_assets(pipeline, name, specs, work)
    runs = dg.define_asset_job(selection=[assets], **pipeline.job_options(name, title))
    about = f"Starts a run when the inputs of {title} have moved."
    sensor = polling_sensor(lake, runs, lambda _, lake, __: due(load_job(path), lake), about)
    return dg.Definitions(assets=[assets], jobs=[runs], sensors=[sensor])


def _plain(name: str) -> str:
    """Make a name ASCII, as Dagster wants. A digest keeps apart those that lose something."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", name)
    if plain == name:
        return plain
    return f"{plain.strip('_')}_{hashlib.sha256(name.encode()).hexdigest()[:6]}".lstrip("_")
