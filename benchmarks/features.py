"""The seconds that each feature takes, in Python and on the command line, small and large.

    python -m benchmarks.features [small] [large]

No setting was tuned on these sizes. Series differ in length by up to a tenth, and are TSV files.
Networks train for 20 steps, so their rows show the cost around the training.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import counterbold as cb
from benchmarks.support.timing import Verdicts, command, seconds, sized, timed
from counterbold.methods import METHODS
from counterbold.runtime.progress import quietly

# People, frames and regions.
SIZES = {"small": sized((60, 90, 39), (30, 40, 16)), "large": (500, 300, 246)}
HELP_SECONDS = 0.3
STEPS = sized(20, 1)


class Clock(dict):
    """Seconds by name. Calling it with a name and a function times that, and returns its result."""

    def __call__(self, name, work):
        outcome, self[name] = timed(work)
        return outcome


def write_files(root, people, frames, regions):
    """Write a simulated study of series and one of maps, and return the maps."""
    cohort = cb.simulate(people=people, frames=frames, regions=regions, seed=7)[0]
    for i, scan in enumerate(cohort):
        x = pd.DataFrame(scan.array[: frames - i % (frames // 10)]).add_prefix("region ")
        x.to_csv(root / f"{scan.name}.tsv", sep="\t", index=False, float_format="%.4f")
    table = {"participant_id": cohort.participants, "group": cohort.labels}
    pd.DataFrame(table).to_csv(root.parent / "people.csv", index=False)
    maps = cb.simulate("blob", people=people, shape=(frames // 5, regions // 2), seed=7)[0]
    np.save(root.parent / "maps.npy", np.stack([scan.array for scan in maps]))
    pd.DataFrame({"id": maps.participants, "group": maps.labels}).to_csv(root.parent / "maps.csv")
    return maps


def time_python(clock, root, maps):
    """Time each function of the library."""
    cohort = clock(
        "load", lambda: cb.load(root / "scans", root / "people.csv", "group", cache=False)
    )
    train, test = cohort.split()
    model = clock("train_classifier", lambda: cb.train_classifier(train))
    explainer = clock("fit", lambda: cb.explainer().fit(train, model))
    result = clock("explain", lambda: explainer.explain(test))
    clock(
        "explain, fewest regions, 10 scans",
        lambda: explainer.explain(test[:10], fewest_regions=True),
    )
    clock("evaluate", lambda: cb.evaluate(result))
    clock("probe", lambda: cb.probe(result))
    clock("summarize", lambda: cb.summarize(result).regions)
    clock("challenge, all", lambda: cb.challenge(result, "all"))
    clock("report", lambda: cb.report(result))
    clock("export", lambda: cb.export(result, root / "exported"))
    for name in ("integrated_gradients", "rise"):
        clock(f"attribute, {name}, 2 scans", partial(cb.attribute, name, model, test[:2]))
    clock("train_classifier, bolt", lambda: cb.train_classifier(train, "bolt", max_steps=STEPS))
    for name in sorted(METHODS.keys() - {"anchored"}):
        explainer = cb.explainer(name, max_steps=STEPS, tune=0, retries=0)
        clock(f"{name}: fit", partial(explainer.fit, train, model))
        clock(f"{name}: explain 2 scans", partial(explainer.explain, test[:2]))
    train, test = maps.split()
    cnn = clock(
        "maps: train_classifier, cnn", lambda: cb.train_classifier(train, "cnn", max_steps=STEPS)
    )
    explainer = clock("maps: fit", lambda: cb.explainer().fit(train, cnn))
    clock("maps: explain", lambda: explainer.explain(test))


def time_commands(clock, root):
    """Time each command, with the start of its process."""
    data = [root / "scans", "--participants", root / "people.csv", "--label", "group"]
    out = root / "out"
    maps = [root / "maps.npy", "--participants", root / "maps.csv", "--label", "group"]
    commands = {
        "inspect": ["inspect", *data],
        "fit": ["fit", *data, "--out", out],
        "explain": ["explain", out],
        "report": ["report", out],
        "run, finished before": ["run", *data, "--out", out],
        "check --controls all": ["check", out, "--controls", "all"],
        "export": ["export", out, "--out", root / "shared"],
        "run, maps": ["run", *maps, "--layout", "maps,height,width", "--out", root / "maps"],
        "analyse, maps": ["analyse", root / "maps"],
        "compare, two methods": [
            *["compare", *data, "--method", "anchored", "--method", "attack", "--folds", 1],
            *["--classifier", "connectivity", "--out", root / "compared"],
        ],
    }
    for name, arguments in commands.items():
        clock(f"counterbold {name}", partial(command, *arguments))


def main():
    verdicts = Verdicts()
    clocks = {size: Clock() for size in sys.argv[1:] or SIZES}
    for size, clock in clocks.items():
        with tempfile.TemporaryDirectory() as name, quietly():
            root = Path(name)
            os.environ["COUNTERBOLD_CACHE"] = str(root / "cache")
            (root / "scans").mkdir()
            maps = write_files(root / "scans", *SIZES[size])
            time_commands(clock, root)
            time_python(clock, root, maps)
    print(pd.DataFrame(clocks).round(2).to_string())
    slowest = max(seconds(partial(command, *words, "--help")) for words in ([], ["run"]))
    verdicts.check("--help, s", slowest, HELP_SECONDS)
    verdicts.exit()


if __name__ == "__main__":
    main()
