"""Models of connectivity matrices: what `input=` gives them, and how they are probed."""

import pickle

import numpy as np
import pytest
import torch
from nilearn.connectome import ConnectivityMeasure, sym_matrix_to_vec
from pyriemann.classification import MDM
from pyriemann.tangentspace import TangentSpace
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

import counterbold as cb
from counterbold.classifiers.inputs import Inputs
from counterbold.classifiers.probing import batch_of, extreme_inputs
from counterbold.stats.retraining import retrainer_for
from tests.support.matrices import (
    FORMS,
    NILEARN,
    REGIONS,
    cohort_of,
    matrices,
    needs_numpy_2,
    smallest_eigenvalue,
    study,
    with_diagonal,
)

CLASSES = ["control", "case"]


def arrays(cohort):
    return np.stack([scan.array for scan in cohort])


def given(name, cohort, **options):
    inputs = Inputs(name, **options)
    inputs.prepare(cohort)
    return inputs(torch.tensor(arrays(cohort))).numpy()


@pytest.mark.parametrize("measure", [*NILEARN, "fisher_z"])
@pytest.mark.parametrize("frames", [8, 60])
def test_a_series_gives_nilearns_matrix_of_its_uncensored_frames(measure, frames):
    rng = np.random.default_rng(0)
    series = arrays(study()[0][:20])[:, : frames + 3] * rng.uniform(1, 3, REGIONS) + 5
    for x in series:
        x[rng.choice(frames, 3, replace=False)] = np.nan
    estimator = None if measure in ("partial", "tangent") else EmpiricalCovariance()
    nilearn = ConnectivityMeasure(estimator, kind=NILEARN.get(measure, "correlation"))
    expected = nilearn.fit_transform([x[np.isfinite(x[:, 0])] for x in series])
    if measure == "fisher_z":
        expected = np.arctanh(with_diagonal(expected, 0))
    cohort = cb.Cohort.from_arrays(series, participants=range(20), standardize=False)
    actual = given(measure, cohort, layout="regions,frames")
    np.testing.assert_allclose(actual, expected, atol=2e-4)
    assert np.array_equal(actual, actual.swapaxes(1, 2))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("source", "name"),
    [
        *((measure, measure) for measure in (*NILEARN, "fisher_z", "binary", "weights")),
        ("correlation", "fisher_z"),
        ("fisher_z", "correlation"),
    ],
)
def test_a_matrix_in_any_form_gives_the_whole_matrix(source, name, form):
    cohort = cohort_of(
        [FORMS[form](x) for x in matrices(source)[:6]], measure=source, regions=range(REGIONS)
    )
    expected = np.nan_to_num(matrices(name)[:6], posinf=0)
    if name == "tangent":  # its values do not show whether a vector's diagonal was scaled
        expected = np.stack([cohort.scan_kind.square(scan.array) for scan in cohort])
    np.testing.assert_allclose(given(name, cohort), expected, atol=1e-5)


def test_a_matrix_is_neither_transposed_nor_cut_and_a_wrong_measure_is_refused():
    upper = cohort_of(np.triu(matrices("correlation")))
    assert np.array_equal(given(None, upper, layout="regions,frames"), arrays(upper))
    with pytest.raises(cb.InputError, match="window= counts frames"):
        given(None, upper, window=5)
    with pytest.raises(cb.InputError, match="only correlation and fisher_z convert"):
        given("partial", upper)
    with pytest.raises(cb.InputError, match="threshold"):
        given("binary", study()[0])
    with pytest.raises(cb.InputError, match="Unknown input 'pearson'"):
        cb.Regressor(abs, input="pearson")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("measure", [*NILEARN, "fisher_z", "binary", "weights"])
