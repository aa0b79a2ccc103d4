"""Writers for TVM's serialized forms, to make files that no compiler would."""

import json
import struct

import numpy as np


def integers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def listed(*values):
    return integers(len(values), *values)


def text(content):
    content = content.encode() if isinstance(content, str) else content
    return integers(len(content)) + content


def texts(names):
    return integers(len(names)) + b"".join(map(text, names))


def tensor(array):
    header = struct.pack("<QQiiiBBH", 0xDD5E40F096B4A13F, 0, 1, 0, array.ndim, 2, 32, 1)
    return header + integers(*array.shape) + text(array.astype("float32").tobytes())


WEIGHT = np.arange(4, dtype="float32")
PARAMS = struct.pack("<QQ", 0xF7E58D4F05049CB7, 0) + texts(["w"]) + integers(1) + tensor(WEIGHT)


def graph():
    """sum = x + w; both outputs of `pair` come from vadd(sum, a, b), which sets b = sum + a."""

    def operation(function, *inputs):
        return {"op": "tvm_op", "name": function, "attrs": {"func_name": function}, "inputs": inputs}

    nodes = [
        {"op": "null", "name": "x", "inputs": []},
        {"op": "null", "name": "w", "inputs": []},
        operation("vadd", [0, 0, 0], [1, 0, 0]),
        operation("__nop", [2, 0, 0]),
        operation("vadd", [2, 0, 0]),
        operation("__copy", [4, 1, 0]),
    ]
    attributes = {
        "shape": ["list_shape", [[4], [4], [4], [2, 2], [4], [4], [4]]],
        "dltype": ["list_str", ["float32"] * 7],
        "storage_id": ["list_int", [0, 1, 2, 2, 3, 4, 0]],
    }
    rows, heads = [0, 1, 2, 3, 4, 6, 7], [[3, 0, 0], [5, 0, 0]]
    return {"nodes": nodes, "attrs": attributes, "node_row_ptr": rows, "heads": heads}


def factory(name="net"):
    return text(json.dumps(graph())) + integers(1) + texts(["w"]) + tensor(WEIGHT) + text(name)


def bytecode():
    """main(flag) returns a stored tensor if flag is true, and otherwise the tuple (7,)."""

    def function(kind, name, end, parameters):
        return struct.pack("<i", kind) + text(name) + integers(0, end, len(parameters), 2) + texts(parameters)

    table = [(1, "main", 5, ["flag"]), (0, "vm.builtin.copy", 0, []), (0, "vm.builtin.make_tuple", 0, [])]
    code = [[4, 0, 3], [1, 1, 1, 1, 2 << 56], [3, 2], [1, 1, 2, 1, 1 << 56 | 7], [2, 1]]
    offsets = [sum(map(len, code[:index])) for index in range(len(code))]
    parts = [struct.pack("<Q", 0xD225DE2F4214151E), text("0.14"), integers(len(table))]
    parts += [*(function(*row) for row in table), integers(0, 1), struct.pack("<i", 70), tensor(WEIGHT)]
    return b"".join([*parts, listed(*offsets), listed(*(word for row in code for word in row))])


def blob(abi, entries, rows=(0, 1, 1), children=(1,)):
    tree = listed(*rows) + listed(*children)
    if abi == "ffi":
        return text(tree + b"".join(text(key) + (data and text(data)) for key, data in entries))
    entries = [*entries, ("_import_tree", tree)] if rows else entries
    return text(integers(len(entries)) + b"".join(text(key) + data for key, data in entries))
