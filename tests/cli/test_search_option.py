"""-L, for a library and a dependency that lie where nothing else would look."""

import pytest

from support import run


@pytest.fixture
def folders(lib, tmp_path):
    for recipe, folder in (("top", "one"), ("mid", "one"), ("leaf", "two")):
        built = lib(recipe)
        (tmp_path / folder).mkdir(exist_ok=True)
        built.rename(tmp_path / folder / built.name)
    return "-L", "one", f"-L{tmp_path / 'two'}"


@pytest.mark.parametrize("more", [[], ["--isolated"]])
def test_call(folders, tmp_path, more):
    command = "-m", "pyrtmod", "call", "top", "int top(void)", *more
    assert run(*command, *folders, cwd=tmp_path).stdout == "3\n"
    assert "libleaf" in run(*command, *folders[:2], cwd=tmp_path).stderr


def test_inspect(folders, tmp_path):
    command = "-m", "pyrtmod", "inspect", "top"
    done = run(*command, *folders, cwd=tmp_path)
    assert done.returncode == 0 and str(tmp_path / "two" / "libleaf") in done.stdout
    assert run(*command, *folders[:2], cwd=tmp_path).returncode == 1


def test_bindings_move_with_their_relative_folders(folders, tmp_path):
    (tmp_path / "top.h").write_text("int top(void);")
    (tmp_path / "project" / "python").mkdir(parents=True)
    (tmp_path / "one").rename(tmp_path / "project" / "one")
    command = "-m", "pyrtmod", "bind", "top", "../top.h", "-o", "python/top_c.py"
    assert run(*command, *folders, cwd=tmp_path / "project").stderr == ""
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    assert run("-c", "import top_c; print(top_c.top())", cwd=moved / "python").stdout == "3\n"
