from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

import counterbold as cb
from counterbold.data.brain.atlas import Atlas, Region
from counterbold.data.kinds.series import Series
from counterbold.data.units import Units
from counterbold.features.connectivity import connectivity, edges, from_edges
from counterbold.methods.anchored.factors.fit.fitter import FactorFitter
from counterbold.methods.anchored.group.sensitivity import sensitivity_from_gradients
from counterbold.methods.space import EditSpace
from counterbold.priors.directions import KAPPA, Preconditioner
from tests.support import twins
from tests.support.models import Coupling, depends_on_rounding
from tests.support.pages import unpacked
from tests.support.scans import CLASSES, blobs, counterfactuals, statuses

UNITS = Units(torch.zeros(6), torch.ones(6))


def anchored(cohort, classifier, **options):
    return cb.explainer(device="cpu", **options).fit(cohort, classifier)


@pytest.fixture(scope="module")
def explainer(planted):
    return anchored(planted[0], planted[3])


def coupling(result, regions):
    return edges(connectivity(torch.tensor(counterfactuals(result))[..., regions])).mean(1)


def changed_regions(explanation):
    return set(np.flatnonzero(explanation.difference.any(0)))


@pytest.mark.parametrize("kind", twins.CLASSIFIERS)
@pytest.mark.parametrize(
    ("twin", "side"), [*((twin, 0) for twin in twins.TWINS), ("halves", 1), ("families", 1)]
)
def test_evidence_that_the_classifier_ignores_stays(twin, side, kind):
    ratio, flipped = twins.twin_ratio(twin, side, twins.CLASSIFIERS[kind])
    assert ratio <= 0.15
    assert flipped == 1


@pytest.mark.parametrize("estimator", [RandomForestClassifier(50, random_state=0), SVC()])
@pytest.mark.parametrize("twin", ["regions, activation", "time courses"])
def test_a_nonlinear_model_of_betas_moves_only_its_own(twin, estimator):
    def on_betas(used, unused, train, seed):
        betas = FunctionTransformer(lambda x: used.task[:, 0] @ np.asarray(x)[..., used.regions])
        pipeline = make_pipeline(betas, estimator)
        return cb.Classifier(pipeline.fit([scan.array for scan in train], train.labels))

    ratio, flipped = twins.twin_ratio(twin, 0, on_betas)
    assert ratio <= 0.2 and flipped > 0.95


def test_a_classifier_of_something_that_no_witness_sees_leaves_the_class_difference(planted):
    train, test, truth, _ = planted

    def smoothed_in_cases(cohort):
        arrays = [scan.array.copy() for scan in cohort]
        for x, label in zip(arrays, cohort.labels, strict=True):
            noise = np.random.default_rng(int(1e6 * abs(x[0, 0]))).standard_normal(len(x))
            if label == "control":
                x[:, 0] += 1.5 * noise
        return cb.Cohort.from_arrays(arrays, cohort.labels)

    def smoothness(x):
        return 10 * ((x[:, 1:, 0] * x[:, :-1, 0]).mean(1) - 0.45)

    assert 0 not in truth.regions
    explainer = anchored(smoothed_in_cases(train), cb.Classifier(smoothness, CLASSES))
    result = explainer.explain(smoothed_in_cases(test))
    assert statuses(result) == {"flipped"}
    assert max(np.abs(e.difference[:, 1:]).max() for e in result) < 1e-4
    black_box = cb.Classifier(lambda x: smoothness(x).numpy(), CLASSES)
    result = anchored(smoothed_in_cases(train), black_box).explain(smoothed_in_cases(test))
    assert statuses(result) == {"flipped"}
    assert max(np.abs(e.difference[:, 1:]).max() for e in result) < 1e-4


@pytest.mark.parametrize("effect", ["connectivity", "activation"])
@depends_on_rounding
def test_a_bolts_edits_lie_in_the_planted_regions_and_transfer(effect):
    cohort, truth = cb.simulate(effect, people=200, regions=40, frames=96, planted=6, seed=1)
    train, test = cohort.split(0.3)
    classifier = cb.train_classifier(train, "bolt", max_steps=200, device="cpu")
    result = anchored(train, classifier).explain(test)
    is_planted = np.isin(range(40), truth.regions)
    table = cb.evaluate(result)
    assert np.mean([roc_auc_score(is_planted, e.region_change()) for e in result]) >= 0.98
    assert statuses(result) == {"flipped"}
    assert table.transfer.mean() >= 0.95
    attack = cb.explainer("attack", device="cpu").fit(train, classifier).explain(test)
    assert cb.evaluate(attack).transfer.mean() < 0.6


