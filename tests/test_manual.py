import doctest
import importlib
import os
import re
import sys

import pytest
import reference
from tvm_builds import link_deployed

import pyrtmod
from support import FIXTURES, ROOT, need, run, unavailable

README = ROOT / "README.md"
DOCS = ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
NEED_TVM = ("model.md", "models.md", "kernels.md", "devices.md", "tvm-ffi.md", "deploying.md")
# What a page loads besides the libraries that the README's test command asks for.
NEED_LIBRARIES = {"leaving-a-call.md": ("png16", "lua5.4")}
# The README has no room to build its libraries, so it runs where these pages have built them.
README_BLOCKS = {"loading.md": "", "model.md": "model"}


@pytest.fixture
def check_examples(tmp_path):
    """Runs a page as if in a clone from which pyrtmod was installed."""
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    (tmp_path / "bin").mkdir()
    for name, arguments in (("python3", ""), ("pyrtmod", "-m pyrtmod")):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    metadata = tmp_path / "site" / "pyrtmod-0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: pyrtmod\nVersion: 0\n")
    project = (ROOT / "pyproject.toml").read_text("utf-8")
    entry_point = re.search(r'"pyrtmod.functions"]\n.*', project)[0].replace('"', "")
    (metadata / "entry_points.txt").write_text(f"[{entry_point}\n")
    variables = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": f"{ROOT}:{metadata.parent}"}

    def check(*arguments):
        script = ROOT / "tests" / "examples.py"
        done = run(script, *arguments, cwd=tmp_path, env=variables, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr

    return check


def with_models_built(page, folder):
    """The rest of the page, once its commands that compile a model have run. Other tests share those runs."""

    def compile_model(command):
        link_deployed(command[1], folder)
        return ""

    text = page.read_text("utf-8")
    rest = re.sub(r"^\$ python3 fixtures/tvm/(\w+\.py) \.\n(\.\.\.\n)?", compile_model, text, flags=re.MULTILINE)
    (folder / page.name).write_text(rest, "utf-8")
    return folder / page.name


@pytest.mark.linux
@pytest.mark.toolchain
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.peers] * (page.name in NEED_TVM))
        for page in PAGES
        if page != README and re.search("```(pycon|console)", page.read_text("utf-8"))
    ],
)
def test_examples(page, check_examples, tmp_path):
    if page.name in NEED_TVM:
        need("tvm")
    for library in NEED_LIBRARIES.get(page.name, ()):
        if pyrtmod.find_library(library) is None:
            unavailable(f"{library} is not installed")
    if page.name == "deploying.md":
        page = with_models_built(page, tmp_path)
    check_examples(page)
    if page.name in README_BLOCKS:
        check_examples(README, README_BLOCKS[page.name])


def as_example(tables, column):
    """A pycon block of the code in one column. The third column has what each row gives."""
    session = []
    for row in "".join(tables).splitlines():
        cells = [re.findall("`(.*?)`", cell) for cell in row.split("|")[1:-1]]
        session += [*(f">>> {line}" for line in cells[column]), *cells[2]]
    assert session
    return "\n".join(["```pycon", *session, "```"])


def tables_under(heading, page):
    return re.findall(re.escape(heading) + r"\n\|[-|]+\n((?:\|.*\n)+)", page)


@pytest.mark.linux
@pytest.mark.toolchain
def test_each_line_of_c_in_python_gives_what_its_table_says(check_examples, tmp_path):
    page = (DOCS / "reference" / "c-to-python.md").read_text("utf-8")
    (tmp_path / "page.md").write_text(page + as_example(tables_under("| C | Python | gives |", page), 1), "utf-8")
    check_examples("page.md")


@pytest.mark.linux
@pytest.mark.toolchain
@pytest.mark.parametrize("column", [0, 1], ids=["before", "after"])
@pytest.mark.parametrize("peer", ["ctypes", pytest.param("cffi", marks=pytest.mark.peers)])
def test_both_sides_of_a_port_give_what_the_table_says(peer, column, check_examples, tmp_path):
    need(peer)
    tables = tables_under(f"| {peer} | pyrtmod | both give |", (DOCS / "guides" / "porting.md").read_text("utf-8"))
    (tmp_path / "column.md").write_text(as_example(tables, column), "utf-8")
    check_examples("column.md")


def test_the_index_lists_every_page():
    listed = re.findall(r"\(([\w/-]+\.md)\)", (DOCS / "index.md").read_text("utf-8"))
    assert {DOCS / name for name in listed} == set(PAGES) - {README, DOCS / "index.md"}


def test_the_reference_says_what_the_docstrings_do():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run python tests/reference.py"


@pytest.mark.linux
def test_docstring_examples():
    sources = [path for path in (ROOT / "pyrtmod").rglob("*.py") if ">>>" in path.read_text()]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert results and all(result.attempted and not result.failed for result in results)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]*\.md)?(?:#([\w-]+))?\)", page.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text("utf-8"), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{target}#{anchor}"


def test_every_problem_kind_is_documented():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "pyrtmod").rglob("*.py"))
    kinds = set(re.findall(r'Problem\(\s*"([a-z-]+)"', source))
    page = (DOCS / "reference" / "problems.md").read_text("utf-8")
    assert len(kinds) > 15 and [kind for kind in kinds if f"`{kind}`" not in page] == []
