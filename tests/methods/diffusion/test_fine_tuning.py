"""Fine-tuning a saved prior on a new cohort."""

import pickle
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.explain.fitting import FitTask
from counterbold.methods.diffusion import base
from counterbold.priors.gaussian import GaussianPrior, cosine_basis, expected_error, mean_power
from counterbold.priors.schedule import diffuse
from counterbold.priors.shrinkage import blend, shrink, with_spectrum_of
from counterbold.runtime.checkpoints import Checkpoints
from counterbold.runtime.trainer import Trainer
from tests.support.models import Coupling
from tests.support.scans import CLASSES, counterfactuals

CPU = torch.device("cpu")
FRAMES, REGIONS = 16, 12
CLASSIFIER = cb.Classifier(Coupling([0, 1]), CLASSES)
QUICK = {"max_steps": 3, "strength": 1.0, "phases": 1, "delta_t": 8, "device": "cpu"}


def random_gaussian(seed):
    """One whose modes differ much in variance, and whose power falls with frequency."""
    rng = torch.Generator().manual_seed(seed)
    modes = torch.linalg.qr(torch.randn(REGIONS, REGIONS, generator=rng)).Q
    return GaussianPrior(
        modes, torch.linspace(2, 0.5, FRAMES).outer(torch.logspace(-2, 1, REGIONS))
    )


def draw(gaussian, count):
    coefficients = torch.randn(count, FRAMES, REGIONS) * gaussian.variances.sqrt()
    return cosine_basis(FRAMES, CPU).T @ coefficients @ gaussian.modes.T


def covariance(gaussian):
    return gaussian.modes * gaussian.variances.mean(0) @ gaussian.modes.T


