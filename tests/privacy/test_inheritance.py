"""Which columns a mask reaches as a table is altered, renamed or copied."""

import json

import pytest

from cdc_assets.config import load_config
from cdc_assets.model.definition import QUERIED, TableName
from cdc_assets.privacy.inheritance import Relatives, masked_schema
from tests.model.test_schema import defined

USERS = TableName("shop", "users")
COLUMNS = "pin char(4), email varchar(40), city text"
BOTH = {"pin": "drop", "email": "hash"}
# The table, where its masks come from, its columns, whether DDL tells their lineage, its masks.
CASES = {
    "column renamed": ("users", "users", "code char(4)<pin, city text", True, {"code": "drop"}),
    "plain column added": ("users", "users", f"{COLUMNS}, n int=", True, BOTH),
    "dropped and added": ("users", "users", "pin text=, email text=", True, BOTH),
    "letter case": (
        "users",
        "users",
        "PIN char(4), Email text",
        False,
        {"PIN": "drop", "Email": "hash"},
    ),
    "renamed unseen": (
        "users",
        "users",
        "pin char(4), mail text, city text",
        False,
        {"pin": "drop", "mail": "hash"},
    ),
    "table renamed or copied": ("people", "users", COLUMNS, False, BOTH),
    "gh-ost": ("_users_gho", "_users_gho", COLUMNS, False, BOTH),
    "pt-online-schema-change": ("__users_new", "__users_new", COLUMNS, False, BOTH),
    "large hadron migrator": ("lhmn_users", "lhmn_users", COLUMNS, False, BOTH),
    "selected": (
        "copy",
        None,
        "pin char(4), mail varchar(40)",
        False,
        {"pin": "drop", "mail": "hash"},
    ),
    "unrelated": ("shops", "shops", COLUMNS, False, {}),
    "unmasked": ("public", "users", COLUMNS, False, {"pin": "drop"}),
}


@pytest.mark.parametrize(("table", "origin", "columns", "told", "masks"), CASES.values(), ids=CASES)
def test_masks_are_inherited(tmp_path, table, origin, columns, told, masks):
    tables = {"shop.users": {"drop": "pin", "hash": "email"}, "shop.public": {"unmask": "email"}}
    settings = {"sources": {"main": {"url": "mysql://cdc@127.0.0.1"}}, "tables": tables}
    (tmp_path / "cdc.yaml").write_text(json.dumps(settings | {"hash_key": "k" * 32}))
    config, schemas = load_config(tmp_path / "cdc.yaml"), {}

    def define(name, masks_from, definition, lineage):
        arguments = (definition, lineage, Relatives(masks_from, schemas.keys, schemas.get))
        schemas[name] = masked_schema(config, name, *arguments, lossless=True, confirmed={})
        return {each.name: each.mask for each in schemas[name].columns if each.mask}

    assert define(USERS, USERS, defined(COLUMNS)[0], None) == BOTH
    definition, lineage = defined(columns)
    masks_from = TableName("shop", origin) if origin else QUERIED
    found = define(TableName("shop", table), masks_from, definition, lineage if told else None)
    assert found == masks
