"""Print the table of docs/internals/performance.md.

python tests/benchmarks [--runs N] [--folder BUILDS] [GROUP...]
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import table
from harness import ROOT

GROUPS = (
    "plain_c.start", "kernels.start", "traps.start", "plain_c.opening", "plain_c.calls", "plain_c.arguments", "plain_c.fields",
    "plain_c.callbacks", "traps.calls", "plain_c.sqlite", "kernels.calls",
    "kernels.sizes", "kernels.parallel", "plain_c.isolated", "scaling.growth",
    "headers.reading", "headers.calls", "models.small", "models.control_flow", "language.tiny", "models.resnet",
    "models.sentences", "language.decoding", "devices.launches", "large_library.loading",
)  # fmt: skip

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
parser.add_argument("--folder", type=Path, help="keep the compiled libraries here between runs")
parser.add_argument("--runs", type=int, default=5, help="how many processes measure each group")
parser.add_argument("--measure", help=argparse.SUPPRESS)
options = parser.parse_args()
sys.path.insert(0, str(ROOT))
os.environ["TVM_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))


def measured(group, folder):
    """A process for each run, since TVM pins its threads and memory layout sways short calls."""
    command = [sys.executable, sys.argv[0], "--folder", folder, "--measure", group]
    return map(json.loads, subprocess.check_output(command).splitlines())


if options.measure:
    module, function = options.measure.split(".")
    getattr(importlib.import_module(module), function)(options.folder)
else:
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        print(table.HEADER)
        for group in options.groups or GROUPS:
            for runs in zip(*(measured(group, folder) for _ in range(options.runs)), strict=True):
                print(table.line(runs), flush=True)
