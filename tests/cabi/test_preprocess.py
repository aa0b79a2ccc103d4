"""The preprocessor on texts and files of the tests' own."""

import os
import random
import re

import pytest

from pyrtmod import NotFoundError
from pyrtmod.cabi.lexer import located_tokens, tokenize
from pyrtmod.cabi.macros import MAX_ARGUMENT_DEPTH, MAX_LINE_EXPANSION, Macro, expand
from pyrtmod.cabi.preprocess.files import MAX_FILE_BYTES
from pyrtmod.cabi.preprocess.folders import header_folders
from pyrtmod.cabi.preprocess.predefined import predefined
from pyrtmod.cabi.preprocess.reader import MAX_INCLUDE_DEPTH, MAX_INCLUDES, MAX_TOTAL_CHARACTERS, Preprocessor
from support import FIXTURES

HARD_CASES = sorted((FIXTURES / "preprocess").glob("*.h"))


def preprocessor(*folders):
    macros = {name: Macro(text, "<predefined>", 0) for name, text in predefined().items()}
    return Preprocessor(macros, [str(folder) for folder in folders], set())


def joined(lines):
    return " ".join(token for line in lines for token in line.tokens)


def read(text, *folders):
    return joined(preprocessor(*folders).read(text, "text"))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("a+++b<<=c...d->e", "a ++ + b <<= c ... d -> e"),
        ("1e+5f .5 0x1p-3 1..2 0xe+1 a.b", "1e+5f .5 0x1p-3 1..2 0xe+1 a . b"),
        (r"""L"a\"b"u8"c"'\''x'y'""", r"""L"a\"b" u8"c" '\'' x 'y'"""),
        ('a/**/b/* " */c//d\ne"/*"', 'a b c e "/*"'),
        ("\ufeffin\\\r\nt\xa0x\r\n// a \\\n b\n;", "int x ;"),
        ("<::><%%>%:%:%:", "[ ] { } ## #"),
        ("$a größe @ /* open", "$a größe @ /*"),
    ],
)
def test_tokens(text, tokens):
    assert tokenize(text) == tokens.split()


def test_offsets_point_into_the_original_text():
    text = "\ufeffint /* c */ \\\r\n lo\\\nng\\\n(x"
    starts = [text.index(start) for start in ("int", "lo", "(", "x")]
    assert located_tokens(text) == list(zip(["int", "long", "(", "x"], starts, strict=True))


def test_macros_are_rebuilt_from_their_definitions_and_found_by_get_alone():
    reader = preprocessor()
    text = "\n#define N 4 /* four */\n#define F(a, ...) a + \\\n #__VA_ARGS__\n#define G (N)\n#define S S"
    assert list(reader.read(text, "mine")) == []
    f, g = reader.macros["F"], reader.macros["G"]
    assert (f.parameters, f.is_variadic, f.file, f.line) == (("a", "__VA_ARGS__"), True, "mine", 3)
    assert (g.parameters, g.is_variadic, g.definition, g.line) == (None, False, " (N)", 5)

    class Stored:
        def get(self, name):
            return Macro(reader.macros[name].definition, "", 0) if name in reader.macros else None

    tokens = expand(tokenize("F(G, long int) S"), Stored())
    assert tokens == ["(", "4", ")", "+", '"long int"', "S"]
    assert set(map(type, tokens)) == {str}


def test_lines_know_their_place():
    text = 'a /* 1\n2 */ b\n/*\n*/ c \\\n d\n#define F(x) x\nF(\ne\n)\nf\n#line 70 "g.y"\ng'
    places = [(x.tokens[0], x.file, x.line) for x in preprocessor().read(text, "t")]
    assert places == [("a", "t", 1), ("c", "t", 4), ("e", "t", 7), ("f", "t", 10), ("g", "g.y", 70)]


def test_packing_follows_every_spelling_of_the_pragma():
    text = """
        a
        #pragma pack(2)
        b _Pragma("pack(push, outer, 1)") c __pragma(pack(push, 4)) d
        #pragma pack(3)
        e
        #pragma pack(pop, outer)
        f _Pragma(
        "pack()") g
    """
    packs = {line.tokens[0]: line.pack for line in preprocessor().read(text, "t")}
    assert packs == {"a": 0, "b": 2, "c": 1, "d": 4, "e": 4, "f": 2, "g": 0}


