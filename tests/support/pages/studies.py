"""Small studies whose pages differ: each kind of data, many classes, a regressor, odd names."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import counterbold as cb
from counterbold.data.brain.atlas import Atlas, Region, Surface, Volume
from tests.support.frauds import explained
from tests.support.whole_brain import maps

THALAMI_AND_INSULAE = [(-11, -18, 8), (11, -18, 8), (-38, 8, 0), (38, 8, 0)]
LONG = "participants_with_a_first_episode_of_psychosis_at_the_second_visit_" * 2
MARKUP = "=../</script><img src=x onerror=alert(1)>$\\x$"
CORTEX = "CIFTI_STRUCTURE_CORTEX_"


def atlas_of(names):
    """Ten regions in a volume, and five on each hemisphere; the labels are not the positions."""
    volume = np.zeros((10, 4, 4), int)
    volume[:, 1:3, 1:3] = np.arange(300, 200, -10)[:, None, None]
    affine = np.diag([-8.0, 8, 8, 1]) + np.outer([36, 0, 0, 0], [0, 0, 0, 1])
    halves = [
        Surface((np.arange(10_242) % 6 > 0) * (np.arange(10_242) % 6 + k), CORTEX + side)
        for k, side in ((0, "LEFT"), (5, "RIGHT"))
    ]
    labels = [*range(300, 200, -10), *range(1, 11)]
    regions = (
        Region(k, name, f"{MARKUP}{k % 3}", (k % 50, k % 30, 0))
        for k, name in zip(labels, names, strict=True)
    )
    return Atlas(tuple(regions), (Volume(volume, affine), *halves))


@cache
def hostile():
    """Every name holds text that a page, a path or a spreadsheet could take for code."""
    cohort, _ = cb.simulate("activation", people=48, regions=20, frames=48, planted=4, size=1.5)
    names = tuple(f"{MARKUP}{i}" for i in range(20))
    scans = (
        replace(
            s,
            name=f"{MARKUP}{s.name}_task-x",
            participant=f"{MARKUP}{s.participant}",
            label=MARKUP + s.label,
            events=tuple(e._replace(label=MARKUP) for e in s.events),
            missing=np.arange(20) == 0,
            source=s.array * (np.arange(20) > 0),
        )
        for s in cohort
    )
    return explained(
        replace(cohort.subset(scans), regions=names, atlas=atlas_of(names)), "attack", 0.4
    )


def with_centres(cohort, planted):
    """The planted regions become the thalami and the insulae, and the others occipital."""
    centres = [(8 * region - 44, -80, 10) for region in range(len(cohort.regions))]
    for region, centre in zip(planted, THALAMI_AND_INSULAE, strict=True):
        centres[region] = centre
    regions = (Region(i, str(i), None, centre) for i, centre in enumerate(centres, 1))
    return replace(cohort, atlas=Atlas(tuple(regions)))


@cache
def series():
    cohort, truth = cb.simulate(people=100, regions=12, frames=64, planted=4, size=1.2)
    return explained(with_centres(cohort, truth.regions), test=0.4)


@cache
def confounded_matrices():
    """Cases move more, and motion couples the planted regions, so the controls fail."""
    cohort, truth = cb.simulate(people=120, regions=10, planted=4, size=1.2, kind="matrix")
    block = np.ix_(truth.regions, truth.regions)
    scans = (replace(s, info={"mean_fd": str(s.array[block].mean())}) for s in cohort)
    return explained(cohort.subset(scans), test=0.3)


@cache
def many_classes():
    """Three maps of each person, one of each class, with long names and no atlas."""
    rng = np.random.default_rng(0)
    classes = [LONG, "患者", "control"]
    arrays = rng.standard_normal((30, 3, 10)) + 4 * np.eye(3, 10)
    people = np.repeat([f"{LONG}{i}" for i in range(30)], 3)
    cohort = cb.Cohort.from_arrays(arrays.reshape(90, 10), classes * 30, people, kind="map")
    train, test = replace(cohort, regions=tuple(f"{LONG}region{i}" for i in range(10))).split(0.3)
    return cb.explainer(device="cpu").fit(train, cb.train_classifier(train)).explain(test, "all")


@cache
def regressor():
    """Age rises with the mean of a disc in an image."""
    cohort, truth = cb.simulate("blob", people=60, shape=(8, 8), size=2.5)
    ages = [40 + 5 * scan.array.ravel()[truth.regions].mean() for scan in cohort]
    aged = cb.Cohort.from_arrays([s.array for s in cohort], ages, cohort.participants, kind="map")
    train, test = aged.split(0.3)
    return cb.explainer(device="cpu").fit(train, cb.train_regressor(train)).explain(test, change=5)


@cache
def voxels():
    with TemporaryDirectory() as folder:
        maps.write(Path(folder))
        cohort = cb.load(Path(folder, "contrasts"), Path(folder, "contrasts.tsv"), "group")
        return explained(cohort, test=0.3)


@cache
def task():
    cohort, _ = cb.simulate("activation", people=80, regions=10, frames=96, planted=3, size=1.5)
    return explained(cohort, test=0.3)


STUDIES = {
    study.__name__: study
    for study in (series, hostile, confounded_matrices, many_classes, regressor, voxels, task)
}


@cache
def page_of(name):
    """The cohort's page of one of the `STUDIES`."""
    label = {"label_name": "age", "label_units": "years"} if name == "regressor" else {}
    return cb.report(STUDIES[name](), **label).html
