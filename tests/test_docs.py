"""The examples in the README and the docs are real.

A page's `python` blocks run in order as one script, in an empty folder with a default store of its own. Its `sql`
blocks run on a store with some entries. A block after the line `<!-- not run -->` only has to parse.
"""

import ast
import re

import pytest

from tests.support import ROOT, python, sql

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language, runnable=True):
    found = re.findall(rf"(<!-- not run -->\n+)?^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
    return [code for marker, code in found if bool(marker) != runnable]


def pages_with(language, runnable=True):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, language, runnable)], ids=lambda p: p.name)


@pages_with("python")
def test_python_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join([*blocks(page, "python"), "print('finished')"]))
    assert python(script, cwd=tmp_path, CUTE_DSL_ARCH="sm_90a").endswith("finished")


def test_other_python_examples_parse():
    assert all(ast.parse(code).body for page in PAGES for code in blocks(page, "python", runnable=False))


@pages_with("sql")
def test_sql_examples_run(page, store, path):
    for size in (64, 128):
        store.cached(lambda n: bytes(n), name="softmax")(size)
    answers = [sql(path, statement) for code in blocks(page, "sql") for statement in code.split(";\n") if statement]
    assert any(answers)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "code", page.read_text(), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
