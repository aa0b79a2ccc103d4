"""Time contenders in turns, so that they share whatever the machine is doing."""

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


def process(code, python=sys.executable, **variables):
    """A callable that runs `code` in a new interpreter and returns what it printed."""
    env = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    return lambda: (
        subprocess.run([python, "-c", code], env=env, check=True, stdout=subprocess.PIPE).stdout
    )


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def row(work, results, limits, shown=duration):
    """One line of the table. `limits` has the greatest ratio to a peer that meets the target."""
    own = results["pyrtmod"]
    peers = [f"{n} {shown(v)} (**{own / v:.2f}x**)" for n, v in results.items() if n != "pyrtmod"]
    verdicts = [
        f"{limit}x {name}: {'met' if own <= limit * results[name] else '**missed**'}"
        for name, limit in limits.items()
    ]
    print(f"| {work} | {shown(own)} | {'; '.join(peers)} | {'; '.join(verdicts)} |", flush=True)
