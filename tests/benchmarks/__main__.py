"""Print the table of docs/performance.md.

python tests/benchmarks [--folder BUILDS] [GROUP...]
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT

GROUPS = (
    "plain_c.start", "kernels.start", "plain_c.opening", "plain_c.calls", "kernels.calls",
    "kernels.sizes", "kernels.parallel", "kernels.model", "plain_c.isolated", "scaling.growth",
)  # fmt: skip

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
parser.add_argument("--folder", type=Path, help="keep the compiled libraries here between runs")
options = parser.parse_args()
sys.path.insert(0, str(ROOT))
os.environ["TVM_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))

with tempfile.TemporaryDirectory() as scratch:
    folder = (options.folder or Path(scratch)).resolve()
    if len(options.groups) == 1:
        module, function = options.groups[0].split(".")
        getattr(importlib.import_module(module), function)(folder)
    else:
        print(
            "| work | pyrtmod | peers (pyrtmod's ratio to each) | target |\n|---|---|---|---|",
            flush=True,
        )
        for group in options.groups or GROUPS:  # a process each, since TVM pins its threads
            subprocess.run([sys.executable, sys.argv[0], "--folder", folder, group], check=True)
