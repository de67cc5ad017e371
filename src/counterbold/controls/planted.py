"""Control: does this method find effects that were planted in these scans, and none without?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from counterbold.classifiers.builtin.catalogue import train_classifier
from counterbold.controls.context import ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import NotApplicable, Verdict, decide
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.errors import counted
from counterbold.features.means import pearson
from counterbold.simulation.studies import simulate
from counterbold.simulation.truth import Truth
from counterbold.stats.nulls import summarize

MOST_SCANS = 200
FEWEST_PEOPLE = 20
EFFECT_SIZE = 0.8
STATIC_EFFECT_SIZE = 2.0  # for maps and matrices, in standard deviations between people
SPHERE_VOXELS = 500  # or a tenth of all, if that is fewer
LEAST_FOUND = 0.8  # of the planted regions
MOST_FALSE = 0.1  # regions, for each planted one that is found
LEAST_ACCURACY = 0.75  # below it the classifier may be at fault, and not the method


def planted(context: ControlContext) -> Verdict:
    """Plant effects in the training scans, and check that the method finds their regions."""
    train = context.fit.scans
    base = train.subset(replace(scan, events=()) for scan in subsample(train, MOST_SCANS))
    if len(base.people) < FEWEST_PEOPLE:
        raise NotApplicable(f"It needs {FEWEST_PEOPLE} training people to plant an effect in.")
    rows = []
    if base.scan_kind.has_connections:
        rows.append(_simulate_study(context, base, "connectivity"))
    if base.scan_kind.has_activation:
        rows.append(_simulate_study(context, base, "activation"))
    table = pd.DataFrame([*rows, _simulate_study(context, base, "none")])
    n_planted, n_found, n_false = table[["planted", "found", "false"]].sum()
    n_without_effect = table.false.iloc[-1]
    is_found = n_found >= LEAST_FOUND * n_planted
    if "peak_inside" in table:  # a smooth edit fades towards the sphere's rim
        is_found = table.peak_inside.iloc[0]
    passed = decide(
        passes=is_found and n_false <= MOST_FALSE * n_found,
        fails=bool(np.all(table.accuracy[table.planted > 0] >= LEAST_ACCURACY)),
    )
    element = context.terms.model_element
    sentence = (
        f"The method found {n_found:,} of {counted(n_planted, element)} with a planted effect, and "
        f"{n_false - n_without_effect:,} without one; it found {n_without_effect:,} when nothing "
        "was planted."
    )
    if "peak_inside" in table:
        place = "lies" if is_found else "does not lie"
        sentence += f" The effect was one sphere, and the largest cluster's peak {place} in it."
    return Verdict.of(passed, sentence, n_found / n_planted, table)


def _plant_sphere(base: Cohort, centres: np.ndarray, seed: int) -> tuple[Cohort, Truth]:
    """Raise neighbouring voxels, since scattered ones are no effect that smooth maps could have."""
    cohort, _ = simulate("none", base=base, seed=seed)
    n_measured = np.sum([~scan.missing for scan in base], 0)
    candidates = np.flatnonzero(n_measured == n_measured.max())
    middle = centres[np.random.default_rng(seed).choice(candidates)]
    nearest_first = np.linalg.norm(centres[candidates] - middle, axis=1).argsort(kind="stable")
    sphere = np.sort(candidates[nearest_first[: min(SPHERE_VOXELS, len(centres) // 10 + 1)]])
    rise = np.zeros(len(centres), np.float32)
    rise[sphere] = STATIC_EFFECT_SIZE * np.std([scan.array[sphere] for scan in base], 0).max()
    scans = (
        replace(scan, source=scan.array + rise * scan.valid) if scan.label == "case" else scan
        for scan in cohort
    )
    return cohort.subset(scans), Truth("activation", sphere)


def _simulate_study(context: ControlContext, base: Cohort, effect: str) -> dict[str, object]:
    """Plant an effect under new random labels, explain a linear classifier, and count the hits."""
    explainer = context.result.explainer
    seed = explainer.training.seed
    size = EFFECT_SIZE if base.scan_kind.has_time else STATIC_EFFECT_SIZE
    anatomy = base.anatomy
    has_voxels = anatomy.is_dense and not base.projection and np.isfinite(anatomy.centres).all()
    is_sphere = effect == "activation" and has_voxels
    if is_sphere:
        cohort, truth = _plant_sphere(base, anatomy.centres, seed)
    else:
        cohort, truth = simulate(effect, base=base, size=size, seed=seed)
    train, test = cohort.split(0.25, seed)
    model = train_classifier(train, seed=seed)
    summary = summarize(explainer.refitted(context.fold, model, train).explain(test))
    planted_regions = set(summary.names[truth.regions])
    significant_regions = set(summary.regions.region[summary.regions.significant])
    row: dict[str, object] = {
        "effect": effect,
        "accuracy": model.accuracy(test),
        "planted": len(planted_regions),
        "found": len(significant_regions & planted_regions),
        "false": len(significant_regions - planted_regions),
    }
    if is_sphere:
        largest = summary.clusters.nlargest(1, "n_voxels")
        row["peak_inside"] = bool(largest.peak_region.isin(planted_regions).any())
    if effect == "connectivity":
        ends = ["region_a", "region_b"]
        connections = summary.connections[summary.connections.significant].drop_duplicates(ends)
        is_planted = connections[ends].isin(planted_regions).all(axis=1)
        row["connections_found"] = is_planted.sum() / len(truth.connections)
    if truth.task is not None and "control" in summary.sources:
        course = summary.time_map("control")[:, truth.regions].mean(1)
        row["time_correlation"] = pearson(course, truth.task[: len(course)])
    return row


def describe_planted(terms: StudyTerms) -> Description:
    """Put `planted` into words."""
    elements = f"{terms.model_element}s"
    done = (
        f"Up to {MOST_SCANS} training scans got new, random classes, and an effect was planted in "
        f"known {elements} of one class. A linear classifier was trained on them and explained, "
        f"and its significant {elements} were counted. This was repeated with nothing planted."
    )
    criterion = f"At least {LEAST_FOUND:.0%} of the planted {elements} must be found"
    if terms.model_element == "voxel":
        criterion = "The largest cluster's peak must lie in the planted sphere"
    passes = (
        f"{criterion}, with at most one false finding for every {1 / MOST_FALSE:.0f} true ones. A "
        "miss is inconclusive, and does not fail, if the classifier's accuracy is below "
        f"{LEAST_ACCURACY}."
    )
    return Description(done, passes)
