import ctypes
import hashlib
import pickle

import numpy as np
import pytest

import pyrtmod
from pyrtmod import LoadError, load_module
from pyrtmod.dso import cache
from support import child, need, replace, run, script


class Point(ctypes.Structure):
    _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_double))


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("options", [{}, {"portable": True}, {"isolated": True}])
def test_declarations_travel(lib, options):
    module = load_module(lib("basics"), **options)
    types = {"P": Point, "Reference": ctypes.POINTER(Point), "F": ctypes.CFUNCTYPE(None, ctypes.c_int)}
    module.declare("void shift(Reference)", types=types)
    narrow = module.declare("int8_t add(int, int)")
    module.declare("int add(int, int)")
    again(module)["shift"](point := Point())
    assert (point.x, again(narrow)(100, 100), again(module)["add"](100, 100)) == (1, -56, 200)


def test_options_and_imports_travel(lib):
    module = load_module(lib("ffi_slots"), staging="error")
    module.import_module(pyrtmod.Module({"test.callback": abs}))
    assert again(module["forward"])(-2) == 2
    with pytest.raises(ValueError, match="staging copy"):
        again(module)["address"](np.zeros(4)[::2])


@pytest.mark.glibc
@pytest.mark.toolchain
@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("options", [{}, {"deepbind": None, "own_dependencies": None}], ids=["absent", "None"])
def test_the_choice_that_is_left_to_the_load_stays_so(cc, isolated, options):
    """With False in its place, the library would get libc's `random`."""
    path = cc("long random(void) { return -7; } long f(void) { return random(); }", "-O0", "-fno-builtin")
    with load_module(path, isolated=isolated, **options) as module:
        function = module.declare("long f(void)")
        assert function() == -7
        (stored := path.with_suffix(".pickle")).write_bytes(pickle.dumps(function))
    assert child("import pickle; print(pickle.loads(open(stored, 'rb').read())())", stored=stored) == "-7"


def test_a_changed_or_missing_file_is_an_error_on_arrival(lib, built):
    path = lib("plugin")
    data = pickle.dumps(load_module(path)["version"])
    assert len(data) < 1000
    replace(path, built("plugin_v2"))
    with pytest.raises(LoadError, match="SHA-256 differs"):
        pickle.loads(data)
    path.unlink()
    with pytest.raises(LoadError, match=r"(?s)missing.*portable=True"):
        pickle.loads(data)


def test_portable_needs_no_file_and_loads_once(lib, tmp_path):
    path = lib("plugin")
    module = load_module(path, portable=True)
    path.unlink()
    cache.clear()
    (tmp_path / "count.pickle").write_bytes(pickle.dumps(module["count"]))
    code = "import pickle; data = open(stored, 'rb').read(); print([pickle.loads(data)() for _ in range(3)])"
    assert child(code, {"PYRTMOD_CACHE_DIR": tmp_path / "other"}, stored=tmp_path / "count.pickle") == "[1, 2, 3]"


def test_closing_one_arrival_spares_the_others(lib):
    module = load_module(lib("plugin"), portable=True)
    count, other = again(module["count"]), again(module)
    again(module).close()
    assert (count(), other["count"]()) == (1, 2)


def test_format_1_stays_readable(lib):
    """Written out by hand, so that it cannot change along with the code."""
    path = lib("plugin")

    def stored(module, function, *arguments):
        return f"c{module}\n{function}\n".encode() + pickle.dumps(arguments, 2)[2:-1] + b"R."

    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    declaration = ("T undescribed(void)", {"T": ("simple", "h")}, None, False)
    for content, options in ((None, {}), (path.read_bytes(), {"portable": True})):
        fields = ({"path": str(path), "sha256": digest, "options": options, "content": content}, (), [declaration], [])
        assert pickle.loads(stored("pyrtmod.origins", "restore", 1, *fields, None))["undescribed"]() == 100
        assert pickle.loads(stored("pyrtmod.origins", "restore", 1, *fields, "twice"))(2) == 4
    with pytest.raises(LoadError, match="upgrade"):
        pickle.loads(stored("pyrtmod.origins", "restore", 4))
    tensor = pickle.loads(stored("pyrtmod.arrays.tensor", "restore_tensor", 1, (2,), "uint8", b"\1\2"))
    assert np.asarray(tensor).tolist() == [1, 2]


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=pytest.mark.linux)])
def test_multiprocessing(lib, tmp_path, method):
    code = """
        import multiprocessing, warnings
        if __name__ == "__main__":
            warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
            parallel = pyrtmod.load_module(path)["parallel"]
            parallel(0, -1, 0, 1)
            with multiprocessing.get_context(method).Pool(2) as pool:
                print(pool.starmap(parallel, [(0, -1, 0, 1)] * 4))
    """
    (tmp_path / "main.py").write_text(script(code, path=lib("ffi_slots"), method=method))
    done = run(tmp_path / "main.py", env={"PYRTMOD_NUM_THREADS": 3})
    assert (done.stdout.strip(), done.stderr) == ("[3, 3, 3, 3]", "")


@pytest.mark.linux
@pytest.mark.peers
def test_dask_maps_a_kernel_whose_file_is_gone(compiled, tmp_path):
    need("distributed")
    code = """
        import numpy as np
        from distributed import Client, LocalCluster
        def double(chunk, vadd):
            out = pyrtmod.empty(chunk.shape)
            vadd(chunk, chunk, out)
            return out
        if __name__ == "__main__":
            vadd = pyrtmod.load_module(path, portable=True)["vadd"]
            os.remove(path)
            chunks = np.split(np.arange(1000, dtype="float32"), 10)
            with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0",
                              worker_dashboard_address="127.0.0.1:0") as cluster, Client(cluster) as client:
                print(np.concatenate(client.gather(client.map(double, chunks, vadd=vadd))).sum())
    """
    (tmp_path / "main.py").write_text(script(code, path=compiled / "dynamic.so"))
    done = run(tmp_path / "main.py")
    assert done.stdout.strip() == "999000.0", done.stderr
