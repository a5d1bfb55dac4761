import pytest

from cdc_assets.model.definition import ColumnDefinition, Lineage, TableDefinition
from cdc_assets.model.schema import continues, evolve
from cdc_assets.mysql.ddl import parse_column_type


def defined(text, key=("id",)):
    """Parse "a int, b text<a, c int=7", where b was called a, and c is new with a default."""
    columns, lineage = [], []
    for item in f"id int, {text}".split(", "):
        item, new, fill = item.partition("=")
        item, _, was = item.partition("<")
        name, kind = item.split(" ", 1)
        columns.append(ColumnDefinition(name, parse_column_type(kind)))
        lineage.append(Lineage(None, fill or None) if new else Lineage(was or name))
    return TableDefinition(tuple(columns), key), lineage


@pytest.mark.parametrize(
    ("before", "after", "masks", "stored", "carried"),
    [
        # The stored name of each column after id, with the id that it replaces and its fill.
        ("a int", "b int<a", ({}, {}), [("a", None, None)], True),
        (
            "a int, b text",
            "a text<b, b int<a",
            ({}, {}),
            [("b", None, None), ("a", None, None)],
            True,
        ),
        ("a varchar(3)", "a text", ({}, {}), [("a", None, None)], True),
        ("a int", "a bigint", ({}, {}), [("a_3", 2, None)], True),
        ("a text", "a blob", ({}, {}), [("a_3", None, None)], False),
        ("a text", "a date", ({}, {}), [("a_3", 2, None)], False),
        ("a int", "a int, b int=7", ({}, {}), [("a", None, None), ("b", None, "7")], True),
        ("a int", "a int=", ({}, {}), [("a_3", None, None)], True),
        ("a int", "a int", ({}, {"a": "hash"}), [("a_3", None, None)], False),
        ("a int", "a int", ({}, {"a": "drop"}), [("a_3", None, None)], True),
        ("a int", "a int", ({"a": "hash"}, {}), [("a_3", None, None)], False),
        ("a int", "a bigint", ({"a": "hash"},) * 2, [("a_3", 2, None)], True),
        ("a int", "a double", ({"a": "hash"},) * 2, [("a_3", None, None)], False),
    ],
)
def test_evolution(before, after, masks, stored, carried):
    old = evolve(None, defined(before)[0], None, masks[0], lossless=False)
    definition, lineage = defined(after)
    new = evolve(old, definition, lineage, masks[1], lossless=True)
    assert [(each.stored, each.replaces, each.fill) for each in new.columns[1:]] == stored
    assert continues(old, new, lineage) == carried
    assert new.stored_fields[: len(old.stored_fields)] == old.stored_fields, "fields only append"


@pytest.mark.parametrize(
    ("column", "key", "mask", "fields"),
    [
        ("a date", "id", None, ["a", "_cdc_raw_a"]),
        ("a date", "id", "hash", ["a"]),
        ("a date", "id", "drop", []),
        ("a int", "a", "drop", ["_cdc_raw_a"]),
    ],
)
def test_stored_fields(column, key, mask, fields):
    schema = evolve(None, defined(column, (key,))[0], None, {"a": mask}, lossless=False)
    assert [field.name for field in schema.columns[1].fields] == fields
