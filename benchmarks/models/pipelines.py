"""Users' pipelines on ABIDE's diagnosis, from files to a report through the command line.

python -m benchmarks.models.pipelines
"""

import json
import tempfile
from pathlib import Path

import joblib
import numpy as np
from nilearn.connectome import ConnectivityMeasure
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, command, require_data, sized, timed

SCANS, TABLE = DATA / "abide/timeseries", DATA / "abide/participants.tsv"
PIPELINES = {
    "correlation, logistic regression": ("correlation", LogisticRegression()),
    "tangent, logistic regression": ("tangent", LogisticRegression()),
    "correlation, RBF SVM": ("correlation", SVC(C=10)),
    "correlation, random forest": ("correlation", RandomForestClassifier(random_state=0)),
}


def time_study(pipeline, folder):
    """Run a study of the pipeline from an empty cache, and return its seconds.

    The command holds out the same people as `split` does, so none of them trained the pipeline.
    """
    joblib.dump(pipeline, folder / "model.joblib")
    study = [SCANS, "--participants", TABLE, "--label", "diagnosis", "--no-cache"]
    study += ["--classifier", folder / "model.joblib", "--trust", "--out", folder / "out"]
    return timed(lambda: command("run", *study, *sized([], ["--controls", "none"])))[1]


def main():
    require_data()
    verdicts = Verdicts()
    train, _ = cb.load(SCANS, TABLE, "diagnosis").split()
    for name, (kind, estimator) in [*PIPELINES.items()][: sized(4, 1)]:
        measure = ConnectivityMeasure(kind=kind, vectorize=True, discard_diagonal=True)
        pipeline = make_pipeline(measure, estimator)
        with threadpool_limits(1):  # several times faster than with two
            pipeline.fit([scan.array for scan in train], train.labels)
        with tempfile.TemporaryDirectory() as folder:
            seconds = time_study(pipeline, Path(folder))
            result = cb.load_result(Path(folder, "out"))
            metrics = json.loads(Path(folder, "out/metrics.json").read_text())
        decided = pipeline.predict([e.counterfactual for e in result])
        flipped = np.mean(decided == np.array([e.target for e in result]))
        note = ", ".join(
            f"{figure} {metrics[figure] or 0:.2f}"
            for figure in ("balanced_accuracy", "proximity", "transfer")
        )
        verdicts.check(f"{name}: flipped", flipped, at_least=0.98, note=note)
        verdicts.check(f"{name}: seconds", seconds, 120)
    verdicts.exit()


if __name__ == "__main__":
    main()
