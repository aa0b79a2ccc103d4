"""Generating text, against TVM's own runtime."""

import json
import runpy

from harness import ROOT, process, race, row
from subjects import own_copy, small_model, smollm

GENERATION = ROOT / "fixtures" / "tvm" / "generation.py"
RUNTIMES = {"pyrtmod": "with_pyrtmod", "TVM": "with_tvm"}
_WHOLE_ANSWER = """
import runpy, sys
sys.modules["torch"] = None  # TVM would import it, if it is installed
generation = runpy.run_path({script!r})
generator = generation["Generator"](generation[{runtime!r}](), {library!r}, {weights!r})
assert generator.answer({prompt}, None, 8) == {answer}[:8]
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def tiny(folder):
    library, generation = small_model(folder, "llama"), runpy.run_path(str(GENERATION))

    def decoder(make_runtime):
        runtime = generation[make_runtime]()
        generator = generation["Generator"](runtime, own_copy(library), folder / "llama-weights")
        generator.next_token(list(range(20)))
        pop = runtime.builtin("kv_state_popn")  # so that every token has the same past
        return lambda: (generator.next_token([5]), pop(generator.cache, 0, 1))

    decoders = {name: decoder(runtime) for name, runtime in RUNTIMES.items()}
    row("one token of a two-layer Llama of width 64", race(decoders))


def decoding(folder):
    library, weights = smollm(folder), folder / "smollm-weights"
    recorded = json.loads((folder / "smollm.json").read_text())
    generation = runpy.run_path(str(GENERATION))

    def decoder(runtime):
        generator = generation["Generator"](generation[runtime](), own_copy(library), weights)
        tokens = [generator.next_token(recorded["prompt"])]
        return lambda: tokens.append(generator.next_token(tokens[-1:]))

    paths = {"script": str(GENERATION), "library": str(library), "weights": str(weights)}
    peaks = {
        name: int(process(_WHOLE_ANSWER.format(runtime=runtime, **paths, **recorded))())
        for name, runtime in RUNTIMES.items()
    }
    decoders = {name: decoder(runtime) for name, runtime in RUNTIMES.items()}
    row("SmolLM2-135M: decoding one token", race(decoders, 31))
    row("SmolLM2-135M: peak memory", peaks, "kilobytes")
