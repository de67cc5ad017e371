"""Findings, controls and reports for connectivity matrices, voxels and regressors."""

import html
from dataclasses import replace
from functools import cache

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.ndimage import gaussian_filter

import counterbold as cb
from counterbold.evaluation.inventory import as_text
from counterbold.evaluation.regression import describe_changes
from counterbold.evaluation.validity import matrix_fault
from tests.support.matrices import FORMS, cohort_of, matrices, smallest_eigenvalue, study
from tests.support.pages import unpacked

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PLANTED = {str(region + 1) for region in study()[1].regions}
CASES = [
    ("fisher_z", "lower_in_nan", "Fisher z"),
    ("covariance", "vector", "covariance"),
    ("binary", "upper", "share of people with the edge"),
]


@cache
def explained(measure, form="square", scale=1):
    train, test = cohort_of(FORMS[form](matrices(measure) * scale), measure=measure).split(0.4)
    return cb.explainer().fit(train, cb.train_classifier(train)).explain(test)


def significant_regions(summary):
    return set(summary.regions.region[summary.regions.significant])


def with_counterfactuals(result, change):
    edited = [e.altered(counterfactual=change(e.counterfactual.copy())) for e in result]
    return replace(result, explanations=edited)


@pytest.mark.parametrize(("measure", "form", "unit"), CASES)
def test_planted_connections_are_found_and_reported_in_their_unit(measure, form, unit):
    result = explained(measure, form)
    summary = cb.summarize(result)
    assert significant_regions(summary) == PLANTED
    assert summary.unit == unit and summary.time.empty and summary.clusters.empty
    assert ("variance" in set(summary.regions.measure)) == (measure == "covariance")

    rises = summary.connections.query("target == 'case'")
    changes = [e.kind.square(e.difference) for e in result if e.target == "case"]
    np.testing.assert_allclose(
        rises.effect, np.mean(changes, 0)[np.triu_indices(12, 1)], rtol=1e-3, atol=1e-5
    )

    page = cb.report(result).html
    assert f">Change ({unit})</th>" in page and 'id="time"' not in page
    data = unpacked(page)
    assert data["direction-0"]["charts"]["matrix"]["bar_title"] == f"Change ({unit})"
    assert len(data["study-data"]["matrix"]["order"]) == 12
    one_scans_unit = "1 = an edge" if measure == "binary" else unit
    assert f"Before ({one_scans_unit})" in data["people-0"][0]["scans"][0]["html"]
    outcomes = cb.challenge(result).set_index("control").outcome
    assert set(outcomes[["realism", "randomised", "guidance_off", "top_regions"]]) == {"passed"}


@pytest.mark.parametrize("scale", [1e-12, 1e10])
def test_findings_in_covariances_do_not_depend_on_their_scale(scale):
    result = explained("covariance")
    scaled = [
        e.altered(original=e.original * scale, counterfactual=e.counterfactual * scale)
        for e in result
    ]
    summary = cb.summarize(replace(result, explanations=scaled))
    assert significant_regions(summary) == PLANTED


def test_a_strong_effect_does_not_hide_itself_from_the_refit_null():
    summary = cb.summarize(explained("correlation"), "refit", permutations=19)
    assert len(significant_regions(summary) & PLANTED) >= 3


def set_entries(*entries):
    def change(x):
        for row, column, value in entries:
            x[row, column] = value
        return x

    return change


def symmetrically(*entries):
    return set_entries(*entries, *((column, row, value) for row, column, value in entries))


@pytest.mark.parametrize(
    ("measure", "change", "fault"),
    [
        ("correlation", set_entries((0, 1, -0.2)), "not symmetric"),
        ("correlation", symmetrically((0, 1, 1.2)), "out of range"),
        ("correlation", set_entries((0, 0, 1.1)), "on its diagonal"),
        ("correlation", symmetrically((0, 1, 0.9), (0, 2, 0.9), (1, 2, -0.9)), "semidefinite"),
        ("covariance", symmetrically((0, 1, 50)), "semidefinite"),
        ("binary", symmetrically((0, 1, 0.5)), "out of range"),
    ],
)
def test_realism_fails_an_invalid_matrix(measure, change, fault):
    verdict = cb.challenge(with_counterfactuals(explained(measure), change), "realism").iloc[0]
    assert verdict.outcome == "failed" and fault in verdict.verdict


def test_realism_fails_valid_matrices_that_no_brain_has():
    def shrink(x):
        return 0.2 * x + 0.8 * np.eye(12, dtype=x.dtype)

    result = with_counterfactuals(explained("correlation"), shrink)
    assert not any(map(matrix_fault, result))
    assert cb.challenge(result, "realism").outcome[0] == "failed"


def test_the_probe_takes_the_connections_among_some_regions():
    result = explained("covariance", "vector")
    others = sorted(set(result.regions) - PLANTED)
    assert cb.probe(result, regions=sorted(PLANTED))["accuracy"] > 0.9
    assert cb.probe(result, regions=others)["accuracy"] < 0.7


