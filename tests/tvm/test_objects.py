"""The classes and mutable containers of tvm-ffi, with the oldest and the newest runtime."""

import os
import sys
from pathlib import Path

import pytest
from tvm_builds import WITHOUT_TORCH, built_with_tvm_ffi

from support import child, need, unavailable

pytestmark = [pytest.mark.linux, pytest.mark.peers]
PRELUDE = f"""
    {WITHOUT_TORCH}
    import copy, pickle, pydoc, signal, numpy as np, pytest
    from pyrtmod import get_object_type
"""
LOAD = """
    mod = pyrtmod.load_module(classes)
    pyrtmod.load_module(testing)
    Counter, Stepper = get_object_type("demo.Counter"), get_object_type("demo.Stepper")
"""


@pytest.fixture(scope="module")
def classes():
    """Built against the oldest headers, which every later runtime supports."""
    return built_with_tvm_ffi(wheel_of(oldest_python()), "classes.cc")


def oldest_python():
    pythons = os.environ.get("PYRTMOD_TEST_OLDER_TVM") or unavailable("needs an older TVM")
    return pythons.split(os.pathsep)[0]


def wheel_of(python):
    if python == sys.executable:
        return need("tvm_ffi")
    return next(Path(python).parent.parent.glob("lib/*/site-packages/tvm_ffi"))


@pytest.fixture(params=["newest", "oldest"])
def python(request):
    return sys.executable if request.param == "newest" else oldest_python()


@pytest.fixture
def check(python, classes):
    testing = wheel_of(python) / "lib" / "libtvm_ffi_testing.so"
    return lambda code, **values: child(
        PRELUDE + LOAD + code, python=python, classes=classes, testing=testing, **values
    )


def test_fields_methods_and_inheritance(check):
    code = """
    counter, stepper = Counter(3), Stepper(10, 5)
    assert (counter.add(4), counter.value, counter.start, Counter.live()) == (7, 7, 3, 2)
    counter.value, counter.note, stepper.step = 20, {"text": "x" * 20, "f": len}, 6
    assert counter.add(1) == 21 and counter.note == {"text": "x" * 20, "f": len}
    assert (stepper.advance(), stepper.add(1), stepper.value, stepper.live()) == (16, 17, 17, 2)
    assert isinstance(stepper, Counter) and issubclass(Counter, get_object_type("ffi.Object"))

    again = mod["echo"](stepper)
    assert type(again) is Stepper and again.type_key == "demo.Stepper"
    assert again == stepper != counter and {stepper: 1}[again] == 1
    counter.note = stepper
    del again, stepper
    assert counter.note.advance() == 23 and Counter.live() == 2
    counter.note = values = np.arange(3.0)
    assert counter.note.data_ptr == values.ctypes.data and Counter.live() == 1

    class Doubler(Counter):
        def __init__(self, start):
            super().__init__(2 * start)
            self.mine = start
    assert (Doubler(2).add(1), Doubler(2).mine) == (5, 2)
    mod.close()
    del counter
    print(Counter.live(), [name for name in sys.modules if name.startswith("tvm")])
    """
    assert check(code) == "0 []"


def test_mistakes_name_their_cause(check):
    code = """
    counter = Counter(3)
    class Forgetful(Counter):
        def __init__(self): pass
    mistakes = {
        "counter.valeu": (AttributeError, "demo.Counter has no .* 'valeu'; did you mean 'value'"),
        "counter.valeu = 1": (AttributeError, "did you mean 'value'"),
        "Counter.lvie()": (AttributeError, "did you mean 'live'"),
        "counter.start = 1": (AttributeError, "demo.Counter.start is read-only"),
        "del counter.value": (AttributeError, "cannot be deleted"),
        "counter.value = 'x'": (TypeError, "demo.Counter.value.*int"),
        "counter.value = 1 << 70": (OverflowError, "demo.Counter.value"),
        "counter.add('x')": (TypeError, "demo.Counter.add"),
        "counter.add(amount=1)": (TypeError, "by position"),
        "Counter.add(None, 1)": (TypeError, "belongs to a demo.Counter"),
        "Stepper.step.__get__(counter)": (TypeError, "belongs to a demo.Stepper"),
        "Counter.__init__(Stepper(1, 2), 1)": (TypeError, "cannot make a demo.Stepper"),
        "Counter()": (TypeError, "number of arguments"),
        "Counter(start=1)": (TypeError, "by position"),
        "Forgetful().value": (TypeError, "did not call super"),
        "copy.copy(counter)": (TypeError, "cannot be pickled or copied"),
        "get_object_type('testing.TestCxxNoAutoInit')(1, 2)": (TypeError, "has no constructor"),
        "get_object_type('testing.TestCxxKwOnly')(xx=1)": (TypeError, "did you mean 'x'"),
        "get_object_type('demo.Countre')": (pyrtmod.NotFoundError, "did you mean 'demo.Counter'"),
        "get_object_type(3)": (TypeError, "is a str"),
    }
    for statement, (kind, message) in mistakes.items():
        with pytest.raises(kind, match=message):
            exec(statement)
    print(counter.value)
    """
    assert check(code) == "3"