def test_strength_runs_from_the_boundary_to_a_typical_member(planted):
    train, test, truth, classifier = planted
    controls = test.where(label == "control" for label in classifier.predict(test))
    cases = torch.tensor(np.stack([scan.array for scan in train if scan.label == "case"]))
    real = edges(connectivity(cases[..., truth.regions])).mean(1)
    none, half, full = (
        coupling(anchored(train, classifier, strength=s).explain(controls), truth.regions)
        for s in (0.0, 0.5, 1.0)
    )
    assert 0.38 < none.min() <= none.median() < 0.41
    assert none.median() < half.median() < full.median()
    assert real.median() < full.median() < real.quantile(0.9)


def test_a_scan_takes_few_gradients(planted):
    train, test, truth, _ = planted
    model = Coupling(truth.regions)
    scans_differentiated = []
    explainer = anchored(train, cb.Classifier(model, CLASSES))
    model.register_forward_hook(
        lambda _, x, y: scans_differentiated.append(len(y) if y.requires_grad else 0)
    )
    explainer.explain(test)
    assert scans_differentiated and sum(scans_differentiated) <= len(test)


def test_masks_and_slices_freeze_what_they_mark(explainer, planted):
    flags = np.repeat([0, 1], 10)
    result = explainer.explain(planted[1][:1], None, flags, slice(50, None))
    assert (result.request.frozen[0] == flags).all()
    change = result[0].difference
    assert not change[:, 10:].any() and not change[50:].any() and change[:50, :10].any(1).all()


def test_only_one_network_changes(explainer, planted):
    _, test, truth, _ = planted
    inside = {*truth.regions[:2], 0, 1}
    regions = [Region(i + 1, str(i + 1), "Default" if i in inside else "Visual") for i in range(20)]
    mapped = replace(test, atlas=Atlas(tuple(regions)))
    result = explainer.explain(mapped, only_network="default")
    assert all(changed_regions(e) <= inside for e in result)
    assert statuses(result) == {"flipped"}
    with pytest.raises(
        cb.InputError, match="Unknown network Limbic; the atlas has Default, Visual"
    ):
        explainer.explain(mapped, only_network="Limbic")
    with pytest.raises(cb.InputError, match="an atlas that has networks"):
        explainer.explain(test, only_network="Default")


def test_the_fewest_regions_are_among_those_that_count(explainer, planted):
    _, test, truth, _ = planted
    result = explainer.explain(test, fewest_regions=True)
    assert statuses(result) == {"flipped"}
    assert all(changed_regions(e) < set(truth.regions) for e in result)
    frozen = explainer.explain(test, freeze_regions=truth.regions[:1], fewest_regions=True)
    assert not any(truth.regions[0] in changed_regions(e) for e in frozen)


def test_a_trained_prior_gives_other_directions_and_is_saved(monkeypatch, planted, tmp_path):
    monkeypatch.setattr(FactorFitter, "fit", lambda self: None)  # only the group factor uses it
    train, test, _, classifier = planted
    explainer = anchored(train, classifier)
    cb.explainer("dreamr", max_steps=40, gaussian_start=False, phases=0, strength=1.0).fit(
        train, classifier
    ).save(tmp_path / "prior")
    with_prior = anchored(train, classifier, prior=tmp_path / "prior")
    result = with_prior.explain(test)
    assert (statuses(result), with_prior.describe()["prior"]) == ({"flipped"}, "fractional")
    assert np.abs(counterfactuals(result) - counterfactuals(explainer.explain(test))).max() > 0.01
    with_prior.save(tmp_path / "model")
    again = cb.load_explainer(tmp_path / "model", classifier, device="cpu").explain(test)
    assert np.array_equal(counterfactuals(again), counterfactuals(result))


def test_it_serves_only_the_classifier_that_it_was_fitted_to(explainer, planted, tmp_path):
    explainer.save(tmp_path)
    with pytest.raises(cb.InputError, match="another classifier"):
        cb.load_explainer(tmp_path, cb.Classifier(Coupling([0, 1, 2]), CLASSES))
    with pytest.raises(cb.InputError, match="holds no trained prior"):
        cb.explainer("dreamr", prior=tmp_path).fit(planted[0], planted[3])


def test_scans_in_other_units_get_the_same_edit(planted):
    train, test, _, classifier = planted

    def change(scale, shift):
        fitting, explained = (
            cb.Cohort.from_arrays([scale * s.array + shift for s in c], standardize=False)
            for c in (train, test)
        )
        result = anchored(fitting, classifier).explain(explained)
        assert statuses(result) == {"flipped"}
        return np.stack([e.difference for e in result]) / scale

    np.testing.assert_allclose(change(40, 9000), change(1, 0), atol=0.02)


def test_a_scan_longer_than_any_in_training(explainer, planted):
    long, _ = cb.simulate(people=2, regions=20, frames=1300, planted=4, size=1.0, seed=3)
    assert statuses(explainer.explain(long)) == {"flipped"}


