"""nilearn's decoders keep their masker's smoothing and scaling."""

import pickle

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from nilearn import image
from nilearn.decoding import Decoder, DecoderRegressor
from nilearn.maskers import NiftiMasker
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import counterbold as cb
from tests.support.whole_brain import maps, models

pytestmark = pytest.mark.filterwarnings("ignore")

AFFINE, Y = np.diag([3.0, 3, 3, 1]), np.array(["face", "house"] * 40)
INSIDE = np.pad(np.ones((5, 5, 4), bool), 2)
MASK, WHOLE = (nib.Nifti1Image(m.astype(np.uint8), AFFINE) for m in (INSIDE, INSIDE | True))
SEEN = np.arange(80) < 50


def images(inside_only=True):
    rng = np.random.default_rng(0)
    x = rng.uniform(500, 900, (*INSIDE.shape, 1)) + rng.standard_normal((*INSIDE.shape, 80))
    x[3:5, 3:5, 3:5] += 1.5 * (Y == "face")
    x[..., ~SEEN] += rng.standard_normal((*INSIDE.shape, 1))  # later runs drift
    return nib.Nifti1Image((x * INSIDE[..., None] if inside_only else x).astype(np.float32), AFFINE)


def halves(data, mask=MASK):
    table = pd.DataFrame({"participant_id": range(80), "category": Y})
    cohort = cb.load(data, table, "category", mask=mask, kind="map")
    return cohort.where(SEEN), cohort.where(~SEEN)


def fitted(model, data, y=Y):
    return model.fit(image.index_img(data, SEEN), y[SEEN])


def decoder(**options):
    return Decoder("svc", **{"mask": MASK, "screening_percentile": 100, "cv": 2} | options)


@pytest.mark.parametrize(
    "model",
    [
        decoder(),
        decoder(smoothing_fwhm=6),
        decoder(smoothing_fwhm=6, standardize="psc"),
        decoder(mask=WHOLE),
        make_pipeline(NiftiMasker(MASK, smoothing_fwhm=5, standardize=True), LogisticRegression()),
    ],
)
@pytest.mark.parametrize("inside_only", [True, False])
def test_its_scores_are_its_own_for_any_part_of_the_scans(model, inside_only):
    data = images(inside_only)
    model, (train, test) = fitted(model, data), halves(data, mask=None)
    expected = model.decision_function(image.index_img(data, ~SEEN))
    explainer = cb.explainer().fit(train, cb.Classifier(model))
    for count in (30, 1):
        result = explainer.explain(test[:count])
        margins = [e.scores["house"] - e.scores["face"] for e in result]
        np.testing.assert_allclose(margins, expected[:count], atol=5e-3)
        assert {e.status for e in result} == {"flipped"}


def test_a_counterfactual_flips_the_decoder_among_the_real_scans():
    data = images()
    model, (train, test) = fitted(decoder(smoothing_fwhm=6), data), halves(data)
    result = cb.explainer().fit(train, cb.Classifier(model)).explain(test)
    for i, explanation in enumerate(result[:4]):
        volumes = data.get_fdata()[..., ~SEEN]
        volumes[INSIDE, i] = explanation.counterfactual
        assert model.predict(nib.Nifti1Image(volumes, AFFINE))[i] == explanation.target


def test_a_saved_explainer_and_a_result_keep_their_scalings(tmp_path):
    data = images()
    model, (train, test) = fitted(decoder(), data), halves(data)
    explainer = cb.explainer().fit(train, cb.Classifier(model))
    explainer.save(tmp_path)
    alone, result = explainer.explain(test[:1]), explainer.explain(test)
    explainer.explain(train)
    scores = torch.tensor([[*e.scores.values()] for e in result])
    torch.testing.assert_close(result.explainer.classifier.scores(test), scores)
    loaded = cb.load_explainer(tmp_path, cb.Classifier(model))
    for before, scans in ((alone, test[:1]), (result, test)):
        again = loaded.explain(scans)
        np.testing.assert_array_equal(again[0].counterfactual, before[0].counterfactual)


def test_arrays_skip_the_masker_if_they_have_passed_it():
    data = images()
    model = fitted(decoder(smoothing_fwhm=6), data)
    for arrays in (model.masker_.transform(data), data.get_fdata()[INSIDE].T):
        cohort = cb.Cohort.from_arrays(arrays, kind="map")
        assert cb.Classifier(model).predict(cohort) == list(model.predict(data))


def test_a_decoder_of_a_number():
    data = images()
    model = DecoderRegressor("ridge", mask=MASK, screening_percentile=100, cv=2)
    model, test = fitted(model, data, (Y == "face") * 1.0), halves(data)[1]
    expected = model.predict(image.index_img(data, ~SEEN))
    np.testing.assert_allclose(cb.Regressor(model).predict(test), expected, atol=1e-3)


