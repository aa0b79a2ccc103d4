"""load_params on sound and damaged files, and save_params. TVM's own files are in test_operators.py."""

import array
import ctypes
import json
import random
import struct
import zipfile

import numpy as np
import pytest

import formats
from pyrtmod import LoadError, load_params, save_params
from support import child, need

ARRAYS = {
    "z": np.arange(6, dtype="float32").reshape(2, 3),
    "flags": np.array([True, False, True]),
    "scalar": np.array(7, "int64"),
    "none": np.zeros((0, 2), "float16"),
}
SPELLINGS = {"float32": "F32", "bool": "BOOL", "int64": "I64", "float16": "F16"}


def safetensors(path, arrays=ARRAYS, **changes):
    table, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in arrays.items():
        span = [len(data), len(data) + values.nbytes]
        entry = {"dtype": SPELLINGS[values.dtype.name], "shape": values.shape, "data_offsets": span}
        table[name] = entry | changes.get(name, {})
        data += values.tobytes()
    path.write_bytes(struct.pack("<Q", 504) + json.dumps(table).encode().ljust(504) + data)
    return path


def cache(folder, shard=(), record=()):
    folder.mkdir(exist_ok=True)
    (folder / "shard.bin").write_bytes(formats.WEIGHT.tobytes())
    entry = {"name": "w", "shape": [4], "dtype": "float32", "format": "raw"}
    entry |= {"nbytes": 16, "byteOffset": 0, **dict(record)}
    shards = [{"dataPath": "shard.bin", "format": "raw-shard", "nbytes": 16, "records": [entry]}]
    shards[0].update(shard)
    (folder / "tensor-cache.json").write_text(json.dumps({"records": shards}))
    return folder


def assert_holds(path, arrays):
    loaded = load_params(path)
    assert list(loaded) == list(arrays)
    for name, tensor in loaded.items():
        assert np.array_equal(tensor, arrays[name]) and tensor.dtype == arrays[name].dtype.name
        assert tensor.data_ptr % 128 == 0 and tensor.numpy().flags.carray


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    arrays = ARRAYS | {"fortran": np.arange(24).reshape(2, 3, 4).T, "long": np.arange(300_000)}
    save(tmp_path / "w.npz", **arrays)
    assert_holds(tmp_path / "w.npz", arrays)
    code = "print(len(pyrtmod.load_params(path)), 'numpy' in sys.modules)"
    assert child(code, path=tmp_path / "w.npz") == "6 False"


def test_the_other_formats(tmp_path):
    assert_holds(safetensors(tmp_path / "w.safetensors"), ARRAYS)
    assert_holds(cache(tmp_path / "cache"), {"w": formats.WEIGHT})
    assert_holds(tmp_path / "cache" / "tensor-cache.json", {"w": formats.WEIGHT})
    (tmp_path / "w.params").write_bytes(formats.PARAMS)
    assert_holds(tmp_path / "w.params", {"w": formats.WEIGHT})


def test_a_folder_of_safetensors(tmp_path):
    safetensors(tmp_path / "model.safetensors")
    assert_holds(tmp_path, ARRAYS)
    places = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(ARRAYS)}
    for place in places.values():
        safetensors(tmp_path / place, {name: ARRAYS[name] for name in ARRAYS if places[name] == place})
    (tmp_path / "model.safetensors").unlink()
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    assert_holds(tmp_path, ARRAYS)
    assert_holds(index, ARRAYS)
    for place, message in [
        ("part-1.safetensors", "'z' is in 'part-1.safetensors', which lacks it"),
        ("../part-0.safetensors", "outside the folder"),
        ("gone.safetensors", "gone.safetensors"),
        (index.name, "its table claims"),
        ([], "corrupt"),
    ]:
        index.write_text(json.dumps({"weight_map": places | {"z": place}}))
        with pytest.raises(LoadError, match=message):
            load_params(tmp_path)


def test_files_as_other_tools_write_them(tmp_path):
    content = safetensors(tmp_path / "w.safetensors").read_bytes()
    for space in (b" ", b"\r\n\t", b" " * 1000):
        (tmp_path / "w.safetensors").write_bytes(struct.pack("<Q", 504 + len(space)) + space + content[8:])
        assert_holds(tmp_path / "w.safetensors", ARRAYS)
    index = cache(tmp_path / "cache") / "tensor-cache.json"
    index.write_text("\r\n" + index.read_text(), "utf-8-sig")
    assert_holds(index, {"w": formats.WEIGHT})


