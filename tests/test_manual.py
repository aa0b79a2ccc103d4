import doctest
import importlib
import os
import re
import sys

import pytest

from support import FIXTURES, ROOT, need, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEED_TVM = ("tvm.md", "tvm-ffi.md", "models.md", "language-models.md", "deploying.md")


@pytest.mark.linux
@pytest.mark.toolchain
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.peers] * (page.name in NEED_TVM))
        for page in PAGES
        if re.search("```(pycon|console)", page.read_text("utf-8"))
    ],
)
def test_examples(page, tmp_path):
    if page.name in NEED_TVM:
        need("tvm")
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    (tmp_path / "bin").mkdir()
    for name, arguments in (("python3", ""), ("pyrtmod", "-m pyrtmod")):
        (tmp_path / "bin" / name).write_text(
            f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n'
        )
        (tmp_path / "bin" / name).chmod(0o755)
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    done = run(ROOT / "tests" / "examples.py", page, cwd=tmp_path, env={"PATH": path}, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.linux
def test_docstring_examples():
    sources = [path for path in (ROOT / "pyrtmod").rglob("*.py") if ">>>" in path.read_text()]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert results and all(result.attempted and not result.failed for result in results)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(
        r"\]\(([\w/.-]*\.md)(?:#([\w-]+))?\)", page.read_text("utf-8")
    ):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE)
        anchors = [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]
        assert not anchor or anchor in anchors


def test_every_problem_kind_is_documented():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "pyrtmod").rglob("*.py"))
    kinds = set(re.findall(r'Problem\(\s*"([a-z-]+)"', source))
    page = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8")
    assert len(kinds) > 15 and [kind for kind in kinds if f"`{kind}`" not in page] == []
