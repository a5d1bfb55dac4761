"""Makes the files in cdc_assets/catalog/samples: python -m tests.catalog.spark_samples"""

import tempfile
from pathlib import Path

from cdc_assets.catalog import trial
from cdc_assets.config.root import parse_config
from cdc_assets.engines.base import Output
from cdc_assets.engines.spark import Spark
from cdc_assets.steps.open import open_lake
from tests.servers import spark

ENCODINGS = ("int96", "micros", "micros_ntz")


def written_by_spark(url, folder, timestamps):
    """The trial's rows, as the engine at this URL writes them."""
    settings = {"lake": {"url": timestamps, "timestamps": timestamps}, "engine": {"url": url}}
    config = parse_config({"sources": {"main": "mysql://unused"}, **settings}, folder)
    lake = open_lake(config, create=True)
    names = ", ".join(f'"{field.name}"' for field in trial.FIELDS)
    rows = ", ".join(str(tuple(map(str, row))) for row in trial.ROWS)
    with Spark(lake) as engine, lake.log("samples").begin() as commit:
        output = Output(commit, trial.FIELDS, 1, lambda: "out")
        [file] = engine.write(f"SELECT * FROM (VALUES {rows}) AS sample({names})", output)
        commit.commit()
    return lake.store.read(file.path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, spark.start(Path(folder)) as server:
        for timestamps in ENCODINGS:
            target = Path(trial.__file__).parent / "samples" / f"spark-{timestamps}.parquet"
            target.write_bytes(written_by_spark(server.url, Path(folder), timestamps))
