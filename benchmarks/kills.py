"""Kill a study at random moments, continue it each time, and compare with an unbroken run.

    python -m benchmarks.kills [KILLS] [--large] [OPTIONS OF run ...]

A study trains BolT and a distilled prior for each of two folds, tunes, explains, tests and reports.
With `--large`, it is instead the default method on 150 long scans, for which the command forks.
Each kill is a SIGTERM or a SIGKILL to the command alone. New studies follow until all are spent.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.scale import write_cohort
from benchmarks.support.timing import PROGRAM, Verdicts, sized
from tests.support.studies import assert_same_study, write_study

OPTIONS = ["--classifier", "bolt", "--method", "dreamr", "--folds", 2, "--max-steps", 120]
OPTIONS += ["--set", "gaussian_start=false", "--set", "phases=7", "--set", "delta_t=256"]
OPTIONS = sized(OPTIONS, ["--method", "attack", "--folds", 2])
LARGE_PEOPLE = 150
MARKS = {  # what is there once a stage has begun
    "reporting": "scans.tsv",
    "testing": "explained.json",
    "explaining": "models/explainer.json",
    "fitting": "models/fold-2/classifier.json",
    "classifiers": "settings.json",
    "starting": "",
}


def study_in(root, options):
    """Write the data, and return the arguments of `run` for them."""
    if options[:1] != ["--large"]:
        return [*write_study(root), *OPTIONS, *options]
    return [*write_cohort(root, LARGE_PEOPLE), "--folds", 2, *options[1:]]


def start(arguments, out):
    """Start the command line in the background."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*PROGRAM, *map(str, arguments), "--out", out], **quiet)


def stage_of(out):
    """Tell from a study's files which stage it has reached."""
    return next(name for name, mark in MARKS.items() if not mark or (out / mark).exists())


def durations(arguments, out):
    """Run a study without a break, and return the seconds of each stage."""
    seconds = Counter()
    run = start(arguments, out)
    while run.poll() is None:
        time.sleep(0.02)
        seconds[stage_of(out)] += 0.02
    assert run.returncode == 0
    return seconds


def kill_in(stage, delay, run, out, kill_signal):
    """Signal a run `delay` seconds after a stage begins. Returns the stage that was hit, if any."""
    order = list(MARKS)
    while run.poll() is None and order.index(stage_of(out)) > order.index(stage):
        time.sleep(0.01)
    try:
        assert run.wait(delay) == 0
        return None
    except subprocess.TimeoutExpired:
        run.send_signal(kill_signal)
        assert run.wait() in (0, -kill_signal, 128 + kill_signal)
        return stage_of(out) if run.returncode else None


def main():
    kills = int(sys.argv[1]) if sys.argv[1:] else 50
    rng = random.Random(0)
    hits = []
    studies = 0
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        arguments = ["run", *study_in(root, sys.argv[2:])]
        seconds = durations(arguments, root / "unbroken")
        while len(hits) < kills:
            out = root / f"broken-{studies}"
            studies += 1
            for stage in [*reversed(MARKS)][: kills - len(hits)]:
                longest = seconds[stage]
                if stage != "starting" and stage_of(out) == stage:
                    longest += seconds["starting"]  # a run that continues a stage starts up first
                kill_signal = rng.choice([signal.SIGTERM, signal.SIGKILL])
                hit = kill_in(
                    stage, rng.uniform(0, longest), start(arguments, out), out, kill_signal
                )
                if hit:
                    hits.append((hit, kill_signal.name))
            assert start(arguments, out).wait() == 0
            assert_same_study(root / "unbroken", out)
    print(dict(Counter(stage for stage, _ in hits)), dict(Counter(name for _, name in hits)))
    Verdicts().check(
        "Kills survived, bit for bit", len(hits), at_least=kills, note=f"{studies} studies"
    )


if __name__ == "__main__":
    main()