def test_what_cannot_be_frozen_or_is_not_there_is_refused():
    data = images()
    detrending = fitted(decoder(mask=NiftiMasker(MASK, detrend=True)), data)
    with pytest.raises(cb.InputError, match="has detrend set"):
        cb.Classifier(detrending).predict(halves(data)[1])
    whole = images(inside_only=False)
    for model in (decoder(smoothing_fwhm=6), decoder(mask=WHOLE)):
        with pytest.raises(cb.InputError, match="Load them without mask="):
            cb.Classifier(fitted(model, whole)).predict(halves(whole)[1])


def test_a_mask_that_leaves_out_only_zeros_may_be_narrower_than_the_decoders():
    data = images()
    model = fitted(decoder(mask=WHOLE), data)
    expected = model.predict(image.index_img(data, ~SEEN))
    assert cb.Classifier(model).predict(halves(data)[1]) == list(expected)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A folder of images, loaded without a mask. Its first 40 people are for training."""
    root = tmp_path_factory.mktemp("study")
    blob = maps.write(root, people=44)
    cohort = cb.load(root / "contrasts", root / "contrasts.tsv", "group")
    files = sorted(map(str, (root / "contrasts").iterdir()))
    return cohort[:40], cohort[40:], image.concat_imgs(files[:40]), blob


def image_of(values, cohort):
    """A 4D image of one volume, since decoders take no 3D one."""
    volume = np.zeros(cohort.space.volume_shape, np.float32)
    volume[tuple(cohort.space.voxel.T)] = values
    return nib.Nifti1Image(volume[..., None], cohort.space.affine)


def share_in(blob, result, cohort):
    energy = image_of(sum(e.difference**2 for e in result), cohort).get_fdata()
    return energy[blob].sum() / energy.sum()


@pytest.mark.parametrize("name", models.CLASSIFIERS)
def test_a_classifier_predicts_the_target_for_the_counterfactuals_image(name, study):
    train, test, seen, blob = study
    model = models.CLASSIFIERS[name](standardize=False).fit(seen, train.labels)
    result = cb.explainer().fit(train, cb.Classifier(model)).explain(test)
    for e in result:
        assert e.status == "flipped"
        assert model.predict(image_of(e.original, test)) != e.target
        assert model.predict(image_of(e.counterfactual, test)) == e.target
    assert share_in(blob, result, test) > 0.7


@pytest.mark.parametrize("name", models.REGRESSORS)
def test_a_regressor_predicts_the_target_for_the_counterfactuals_image(name, study):
    train, test, seen, blob = study
    scores = np.array([float(scan.info["score"]) for scan in train])
    model = models.REGRESSORS[name](standardize=False).fit(seen, scores)
    result = cb.explainer().fit(train, cb.Regressor(model)).explain(test, change=5)
    for e in result:
        before, after = (model.predict(image_of(x, test)) for x in (e.original, e.counterfactual))
        assert e.status == "flipped" and abs(after - before - 5) <= 0.5
    assert share_in(blob, result, test) > 0.7


def test_a_decoder_that_resamples_keeps_its_scores_and_has_a_gradient(study, tmp_path):
    train, test, seen, _ = study
    coarser = {"mask": None, "target_affine": np.diag([18.0, 18, 18]), "smoothing_fwhm": 15}
    model = decoder(standardize=False, **coarser).fit(seen, train.labels)
    classifier = cb.Classifier(model)
    cb.explainer().fit(train[:12], classifier).save(tmp_path)
    for e in cb.load_explainer(tmp_path, cb.Classifier(model)).explain(test):
        expected = model.decision_function(image_of(e.original, test))
        assert e.scores["patient"] - e.scores["control"] == pytest.approx(expected[0], abs=1e-3)
        assert model.predict(image_of(e.counterfactual, test)) == e.target
    x = torch.tensor(test[0].array)[None]
    gradient = classifier.gradient_of(lambda logits: logits.diff()[:, 0], x)
    rise = classifier.logits(x + gradient).diff() - classifier.logits(x).diff()
    assert float(rise) == pytest.approx(float(gradient.square().sum()), rel=0.2)


def test_a_3d_network_gets_the_images_and_flips_on_the_counterfactuals(study, tmp_path):
    train, test, seen, blob = study
    volumes = np.moveaxis(seen.get_fdata(dtype=np.float32), 3, 0)
    network = models.trained_network(volumes, np.array(train.labels) == "patient", steps=40)

    def wrapped():
        return cb.Classifier(network, ["control", "patient"], input="volume")

    classifier = wrapped()
    cb.explainer().fit(train, classifier).save(tmp_path)
    torch.testing.assert_close(classifier.scores(train), network(torch.tensor(volumes)[:, None]))
    loaded = cb.load_explainer(tmp_path, wrapped())
    result = pickle.loads(pickle.dumps(loaded)).explain(test)  # as a job receives it
    for e in result:
        volume = torch.tensor(e.to_image().get_fdata(dtype=np.float32))
        assert classifier.classes[network(volume[None, None]).argmax()] == e.target
    assert share_in(blob, result, test) > 0.7