def test_flipped_edges_are_counted_once():
    result = explained("binary")
    expected = [np.count_nonzero(e.difference) // 2 for e in result]
    assert cb.evaluate(result).edges_flipped.tolist() == expected


def test_a_regressor_speaks_in_its_labels_units():
    x = matrices("correlation")
    ages = (30 + 20 * x[:, 4, 7]).round(2)
    people = study()[0].participants
    cohort = cb.Cohort.from_arrays(x, ages, people, kind="matrix", info={"age": ages})
    text = as_text(cb.inventory(cohort))
    assert "Measure           correlation" in text and "median" in text and "Classes" not in text

    train, test = cohort.split(0.3)
    explainer = cb.explainer().fit(train, cb.Regressor(lambda x: 30 + 20 * x[:, 4, 7]))
    result = explainer.explain(test, change=-2, tolerance=0.002)
    (sentence,) = describe_changes(cb.evaluate(result), "age", "years")
    assert sentence == (
        "Asked for age to be 2 years lower than predicted, 18 of 18 scans got there, with a mean "
        "change of 2 years."
    )
    connections = cb.summarize(result).connections
    np.testing.assert_allclose(connections.effect_per_unit, connections.effect / 2, rtol=2e-3)
    assert sentence in html.unescape(cb.report(result, controls="none", label_units="years").html)


def test_controls_and_analyses_show_a_model_only_valid_matrices():
    train, test = cohort_of(matrices("correlation", 10), 10, measure="correlation").split(0.3)
    builtin = cb.train_classifier(train)
    eigenvalues = []

    def model(x):
        eigenvalues.extend(smallest_eigenvalue(matrix, "correlation") for matrix in x.detach())
        return builtin.forward(x)

    explainer = cb.explainer().fit(train, cb.Classifier(model, builtin.classes))
    result = explainer.explain(test)
    eigenvalues.clear()
    cb.challenge(result, "top_regions")
    cb.analyse(explainer, test[:4], train).percentile_test()
    assert len(eigenvalues) > 100 and min(eigenvalues) > -1e-4


def test_a_judge_gets_covariates_that_the_explained_model_does_not_take():
    labels = study()[0].labels
    cohort = cohort_of(matrices("correlation"), info={"dose": [int(x == "case") for x in labels]})
    train, test = cohort.split(0.3)
    result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
    judge = cb.Classifier(
        lambda x, c: torch.cat([c, 1 - c], 1) * 4, ["case", "control"], covariates=["dose"]
    )
    table = cb.evaluate(result, judge)
    assert (table.judged == table.label).all()


def test_covariates_follow_their_scans_through_every_control():
    runs = study()[0]
    doses = np.arange(len(runs))
    cohort = cb.Cohort.from_arrays(
        [scan.array for scan in runs], runs.labels, runs.participants, info={"dose": doses}
    )
    train, test = cohort.split(0.3)
    first, second = study()[1].regions[:2]

    def model(r, c):
        score = 8 * (r[:, first, second] - 0.5) + 0.002 * c[:, 0]
        return torch.stack([score, -score], 1)

    classifier = cb.Classifier(model, cohort.classes, input="correlation", covariates=["dose"])
    result = cb.explainer().fit(train, classifier).explain(test)
    verdicts = cb.challenge(result, "all", retrain=cb.train_classifier).set_index("control")
    not_run = set(verdicts.index[verdicts.outcome == "not_run"])
    assert not_run == {"confounds", "nuisance_shift", "folds"}, verdicts.verdict.to_dict()
    page = cb.report(result).html
    assert "It also took dose, which the edits left" in page and "each scan as correlations" in page


@pytest.fixture(scope="module")
def voxels(tmp_path_factory):
    """A result on smooth maps in which the cases have a blob around voxel [5, 6, 4]."""
    folder = tmp_path_factory.mktemp("voxels")
    rng = np.random.default_rng(0)
    squared_distance = np.square(np.indices((14, 14, 10)).T - [5, 6, 4]).sum(-1).T
    table = pd.DataFrame({"participant_id": [f"sub-{i:02}" for i in range(60)]})
    table["group"] = ["case", "control"] * 30
    for person, group in table.to_numpy():
        image = 20 * gaussian_filter(rng.normal(size=(14, 14, 10)), 1.5, mode="wrap")
        if group == "case":
            image += 8 * np.exp(-squared_distance / 6)
        nifti = nib.Nifti1Image(image.astype("f"), np.diag([2, 2, 2, 1]))
        nifti.to_filename(folder / f"{person}_contrast.nii")
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    train, test = cb.load(folder, folder / "participants.tsv", "group").split(0.3)
    return cb.explainer().fit(train, cb.train_classifier(train)).explain(test)


def test_voxels_are_reported_and_exported_as_clusters(voxels, tmp_path):
    cb.export(voxels, tmp_path, "report,tables", controls="none")
    clusters = pd.read_csv(tmp_path / "tables/clusters.tsv", sep="\t")
    largest = clusters.query("target == 'case'").iloc[0]
    assert largest.sign == "increase"
    np.testing.assert_allclose(largest[["x", "y", "z"]].astype(float), [10, 12, 8], atol=2)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<h3>Clusters</h3>" in page and "<h3>The leading regions</h3>" not in page
    assert "with 1,960 voxels" in page and "would show any significant voxel" in page


def test_realism_sees_roughness_along_every_axis(voxels):
    assert cb.challenge(voxels, "realism").outcome[0] == "passed"
    elements = voxels.anatomy.parts[0].labels - 1
    order = np.random.default_rng(0).permutation(14)

    def shuffle_slices(x):
        x[elements] = x[elements[:, order]]
        return x

    assert (
        cb.challenge(with_counterfactuals(voxels, shuffle_slices), "realism").outcome[0] == "failed"
    )


def test_the_effect_planted_in_voxels_is_a_sphere(voxels):
    verdict = cb.challenge(voxels, "planted").iloc[0]
    assert verdict.outcome == "passed" and "peak lies in it" in verdict.verdict


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_identity_fails_counterfactuals_that_are_all_one_persons_scan(voxels):
    copy = voxels[0].original
    verdict = cb.challenge(with_counterfactuals(voxels, lambda _: copy.copy()), "identity").iloc[0]
    assert verdict.outcome == "failed" and "nan" not in verdict.verdict
