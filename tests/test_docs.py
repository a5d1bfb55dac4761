"""The manual's links lead somewhere, and its guides' commands work."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.lakes import files_holding
from tests.servers.mysql import debian_file

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return CODE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def blocks(name, language):
    found = CODE.findall((ROOT / "docs" / name).read_text(encoding="utf-8"))
    return [code for kind, code in found if kind == language]


def in_database(pipeline, text):
    return re.sub(r"\bshop(?=[._/])", pipeline.database, text).replace(
        "/data/", f"{pipeline.folder}/"
    )


def run(pipeline, script, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": pipeline.folder, "env": os.environ | variables | {"PATH": path}}
    return subprocess.check_output(
        ["sh", "-ec", in_database(pipeline, script)], text=True, **options
    )


def last_value(pipeline, code):
    """Run Python, and give the value of its last line."""
    *lines, last = in_database(pipeline, code).splitlines()
    exec("\n".join(lines), names := {})
    return eval(last, names)


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    broken, listed = [], set()
    for page in PAGES:
        for path, anchor in re.findall(r"]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
            if page.name == "README.md":
                listed.add(target)
    assert not broken
    assert {page.name for page in ROOT.glob("docs/*.md") if page.resolve() not in listed} == set()


def test_the_guide_to_undoing_gives_the_earlier_rows(pipeline):
    pipeline.check(
        """CREATE TABLE orders (id INT PRIMARY KEY, status TEXT);
        INSERT INTO orders VALUES (1, 'new'), (2, 'new'), (3, 'sent')"""
    )
    pipeline.run("UPDATE orders SET status = 'paid' WHERE id = 1;\nUPDATE orders SET status = 'x'")

    find, write = blocks("undo.md", "sh")
    *_, first, last = next(
        line for line in run(pipeline, find).splitlines() if "update_" in line
    ).split()
    run(pipeline, write, FIRST=first, LAST=last)
    lines = (pipeline.folder / "before.csv").read_text().replace('"', "").split()
    assert lines == ["id,status", "1,paid", "2,new", "3,sent"]


@pytest.fixture
def orders(pipeline):
    """The lake has a table whose changes have left delete files."""
    rows = ", ".join(f"({id}, 'new')" for id in range(1, 41))
    pipeline.check(
        f"CREATE TABLE orders (id INT PRIMARY KEY, status TEXT);\nINSERT INTO orders VALUES {rows}"
    )
    pipeline.check(
        "UPDATE orders SET status = 'paid' WHERE id = 7;\nDELETE FROM orders WHERE id = 8"
    )
    return pipeline


def test_the_recipes_for_other_tools_read_the_rows(orders):
    pyiceberg, polars = (last_value(orders, code) for code in blocks("reading.md", "python"))
    assert pyiceberg[["id", "status"]].values.tolist() == [[7, "paid"]]
    assert polars.select("id", "status").sort("id").rows() == orders.run("SELECT * FROM orders")
    clickhouse = in_database(orders, blocks("reading.md", "sql")[0])
    script = "import chdb, sys; print(chdb.query(sys.argv[1], 'CSV'))"
    command = [sys.executable, "-c", script, clickhouse]
    assert subprocess.check_output(command, cwd=orders.folder).split() == [b"39"]


def test_the_guide_to_consuming_gives_the_rows_and_then_their_changes(orders):
    [program], [command] = (blocks("consuming.md", each) for each in ("python", "sh"))
    (orders.folder / "consume.py").write_text(in_database(orders, program))
    options = {"cwd": orders.folder, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", "consume.py"], **options) as consumer:
        try:
            assert consumer.stdout.readline().count("'insert'") == 39
            orders.check("DELETE FROM orders WHERE id = 9")
            assert re.search(r"'delete'.*'id': 9|'id': 9.*'delete'", consumer.stdout.readline())
        finally:
            consumer.kill()
    # From the first change, so that the command ends.
    lines = run(orders, command.partition("--since")[0]).splitlines()
    assert [json.loads(line)["id"] for line in lines] == [7, 7, 8, 9]


def test_the_guide_to_an_erasure_request_leaves_no_byte(pipeline):
    pipeline.check(
        """CREATE TABLE users (id INT PRIMARY KEY, email TEXT, city TEXT);
        INSERT INTO users VALUES (1, 'ann@example.com', 'Lund'), (2, 'bo@example.com', 'Pori')"""
    )
    pipeline.run("UPDATE users SET city = 'Umeå' WHERE id = 1;\nDELETE FROM users WHERE id = 1")
    count, erase = blocks("erasure-request.md", "sh")
    run(pipeline, count)
    assert files_holding(pipeline.folder / "lake", "ann@")
    assert re.search(r"versions\W+0\b", run(pipeline, erase))
    assert not files_holding(pipeline.folder / "lake", "ann@", "Lund", "Umeå")
    pipeline.assert_equal()


@pytest.mark.system
def test_the_alert_rules_fire_in_prometheus(tmp_path):
    [rules] = (each for each in blocks("service.md", "yaml") if each.startswith("groups"))
    (tmp_path / "rules.yml").write_text(rules)
    healthy = {"leader": 1, "faults": 0, "lag_seconds": 1, "binlog_purge_seconds": 10**6}
    wrong = {"leader": 0, "faults": 1, "lag_seconds": 400, "binlog_purge_seconds": 600}
    alerts = [rule["alert"] for rule in yaml.safe_load(rules)["groups"][0]["rules"]]

    def case(values, firing):
        return {
            "interval": "1m",
            "input_series": [
                {"series": f"cdc_assets_{name}", "values": f"{value} " * 10}
                for name, value in values.items()
            ],
            "alert_rule_test": [
                {"eval_time": "9m", "alertname": name, "exp_alerts": [{}] if name == firing else []}
                for name in alerts
            ],
        }

    cases = [
        case(healthy | {name: wrong[name]}, alert)
        for name, alert in zip(wrong, alerts, strict=True)
    ]
    test = {"rule_files": ["rules.yml"], "tests": [case(healthy, None), *cases]}
    (tmp_path / "test.yml").write_text(json.dumps(test))
    promtool = debian_file("prometheus", "usr/bin/promtool")
    subprocess.run([promtool, "test", "rules", "test.yml"], cwd=tmp_path, check=True)
