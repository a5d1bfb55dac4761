"""The manual's links lead somewhere, and its guides' commands work."""

import os
import re
import subprocess
import sys
from pathlib import Path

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

    def run(script, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        script = script.replace("shop_", f"{pipeline.database}_")
        options = {"cwd": pipeline.folder, "env": os.environ | variables | {"PATH": path}}
        return subprocess.check_output(["sh", "-ec", script], text=True, **options)

    find, write = blocks("undo.md", "sh")
    *_, first, last = next(line for line in run(find).splitlines() if "update_" in line).split()
    run(write, FIRST=first, LAST=last)
    lines = (pipeline.folder / "before.csv").read_text().replace('"', "").split()
    assert lines == ["id,status", "1,paid", "2,new", "3,sent"]
