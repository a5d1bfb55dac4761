"""A table that appears with no CREATE or RENAME in the log may be a masked one."""

from cdc_assets.steps.sync import sync
from tests.lakes import files_holding


def test_table_renamed_outside_the_log_is_withheld_and_a_newly_selected_one_is_not(pipeline):
    tables = {f"{pipeline.database}.people": {"drop": "secret", "allow_missing": True}}
    pipeline.configure({"exclude": "*.later"}, tables=tables)
    pipeline.run("""
        CREATE TABLE people (id INT PRIMARY KEY, secret TEXT);
        CREATE TABLE later (id INT PRIMARY KEY, secret TEXT);
        INSERT INTO people VALUES (1, 'private-value');
        INSERT INTO later VALUES (1, 'plain');
    """)
    pipeline.sync()
    pipeline.configure({"exclude": []})
    pipeline.run("SET sql_log_bin = 0;\nRENAME TABLE people TO persons;\nSET sql_log_bin = 1")
    sync(pipeline.lake())
    assert pipeline.query("SELECT COUNT(*) FROM {db}.persons") == [(1,)]
    assert not files_holding(pipeline.folder / "lake", "private-value")
    assert pipeline.query("SELECT secret FROM {db}.later") == [("plain",)]