def site(name, people, seed=0):
    arrays = draw(random_gaussian(seed), people).numpy()
    names = [f"{name}{i}" for i in range(people)]
    return cb.Cohort.from_arrays(arrays, CLASSES * (people // 2), names)


def fit(cohort, method="dreamr", checkpoints=None, **options):
    return cb.explainer(method, **QUICK | options).fit(cohort, CLASSIFIER, checkpoints)


def prior_of(explainer):
    return explainer.fits[0].method.prior


def assert_same_weights(first, second):
    tensors = (prior_of(explainer).to_record().tensors for explainer in (first, second))
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


@pytest.fixture(scope="module")
def large_site():
    torch.manual_seed(123)  # or else the tests would draw copies of its scans
    return site("old", 60)


@pytest.fixture(scope="module")
def saved(large_site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prior")
    fit(large_site).save(folder, with_test=False)
    return folder


def test_the_expected_error_is_what_denoising_gives():
    assumed, x = random_gaussian(0), draw(random_gaussian(1), 400)
    measured = (assumed.denoise(diffuse(x, torch.randn_like(x), 300), 300) - x).square().mean()
    power = mean_power(x, assumed.modes, FRAMES)
    assert expected_error(assumed.variances, power, 300) == pytest.approx(float(measured), rel=0.02)


@pytest.mark.parametrize("weight", [0.0, 0.3, 1.0])
def test_a_blend_has_the_weighted_mean_of_the_covariances(weight):
    first, second = random_gaussian(0), random_gaussian(1)
    expected = covariance(first).lerp(covariance(second), weight)
    blended = covariance(blend(first, second, weight))
    torch.testing.assert_close(blended, expected, atol=1e-4, rtol=0)


def test_the_saved_gaussian_takes_the_new_spectrum_and_length():
    saved = random_gaussian(0)
    saved.variances[0] = 0  # as in z-scored scans that fill the window
    own = GaussianPrior(torch.eye(REGIONS), torch.arange(1.0, 9)[:, None].expand(8, REGIONS))
    variances = with_spectrum_of(own, saved).variances
    torch.testing.assert_close(variances.mean(1), torch.arange(1.0, 9))
    torch.testing.assert_close(variances[1:, -1] / variances[1:, 0], torch.full((7,), 1000.0))


@pytest.mark.parametrize(("seed", "scans", "weights"), [(0, 2, (0, 0.1)), (1, 100, (1, 1))])
def test_a_few_like_scans_keep_the_saved_gaussian_and_many_unlike_replace_it(seed, scans, weights):
    truth = random_gaussian(seed)
    own = GaussianPrior.fit(draw(truth, scans), FRAMES, CPU)
    _, weight = shrink(own, random_gaussian(0), draw(truth, 50))
    assert weights[0] <= weight <= weights[1]


def test_it_denoises_a_small_site_better_than_training_from_nothing(saved):
    small, held_out = site("new", 4), site("test", 40)
    x = torch.tensor(np.stack([scan.array for scan in held_out]))
    noisy = diffuse(x, torch.randn_like(x), 256)

    def error(**options):
        return (prior_of(fit(small, **options)).denoise(noisy, 256) - x).square().mean()

    assert error(prior=saved, fine_tune=True) < 0.95 * error()


def test_the_networks_go_on_from_the_saved_ones_which_stay_as_they_were(tmp_path):
    fit(site("old", 20), gaussian_start=False, max_steps=10).save(tmp_path, with_test=False)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (before,) = prior_of(cb.load_explainer(tmp_path, None, "cpu")).teachers

    def tuned(**options):
        return prior_of(fit(site("new", 10), prior=tmp_path, fine_tune=True, seed=1, **options))

    assert torch.equal(tuned(max_steps=0).teachers[0].head.weight, before.head.weight)
    after, added = tuned(delta_t=258).teachers
    assert 0 < (after.cls - before.cls).abs().max() < 0.002  # three steps of Adam
    assert added.cls.shape == before.cls.shape
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_it_is_stored_whole_and_remembers_the_people_of_every_stage(saved, large_site, tmp_path):
    second, third = site("second", 10), site("third", 10)
    tuned = fit(second, prior=saved, fine_tune=True)
    tuned.save(tmp_path)
    loaded = cb.load_explainer(tmp_path, CLASSIFIER, "cpu")
    edits = [counterfactuals(explainer.explain(third)) for explainer in (tuned, loaded)]
    assert np.array_equal(*edits)
    assert loaded.describe()["fine_tuned"] and not fit(second, prior=saved).describe()["fine_tuned"]
    assert loaded.describe()["own_weight"] == prior_of(tuned).own_weight
    people = fit(third, prior=tmp_path, fine_tune=True).fits[0].info.people
    assert set(people) == {*large_site.people, *second.people, *third.people}


def test_only_new_people_validate(saved, large_site, monkeypatch):
    cohort = large_site.subset([*large_site, *site("new", 4)])
    adapting = Mock(wraps=base.adapted_prior)
    monkeypatch.setattr(base, "adapted_prior", adapting)
    fit(cohort, prior=saved, fine_tune=True)
    train, validation = (scans.people for scans in adapting.call_args.args[1:])
    assert validation and all(person.startswith("new") for person in validation)
    assert sorted([*train, *validation]) == sorted(cohort.people)
    with pytest.raises(cb.InputError, match="two new, unrelated people"):
        fit(large_site, prior=saved, fine_tune=True)


def test_it_continues_from_its_own_checkpoints_only(saved, tmp_path, monkeypatch):
    cohort, options = site("new", 10), {"prior": saved, "fine_tune": True, "delta_t": 258}
    uninterrupted = fit(cohort, **options)
    fit(cohort, checkpoints=tmp_path, prior=saved, delta_t=258)
    stages, step = [], Trainer.step

    def step_until_the_second_fraction(self, stage, *arguments):
        is_first_time = stage.name not in stages
        stages.append(stage.name)
        if stage.name == "Prior, fraction 2" and is_first_time:
            raise KeyboardInterrupt
        return step(self, stage, *arguments)

    monkeypatch.setattr(Trainer, "step", step_until_the_second_fraction)
    with pytest.raises(KeyboardInterrupt):
        fit(cohort, checkpoints=tmp_path, **options)
    assert_same_weights(fit(cohort, checkpoints=tmp_path, **options), uninterrupted)
    assert stages.count("Prior, fraction 1") == QUICK["max_steps"]


def test_each_fraction_can_be_fine_tuned_by_a_job(saved, tmp_path, monkeypatch):
    cohort, options = site("new", 10), {"prior": saved, "fine_tune": True, "delta_t": 258}
    alone = fit(cohort, **options)
    sent = pickle.loads(pickle.dumps(cb.explainer("dreamr", **QUICK | options)))
    method, _ = sent.start(cohort)
    assert method.parts == 2
    for part in range(method.parts):
        FitTask.of(sent, CLASSIFIER, cohort, Checkpoints(tmp_path)).train(part)
    monkeypatch.delattr(Trainer, "step")
    assert_same_weights(fit(cohort, checkpoints=tmp_path, **options), alone)


def test_a_chains_prior_is_fine_tuned_too(tmp_path):
    options = {"max_steps": 2, "strength": 1.0, "device": "cpu"}
    cb.explainer("dime", **options).fit(site("old", 10), CLASSIFIER).save(tmp_path)
    tuned = cb.explainer("dvce", prior=tmp_path, fine_tune=True, **options)
    description = tuned.fit(site("new", 10), CLASSIFIER).describe()
    assert description["fine_tuned"] and [row["step"] for row in description["training"]] == [2]


def test_what_cannot_be_fine_tuned_is_refused(saved):
    cohort = site("new", 10)
    fewer_regions = cb.Cohort.from_arrays([scan.array[:, :8] for scan in cohort], cohort.labels)
    with pytest.raises(cb.InputError, match="expects 12 regions; these scans have 8"):
        fit(fewer_regions, prior=saved, fine_tune=True)
    with pytest.raises(cb.InputError, match="needs a saved prior"):
        cb.explainer("dreamr", fine_tune=True)
    with pytest.raises(cb.InputError, match="True or False"):
        cb.explainer("dreamr", fine_tune=str(saved))
    with pytest.raises(cb.InputError, match="cannot fine-tune"):
        cb.explainer("anchored", prior=saved, fine_tune=True).fit(cohort, CLASSIFIER)


def test_another_atlas_of_the_same_size_is_refused(tmp_path):
    def named(cohort, names):
        arrays = [scan.array for scan in cohort]
        return cb.Cohort.from_arrays(arrays, cohort.labels, cohort.participants, regions=[*names])

    fit(named(site("old", 10), "abcdefghijkl")).save(tmp_path, with_test=False)
    reordered = named(site("new", 10), "bacdefghijkl")
    tuning = cb.explainer("dreamr", prior=tmp_path, fine_tune=True, **QUICK)
    with pytest.raises(cb.InputError, match="other regions than the prior"):
        tuning.fit(reordered, cb.Classifier(Coupling([0, 1]), CLASSES))