def test_a_model_is_probed_with_valid_matrices_in_its_users_form(measure, form):
    cohort = cohort_of(
        [FORMS[form](x) for x in matrices(measure)[:2]], measure=measure, regions=range(REGIONS)
    )
    kind, x = cohort.scan_kind, batch_of(cohort, 6)
    assert len({row.numpy().tobytes() for row in kind.encode(x)}) == 6
    is_fixed = ~cohort[0].valid
    for array in torch.cat([x, *extreme_inputs(x, kind)]).numpy():
        np.testing.assert_allclose(array[is_fixed], cohort[0].array[is_fixed], atol=1e-6)
        assert smallest_eigenvalue(kind.square(array), measure) >= 0
        assert form != "square" or np.array_equal(array, array.T)
        assert measure != "binary" or set(kind.square(array).ravel()) <= {0, 1}


def vectors(estimator):
    return make_pipeline(FunctionTransformer(sym_matrix_to_vec), estimator)


@pytest.mark.parametrize(
    ("pipeline", "has_gradient"),
    [
        (vectors(LogisticRegression()), True),
        (vectors(SVC()), True),
        (vectors(RandomForestClassifier(20, random_state=0)), False),
        pytest.param(
            make_pipeline(TangentSpace(), LogisticRegression()), True, marks=needs_numpy_2
        ),
        pytest.param(MDM(), True, marks=needs_numpy_2),
    ],
    ids=["logistic", "svm", "forest", "tangent", "mdm"],
)
def test_pipelines_of_matrices_are_explained(pipeline, has_gradient):
    train, test = cohort_of(matrices("correlation")).split()
    classifier = cb.Classifier(pipeline.fit(arrays(train).astype(float), np.array(train.labels)))
    result = cb.explainer().fit(train, classifier).explain(test)
    assert classifier.gives_gradients(train) == has_gradient
    edited = np.stack([e.counterfactual for e in result]).astype(float)
    assert list(pipeline.predict(edited)) == [e.target for e in result]
    assert set(np.argsort(-sum(e.region_change() for e in result))[:4]) == set(study()[1].regions)


def coupling(matrix):
    regions = list(study()[1].regions)
    block = matrix[:, regions][:, :, regions]
    return 20 * (block.triu(1).sum((1, 2)) / 6)


def test_the_tangent_reference_is_the_training_scans_and_is_stored(tmp_path):
    train, test = study()[0].split()
    classifier = cb.Classifier(coupling, CLASSES, input="tangent")
    classifier.predict(test)
    explainer = cb.explainer().fit(train, classifier)
    nilearn = ConnectivityMeasure(kind="tangent").fit(list(arrays(train).astype(float)))
    expected = coupling(torch.tensor(nilearn.transform(list(arrays(test).astype(float)))))
    explainer.save(tmp_path, with_test=False)
    loaded = cb.load_explainer(tmp_path, cb.Classifier(coupling, CLASSES, input="tangent"))
    assert loaded.describe()["input"] == "tangent"
    for version in (explainer, loaded, pickle.loads(pickle.dumps(explainer))):
        result = version.explain(test)
        np.testing.assert_allclose([2 * e.scores["case"] for e in result], expected, atol=2e-3)
        assert {e.status for e in result} == {"flipped"}


def test_a_series_method_explains_a_matrix_pipeline_and_retrains_it_on_matrices():
    train, test = study()[0].split()
    pipeline = vectors(LogisticRegression()).fit(given("correlation", train), train.labels)
    classifier = cb.Classifier(pipeline, input="correlation")
    explainer = cb.explainer("dreamr", max_steps=0, strength=8.0, retries=0, device="cpu")
    for e in explainer.fit(train, classifier).explain(test[:2]):
        r = np.corrcoef(e.counterfactual.T)[None]
        assert pipeline.predict(r)[0] == e.predicted_after
        assert e.probability_after > e.probability_before
    retrained = retrainer_for(classifier)(train)
    np.testing.assert_allclose(retrained.model[-1].coef_, pipeline[-1].coef_, atol=1e-3)
    assert retrained.predict(test) == classifier.predict(test)