@pytest.mark.parametrize(
    ("spelling", "dtype", "shape"),
    [("F4", "float4_e2m1fn", (6, 8)), ("F6_E2M3", "float6_e2m3fn", (4, 8)), ("F6_E3M2", "float6_e3m2fn", (32,))],
)
def test_packed_floats(tmp_path, spelling, dtype, shape):
    path = safetensors(tmp_path / "w.safetensors", z={"dtype": spelling, "shape": shape})
    for again in ("again.params", "again.safetensors"):
        save_params(load_params(path), path := tmp_path / again)
        packed = load_params(path)["z"]
        assert (packed.dtype, packed.shape) == (dtype, shape)
        assert ctypes.string_at(packed.data_ptr, 24) == ARRAYS["z"].tobytes()


LARGE = {f"w{n}": np.arange(n << 14, dtype="float32") + n for n in (1, 2, 70)} | {"odd": np.ones(70001, "bool")}


@pytest.mark.parametrize("name", ["w.safetensors", "w.params"])
def test_loaded_weights_do_not_depend_on_their_file(tmp_path, name):
    save_params(LARGE | ARRAYS, path := tmp_path / name)
    assert_holds(path, LARGE | ARRAYS)
    loaded = load_params(path)
    for content in (bytes(path.stat().st_size), b""):
        path.write_bytes(content)
        assert all(np.array_equal(loaded[key], LARGE[key]) for key in LARGE)
    loaded["w2"].numpy()[:] = 5
    save_params(loaded, path)
    assert_holds(path, LARGE | ARRAYS | {"w2": np.full(2 << 14, 5, "float32")})


@pytest.mark.linux
def test_weights_are_held_once(tmp_path):
    save_params({f"w{n}": np.ones(3 << 18, "float32") for n in range(30)}, tmp_path / "w.params")
    code = """
        def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
        load, before = pyrtmod.load_params, peak()
        weights = load(path)
        print(peak() - before)
    """
    assert 85 <= int(child(code, path=tmp_path / "w.params")) <= 100


@pytest.mark.parametrize("name", ["w.safetensors", "w.params"])
def test_any_array_can_be_saved(tmp_path, name):
    arrays = {"transposed": np.arange(6).reshape(2, 3).T, 'na\u00efve "name"': array.array("h", [1, 2]), "": np.ones(1)}
    save_params(arrays, tmp_path / name)
    assert_holds(tmp_path / name, {key: np.asarray(value) for key, value in arrays.items()})
    save_params({}, tmp_path / name)
    assert load_params(tmp_path / name) == {}


@pytest.mark.parametrize(
    ("tensors", "name", "error", "message"),
    [
        (ARRAYS, "w.npz", ValueError, "must end in .params or .safetensors"),
        ([np.ones(1)], "w.safetensors", TypeError, "mapping"),
        ({1: np.ones(1)}, "w.safetensors", TypeError, "must be a str"),
        ({"a": [1.0]}, "w.safetensors", TypeError, "'a': expected an array"),
        ({"a": np.ones(1, "complex128")}, "w.safetensors", ValueError, "safetensors lacks"),
        ({"__metadata__": np.ones(1)}, "w.safetensors", ValueError, "reserves"),
        (ARRAYS, "absent/w.params", FileNotFoundError, "w.params"),
    ],
)
def test_a_refused_save_changes_nothing(tmp_path, tensors, name, error, message):
    path = safetensors(tmp_path / "w.safetensors")
    with pytest.raises(error, match=message):
        save_params(tensors, tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]
    assert_holds(path, ARRAYS)


@pytest.mark.linux
def test_a_save_that_runs_out_of_room_changes_nothing(tmp_path):
    code = """
        import pytest, resource
        save = pyrtmod.save_params
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(OSError, match="File too large.*w.safetensors"):
            save({"w": pyrtmod.empty(1 << 20)}, path)
    """
    child(code, path=(path := safetensors(tmp_path / "w.safetensors")))
    assert list(tmp_path.iterdir()) == [path]
    assert_holds(path, ARRAYS)


