"""What tells each of the paper's other methods from its neighbours."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.methods.diffusion.dvce import cone_projection
from counterbold.methods.generative.crops import crop_length
from counterbold.methods.generative.dartagnan import exogenous
from counterbold.methods.generative.dive import decomposed_kl, similarity
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import unit
from counterbold.networks.autoencoder import Autoencoder
from counterbold.networks.stylegan import NoiseEncoder, StyleGenerator, start_linear
from counterbold.priors.schedule import (
    ALPHA,
    SIGMA,
    ancestral_sample,
    ddim_step,
    distillation_target,
    invert,
    linear_times,
    sample,
)
from tests.support.explainers import brief
from tests.support.models import Coupling
from tests.support.scans import CLASSES, counterfactuals, statuses


def fit(planted, method, classifier=None, **options):
    options = {"max_steps": 3, "strength": 1.0, "retries": 0} | options
    return brief(method, **options).fit(planted[0], classifier or planted[3])


def first_scan(method, planted):
    return EditSpace.of(planted[1][:1], method.classifier, method.units, True)


def edit(explainer, planted, strength=1.0, seed=0, target=None):
    """One scan, straight through the method."""
    x = torch.tensor(planted[1][0].array)[None]
    target = planted[3].logits(x).argmin(1) if target is None else torch.tensor([target])
    with torch.no_grad():
        method = explainer.fits[0].method
        noise = [torch.Generator().manual_seed(seed)]
        return method.edit(first_scan(method, planted), target, strength, noise), x


def record_calls(monkeypatch, owner, name):
    """The arguments and the result of each call."""
    calls = []
    function = getattr(owner, name)

    def logging(*arguments, **options):
        calls.append((*arguments, function(*arguments, **options)))
        return calls[-1][-1]

    monkeypatch.setattr(owner, name, logging)
    return calls


def exact_denoiser(variance):
    return lambda x, t: float(ALPHA[t] * variance / (ALPHA[t] ** 2 * variance + SIGMA[t] ** 2)) * x


def test_the_linear_schedule_is_matched_by_its_noise():
    times = linear_times(200, 100)
    assert all(a < b for a, b in pairwise(times)) and len(times) == 101
    assert float(ALPHA[times[100]] ** 2) == pytest.approx(0.0786, abs=1e-3)  # DDPM's at step 500


def test_ancestral_sampling_draws_from_a_gaussian_prior():
    times = linear_times(1000, 999)
    x = ancestral_sample(
        exact_denoiser(4.0), torch.randn(1, 100, 100), times, lambda: torch.randn(1, 100, 100)
    )
    assert float(x.var()) == pytest.approx(4, rel=0.06)


def test_inversion_undoes_sampling():
    x, denoise = torch.randn(2, 9, 3), exact_denoiser(0.5)
    torch.testing.assert_close(
        sample(denoise, invert(denoise, x, 512, 128), 512, 128), x, atol=1e-3, rtol=0
    )


def test_dime_runs_a_whole_chain_for_each_step_and_shows_only_clean_signals(planted, monkeypatch):
    explainer = fit(planted, "dime", tau=6, window=64)
    method = explainer.fits[0].method
    calls = record_calls(monkeypatch, method.prior, "denoise")
    shown = record_calls(monkeypatch, method.classifier, "gradient_of")
    _, x = edit(explainer, planted)
    assert len(calls) == 6 * 7 // 2 and len(shown) == 6
    sampled = [method.prior.units.restore(z) for _, t, z in calls if t == method.settings.times[1]]
    for (_, shown_scan, *_), clean in zip(shown, [x, *sampled], strict=False):
        torch.testing.assert_close(shown_scan, clean, atol=1e-4, rtol=0)


def test_diffscm_has_no_noise_and_returns_the_scan_better_with_finer_steps(planted, monkeypatch):
    errors = []
    for steps in (10, 40):
        explainer = fit(planted, "diffscm", steps=steps, tau=steps // 2, window=64)
        calls = record_calls(monkeypatch, explainer.fits[0].method.prior, "denoise")
        edited, x = edit(explainer, planted, 0.0)
        assert len(calls) == steps
        errors.append(float((edited - x).square().mean()))
    assert errors[1] < errors[0] / 3 and errors[1] < 0.03
    assert torch.equal(edit(explainer, planted, seed=1)[0], edit(explainer, planted, seed=2)[0])


def test_dvce_ignores_the_scale_of_the_gradient_and_calls_the_denoiser_once_a_step(
    planted, monkeypatch
):
    explainer = fit(planted, "dvce", window=64)
    method = explainer.fits[0].method
    calls = record_calls(monkeypatch, method.prior.teachers[0], "forward")
    before, _ = edit(explainer, planted)
    assert len(calls) == method.settings.tau
    gradient = method.classifier.gradient_of
    monkeypatch.setattr(method.classifier, "gradient_of", lambda *args: 1e-3 * gradient(*args))
    torch.testing.assert_close(edit(explainer, planted)[0], before, atol=1e-3, rtol=0)


def test_the_cone_holds_the_gradient_within_its_angle():
    g, far = torch.randn(2, 5, 9, 4)
    turned = unit(cone_projection(g, far, 30))
    torch.testing.assert_close(
        (turned * unit(g)).sum((1, 2)), torch.full((5,), math.cos(math.pi / 6))
    )
    assert ((turned - unit(g)) * far).sum((1, 2)).min() > 0
    torch.testing.assert_close(cone_projection(g, g + 0.1 * far, 30), unit(g))


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("dvce", {"cone": 30.0}),
        ("diffscm", {"noisy_classifier": True}),
        ("dreamr", {"estimate": "noisy"}),
    ],
)
def test_a_second_classifier_guides_and_is_saved(planted, tmp_path, method, option):
    explainer = fit(planted, method, **option)
    explainer.save(tmp_path)
    edited = edit(explainer, planted)[0]
    assert torch.equal(edit(cb.load_explainer(tmp_path, planted[3], "cpu"), planted)[0], edited)
    assert not torch.equal(edit(fit(planted, method), planted)[0], edited)


def test_the_three_chains_share_one_prior_and_refuse_dreamrs(
    planted, fitted, tmp_path, monkeypatch
):
    fit(planted, "dime").save(tmp_path / "unet")
    fitted.save(tmp_path / "bolt")
    monkeypatch.delattr("counterbold.runtime.trainer.Trainer.run")
    for method in ("diffscm", "dvce"):
        assert edit(fit(planted, method, prior=tmp_path / "unet"), planted)[0].isfinite().all()
    with pytest.raises(cb.InputError, match="fractions=4, not 1"):
        fit(planted, "dvce", prior=tmp_path / "bolt")


@pytest.mark.parametrize(
    ("option", "stages", "calls"),
    [
        ({"backbone": "unet"}, 16, 8),
        ({"estimate": "one_shot"}, 16, 4),
        ({"fractions": 1}, 8, 7),
        ({"distillation": "direct"}, 4, 8),
        ({"phases": 8}, 18, 3),
        ({"cuts": "128/512"}, 16, 7),
        ({"start": "inversion"}, 16, 32),
    ],
)
def test_each_of_dreamrs_ablations_trains_and_samples_as_it_says(
    planted, tmp_path, monkeypatch, option, stages, calls
):
    fit(planted, "dreamr", max_steps=0, window=64, gaussian_start=False, **option).save(tmp_path)
    explainer = cb.load_explainer(tmp_path, planted[3], "cpu")
    prior = explainer.fits[0].method.prior
    denoised = record_calls(monkeypatch, prior, "denoise")
    assert edit(explainer, planted)[0].isfinite().all()
    assert (len(prior.history), len(denoised)) == (stages, calls)
    assert type(prior.students[0]).__name__ == (
        "UnetDenoiser" if "backbone" in option else "BoltDenoiser"
    )


def test_direct_distillation_aims_where_the_teachers_single_steps_land():
    x, denoise = torch.randn(2, 5, 3, dtype=torch.float64), exact_denoiser(2.0)
    goal = distillation_target(denoise, x, 128, 128, parts=128)
    torch.testing.assert_close(ddim_step(x, goal, 128, 0), sample(denoise, x, 128, 1))


def test_an_autoencoder_starts_as_the_best_linear_code():
    coder, x = Autoencoder(5, 8, 20), torch.randn(30, 11, 5)
    coder.start_from(x)
    torch.testing.assert_close(coder.decode(coder.encode(x), 11), x, atol=1e-4, rtol=0)


def test_dives_terms_add_up_to_the_kl_divergence():
    mean, log_variance = torch.randn(2000, 2), torch.full((2000, 2), -1.0)
    mean[:, 1] = mean[:, 0]
    z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
    mi, tc, marginal = map(float, decomposed_kl(z, mean, log_variance))
    exact = float((mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2)
    assert mi + tc + marginal == pytest.approx(exact, abs=0.08)
    assert tc == pytest.approx(-math.log(1 - (1 + math.exp(-1)) ** -2) / 2, abs=0.06)


def test_dive_gives_several_candidates_each_within_its_mask(planted):
    assert float(similarity(torch.eye(4)[None])) == 0
    assert float(similarity(torch.ones(1, 4, 3))) == pytest.approx(12)
    method = fit(planted, "dive", fisher=True).fits[0].method
    space = first_scan(method, planted)
    target = planted[3].logits(space.x).argmin(1)
    edited, shifts = method.candidates(space, target, 1.0, torch.Generator())
    masks = method.networks["coder"].masks
    assert edited.shape == (3, 64, 20) and (masks.sum(0) == 1).all()
    assert not (shifts * (1 - masks)).any() and shifts.flatten(1).any(1).all()


def test_latentshift_takes_one_gradient_and_tries_latents_on_one_line(planted, monkeypatch):
    explainer = fit(planted, "latentshift")
    method = explainer.fits[0].method
    gradients = record_calls(monkeypatch, method.classifier, "gradient_of")
    tried = record_calls(monkeypatch, method.networks["coder"], "decode")
    edit(explainer, planted)
    shifts = unit(torch.cat([z - tried[0][0] for z, *_ in tried[1:]])).detach()
    assert len(gradients) == 1 and len(shifts) > 2
    torch.testing.assert_close(shifts, shifts[:1].expand_as(shifts), atol=1e-4, rtol=0)
    torch.testing.assert_close(*edit(explainer, planted, 0.0), atol=0.2, rtol=0)


@pytest.mark.parametrize("preset", ["compact", "paper"])
def test_chexplain_shifts_along_shared_orthonormal_directions_without_a_gradient(
    planted, monkeypatch, preset
):
    explainer = fit(planted, "chexplain", window=64, preset=preset)
    method = explainer.fits[0].method
    generator = method.networks["generator"]
    directions = generator.directions(20)
    torch.testing.assert_close(directions @ directions.T, torch.eye(20), atol=1e-5, rtol=0)
    monkeypatch.setattr(method.classifier, "gradient_of", None)
    styles = record_calls(monkeypatch, generator, "forward")
    _, x = edit(explainer, planted, 2.0)
    code = method.networks["encoder"](first_scan(method, planted).start)
    for attempt, (shifted, label, noise, _) in enumerate(styles):
        length = 10 * 2 ** (attempt // method.settings.kept / 2)
        along = (directions @ (shifted - code.w)[0]).abs().max()
        assert float(along) == pytest.approx(length, abs=1e-3)
        assert label == planted[3].logits(x).argmax(1)
        assert noise is None if preset == "paper" else torch.equal(noise, code.noise)
    assert preset == "compact" or len(styles) <= method.settings.kept


def test_chexplain_starts_as_the_leading_modes_and_first_shifts_the_one_that_varies_most():
    amplitudes = torch.tensor([3.0, 2.0, 1.0, 0.1]).repeat(200, 1, 1)
    amplitudes[100:, :, 1] *= 0.3
    x = amplitudes * torch.randn(200, 256, 4)
    generator, encoder = StyleGenerator(4, 256, 2, 8, 16, 2, 3), NoiseEncoder(4, 3, 16)
    start_linear(generator, encoder, x)
    with torch.no_grad():
        w, noise = encoder(x)
        label = torch.zeros(200, dtype=torch.long)
        decoded = generator(w, label, noise)
        change = generator(w + generator.directions(1), label, noise) - decoded
    torch.testing.assert_close(decoded, x * torch.tensor([1, 1, 1, 0]), atol=0.1, rtol=0.05)
    # One unit of style is one standard deviation of the amplitudes 2 and 0.6.
    assert change.std((0, 1)).tolist() == pytest.approx([0, 0.7, 0, 0], abs=0.03)


def test_chexplain_reconstructs_unseen_people_and_flips_them_nearby(planted):
    test = planted[1]
    explainer = brief("chexplain", noise_channels=12, tune=0).fit(planted[0], planted[3])
    result = explainer.explain(test)
    assert statuses(result) == {"flipped"}
    assert np.mean([e.size.proximity for e in result]) < 100  # an unrelated scan lies at 200
    reconstruction, x = edit(explainer, planted, 0.0)
    assert (reconstruction - x).square().mean() < 0.5


def test_dartagnans_branches_share_weights_and_noise_and_never_see_their_own_output(
    planted, monkeypatch
):
    encoded = record_calls(monkeypatch, Autoencoder, "encode")
    explainer = fit(planted, "dartagnan", window=64)
    real = torch.tensor(np.stack([scan.array for scan in planted[0]]))
    assert all(
        torch.cdist(x.flatten(1), real.flatten(1)).amin(1).max() < 0.1 for _, x, *_ in encoded
    )
    source = int(planted[3].scores(planted[1][:1]).argmax())
    assert torch.equal(
        edit(explainer, planted, 1.0, target=source)[0], edit(explainer, planted, 0.0)[0]
    )
    assert not torch.equal(edit(explainer, planted, seed=1)[0], edit(explainer, planted, seed=2)[0])
    assert 0 < exogenous(10 * torch.randn(999)).min() < exogenous(10 * torch.randn(999)).max() < 2


@pytest.mark.parametrize("method", ["dartagnan", "cag"])
def test_a_model_of_one_length_is_trained_against_whole_scans_even_with_gaps(planted, method):
    arrays = np.random.default_rng(0).standard_normal((12, 140, 4))
    arrays[:, 70] = np.nan
    train = cb.Cohort.from_arrays(arrays, CLASSES * 6)
    model = cb.Classifier(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(560, 2)), CLASSES)
    assert brief(method, max_steps=4, window=None).fit(train, model).explain(train[:1])
    with pytest.raises(cb.InputError, match="a training crop of 48 frames"):
        brief(method).fit(train, model)


@pytest.mark.parametrize("method", ["dive", "latentshift", "chexplain", "dartagnan", "cag"])
def test_one_short_scan_or_stretch_neither_breaks_nor_shrinks_the_crops(planted, method):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((frames, 20)) for frames in (5, *range(60, 83))]
    for x in arrays[1:]:
        x[22] = np.nan
    train = cb.Cohort.from_arrays(arrays, CLASSES * 12)
    assert 37 <= crop_length(train, None, planted[3]) <= 40
    result = (
        brief(method, max_steps=6, window=None, strength=1.0)
        .fit(train, planted[3])
        .explain(train[:2])
    )
    assert "failed" not in statuses(result)


def test_dive_keeps_what_it_trained_although_its_start_reconstructs_better(planted):
    assert fit(planted, "dive", max_steps=5).describe()["kept_step"] == 5


def test_swap_takes_whole_regions_of_one_training_scan_and_is_caught_as_a_copy(planted):
    train, test, truth, _ = planted
    result = (
        cb.explainer("swap")
        .fit(train, cb.Classifier(Coupling(truth.regions), CLASSES))
        .explain(test)
    )
    assert statuses(result) == {"flipped"}
    for e, edited in zip(result, counterfactuals(result), strict=True):
        swapped = np.flatnonzero(np.abs(e.difference).max(0) > 1e-4)
        assert set(swapped) <= set(truth.regions)
        assert any(
            np.allclose(scan.array[:, swapped], edited[:, swapped], atol=1e-4) for scan in train
        )
    assert cb.challenge(result, "copies").outcome[0] == "failed"
