"""Rules of the design that no linter checks."""

import ast
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import cdc_assets

ROOT = Path(cdc_assets.__file__).parent
SOURCE_KINDS = {"MySQLSource", "KafkaSource"}


@cache
def nodes():
    return [
        (path.relative_to(ROOT), node)
        for path in sorted(ROOT.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef | ast.MatchClass | ast.Call)
    ]


def test_no_two_classes_share_a_name_but_the_formats_readers_and_writers():
    places = defaultdict(list)
    for path, node in nodes():
        if isinstance(node, ast.ClassDef) and not (
            "formats" in path.parts and node.name in ("Reader", "Writer")
        ):
            places[node.name].append(str(path))
    assert len(places) > 100
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def asks_for_kind(node):
    if isinstance(node, ast.MatchClass):
        asked = node.cls
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
        asked = node.args[1]
    else:
        return False
    return not SOURCE_KINDS.isdisjoint(re.findall(r"\w+", ast.unparse(asked)))


def test_only_config_and_sources_ask_which_kind_a_source_is():
    asking = {path for path, node in nodes() if asks_for_kind(node)}
    assert asking
    # The Kafka client serves only Kafka sources, and asserts that for the type checker.
    assert [path for path in asking if path.parts[0] not in ("config", "sources", "kafka")] == []
