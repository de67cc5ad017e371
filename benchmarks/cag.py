"""CAG on the HCP's seven tasks as flat maps, on the Haxby slice and on a planted blob.

python -m benchmarks.cag FOLDER

FOLDER gets a report for each of the real studies.
"""

import math
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import counterbold as cb
from benchmarks.support.timing import BRIEF, DATA, Verdicts, require_data, sized
from counterbold.evaluation.analyses import with_arrays
from counterbold.evaluation.metrics import accuracy_figures, cohort_figures
from counterbold.report.page.analyses import summarize_injections


def hcp():
    """Draw the HCP's task maps as flat images, and split them into training and test sets."""
    atlas = next(DATA.glob("atlases/glasser/*.dlabel.nii"))
    maps = cb.load(
        DATA / "hcp/task_betas.npy", DATA / "hcp/task_betas.tsv", "task", atlas=atlas, columns=atlas
    )
    surfaces = DATA.glob("atlases/fsLR32k/*.flat.*")
    return cb.flatten(maps, sized((50, 140), (10, 28)), surfaces).split(1 / 3)


def haxby():
    """Split Haxby's maps of eight categories by run. Each voxel is z-scored within its run."""
    folder = DATA / "haxby"
    maps = cb.load(
        folder / "bold.nii.gz", folder / "volumes.tsv", "category", mask=folder / "mask.nii.gz"
    )
    scans = []
    for run in dict.fromkeys(scan.run for scan in maps):
        run_maps = maps.where(scan.run == run for scan in maps)
        x = np.stack([scan.array for scan in run_maps])
        scans += with_arrays(run_maps, (x - x.mean(0)) / x.std(0))
    return cb.flatten(maps.subset(s for s in scans if s.label != "rest")).split(1 / 3, by="run")


def print_exaggeration(analyses):
    """Print whether repeated edits grow, and what their texture does when added or subtracted."""
    iterates = analyses.exaggerate(analyses.test)
    x = np.array([[scan.array[scan.valid] for scan in iterate] for iterate in iterates])
    x = (x - x[0]) / np.ptp(x[0], axis=1, keepdims=True)
    print("RMS distance from the map, in its range:", np.sqrt(np.mean(x[1:] ** 2, (1, 2))).round(3))
    steps = np.diff(x, axis=0).reshape(len(x) - 1, -1)
    with np.errstate(invalid="ignore"):  # an untrained generator takes no steps
        print("Correlation of successive steps:", np.corrcoef(steps).diagonal(1).round(2))
    for gain in (1, 2, -1):
        table = analyses.injection_test(gain=gain)
        print(f"Gain {gain}:", summarize_injections(table, len(analyses.classifier.classes)))


def study(name, train, test, folder):
    """Train CAG and anchored without retries, print their figures, and return the main ones."""
    started = time.perf_counter()
    classifier = cb.train_classifier(train, "cnn", **BRIEF)
    cag = cb.explainer("cag", preset="compact", retries=0, **BRIEF).fit(train, classifier)
    figures = {"minutes": (time.perf_counter() - started) / 60}
    explainers = {"cag": cag}
    for strength in (1.0, 0.5):
        anchored = cb.explainer("anchored", strength=strength, retries=0)
        explainers[f"anchored {strength}"] = anchored.fit(train, classifier)
    for method, explainer in explainers.items():
        table = cb.evaluate(explainer.explain(test, "all"))
        figures[method] = cohort_figures(table) | accuracy_figures(table)
        print(name, method, figures[method])
    analyses = cb.analyse(cag, test, train)
    figures["arrived"] = analyses.class_transfer().rate.mean()
    print(analyses.class_transfer(), analyses.percentile_test(), sep="\n")
    print(analyses.difference_of_averages().groupby("cases").kappa.agg(["size", "count", "median"]))
    print_exaggeration(analyses)
    print(
        f"{name}: {figures['arrived']:.4f} arrived, after {figures['minutes']:.1f} minutes",
        flush=True,
    )
    cb.report(cag.explain(test), folder / f"{name}.html", analyses)
    return figures


def blob_auc():
    """Return how well CAG's mean edit tells a planted blob from the rest of the map."""
    cohort, truth = cb.simulate("blob", people=sized(200, 20), size=1.0)
    train, test = cohort.split()
    classifier = cb.train_classifier(train, "cnn", **BRIEF)
    result = cb.explainer("cag", **BRIEF).fit(train, classifier).explain(test)
    raised = np.mean([e.difference * (1 if e.target == "case" else -1) for e in result], 0)
    return roc_auc_score(np.isin(range(raised.size), truth.regions), raised.ravel())


def main():
    require_data()
    verdicts, folder = Verdicts(), Path(sys.argv[1])
    figures = study("hcp", *hcp(), folder)
    study("haxby", *haxby(), folder)
    cag, anchored = figures["cag"], figures["anchored 1.0"]
    low, high = cag["balanced_accuracy_interval"]
    note = f"95%: {low:.3f} to {high:.3f}"
    verdicts.check("Balanced accuracy", cag["balanced_accuracy"], at_least=0.9, note=note)
    verdicts.check("Maps in the target class", figures["arrived"], at_least=0.99)
    verdicts.check("Minutes of training", figures["minutes"], 30)
    ratio = anchored["proximity"] / (cag["proximity"] or math.nan)  # None if nothing flipped
    verdicts.check("anchored: proximity ÷ CAG's", ratio, 0.5)
    verdicts.check("anchored: transfer", anchored["transfer"], at_least=cag["transfer"])
    verdicts.check("Planted blob, AUC of the mean edit", blob_auc(), at_least=0.95)
    verdicts.exit()


if __name__ == "__main__":
    main()
