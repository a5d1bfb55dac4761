"""A column that may hold a masked value is withheld, however it came to be."""

import pytest

from cdc_assets.config import load_config
from cdc_assets.errors import ConfigError
from cdc_assets.lake import Lake, mask_settings
from cdc_assets.privacy import inheritance
from cdc_assets.steps.masks import confirm_masks
from tests.lakes import files_holding

USERS = """CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(80), mail VARCHAR(80){});
INSERT INTO users (id, name, mail) VALUES (1, 'Ann', 'secret-1');
CREATE TABLE tags (id INT PRIMARY KEY, name VARCHAR(80));
"""
CUT_OVER = "RENAME TABLE users TO _users_del, _users_gho TO users;"
LEAKS = {
    "virtual": "ALTER TABLE users ADD low VARCHAR(80) AS (LOWER(mail)) VIRTUAL",
    "stored, in two steps": """ALTER TABLE users ADD a TEXT AS (LOWER(mail)) STORED,
        ADD b TEXT AS (CONCAT(a, '!')) STORED""",
    "default": "ALTER TABLE users ADD copy TEXT DEFAULT (mail)",
    "made generated": "ALTER TABLE users MODIFY name VARCHAR(80) AS (mail) STORED",
    "expression": "CREATE TABLE m AS SELECT id, CONCAT(name, mail) AS label FROM users",
    "under a plain name": "CREATE TABLE m AS SELECT mail AS name FROM users",
    "like a plain table": "CREATE TABLE m AS SELECT id, mail AS name FROM users",
    "unlogged rename and add": """SET sql_log_bin = 0;
        ALTER TABLE users CHANGE mail former VARCHAR(80), ADD mail VARCHAR(90);
        SET sql_log_bin = 1;
        UPDATE users SET former = 'secret-2';""",
}


def masked(pipeline, extra="", **settings):
    entry = {f"{pipeline.database}.users": {"hash": "mail", **settings}}
    pipeline.configure(tables=entry, hash_key="k" * 32)
    if extra is not None:
        pipeline.run(USERS.format(extra))
        pipeline.sync()


def assert_no_leak(pipeline):
    pipeline.sync()
    pipeline.run("INSERT INTO users (id, mail) VALUES (9, 'secret-9')")
    pipeline.sync()
    assert files_holding(pipeline.folder / "lake", "secret-") == []


@pytest.mark.parametrize("change", LEAKS.values(), ids=LEAKS)
def test_value_does_not_escape(pipeline, change, caplog):
    masked(pipeline)
    pipeline.run(change)
    assert_no_leak(pipeline)
    assert "unmask" in caplog.text


def test_generated_column_of_the_first_load_is_withheld_until_unmasked(pipeline):
    masked(pipeline, ", size INT AS (LENGTH(mail)), loud TEXT AS (UPPER(name))")
    assert pipeline.read("users").column_names == ["id", "name", "mail", "loud"]
    masked(pipeline, None, unmask="size")
    confirm_masks(Lake(load_config(pipeline.config_file)))
    pipeline.sync()
    assert pipeline.query("SELECT size, loud FROM {db}.users") == [(8, "ANN")]


@pytest.mark.parametrize(
    "alter",
    [
        "CHANGE mail former VARCHAR(80), ADD mail VARCHAR(200)",
        "CHANGE mail name VARCHAR(80), CHANGE name mail VARCHAR(80)",
    ],
)
def test_cut_over_from_a_shadow_table_that_is_not_captured(pipeline, alter):
    pipeline.configure({"include": [f"{pipeline.database}.users"]})
    masked(pipeline)
    pipeline.run(f"CREATE TABLE _users_gho LIKE users;\nALTER TABLE _users_gho {alter};")
    tail = ", NULL" if "ADD" in alter else ""
    pipeline.run(f"INSERT INTO _users_gho SELECT users.*{tail} FROM users;\n{CUT_OVER}")
    assert_no_leak(pipeline)


@pytest.mark.parametrize("older_release", [False, True])
def test_a_column_that_is_stored_already_is_blanked_with_its_input(
    pipeline, monkeypatch, older_release
):
    pipeline.run(USERS.format(", low VARCHAR(80) AS (LOWER(mail)) STORED"))
    with monkeypatch.context() as patch:
        if older_release:
            masked(pipeline, None)
            patch.setattr(mask_settings, "_RULES", 0)
            patch.setattr(inheritance, "derived_masks", lambda *_: {})
        pipeline.sync()
    assert files_holding(pipeline.folder / "lake", "secret-")
    masked(pipeline, None)
    with pytest.raises(ConfigError, match="low is plain and would be dropped"):
        pipeline.sync()
    confirm_masks(Lake(load_config(pipeline.config_file)))
    assert_no_leak(pipeline)