def test_encodings_and_line_ends_change_nothing(tmp_path):
    write(tmp_path, {"a.h": b"\xef\xbb\xbf#define A 1 \\\r\n+ 2 // caf\xe9\r\n#if\xc2\xa0A\rA\xa0;\r#endif"})
    assert read("#include <a.h>", tmp_path) == "1 + 2 ;"


def test_the_search_and_its_record(tmp_path):
    write(
        tmp_path,
        {
            "one/a.h": 'first\n#include_next <a.h>\n#if __has_include("no.h")\nwrong\n#endif',
            "two/a.h": '#include "sub/b.h"\n#if !__has_include_next(<a.h>)\nlast\n#endif',
            "two/sub/b.h": '#include "c.h"\n#include "../sub/c.h"\n#include <c.h>',
            "two/sub/c.h": "#pragma once\nbeside",
            "two/c.h": "listed",
            "one/c.h/a folder": "",
        },
    )
    reader = preprocessor(tmp_path / "one", tmp_path / "two")
    assert joined(reader.include("a.h")) == "first beside listed last"
    names = ["one/a.h", "two/a.h", "two/sub/b.h", "two/sub/c.h", "two/c.h"]
    assert reader.files == {str(tmp_path / name): (tmp_path / name).read_bytes() for name in names}
    absent = ["one/no.h", "two/no.h", "one/c.h"]
    assert reader.absent == {str(tmp_path / name) for name in absent}
    assert joined(Preprocessor({}, [], reader.once).include(str(tmp_path / "two/sub/c.h"))) == ""


def test_the_working_directory_is_used_only_when_asked_for(tmp_path, monkeypatch):
    write(tmp_path, {"a.h": "here"})
    monkeypatch.chdir(tmp_path)
    assert read('#include "./a.h"') == joined(preprocessor().include("./a.h")) == "here"
    with pytest.raises(NotFoundError):
        read('#include "a.h"')
    with pytest.raises(NotFoundError):
        list(preprocessor().include("a.h"))


def test_a_missing_header_names_the_places_and_the_includers(tmp_path):
    write(tmp_path, {"a.h": "\n#include <b.h>", "b.h": "\n\n#include <gone.h>"})
    with pytest.raises(NotFoundError) as caught:
        list(preprocessor(tmp_path, tmp_path / "other").include("a.h"))
    message = str(caught.value)
    assert message.startswith(f"{tmp_path / 'b.h'}:3: cannot find the header 'gone.h'")
    assert f"\n  {tmp_path / 'other'}\n" in message
    assert message.endswith(f"included from {tmp_path / 'a.h'}:2")


@pytest.mark.linux
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.h")
    with pytest.raises(ValueError, match=r"^text:1: cannot read .*pipe.h: it is not a regular"):
        read("#include <pipe.h>", tmp_path)
    with pytest.raises(ValueError, match=r"^cannot read .*pipe.h: it is not a regular file"):
        list(preprocessor(tmp_path).include("pipe.h"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n#error don't do /* this */ that", "2: #error don't do"),
        ('_Pragma("GCC error \\"no\\"")', '1: #pragma GCC error "no"'),
        ("\n#if 1\n", "2: #if has no #endif"),
        ("#endif", "1: #endif has no #if"),
        ("#if 1\n#else\n#elif 1\n#endif", "3: #elif follows #else"),
        ("#if 0\n#elif\n#endif", "2: #elif needs a condition"),
        ("#if 1 +\n#endif", "1: "),
        ("#if defined(1)\n#endif", "1: defined needs the name"),
        ("#ifdef\n#endif", "1: #ifdef needs the name"),
        ("#inclde <a.h>", "1: #inclde is not a directive"),
        ("#include a.h", "1: a header is named as"),
        ("a\n/* b\n", "2: a comment has no end"),
        ("#define F(a, a)", "1: a macro's parameters must be distinct"),
        ("#define F(a) a\nF(1,\n2)", "2: the macro F takes 1 argument(s), but got 2"),
        ("#define F(a) a\nF(1\n\n2", "2: the arguments of F have no closing"),
        ("#define F(a) a\nF(1\n#error inside\n)", "3: #error inside"),
        ("#define F(a) #b\nF(1)", "2: # is not followed by a parameter"),
        ("#define F(a) a ## +\nF(x)", "2: pasting x and + in the macro F"),
        ("#define F ## a\nF", "2: ## cannot start or end"),
    ],
)
def test_mistakes_are_located(text, message):
    with pytest.raises(ValueError, match="^text:" + re.escape(message)):
        read(text)


