"""nilearn's decoders keep their masker's smoothing and scaling."""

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
        make_pipeline(NiftiMasker(MASK, smoothing_fwhm=5, standardize=True), LogisticRegression()),
    ],
)
@pytest.mark.parametrize("inside_only", [True, False])
def test_its_scores_are_its_own_for_any_part_of_the_scans(model, inside_only):
    data = images(inside_only)
    model, (train, test) = fitted(model, data), halves(data, MASK if inside_only else WHOLE)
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
    with pytest.raises(cb.InputError, match="smooths signal from outside the mask"):
        cb.Classifier(fitted(decoder(smoothing_fwhm=6), whole)).predict(halves(whole)[1])
    with pytest.raises(cb.InputError, match="voxels of the model's mask"):
        cb.Classifier(fitted(decoder(mask=WHOLE), data)).predict(halves(data)[1])
