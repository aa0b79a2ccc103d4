"""Make the calls that TVM's own tests make to its Relax VM, with no TVM, and compare bit for bit.

python fixtures/tvm/record_vm_tests.py FOLDER CHECKOUT
python tests/vm_calls.py FOLDER
"""

import contextlib
import io
import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np

import pyrtmod
from pyrtmod.tvm.relax.replay import RUNS_BEFORE_REPLAY

# These allocate tensors and never fill them, so only shapes and dtypes can be compared.
UNINITIALIZED = "test_vm_storage-", "test_preserve_trivial_bindings-"


class Session:
    """The calls to one model. Its callbacks check their arguments, and then do what the test's did."""

    def __init__(self, model, functions, is_uninitialized):
        self._is_uninitialized = is_uninitialized
        self._model, self._functions, self._kept, self._expected = model, functions, {}, []

    def make(self, call):
        self._expected = list(call["callbacks"])
        for name in {*self._functions, *(callback["function"] for callback in self._expected)}:
            pyrtmod.register_func(name, partial(self._answer, name), override=True)
        function, arguments = self._given(call["function"]), self._given(call["arguments"])
        try:
            result = (self._model[function] if isinstance(function, str) else function)(*arguments)
        except Mismatch:
            raise
        except Exception as error:
            if "error" not in call or isinstance(error, pyrtmod.NotFoundError):
                raise
            return
        require("error" not in call, f"TVM raised {call.get('error')}")
        require(not self._expected, f"{len(self._expected)} callbacks were not made")
        self._compare((result, arguments), (call["result"], call["after"]))

    def _answer(self, name, *arguments):
        require(self._expected and self._expected[0]["function"] == name, f"{name} was called out of turn")
        call = self._expected.pop(0)
        if "error" in call:
            raise RuntimeError(call["error"])
        for given, before, after in zip(arguments, call["arguments"], call["after"], strict=True):
            if isinstance(after, np.ndarray) and before.tobytes() != after.tobytes():  # an output
                given.numpy()[...] = after
            else:
                self._compare(given, before)
        return self._given(call["result"])

    def _given(self, value):
        match value:
            case {"device": pair}:
                return pyrtmod.Device(*pair)
            case {"callback": name}:
                return partial(self._answer, name)
            case {"kept": number}:  # if no call has returned it, it is one of the compiler's objects
                return self._kept.setdefault(number, object())
        if isinstance(value, tuple):
            return tuple(map(self._given, value))
        return value.copy() if isinstance(value, np.ndarray) else value

    def _compare(self, got, wanted):
        if isinstance(wanted, dict) and "device" in wanted:
            require(got == self._given(wanted), f"{got!r} is not {wanted!r}")
        elif isinstance(wanted, dict):
            self._kept[wanted.get("kept")] = got
        elif isinstance(wanted, tuple):
            require(isinstance(got, tuple) and len(got) == len(wanted), f"{got} is not {wanted}")
            for pair in zip(got, wanted, strict=True):
                self._compare(*pair)
        elif isinstance(wanted, np.ndarray):
            got = np.asarray(got)
            has_its_content = self._is_uninitialized or got.tobytes() == wanted.tobytes()
            require(
                (got.dtype, got.shape) == (wanted.dtype, wanted.shape) and has_its_content, f"{got!r} is not {wanted!r}"
            )
        else:
            require(got == wanted, f"{got!r} is not {wanted!r}")


class Mismatch(Exception):
    pass


def require(holds, complaint):
    if not holds:
        raise Mismatch(complaint)


def failures_of(recording, functions, calls):
    """The first runs are interpreted, and the last two replayed."""
    failures = {}
    with pyrtmod.load_module(recording.with_suffix(".so")) as model:
        for _ in range(RUNS_BEFORE_REPLAY + 2):
            session = Session(model, functions, recording.name.startswith(UNINITIALIZED))
            for index, call in enumerate(calls):
                try:
                    with contextlib.redirect_stdout(io.StringIO()):
                        session.make(call)
                except Exception as error:
                    failures.setdefault(index, f"{call['function']}: {type(error).__name__}: {error}")
    return failures


def main(folder):
    sys.modules["tvm"] = sys.modules["tvm_ffi"] = None
    total = failed = 0
    for recording in sorted(folder.glob("*.pickle")):
        functions, calls = pickle.loads(recording.read_bytes())
        failures = failures_of(recording, functions, calls)
        total, failed = total + len(calls), failed + len(failures)
        for failure in failures.values():
            print(f"{recording.stem}: {failure}")
    print(f"{total - failed} of {total} calls passed")
    return failed > 0 or not total


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