@pytest.mark.parametrize("gradient", [True, False])
@pytest.mark.parametrize("shape", [(48,), (6, 8)])
def test_maps_of_several_classes(shape, gradient, tmp_path):
    train, test = blobs(shape)
    classifier = cb.train_classifier(train)
    if not gradient:
        classifier = cb.Classifier(lambda x, m=classifier.model: m(x).numpy(), classifier.classes)
    result = anchored(train, classifier).explain(test, target="all", freeze_regions=[47])
    table = cb.evaluate(result)
    assert (len(result), statuses(result)) == (3 * len(test), {"flipped"})
    assert table.transfer.mean() > 0.95 and table.fc_proximity.isna().all()
    assert not any(e.difference.ravel()[[0, 47]].any() for e in result)
    regions = cb.summarize(result).regions.query("source == '0' and target == '2'")
    effect = regions.query("measure == 'activation'").effect.to_numpy()
    assert effect[5:8].max() < -2 and effect[25:28].min() > 2
    assert np.nanmax(np.abs(np.delete(effect, [5, 6, 7, 25, 26, 27]))) < 1
    data = unpacked(cb.report(result, tmp_path / "r.html").html)
    directions = [view for name, view in data.items() if name.startswith("direction-")]
    assert [view["charts"]["region_map"]["kind"] for view in directions] == ["brain"] * 4 * 3
    assert list(data["cohort-data"]["charts"]) == [f"target_{number}" for number in range(4)]


@pytest.mark.parametrize(
    ("method", "gradient"), [("anchored", True), ("anchored", False), ("attack", True)]
)
def test_a_regressor_lands_within_its_tolerance(planted, method, gradient, tmp_path):
    train, test, truth, _ = planted

    def age(x):
        years = 20 + 60 * edges(connectivity(x[..., truth.regions])).mean(1)
        return years if gradient else years.numpy()

    regressor = cb.Regressor(age)
    explainer = cb.explainer(method, device="cpu").fit(train, regressor)
    result = explainer.explain(test, target=42.0, tolerance=0.5)
    assert statuses(result) <= {"flipped", "already_target"}
    assert np.abs(np.asarray(age(torch.tensor(counterfactuals(result)))) - 42).max() <= 0.5
    at_prediction = explainer.explain(test, target=regressor.predict(test), tolerance=0.1)
    assert statuses(at_prediction) == {"already_target"}
    assert set(cb.summarize(result).regions.source) == {"lower", "higher"}
    assert "reached the target" in cb.report(result, tmp_path / "r.html").html
    with pytest.raises(cb.InputError, match="a tolerance above 0"):
        explainer.explain(test, target=42.0)


def test_a_class_that_the_model_never_gave_can_be_reached(planted):
    train, test, truth, _ = planted
    strict = cb.Classifier(Coupling(truth.regions, threshold=0.85), CLASSES)
    assert set(strict.predict(train)) == {"control"}
    assert statuses(anchored(train, strict).explain(test)) == {"flipped"}


@given(st.integers(0, 1000))
def test_the_tangent_is_the_constraints_derivative(seed):
    torch.manual_seed(seed)
    x, direction = torch.randn(2, 3, 20, 6, dtype=torch.float64)
    space = EditSpace.from_arrays(x, torch.ones_like(x, dtype=bool), Series(), None, UNITS, True)
    space = replace(space, free=torch.rand(3, 20, 6) > 0.3)
    _, derivative = torch.autograd.functional.jvp(space.constrain, x, direction)
    torch.testing.assert_close(space.tangent(direction, x), derivative)


@given(st.integers(0, 1000), st.sampled_from([4, 30]))
def test_a_preconditioned_edit_solves_its_equation(seed, frames):
    torch.manual_seed(seed)
    z, gradient = torch.randn(2, 1, frames, 6, dtype=torch.float64)
    z = z - z.mean(1, keepdim=True)
    edit = Preconditioner(z)(gradient)
    solved = KAPPA * edit + (z @ z.mT @ edit + edit @ z.mT @ z) / frames
    torch.testing.assert_close(solved, gradient)


def test_sensitivity_recovers_a_known_pattern_and_connections():
    pattern, connections = torch.randn(50, 6), torch.randn(15)
    matrix = from_edges(connections, 6)
    model = cb.Regressor(lambda x: (x * (pattern + x @ matrix / 2)).sum((1, 2)))
    free = torch.ones(1, 50, 6, dtype=torch.bool)
    scans = [
        EditSpace.from_arrays(x, free, Series(), model, UNITS, False)
        for x in torch.randn(100, 1, 50, 6)
    ]
    sensitivity = sensitivity_from_gradients(scans, lambda y: y[:, 0], 50, 6)
    recovered = torch.cat([sensitivity.pattern.flatten(), sensitivity.connections / 50])
    assert (
        torch.cosine_similarity(recovered, torch.cat([pattern.flatten(), connections]), 0) > 0.999
    )
