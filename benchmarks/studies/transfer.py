"""Anchored's transfer against its proximity, beside that of another version of the library.

    python -m benchmarks.studies.transfer FOLDER [--against SRC] [--only STUDY...]

FOLDER keeps the classifiers, as for `benchmarks.anchored`, and the other version's curves. SRC is
that version's `src` folder. One seed is run, without DreaMR, so this takes minutes.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.connectome import ConnectivityMeasure
from sklearn.pipeline import make_pipeline

import counterbold as cb
from benchmarks.cag import hcp
from benchmarks.models.pipelines import PIPELINES
from benchmarks.support.cases import PLANTED, REAL, Case
from benchmarks.support.timing import BRIEF, Verdicts, require_data, sized
from counterbold.evaluation.metrics import cohort_figures
from counterbold.runtime.progress import quietly

STRENGTHS = sized((0.5, 1, 2), (1,))
USERS = {"logistic": 0, "tangent": 1, "svm": 2, "forest": 3}  # rows of PIPELINES, on diagnosis


def study(name, work):
    """Return a study's training scans, test scans and classifier, and the targets to explain."""
    if name == "hcp":
        train, test = hcp()
        folder = work / "hcp/classifier"
        if not folder.exists():
            cb.train_classifier(train, "cnn", **BRIEF).save(folder)
        return train, test, cb.load_classifier(folder), "all"
    case = Case("diagnosis" if name in USERS else name, 0, work)
    if name not in USERS:
        return case.train, case.test, case.classifier, None
    kind, estimator = [*PIPELINES.values()][USERS[name]]
    measure = ConnectivityMeasure(kind=kind, vectorize=True, discard_diagonal=True)
    pipeline = make_pipeline(measure, estimator)
    pipeline.fit([scan.array for scan in case.train], case.train.labels)
    return case.train, case.test, cb.Classifier(pipeline), None


def curve(train, test, classifier, target, strengths=STRENGTHS):
    """Tabulate the edits' distances and transfer at each strength."""
    explainer = cb.explainer("anchored").fit(train, classifier)
    rows = []
    for strength in strengths:
        explainer.fits[0].info.strength = strength  # its fit does not depend on the strength
        figures = cohort_figures(cb.evaluate(explainer.explain(test, target)))
        names = ("flip_rate", "proximity", "fc_proximity", "transfer")
        rows.append({"strength": strength} | {name: figures.get(name) for name in names})
    return pd.DataFrame(rows, dtype=float)


def other_curve(name, work, source):
    """Return the other version's curve, running this script with that version if need be."""
    file = work / f"{name}.other.tsv"
    if not file.exists():
        command = [sys.executable, "-m", __spec__.name, work, "--only", name, "--out", file]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, check=True)
    return pd.read_csv(file, sep="\t")


def main():
    require_data()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--out", type=Path, help="a file for the last curve, which is not printed")
    studies = (*PLANTED, *REAL, "hcp", *USERS)
    parser.add_argument("--only", nargs="+", choices=studies, default=PLANTED + REAL)
    options = parser.parse_args()
    verdicts = Verdicts()
    for name in options.only:
        with quietly():
            ours = curve(*study(name, options.folder))
        if options.out:
            ours.to_csv(options.out, sep="\t", index=False)
            continue
        print(name, ours.round(3).to_string(index=False), sep="\n")
        if options.against:
            theirs = other_curve(name, options.folder, options.against)
            print("the other version", theirs.round(3).to_string(index=False), sep="\n")
            default = theirs[theirs.strength == 1].iloc[0]
            transfer = np.interp(np.log(default.proximity), np.log(ours.proximity), ours.transfer)
            title = f"{name}: transfer at proximity {default.proximity:.3g}"
            verdicts.check(title, transfer, at_least=default.transfer)
    verdicts.exit()


if __name__ == "__main__":
    main()