def test_no_type_is_known_before_a_runtime_is_loaded():
    code = """
    with pytest.raises(pyrtmod.NotFoundError, match="load the library"):
        get_object_type("demo.Counter")
    print("libtvm_ffi" in open("/proc/self/maps").read())
    """
    assert child(PRELUDE + code) == "False"


def test_dir_help_and_repr(check):
    code = """
    stepper = Stepper(1, 2)
    print(*[name for name in dir(stepper) if not name.startswith("_")])
    text = pydoc.render_doc(Stepper, renderer=pydoc.plaintext)
    for part in ("Stepper(int, int)", "add(self, int) -> int", "Adds to the value.",
                 "live() -> int", "int, read-only", "The first value."):
        assert part in text, part
    assert repr(stepper).startswith("<demo.Stepper value=1 start=1 note=None history=() step=2 at 0x")
    stepper.note = [stepper] * 1000
    assert len(repr(stepper)) < 2000
    assert "v_i64" not in repr(get_object_type("testing.TestCxxClassBase")(1, 2))
    for key in pyrtmod.get_global_func("ffi.GetRegisteredTypeKeys")():
        assert get_object_type(key).type_key == key
    """
    assert check(code) == "add advance history live note start step type_key value"


def test_constructors_and_fields_agree_with_tvm_ffi(check):
    code = """
    import tvm_ffi.testing
    from tvm_ffi.dataclasses import py_class
    @py_class("demo.FromPython")
    class FromPython(tvm_ffi.Object):
        size: int
        name: str = "none"
    calls = [
        ("testing.TestIntPair", (1, 2), {}),
        ("testing.TestCxxClassDerivedDerived", (1, 2, 0.5, True), {"v_f32": 0.1}),
        ("testing.TestCxxKwOnly", (), {"x": 1, "z": 3, "y": 2}),
        ("testing.TestCxxAutoInitChild", (1, 2, 3), {"child_kw_only": 4}),
        ("testing.TestCxxAutoInitKwOnlyDefaults", (1,), {"k_required": 2}),
        ("demo.FromPython", (4,), {}),
    ]
    compared = 0
    for key, arguments, keywords in calls:
        ours = get_object_type(key)(*arguments, **keywords)
        theirs = tvm_ffi.core._lookup_or_register_type_info_from_type_key(key).type_cls
        theirs = theirs(*arguments, **keywords)
        for name in dir(ours):
            if name[0] != "_" and name != "type_key" and not callable(getattr(ours, name)):
                assert getattr(ours, name) == getattr(theirs, name), (key, name)
                compared += 1
    ours.name = "set through a function object"
    print(compared, ours.name)
    """
    assert check(code) == "23 set through a function object"


