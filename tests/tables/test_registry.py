"""A new kind of derived table needs only its class, and a place in the registry."""

import pytest

from cdc_assets.config import load_config
from cdc_assets.engines import engine_for
from cdc_assets.lake import Lake, layout
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Range, RowSet
from cdc_assets.steps.clean import clean
from cdc_assets.steps.erase import erase
from cdc_assets.steps.forget import forget
from cdc_assets.steps.masks import confirm_masks
from cdc_assets.storage.log import Key
from cdc_assets.tables import registry
from cdc_assets.tables.as_of import plan_to, write_folder
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.replay import rows_of
from tests.lakes import data_files, end_grace, files_holding, succeeded


class EvenRows(DerivedTable):
    """The rows with an even id, written anew after each change."""

    name, suffix, key = "even", "_even", Key("even/", RowSet)

    def __init__(self, by_day):
        self.by_day = by_day

    def enabled(self, settings):
        return True

    def update(self, run):
        lake, table, part = run.stream.lake, run.stream.table, "2020-01-01"
        log, plan = self.log(lake, table), plan_to(run.stream, table.seq)
        with log.begin(hold=run.hold) as commit, engine_for(lake, 0) as engine:
            rows = f"SELECT * FROM ({rows_of(engine, run.stream, plan)}) WHERE id % 2 = 0"
            folder = self.folder(table, commit.unique(), part)
            files = write_folder(engine, rows, plan.schema, self.own_fields, commit, folder, ())
            if old := log.get(self.key + part):
                commit.delete_after_grace({layout.folder_of(file.path) for file in old.files})
            built = RowSet(plan.seq, plan.ts, plan.schema.version, (), (Range((), files),))
            commit.set(self.key + part, built)
            commit.commit()
        run.consumer.advance(table, table.seq, built.rows)
        return [Outcome.of(table, files)]


@pytest.fixture(params=[False, True], ids=["whole", "by day"])
def toy(request):
    registry.DERIVED.append(kind := EvenRows(request.param))
    yield kind
    registry.DERIVED.remove(kind)


def test_a_toy_table_is_built_registered_cleaned_erased_and_forgotten(
    toy, pipeline, s3, monkeypatch
):
    glue, database = s3.client("glue"), f"{pipeline.database}_even"
    name, lake = f"{pipeline.database}.t", pipeline.folder / "lake"

    rows_folder = lake / ("" if toy.by_day else "_cdc/data") / f"{database}.db"

    def own_files():
        return data_files(pipeline, f"**/{database}.db/**/*.parquet")

    def registered():
        return [each["Name"] for each in glue.get_tables(DatabaseName=database)["TableList"]]

    pipeline.configure(catalog={"url": "glue://us-east-1"})
    pipeline.check(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT, pin TEXT);\n"
        "INSERT INTO t VALUES (1, 'a', ''), (2, 'erase-me', ''), (4, 'c', 'mask-me')"
    )
    pipeline.check("INSERT INTO t VALUES (6, 'd', '')")
    assert pipeline.query("SELECT id FROM {db}_even.t ORDER BY id") == [(2,), (4,), (6,)]
    assert "t" in registered()

    assert len(own_files()) == 2
    with monkeypatch.context() as patch:
        end_grace(patch)
        succeeded(clean(pipeline.lake()))
    assert len(own_files()) == 1

    pipeline.check("DELETE FROM t WHERE id = 2")
    assert files_holding(rows_folder, "erase-me")
    erase(pipeline.lake(), name, ["2"])
    assert files_holding(lake, "erase-me") == []

    assert files_holding(rows_folder, "mask-me")
    pipeline.configure(tables={name: {"drop": ["pin"], "allow_missing": True}})
    confirm_masks(Lake(load_config(pipeline.config_file)))
    assert files_holding(lake, "mask-me") == []
    assert pipeline.query("SELECT id, v FROM {db}_even.t ORDER BY id") == [(4, "c"), (6, "d")]

    pipeline.configure({"exclude": [name]})
    pipeline.sync()
    forget(pipeline.lake(), name)
    assert not list(lake.glob("**/*.db/t")) and not list(lake.glob("_cdc/tables/*"))
    assert registered() == []
