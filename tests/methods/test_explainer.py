from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import counterbold as cb
from counterbold.explain.strength import retry_strengths
from counterbold.methods.diffusion.dreamr import Dreamr
from counterbold.runtime.trainer import Trainer
from tests.support.learning import learning_figures
from tests.support.models import Coupling
from tests.support.scans import CLASSES, counterfactuals, ragged


def quick(cohort, classifier, **options):
    return cb.explainer("dreamr", **{"max_steps": 0, "device": "cpu"} | options).fit(
        cohort, classifier
    )


@pytest.mark.parametrize("effect", ["connectivity", "activation"])
def test_the_planted_regions_are_found_through_a_trained_bolt(effect):
    cohort, truth = cb.simulate(effect, people=120, regions=40, frames=96, planted=6, seed=1)
    train, test = cohort.split()
    classifier = cb.train_classifier(train, "bolt", max_steps=200, device="cpu")
    assert np.mean(np.array(classifier.predict(test)) == test.labels) > 0.9
    result = quick(train, classifier, max_steps=2).explain(test)
    is_planted = {cohort.regions[i]: i in truth.regions for i in range(40)}
    for _, rows in cb.summarize(result).ranking.groupby("source"):
        assert roc_auc_score(rows.region.map(is_planted), rows.shared) > 0.95


def test_the_networks_learn_what_a_gaussian_cannot():
    figures = learning_figures(16, 32, max_steps=300, fractions=2, delta_t=512, phases=7)
    for network, gaussian in list(figures["errors"].values())[1:]:
        assert network < 0.95 * gaussian
    for student, teacher in figures["samples"].values():
        assert student < teacher


@pytest.mark.parametrize("guide", ["scan", "window"])
def test_a_result_does_not_depend_on_its_batch(planted, guide):
    train, test, _, classifier = planted
    explainer = quick(train, classifier, window=32, guide=guide, gaussian_start=False, max_steps=1)
    together = counterfactuals(explainer.explain(test))
    assert np.abs(together - counterfactuals(explainer.explain(test[::-1]))[::-1]).max() < 1e-4
    assert np.abs(together[7] - explainer.explain(test[7:8])[0].counterfactual).max() < 1e-4


def test_the_seed_sets_the_noise(planted):
    train, test, _, classifier = planted
    a, b, c = (counterfactuals(quick(train, classifier, seed=s).explain(test)) for s in (0, 0, 1))
    assert np.array_equal(a, b)
    assert np.abs(a - c).mean() > 0.1


def test_scans_that_are_not_z_scored_keep_their_units(planted):
    train, test, _, classifier = planted

    def table(scale, shift):
        def raw(cohort):
            return cb.Cohort.from_arrays(
                [scale * s.array + shift for s in cohort], standardize=False
            )

        return cb.evaluate(quick(raw(train), classifier, strength=2.0).explain(raw(test)))

    plain, scaled = table(1, 0), table(40, 9000)
    assert scaled.proximity.mean() == pytest.approx(plain.proximity.mean(), rel=0.1)


def test_targets(planted):
    train, test, _, _ = planted
    three = cb.Classifier(lambda x: 0 * x[:, 0, :3] + torch.tensor([1.0, 3.0, 2.0]), "abc")
    explainer, two = quick(train, three, retries=0), test[:2]
    assert [e.target for e in explainer.explain(two)] == ["c", "c"]
    assert [e.target for e in explainer.explain(two, "all")] == ["a", "c", "a", "c"]
    stuck, there = explainer.explain(two, ["a", "b"])
    assert (stuck.status, there.status) == ("not_flipped", "already_target")
    assert not there.difference.any()
    with pytest.raises(cb.InputError, match="Unknown class 'd'"):
        explainer.explain(two, "d")


def test_a_scan_that_gives_nan_fails_alone(planted):
    train, test, truth, _ = planted
    marked = torch.tensor(test[1].array)

    def fragile(x):
        near = (x - marked).square().mean((1, 2))
        return (
            Coupling(truth.regions)(x)
            * torch.where((near > 0) & (near < 0.9), torch.nan, 1)[:, None]
        )

    result = quick(train, cb.Classifier(fragile, CLASSES), strength=8.0).explain(test[:3])
    assert [e.status for e in result] == ["flipped", "failed", "flipped"]
    assert np.array_equal(result[1].counterfactual, test[1].array)


def test_tuning_takes_the_closest_strength_that_flips(fitted):
    trials, strength = map(fitted.describe().get, ("trials", "strength"))
    enough = [trial for trial in trials if trial["flip_rate"] >= 0.99]
    assert len(enough) < len(trials)
    assert strength == min(enough, key=lambda trial: trial["proximity"])["strength"]


def test_retries_go_both_ways_and_flip_more(planted):
    assert retry_strengths(8, 4, both_ways=True) == [8, 16, 4, 32, 2]
    assert retry_strengths(8, 2, both_ways=False) == [8, 16, 32]
    train, test, _, classifier = planted
    once, often = (
        cb.evaluate(quick(train, classifier, strength=0.5, retries=n).explain(test)) for n in (0, 9)
    )
    assert (once.status == "flipped").mean() < 0.7
    assert (often.status == "flipped").all()


