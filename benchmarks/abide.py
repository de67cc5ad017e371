"""ABIDE's age groups through the command line: with the defaults, then DreaMR.

python -m benchmarks.abide [SEED]
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.support.timing import DATA, Verdicts, command, require_data, sized, timed


def run(*options):
    """Run a study from an empty cache, and return its seconds and its metrics."""
    seed = sys.argv[1] if sys.argv[1:] else 0
    shortcuts = sized([], ["--max-steps", 2, "--controls", "none"])
    with tempfile.TemporaryDirectory() as out:
        study = [DATA / "abide/timeseries", "--participants", DATA / "abide/participants.tsv"]
        study += ["--label", "age_group", "--out", out, "--no-cache", "--seed", seed]
        _, seconds = timed(lambda: command("run", *study, *options, *shortcuts))
        return seconds, json.loads(Path(out, "metrics.json").read_text())


def main():
    require_data()
    verdicts = Verdicts()
    seconds, metrics = run()
    verdicts.check("Defaults: seconds", seconds, 30)
    verdicts.check("Defaults: flip rate", metrics["flip_rate"], at_least=1)
    seconds, metrics = run("--classifier", "bolt", "--method", "dreamr")
    site = f"site alone: {metrics['site_only_balanced_accuracy']:.3f}"
    verdicts.check("Balanced accuracy", metrics["balanced_accuracy"], at_least=0.75, note=site)
    strength = f"strength {metrics['method']['strength']:g}"
    verdicts.check("Flip rate", metrics["flip_rate"], at_least=0.99, note=strength)
    verdicts.check("Proximity", metrics["proximity"], 30)
    verdicts.check("Sparsity", metrics["sparsity"], 7)
    verdicts.check("Minutes", seconds / 60, 20)
    verdicts.exit()


if __name__ == "__main__":
    main()
