"""load_params on sound and damaged files. TVM's own files are in test_operators.py."""

import json
import random
import re
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

import formats
from pyrtmod import LoadError, load_params
from support import child, is_mapped

ARRAYS = {
    "z": np.arange(6, dtype="float32").reshape(2, 3),
    "flags": np.array([True, False, True]),
    "scalar": np.array(7, "int64"),
    "none": np.zeros((0, 2), "float16"),
}
SPELLINGS = {"float32": "F32", "bool": "BOOL", "int64": "I64", "float16": "F16"}


def safetensors(path, arrays=ARRAYS, **changes):
    table, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        span = [len(data), len(data) + array.nbytes]
        entry = {"dtype": SPELLINGS[array.dtype.name], "shape": array.shape, "data_offsets": span}
        table[name] = entry | changes.get(name, {})
        data += array.tobytes()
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


@pytest.mark.linux
def test_aligned_weights_are_mapped_privately(tmp_path):
    arrays = {"aligned": np.ones(1 << 15, "float32"), "gap": np.ones(1, "bool")}
    arrays["shifted"] = np.arange(1 << 15, dtype="float32")
    path = safetensors(tmp_path / "w.safetensors", arrays)
    loaded = load_params(path)
    assert is_mapped(path)
    loaded["aligned"].numpy()[:] = 0
    assert_holds(path, arrays)
    del loaded["aligned"]
    assert not is_mapped(path)


@pytest.mark.linux
def test_a_large_mapping_asks_for_huge_pages(tmp_path):
    path = safetensors(tmp_path / "w.safetensors", {"large": np.ones(2 << 20, "float32")})
    weights = load_params(path)
    (flags,) = re.findall(rf"(?s){re.escape(str(path))}.*?VmFlags:([^\n]*)", Path("/proc/self/smaps").read_text())
    assert ("hg" in flags) == Path("/sys/kernel/mm/transparent_hugepage").exists()
    assert weights["large"].numpy().all()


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
