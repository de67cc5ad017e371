"""No model that tells scans apart is refused for lack of a gradient."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kurtosis

import counterbold as cb
from counterbold.data.units import Units
from counterbold.methods.anchored.prototypes import Prototypes, mixture, with_time_courses_of
from counterbold.methods.space import EditSpace
from tests.support.scans import CLASSES, counterfactuals, statuses


def cohort_with(change):
    """Cases differ in region 2, or in how it relates to region 3. Lengths vary."""
    rng = np.random.default_rng(0)
    scans = [rng.standard_normal((60 + 10 * (i % 3), 8)) for i in range(80)]
    for x in scans[1::2]:
        x[:, 2] = change(x)
    return cb.Cohort.from_arrays(scans, CLASSES * 40).split(0.2)


CAUSES = {
    "spectrum": (
        lambda x: x[:, 2] + np.roll(x[:, 2], 1),
        lambda x: (x[:, 1:, 2] * x[:, :-1, 2]).mean(1) - 0.25,
    ),
    "lag": (
        lambda x: x[:, 2] + np.roll(x[:, 3], 2),
        lambda x: (x[:, 2:, 2] * x[:, :-2, 3]).mean(1) - 0.35,
    ),
    "bursts": (lambda x: x[:, 2] ** 5, lambda x: kurtosis(x[..., 2], 1) - 5),
}


@pytest.mark.parametrize("only_decides", [False, True])
@pytest.mark.parametrize("cause", CAUSES)
def test_any_cause_is_flipped_where_it_lies(cause, only_decides, tmp_path):
    change, score = CAUSES[cause]
    train, test = cohort_with(change)

    def model(x):
        return score(x.numpy()) > 0 if only_decides else 5 * score(x.numpy())

    explainer = cb.explainer().fit(train, cb.Classifier(model, CLASSES))
    result = explainer.explain(test)
    assert [CLASSES[int(score(e.counterfactual[None])[0] > 0)] for e in result] == [
        e.target for e in result
    ]
    energy = sum(e.region_change() ** 2 for e in result)
    assert energy[2:4].sum() > 0.9 * energy.sum()
    explainer.save(tmp_path)
    again = cb.load_explainer(tmp_path, cb.Classifier(model, CLASSES)).explain(test[:1])
    assert np.array_equal(counterfactuals(again), counterfactuals(explainer.explain(test[:1])))


def test_mixtures_stand_in_for_real_scans_where_the_model_accepts_them():
    change, score = CAUSES["spectrum"]
    train, _ = cohort_with(change)
    explainer = cb.explainer().fit(train, cb.Classifier(lambda x: score(x.numpy()), CLASSES))
    assert not explainer.describe()["holds_real_scans"]
    stored = explainer.fits[0].method.stages.prototypes.scans[:, :60].flatten(1)
    real = torch.tensor(np.stack([scan.array[:60].ravel() for scan in train]))
    assert torch.cosine_similarity(stored[:, None], real, dim=2).abs().max() < 0.6


def test_a_regressor_of_the_spectrum():
    change, score = CAUSES["spectrum"]
    train, test = cohort_with(change)
    explainer = cb.explainer().fit(train, cb.Regressor(lambda x: 40 + 20 * score(x.numpy())))
    result = explainer.explain(test, target=40, tolerance=0.25)
    assert statuses(result) <= {"flipped", "already_target"}


def test_a_model_with_one_answer_for_all_is_refused(planted):
    with pytest.raises(cb.InputError, match="the same answer"):
        cb.explainer().fit(planted[0], cb.Classifier(lambda x: np.ones((len(x), 2)), "xy"))


@given(st.integers(0, 1000), st.sampled_from([5, 40]))
def test_a_likeness_has_the_prototypes_covariance_and_is_nearer(seed, frames):
    torch.manual_seed(seed)
    z, prototype = torch.randn(2, frames, 8, dtype=torch.float64)
    likeness = with_time_courses_of(z, prototype)
    torch.testing.assert_close(likeness.T.cov(), prototype.T.cov())
    assert (likeness - z).norm() < (prototype - z).norm()


def test_a_mixture_keeps_the_shared_pattern_and_the_spread_around_it():
    pattern = torch.randn(500, 4)
    mixed = mixture([pattern + torch.randn(500, 4) for _ in range(16)], 500)
    assert float((mixed - pattern).std()) == pytest.approx(1, abs=0.05)


def test_a_binary_graph_keeps_only_the_flips_that_its_decision_needs():
    upper = np.triu(np.random.default_rng(0).random((4, 20, 20)) < 0.3, 1)
    cohort = cb.Cohort.from_arrays(upper | upper.swapaxes(1, 2), None, range(4), kind="matrix")
    model = cb.Classifier(lambda x: x[:, 7].sum(1) - 12.5, ["leaf", "hub"])
    model.prepare(cohort)
    units = Units.of(cohort)
    complete_graph = units.standardize(torch.ones(1, 1, 190))
    prototypes = Prototypes(
        complete_graph, torch.tensor([1]), torch.ones(190), torch.tensor([False])
    )
    for scan in cohort:
        space = EditSpace.of([scan], model, units, standardized=False)
        edited = space.restore(prototypes.approach(space, torch.tensor(1), 0)[None])[0].numpy()
        assert edited[7].sum() == 13
        assert np.triu(edited != scan.array).sum() == 13 - scan.array[7].sum()
