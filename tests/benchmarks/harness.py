"""Time contenders in turns, so that they share whatever the machine is doing."""

import json
import os
import statistics
import subprocess
import sys
import timeit
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
_SAMPLE_SECONDS = 0.02


def race(contenders, rounds=21, between=int):
    """Median seconds per run of each contender, a statement with its names or a callable."""
    timers, counts = {}, {}
    for name, work in contenders.items():
        timer = timeit.Timer(work) if callable(work) else timeit.Timer(work[0], globals=work[1])
        timer.timeit(3)
        count = 1
        while timer.timeit(count) < _SAMPLE_SECONDS:
            count *= 2
        timers[name], counts[name] = timer, count
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, timer in timers.items():
            between()
            samples[name].append(timer.timeit(counts[name]) / counts[name])
    return {name: statistics.median(values) for name, values in samples.items()}


def process(code):
    """A callable that runs `code` in a new interpreter and returns what it printed."""
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    return lambda: subprocess.run([sys.executable, "-c", code], env=env, check=True, stdout=subprocess.PIPE).stdout


def row(work, results, unit="seconds"):
    """Hand one run's figures to the table."""
    print(json.dumps({"work": work, "results": results, "unit": unit}))
