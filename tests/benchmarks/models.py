"""Whole models, against TVM's VM."""

import numpy as np

import pyrtmod
from harness import process, race, row
from subjects import WITHOUT_EXTRAS, minilm, own_copy, small_model, vm_model


def _contenders(path, inputs, name="main"):
    """Each runtime gets its own kind of tensor."""
    import tvm
    from tvm.runtime.vm import VirtualMachine

    ours = pyrtmod.load_module(own_copy(path))[name]
    theirs = VirtualMachine(tvm.runtime.load_module(own_copy(path)), tvm.cpu())[name]
    our_inputs, their_inputs = ([*map(m.tensor, inputs)] for m in (pyrtmod, tvm.runtime))
    return {"pyrtmod": lambda: ours(*our_inputs), "TVM": lambda: theirs(*their_inputs)}, ours


def small(folder):
    def example(name):
        return small_model(folder, name), np.load(folder / f"{name}.npz")["input"]

    for name, title in ("lstm", "`LSTM(16, 8)` over 6 steps"), ("bert", "a BERT layer of width 16"):
        path, array = example(name)
        row(title, race(_contenders(path, [array])[0]))
    path, images = example("convnet")
    for batch in (6, 1):
        array = images[:1].repeat(batch, axis=0)
        contenders, main = _contenders(path, [array])
        row(f"convolution and linear, dynamic batch of {batch}", race(contenders))
    unaligned = pyrtmod.empty(array.size + 4).numpy()[4:].reshape(array.shape)
    contenders["pyrtmod"] = lambda: main(unaligned)
    row("the same on a NumPy array that needs staging", race(contenders))


def control_flow(folder):
    import tvm

    for name in ("demo.borrow", "get_item", "set_item"):  # TVM links every function at once
        tvm.register_global_func(name, print)
    path, state = vm_model(folder), np.linspace(-1, 1, 16, dtype="float32")[None]
    row("two dense layers of width 16, with a branch on their sum", race(_contenders(path, [state], "branch")[0]))
    for steps in (10, 1000):
        contenders, _ = _contenders(path, [state, np.array(steps, "int32")], "recur")
        row(f"a dense layer of width 16 in a loop of {steps:,} steps", race(contenders))


def resnet(folder):
    path = small_model(folder, "resnet18")
    contenders, _ = _contenders(path, [np.load(folder / "resnet18.npz")["input"]])
    row("ResNet-18", race(contenders, 3))


def sentences(folder):
    path, recorded = minilm(folder), str(folder / "minilm.npz")
    inputs = [array for name, array in np.load(recorded).items() if name != "output"]
    row("MiniLM inference", race(_contenders(path, inputs)[0], 21))

    before = f"{WITHOUT_EXTRAS}import numpy; path = {str(path)!r}\n"
    before += f"inputs = [a for name, a in numpy.load({recorded!r}).items() if name != 'output']\n"
    after = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    scripts = {
        "pyrtmod": "import pyrtmod; pyrtmod.load_module(path)['main'](*inputs)",
        "TVM": "import tvm; from tvm.runtime.vm import VirtualMachine as VM; "
        "VM(tvm.runtime.load_module(path), tvm.cpu())['main'](*map(tvm.runtime.tensor, inputs))",
    }
    processes = {name: process(before + code + after) for name, code in scripts.items()}
    row("MiniLM: process start to first result", race(processes, 5))
    peaks = {name: int(run()) for name, run in processes.items()}
    row("MiniLM: peak memory", peaks, "kilobytes")
