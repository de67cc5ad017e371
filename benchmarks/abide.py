"""The whole pipeline on ABIDE's age groups, through the command line.

python -m benchmarks.abide [SEED]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import DATA, Verdicts, require_data


def main():
    require_data()
    verdicts = Verdicts()
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("counterbold"), "run", DATA / "abide/timeseries"]
        command += ["--participants", DATA / "abide/participants.tsv", "--label", "age_group"]
        command += ["--classifier", "bolt", "--method", "dreamr", "--out", out]
        started = time.perf_counter()
        subprocess.run([*command, "--seed", [*sys.argv, "0"][1]], check=True)
        minutes = (time.perf_counter() - started) / 60
        metrics = json.loads(Path(out, "metrics.json").read_text())
    site = f"site alone: {metrics['site_only_balanced_accuracy']:.3f}"
    verdicts.check("Balanced accuracy", metrics["balanced_accuracy"], at_least=0.75, note=site)
    strength = f"strength {metrics['method']['strength']:g}"
    verdicts.check("Flip rate", metrics["flip_rate"], at_least=0.99, note=strength)
    verdicts.check("Proximity", metrics["proximity"], 30)
    verdicts.check("Sparsity", metrics["sparsity"], 7)
    verdicts.check("Minutes", minutes, 20)
    verdicts.exit()


if __name__ == "__main__":
    main()
