"""How long `run`, `report` and `export` take to start, and to finish on a tiny study.

    python -m benchmarks.timing.start

A start is timed as a new process that is given a missing folder: it imports what the command
needs, refuses the folder, and exits. The whole command shows any import that comes later.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import counterbold as cb
from benchmarks.support.timing import PROGRAM, Verdicts, command, seconds

MOST_SECONDS = {"run": 2, "report": 1, "export": 1}
IMPORT_TORCH = "import gc; gc.disable(); import torch; gc.freeze()"  # as the commands do
# An installed package has its bytecode, and without it each start compiles the source again.
WITH_BYTECODE = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}


def write_cohort(folder):
    """Write 24 short scans and their labels, and return the arguments that read them."""
    cohort, _ = cb.simulate(people=24, regions=12, frames=48)
    people = [f"sub-{i:02}" for i in range(len(cohort))]
    (folder / "scans").mkdir()
    for person, scan in zip(people, cohort, strict=True):
        np.save(folder / f"scans/{person}.npy", scan.array)
    table = pd.DataFrame({"participant_id": people, "group": cohort.labels})
    table.to_csv(folder / "people.csv", index=False)
    return [folder / "scans", "--participants", folder / "people.csv", "--label", "group"]


def start(name, folder):
    """Start a command, and let it stop at its first look at the disk."""
    missing = folder / "missing"
    arguments = [*PROGRAM, name, missing]
    if name != "report":
        arguments += ["--out", folder / "unused"]
    if name == "run":
        arguments += ["--participants", folder / "people.csv", "--label", "group"]
    process = subprocess.run(arguments, capture_output=True, text=True, env=WITH_BYTECODE)
    if not process.stderr.startswith("Error:") or missing.name not in process.stderr:
        sys.exit(f"{name} did not get as far as the folder: {process.stderr}")


def main():
    """Time each command's start against its target, beside the whole command and torch alone."""
    verdicts = Verdicts()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        source = write_cohort(folder)
        studies = []

        def run():
            studies.append(folder / f"study-{len(studies)}")  # an old one would only continue
            command("run", *source, "--out", studies[-1])

        whole_commands = {
            "run": run,
            "report": lambda: command("report", studies[-1]),
            "export": lambda: command("export", studies[-1], "--out", folder / "export"),
        }
        for name, whole_command in whole_commands.items():
            to_start = seconds(partial(start, name, folder))
            note = f"the whole command: {seconds(whole_command, repeats=3):.2f} s"
            verdicts.check(f"Start of {name}, s", to_start, MOST_SECONDS[name], note=note)
    torch_alone = partial(subprocess.run, [sys.executable, "-c", IMPORT_TORCH], check=True)
    print(f"A process that only imports torch: {seconds(torch_alone):.2f} s")
    verdicts.exit()


if __name__ == "__main__":
    main()
