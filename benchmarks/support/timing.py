"""Timing and judging, shared by the benchmarks.

With COUNTERBOLD_TINY set, as in the tests, each takes its tiny sizes and enforces no target.
"""

import os
import platform
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

from counterbold.runtime.hardware import cpu_capabilities

DATA = Path(os.environ.get("COUNTERBOLD_DATA", "../shared/data"))
PROGRAM = [sys.executable, "-c", "from counterbold.cli import main; main()"]
TINY = bool(os.environ.get("COUNTERBOLD_TINY"))


def sized(full, tiny):
    """Choose between a value for a real run and one for the tests' tiny run."""
    return tiny if TINY else full


BRIEF = sized({}, {"max_steps": 2})  # options that cut training short in a tiny run
PAPER = sized("paper", "compact")  # the preset


def command(*arguments):
    """Run the command line in a new process. A tiny run saves time by staying in this one."""
    words = [str(argument) for argument in arguments]
    if TINY:
        from counterbold.cli import app

        app(words, standalone_mode=False)
        return
    process = subprocess.run([*PROGRAM, *words], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)


def timed(work):
    """Call `work` once, and return its result and the seconds that it took."""
    started = time.perf_counter()
    result = work()
    return result, time.perf_counter() - started


def gigabytes(max_rss):
    """Convert `ru_maxrss`, which is in bytes on macOS and in kilobytes elsewhere."""
    return max_rss / (1e9 if sys.platform == "darwin" else 1e6)


def seconds(work, repeats=5):
    """Return the median time of `work`, after one call to warm up."""
    times = []
    for _ in range(sized(repeats + 1, 1)):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        elif torch.backends.mps.is_available():
            torch.mps.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:] or times)


def require_data():
    """End the script, without failing, if the real data are not there."""
    if not DATA.is_dir():
        print(f"Skipped: no real data in {DATA}; set COUNTERBOLD_DATA.")
        sys.exit(0)


class Verdicts:
    """Prints figures beside their targets, and exits with 1 if any is missed."""

    def __init__(self):
        name = cpu_capabilities().get("cpu_name", platform.machine())
        print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}")
        self.missed = []

    def check(self, name, value, at_most=None, at_least=None, note=""):
        """Print a figure beside its target, which is either `at_most` or `at_least`."""
        if value is None:  # such as the proximity when no scan flipped
            value = float("nan")
        if at_least is None:
            met, target = value <= at_most, f"≤ {at_most:.4g}"
        else:
            met, target = value >= at_least, f"≥ {at_least:.4g}"
        print(f"{name:<52}{value:>9.4g}  {target:<10}{'met' if met else 'MISSED':<8}{note}")
        if not met:
            self.missed.append(name)

    def exit(self):
        """Fail if a target was missed."""
        if TINY:
            print("A tiny run: its figures mean nothing, and no target is enforced.")
        elif self.missed:
            sys.exit(f"Missed: {'; '.join(self.missed)}")
