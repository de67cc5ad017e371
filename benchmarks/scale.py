"""Time and memory of a whole study of scans of 1,200 frames and 400 regions, all explained.

    python -m benchmarks.scale FOLDER [PEOPLE ...] [OPTIONS OF run, such as --jobs 2]

Each size runs `counterbold run --folds 2` with the defaults. FOLDER needs 6 MB a person.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import counterbold as cb
from benchmarks.support.timing import PROGRAM, Verdicts, gigabytes, sized

SIMULATED = 100  # people, from whose scans the others are mixed
MOST_GIGABYTES = 4  # in all its processes together
SAMPLE_SECONDS = 1
MOST_MINUTES = 8  # for up to 10,000 people
FRAMES, REGIONS = sized((1200, 400), (32, 10))
# The stage that has just ended, by the start of the line that the command then prints.
STAGES = {
    "Holding out": "reading",
    "Explaining ": "fitting",
    "Testing": "explaining",
    "Writing the report": "tests",
}


def write_cohort(folder, people):
    """Write a cohort in which each scan mixes two simulated ones of its class, shifted in time.

    Returns the arguments that read it.
    """
    cohort, _ = cb.simulate(people=SIMULATED, regions=REGIONS, frames=FRAMES)
    rng = np.random.default_rng(0)
    by_class = [[scan.array for scan in cohort if scan.label == name] for name in cohort.classes]
    (folder / "scans").mkdir(parents=True)
    for i in range(people):
        class_scans = by_class[i % 2]
        pair = rng.choice(len(class_scans), 2, replace=False)
        x = sum(np.roll(class_scans[k], rng.integers(FRAMES), 0) for k in pair)
        np.save(folder / f"scans/sub-{i:05}.npy", x)
    labels = [cohort.classes[i % 2] for i in range(people)]
    table = pd.DataFrame(
        {"participant_id": [f"sub-{i:05}" for i in range(people)], "group": labels}
    )
    table.to_csv(folder / "people.csv", index=False)
    labelling = ["--participants", folder / "people.csv", "--label", "group"]
    return [folder / "scans", *labelling, "--layout", "frames,regions"]


def memory_of(process):
    """Add up the GB of a process and its children. A page that they share counts once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in process, *process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                usage = member.memory_full_info()
                total += getattr(usage, "pss", usage.uss)  # only Linux has the first
    return total / 1e9


def watch_memory(run):
    """Sample the memory of a command until it ends, and return the most."""
    process, peak = psutil.Process(run.pid), 0
    while run.returncode is None:
        peak = max(peak, memory_of(process))
        time.sleep(SAMPLE_SECONDS)
    return peak


def measure_run(arguments):
    """Run the command line, and return the seconds of each stage and the peak memory in GB."""
    times = {}
    stage_start = time.perf_counter()
    run = subprocess.Popen([*PROGRAM, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
    with ThreadPoolExecutor(1) as watcher:
        sampled_peak = watcher.submit(watch_memory, run)
        for line in run.stderr:
            for start, stage in STAGES.items():
                if line.startswith(start) and stage not in times:
                    times[stage] = time.perf_counter() - stage_start
                    stage_start = time.perf_counter()
        _, run.returncode, usage = os.wait4(run.pid, 0)
        times["report"] = time.perf_counter() - stage_start
    if run.returncode:
        sys.exit(line)
    return times, max(sampled_peak.result(), gigabytes(usage.ru_maxrss))


def main():
    verdicts = Verdicts()
    sizes = list(takewhile(str.isdigit, sys.argv[2:]))
    options = ["--folds", 2, *sys.argv[2 + len(sizes) :]]
    for people in map(int, sizes or (1000, 10_000)):
        folder = Path(sys.argv[1]) / f"people-{people}"
        data = write_cohort(folder, people)
        times, peak = measure_run(["run", *data, *options, "--out", folder / "out"])
        stored = sum(path.stat().st_size for path in (folder / "out").rglob("*")) / 1e9
        note = ", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in times.items())
        verdicts.check(
            f"{people} people, GB", peak, MOST_GIGABYTES, note=f"{note}; {stored:.1f} GB stored"
        )
        if people <= 10_000:
            verdicts.check(f"{people} people, minutes", sum(times.values()) / 60, MOST_MINUTES)
        shutil.rmtree(folder)
    verdicts.exit()


if __name__ == "__main__":
    main()
