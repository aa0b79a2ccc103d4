import zlib
from pathlib import Path

import pytest

from pyrtmod.cli.main import main

HEADER = """
#include <stddef.h>
enum color { RED = 1, GREEN = 2, BLUE = 4 };
#define TEN 10
#define NAME "ten"
#define twice(x) (2 * (x))
#define measure(text) length((text))
typedef int number;
enum color add(int a, int b);
size_t length(const char *);
double echo_double(double);
const char *echo_text(const char *);
"""


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*words):
        status = main(["call", *map(str, words)])
        out, err = capsys.readouterr()
        return status, (out + err).strip()

    return invoke


@pytest.fixture
def described(call, lib):
    Path("Infrastructure").mkdir()
    Path("Infrastructure/basics.h").write_text(HEADER)
    Path("more.h").write_text("#define MORE (TEN + EXTRA + ONE)")
    options = "--header", "basics.h", "--header", "./more.h", "-I", "Infrastructure"
    return lambda *words: call(*options, "-DEXTRA=-3", "-D", "ONE", lib("basics"), *words)


@pytest.mark.parametrize(
    ("words", "output"),
    [
        (["add", "TEN", "RED|BLUE"], "15"),
        (["add", "RED", "1"], "2 (GREEN)"),
        (["add", "MORE", "twice(3)"], "14"),
        (["number add(number, number)", "RED", "1"], "2"),
        (["echo_double", "TEN"], "10.0"),
        (["echo_text", "TEN"], "TEN"),
        (["twice", "TEN"], "20"),
        (["measure", "1234"], "4"),
        (["NAME"], "ten"),
    ],
)
def test_names_from_headers(described, words, output):
    assert described(*words) == (0, output)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["add", "TEM", "1"], "argument 1 (a: int): expected a number, not 'TEM'"),
        (["add", "NAME", "1"], "expected a number, not 'NAME'"),
        (["add", "number", "1"], "expected a number, not 'number'"),
        (["add", "", "1"], "expected a number, not ''"),
        (["add", "1"], "takes 2 arguments"),
        (["twice"], "takes 1 argument"),
        (["measure", "a", "b"], "takes 1 argument"),
        (["lenght", "a"], "length"),
        (["TEN", "1"], "not a function"),
        (["number"], "is a type"),
    ],
)
def test_mistakes(described, words, message):
    status, output = described(*words)
    assert status == 1 and output.startswith("pyrtmod: error: ") and message in output


@pytest.mark.linux
@pytest.mark.toolchain
@pytest.mark.parametrize("more", [[], ["--isolated"]])
@pytest.mark.parametrize(
    ("words", "output"),
    [
        (["zlib.h", "z", "crc32", 0, "hello", 5], str(zlib.crc32(b"hello"))),
        (["zlib.h", "z", "zError", "Z_DATA_ERROR"], "data error"),
        (["zlib.h", "z", "deflateInit", "NULL", "Z_BEST_SPEED"], "-2"),
        (["stdlib.h", "c", "div", 7, 2], "div_t(quot=3, rem=1)"),
        (
            [
                "sqlite3.h",
                "sqlite3",
                "sqlite3_mprintf",
                "%d %.1f %s %s %Q %d",
                -1,
                2.5,
                "2024-01-01",
                '"12"',
                "NULL",
                "SQLITE_ROW",
            ],
            "-1 2.5 2024-01-01 12 NULL 100",
        ),
    ],
)
def test_real_headers(call, words, output, more):
    assert call(*more, "--header", *words) == (0, output)