def test_mutable_containers_go_back_as_themselves(check):
    code = """
    counter = Counter(0)
    history = counter.history
    mod["append"](history, 8)
    mod["append"](mod["echo"]([history])[0], 9)
    assert isinstance(history, tuple) and history == () and counter.history == (8, 9)
    mod["append"](tuple(counter.history), 10)
    assert counter.history == (8, 9)

    table = mod["new_dict"]()
    mod["put"](table, "a", 1)
    assert isinstance(table, dict) and table == {} and mod["echo"](table) == {"a": 1}
    assert mod["sizes"](counter.history, counter.history, mod["echo"](table)) == 5
    for native, plain in ((counter.history, (8, 9)), (mod["echo"](table), {"a": 1})):
        for copied in (pickle.loads(pickle.dumps(native)), copy.deepcopy(native)):
            assert (type(copied), copied, repr(native)) == (type(plain), plain, repr(plain))

    edited = mod["echo"](table)
    edited["a"] = 2
    assert mod["echo"](edited) == {"a": 2} and mod["echo"](table) == {"a": 1}
    mod["put"](table, "a", [{"deep": 1}])
    edited = mod["echo"](table)
    edited["a"][0]["deep"] = 2
    print(mod["echo"](edited), mod["echo"](table))
    """
    assert check(code) == "{'a': ({'deep': 2},)} {'a': ({'deep': 1},)}"


@pytest.mark.parametrize("with_package", [False, True])
def test_a_signal_stops_a_loop_that_checks_for_one(check, with_package):
    code = """
    def time_out(*_):
        raise TimeoutError
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, time_out)
    signal.signal(signal.SIGTERM, lambda *_: None)
    assert mod["work"](int(signal.SIGTERM), True) == 1000
    if with_package:
        import tvm_ffi
    for number, kind in ((signal.SIGINT, KeyboardInterrupt), (signal.SIGALRM, TimeoutError)):
        for throws in (True, False):
            with pytest.raises(kind):
                mod["work"](int(number), throws)
            assert mod["last_step"]() == 3
    if with_package:  # its own calls can still be stopped
        theirs = tvm_ffi.load_module(classes)
        with pytest.raises(KeyboardInterrupt):
            theirs["work"](int(signal.SIGINT), True)
    print(mod["last_step"]())
    """
    assert check(code, with_package=with_package) == "3"


def test_xgrammar_compiles_a_grammar_and_accepts_tokens(python):
    folder = os.environ.get("PYRTMOD_TEST_XGRAMMAR") or unavailable("needs xgrammar's library")
    code = """
    pyrtmod.load_module(f"{folder}/xgrammar/libxgrammar_bindings.so")
    Grammar, TokenizerInfo, GrammarCompiler, GrammarMatcher = (
        get_object_type(f"xgrammar.tvm_ffi_binding.{name}")
        for name in ("Grammar", "TokenizerInfo", "GrammarCompiler", "GrammarMatcher")
    )
    tokens = ["</s>", "y", "es", "no", "!", "maybe"]
    tokenizer = TokenizerInfo(tokens, 0, len(tokens), [0], False)
    grammar = Grammar.from_ebnf('root ::= ("yes" | "no") "!"', "root")
    compiled = GrammarCompiler(tokenizer, 2, True, -1, False).compile_grammar_ebnf(grammar)
    matcher = GrammarMatcher(compiled, None, False, -1, None)
    mask = np.zeros((1, 1), "int32")
    assert not matcher.accept_token(tokens.index("maybe"), False)
    for token in ("y", "es", "!", "</s>"):
        matcher.fill_next_token_bitmask(mask, 0, False)
        print(*[text for bit, text in enumerate(tokens) if mask[0, 0] >> bit & 1], end="; ")
        assert matcher.accept_token(tokens.index(token), False)
    with pytest.raises(Exception, match="EBNF"):
        Grammar.from_ebnf("root ::= (", "root")
    print(matcher.is_terminated(), [n for n in sys.modules if n.startswith(("tvm", "xgrammar"))])
    """
    assert child(PRELUDE + code, python=python, folder=folder) == "y no; es; !; </s>; True []"


def test_isolated_containers_arrive_as_values(check):
    code = """
    with pyrtmod.load_module(classes, isolated=True) as worker:
        print(worker["new_dict"]() == {}, worker["echo"]([1]))
    """
    assert check(code) == "True (1,)"


def test_a_container_that_contains_itself(check):
    code = """
    native = pyrtmod.get_global_func
    inner = native("ffi.List")(1)
    assert mod["echo"]([inner, inner]) == ((1,), (1,))
    native("ffi.ListAppend")(inner, {"back": inner})
    with pytest.raises(pyrtmod.CallError, match="contains itself"):
        mod["echo"](inner)
    native("ffi.ListClear")(inner)
    print(mod["echo"](inner))
    """
    assert check(code) == "()"