@pytest.mark.parametrize("guide", ["scan", "window"])
def test_a_retry_gives_what_its_strength_gives_alone(planted, guide):
    train, test, _, classifier = planted
    options = {"window": 32, "guide": guide}
    retried = quick(train, classifier, strength=0.5, retries=9, **options).explain(test)
    strengths = {e.strength for e in retried}
    assert len(strengths) > 1
    for strength in strengths:
        alone = quick(train, classifier, strength=strength, retries=0, **options).explain(test)
        for first, second in zip(retried, alone, strict=True):
            if first.strength == strength:
                assert np.abs(first.counterfactual - second.counterfactual).max() < 1e-4


def test_retries_share_the_first_half_of_their_denoiser_calls(planted, monkeypatch):
    train, test, _, classifier = planted
    explainer = quick(train, classifier, strength=1e-6)
    prior = explainer.fits[0].method.prior
    monkeypatch.setattr(prior, "denoise", Mock(wraps=prior.denoise))
    assert explainer.explain(test[:1])[0].status == "not_flipped"
    assert prior.denoise.call_count == 8 + 3 * 4


def test_a_saved_prior_serves_another_classifier_without_training(
    fitted, planted, tmp_path, monkeypatch
):
    train, test, truth, _ = planted
    fitted.save(tmp_path)
    monkeypatch.delattr(Trainer, "run")
    faint = cb.Classifier(Coupling(truth.regions, gain=0.3), CLASSES)
    retuned = cb.explainer("dreamr", prior=tmp_path, device="cpu").fit(train, faint)
    assert retuned.describe()["strength"] > 8 * fitted.describe()["strength"]
    for explainer in (retuned, cb.load_explainer(tmp_path, faint, device="cpu")):
        assert {e.status for e in explainer.explain(test)} == {"flipped"}


def test_a_saved_prior_gains_the_fractions_that_it_lacks(fitted, planted, tmp_path):
    train, _, _, classifier = planted
    fitted.save(tmp_path)
    students = quick(train, classifier, prior=tmp_path, delta_t=640).fits[0].method.prior.students
    assert len(students) == 3
    assert torch.equal(students[1].cls, fitted.fits[0].method.prior.students[1].cls)


def test_stored_explanations_are_reused_unless_stale(fitted, planted, tmp_path, monkeypatch):
    _, test, _, _ = planted
    first = fitted.explain(test, folder=tmp_path)
    monkeypatch.setattr(Dreamr, "edit", lambda *_: 1 / 0)
    assert np.array_equal(
        counterfactuals(fitted.explain(test, folder=tmp_path)), counterfactuals(first)
    )
    with pytest.raises(ZeroDivisionError):
        fitted.explain(test, freeze_regions=[0], folder=tmp_path)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x[:, 0, :3], r"shape \(1, 2\).*returned \(1, 3\)"),
        (lambda x: x[:, 0, :2].detach(), "no gradient"),
        (torch.nn.Linear(7, 2), "fails on sub-.*64 × 20"),
    ],
)
def test_an_unusable_classifier_is_refused_before_training(planted, monkeypatch, model, message):
    monkeypatch.setattr(Dreamr, "fit", None)
    with pytest.raises(cb.InputError, match=message):
        cb.explainer("dreamr").fit(planted[0], cb.Classifier(model, CLASSES))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta_t": 500}, "multiple of 128"),
        ({"delta_t": "big"}, "must be int"),
        ({"fractions": 8, "phases": 8}, "must divide 1024"),
        ({"strenght": 1}, "Unknown dreamr option 'strenght'"),
        ({"preset": "huge"}, "Unknown preset"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.explainer("dreamr", **options)


def test_other_regions_or_units_are_refused(fitted, planted):
    with pytest.raises(cb.InputError, match="expects 20 regions; these scans have 21"):
        fitted.explain(cb.simulate(people=2, regions=21)[0])
    with pytest.raises(cb.InputError, match="standardize=True"):
        fitted.explain(ragged(standardize=False))
    names = list("abcdefghijklmnopqrst")
    with pytest.raises(cb.InputError, match=r"other regions.*t for a"):
        quick(ragged(regions=names), planted[3]).explain(ragged(regions=names[::-1]))


def test_the_paper_preset_runs():
    cohort, _ = cb.simulate(people=6, regions=12, frames=140)
    classifier = cb.train_classifier(cohort, "bolt", preset="paper", max_steps=1, device="cpu")
    explainer = quick(cohort, classifier, preset="paper", retries=0, delta_t=128)
    settings = explainer.describe()
    assert (settings["guide"], settings["gaussian_start"], settings["window"]) == (
        "window",
        False,
        128,
    )
    assert explainer.explain(cohort[:1])[0].status in ("flipped", "not_flipped")
