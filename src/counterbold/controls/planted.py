"""Control: does this method find effects that were planted in these scans, and none without?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from counterbold.classifiers.builtin.catalogue import train_classifier
from counterbold.controls.context import ControlContext
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.cohort import Cohort
from counterbold.data.simulation import simulate
from counterbold.data.splits import subsample
from counterbold.features.means import pearson
from counterbold.stats.nulls import summarize

MOST_SCANS, FEWEST_PEOPLE = 200, 20
SIZES = {"series": 0.8, "map": 2.0}


def _study(trial: ControlContext, base: Cohort, effect: str) -> dict[str, object]:
    """With new, random labels and a linear classifier."""
    explainer, seed = trial.result.explainer, trial.result.explainer.training.seed
    cohort, truth = simulate(effect, base=base, size=SIZES[base.kind], seed=seed)
    train, test = cohort.split(0.25, seed)
    model = train_classifier(train, seed=seed)
    summary = summarize(explainer.refitted(trial.fold, model, train).explain(test))
    planted = set(summary.names[truth.regions])
    found = set(summary.regions.region[summary.regions.significant])
    row: dict[str, object] = {
        "effect": effect,
        "accuracy": model.accuracy(test),
        "planted": len(planted),
    }
    row |= {"found": len(found & planted), "false": len(found - planted)}
    if effect == "connectivity":
        links = summary.connections[summary.connections.significant].drop_duplicates(
            ["region_a", "region_b"]
        )
        hits = links.region_a.isin(planted) & links.region_b.isin(planted)
        row["connections_found"] = hits.sum() / len(truth.connections)
    if truth.task is not None and "control" in summary.sources:
        course = summary.time_map("control")[:, truth.regions].mean(1)
        row["time_correlation"] = pearson(course, truth.task[: len(course)])
    return row


def planted(trial: ControlContext) -> Verdict:
    train = trial.fit.scans
    base = train.subset(replace(scan, events=()) for scan in subsample(train, MOST_SCANS))
    if len(base.people) < FEWEST_PEOPLE:
        raise NotApplicable(f"It needs {FEWEST_PEOPLE} training people to plant an effect in.")
    effects = ["connectivity"] * (base.kind == "series") + ["activation", "none"]
    table = pd.DataFrame([_study(trial, base, effect) for effect in effects])
    found, false, total = table.found.sum(), table.false.sum(), table.planted.sum()
    unplanted = table.false.iloc[-1]
    learnt = np.all(table.accuracy[table.planted > 0] >= 0.75)
    good = found >= 0.8 * total and false <= 0.1 * found
    return Verdict.of(
        True if good else False if learnt else None,
        f"Of {total} regions planted in the training scans, {found} were found, beside "
        f"{false - unplanted} false ones; {unplanted} were found when nothing was planted.",
        found / total,
        table,
    )