def doubling(first, step):
    return first + "".join(f"\n#define M{n + 1}{step.format(f'M{n}')}" for n in range(40))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (doubling("#define M0", " {0} {0}") + "\nM40", MAX_LINE_EXPANSION),
        (doubling("#define M0(a) a##a", "(a) {0}(a##a)") + "\nM40(x)", MAX_LINE_EXPANSION),
        (doubling("#define M0(a) #a", "(a) {0}(#a)") + '\nM40("")', MAX_LINE_EXPANSION),
        ("#define F(a) a\n" + "F(" * 300 + ")" * 300, MAX_ARGUMENT_DEPTH),
        ("#include <itself.h>", MAX_INCLUDE_DEPTH),
        ("#include <twice0.h>", MAX_INCLUDES),
        ("#include <large.h>", MAX_FILE_BYTES),
        ("#include <wide.h>\n" * 40, MAX_TOTAL_CHARACTERS),
    ],
    ids=["tokens", "pasting", "quoting", "nesting", "depth", "includes", "size", "characters"],
)
def test_runaway_headers_meet_a_limit(tmp_path, text, limit):
    write(tmp_path, {f"twice{n}.h": f"#include <twice{n + 1}.h>\n" * 2 for n in range(40)})
    write(tmp_path, {"twice40.h": "", "itself.h": "#include <itself.h>"})
    write(tmp_path, {"wide.h": "#define WIDE " + "x" * 2**20})
    with open(tmp_path / "large.h", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match=rf":\d+: .* limit of {limit} "):
        read(text, tmp_path)


def test_many_modest_expansions_meet_a_limit(monkeypatch):
    monkeypatch.setattr("pyrtmod.cabi.macros.MAX_TOTAL_EXPANSION", 1000)
    with pytest.raises(ValueError, match="limit of 1000 characters for one header"):
        read("#define A b c d\n" + "A\n" * 1000)


def test_a_long_chain_of_macros_needs_no_recursion():
    assert read("".join(f"#define M{n} M{n + 1}\n" for n in range(5000)) + "M0") == "M5000"


def test_folders_beside_the_library_come_first(tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", str(tmp_path / "cpath"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    expected = [str(tmp_path / name) for name in ("include", "cpath", "conda/include")]
    for folder in ("lib", "bin", "lib/x86_64-linux-gnu"):
        found = header_folders(str(tmp_path / folder / "libx.so"))
        assert [name for name in found if name in expected] == expected


def test_mutated_headers_raise_only_the_promised_errors():
    texts = [path.read_text("utf-8") for path in HARD_CASES]
    words = [word for text in texts for word in re.findall(r"\w+|\W", text)]
    words += ["##", "\\\n", "/*", "\0", "\r", "\udcff", "²", "\n#include ", "\n#if ", "\n#line "]
    outcomes = set()
    for seed in range(int(os.environ.get("PYRTMOD_TEST_MUTATIONS", 600))):
        chance = random.Random(seed)
        pieces = re.findall(r"\w+|\W", chance.choice(texts))
        for _ in range(chance.randint(1, 5)):
            start = chance.randrange(len(pieces))
            pieces[start : start + chance.randint(0, 3)] = chance.choices(words, k=chance.randint(0, 3))
        text = "".join(pieces)
        assert all(offset < len(text) for _, offset in located_tokens(text))
        try:
            list(Preprocessor({}, [], set()).read(text, "text"))
            outcomes.add("read")
        except (ValueError, NotFoundError) as error:
            assert re.match(r".*:-?\d+: ", str(error)), seed
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