@pytest.mark.linux
def test_a_save_keeps_links_and_permissions(tmp_path):
    path, link = safetensors(tmp_path / "w.safetensors"), tmp_path / "link.safetensors"
    path.chmod(0o600), link.symlink_to(path)
    save_params(LARGE, link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert_holds(path, LARGE)


@pytest.mark.peers
def test_tvm_and_safetensors_open_what_is_saved(tmp_path):
    need("tvm"), need("safetensors")
    code = """
        import ml_dtypes, numpy as np, safetensors.numpy, tvm
        os.chdir(folder)
        names = "bool int8 float64 uint16 bfloat16 int64 float16 uint8 float32".split()
        arrays = {name: np.arange(15).reshape(3, 5).astype(name) for name in names}
        arrays |= {"scalar": np.array(7, "int32"), "none": np.zeros((0, 2), "float32")}
        pyrtmod.save_params(arrays, "w.params"), pyrtmod.save_params(arrays, "w.safetensors")
        of_tvm = {name: tensor.numpy() for name, tensor in tvm.runtime.load_param_dict_from_file("w.params").items()}
        for loaded in (of_tvm, safetensors.numpy.load_file("w.safetensors")):
            assert loaded.keys() == arrays.keys()
            assert all(np.array_equal(loaded[n], a) and loaded[n].dtype == a.dtype for n, a in arrays.items())
    """
    child(code, folder=tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [2, 4]}, "24 bytes, but its shape and dtype take 32"),
        ({"shape": [-2, -3]}, "negative"),
        ({"shape": "six"}, "not a shape"),
        ({"dtype": "F128"}, "unknown dtype"),
        ({"data_offsets": [1, 25]}, "overlap"),
        ({"data_offsets": [-24, 0]}, "offset -24"),
        ({"data_offsets": [100, 124]}, "the file has"),
    ],
)
def test_inconsistent_safetensors(tmp_path, change, message):
    with pytest.raises(LoadError, match=message):
        load_params(safetensors(tmp_path / "w.safetensors", z=change))


@pytest.mark.parametrize(
    ("shard", "record", "message"),
    [
        ({"dataPath": "../shard.bin"}, {}, "outside the folder"),
        ({"dataPath": "a\\..\\..\\shard.bin"}, {}, "outside the folder"),
        ({"dataPath": "gone.bin"}, {}, "gone.bin"),
        ({"nbytes": 20}, {}, "shard.bin.*16 bytes, and the index says 20"),
        ({"format": "zip"}, {}, "unknown format"),
        ({}, {"format": "int3"}, "unknown format"),
        ({}, {"format": "f32-to-bf16"}, "take 8"),
        ({}, {"byteOffset": 4}, "bytes 4 to 20"),
    ],
)
def test_inconsistent_cache(tmp_path, shard, record, message):
    cache(tmp_path)
    with pytest.raises(LoadError, match=message):
        load_params(cache(tmp_path / "inner", shard, record))


def test_what_holds_no_weights(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([None]))
    with zipfile.ZipFile(tmp_path / "torch.pt", "w") as archive:
        archive.writestr("data.pkl", b"pickled")
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1")
    cache(tmp_path / "absolute", {"dataPath": str(tmp_path / "absolute" / "shard.bin")})
    for name, message in {
        "objects.npz": r"dtype '\|O'",
        "torch.pt": "no .npz file",
        "pointer": "git lfs pull",
        "absolute": "outside the folder",
        "": "no tensor-cache.json",
        "absent": "absent",
    }.items():
        with pytest.raises(LoadError, match=message) as caught:
            load_params(tmp_path / name)
        assert ("corrupt" in str(caught.value)) == (name == "absolute")


@pytest.mark.parametrize("name", ["w.npz", "w.safetensors", "w.params", "tensor-cache.json"])
def test_damage_is_always_a_load_error(tmp_path, name):
    np.savez_compressed(tmp_path / "w.npz", **ARRAYS)
    safetensors(cache(tmp_path) / "w.safetensors")
    (tmp_path / "w.params").write_bytes(formats.PARAMS)
    path, chance = tmp_path / name, random.Random(0)
    content = path.read_bytes()
    for size in range(0, len(content), 3):
        path.write_bytes(content[:size])
        with pytest.raises(LoadError):
            load_params(path)
    for _ in range(300):
        damaged = bytearray(content)
        damaged[chance.randrange(len(content))] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            load_params(path)
        except LoadError as error:
            assert error.path and error.problems
