"""Pipelines in PyTorch: each step against the step itself, and the gradient against differences."""

import numpy as np
import pytest
import torch
from nilearn.connectome import ConnectivityMeasure
from sklearn import covariance, decomposition, feature_selection, preprocessing, svm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import counterbold as cb
from counterbold.classifiers.estimators import steps_of
from counterbold.classifiers.translation import translate
from counterbold.methods.anchored.group.feature_queries import slopes

RNG = np.random.default_rng(0)
SCANS = RNG.standard_normal((36, 30, 6)) @ (np.eye(6) + 0.4 * RNG.standard_normal((6, 6))) + 2
Y = np.arange(36) % 2


def measure(kind="correlation", **options):
    return ConnectivityMeasure(kind=kind, vectorize=True, **options)


def require_exact_gradient(pipeline, y=Y, wrap=cb.Classifier):
    """Along a random direction, it must equal the slope of the pipeline's own scores."""
    model = wrap(pipeline.fit(SCANS, y))
    x, direction = torch.tensor(SCANS[:3]), torch.randn(3, 30, 6, dtype=torch.float64)

    def score(logits):
        return logits[:, -1] - logits[:, 0] if model.classes else logits[:, 0]

    above, below = (score(model.logits(x + step * direction)) for step in (1e-6, -1e-6))
    ours = (model.gradient_of(score, x) * direction).sum((1, 2))
    assert ours.abs().min() > 0
    torch.testing.assert_close(ours, (above - below) / 2e-6, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        None,
        covariance.EmpiricalCovariance(),
        covariance.OAS(),
        covariance.ShrunkCovariance(shrinkage=0.3, assume_centered=True),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "kind", ["correlation", "partial correlation", "tangent", "covariance", "precision"]
)
def test_every_measure_with_every_shrinkage(kind, estimator):
    connectivity = measure(kind, cov_estimator=estimator, discard_diagonal=estimator is None)
    require_exact_gradient(make_pipeline(connectivity, LogisticRegression()))


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.RobustScaler(),
        preprocessing.MinMaxScaler((-1, 2)),
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer(),
        feature_selection.SelectKBest(k=5),
        feature_selection.RFE(LogisticRegression(), n_features_to_select=9),
        decomposition.PCA(4),
        decomposition.PCA(4, whiten=True),
        decomposition.TruncatedSVD(4),
        FunctionTransformer(np.arctanh),
        make_pipeline("passthrough", preprocessing.StandardScaler()),
    ],
    ids=str,
)
def test_every_transformer(step):
    require_exact_gradient(make_pipeline(measure(discard_diagonal=True), step, RidgeClassifier()))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("last", "classes"),
    [
        *((svm.SVC(kernel=kernel), 2) for kernel in ("linear", "rbf", "poly", "sigmoid")),
        (svm.LinearSVC(dual="auto"), 3),
        (LinearDiscriminantAnalysis(), 3),
        (MLPClassifier((5,), "tanh", max_iter=20), 2),
        (MLPClassifier((5, 4), "logistic", max_iter=20), 3),
        (GridSearchCV(svm.SVC(), {"C": [1, 5]}, cv=2), 2),
        (svm.SVR(), 0),
        (KernelRidge(kernel="rbf"), 0),
        (Lasso(1e-3), 0),
    ],
    ids=str,
)
def test_every_last_estimator(last, classes):
    y, wrap = (np.arange(36) % classes, cb.Classifier) if classes else (Y * 1.0, cb.Regressor)
    require_exact_gradient(make_pipeline(measure(), last), y, wrap)


@pytest.mark.parametrize(
    "recipe",
    [
        lambda x: np.corrcoef(x.T)[np.triu_indices(6, 1)],
        lambda x: np.arctanh(np.corrcoef(x.T)[np.tril_indices(6, -1)]),
        lambda x: np.cov(x.T).ravel(),
        lambda x: x.mean(0),
    ],
)
def test_a_hand_written_step_is_known_by_its_output(recipe):
    step = FunctionTransformer(lambda scans: np.array([recipe(x) for x in scans]))
    require_exact_gradient(make_pipeline(step, LogisticRegression()))


def test_a_step_that_is_not_what_its_name_says_is_not_trusted():
    class StandardScaler(preprocessing.StandardScaler):
        def transform(self, x):
            return super().transform(x) ** 3

    pipeline = make_pipeline(measure(), StandardScaler(), LogisticRegression()).fit(SCANS, Y)
    translation = translate(steps_of(pipeline), torch.tensor(SCANS[:3]), is_classifier=True)
    assert (len(translation.transformers), len(translation.remaining)) == (1, 2)
    cohort = cb.Cohort.from_arrays(SCANS[:3], standardize=False)
    assert not cb.Classifier(pipeline).gives_gradients(cohort)


def test_the_tangent_gradient_at_equal_eigenvalues():
    pipeline = make_pipeline(measure("tangent"), LogisticRegression()).fit(SCANS, Y)
    white = torch.linalg.qr(torch.tensor(SCANS[0] - SCANS[0].mean(0))).Q * 10
    pipeline[0].whitening_ = np.eye(6)
    gradient = cb.Classifier(pipeline).gradient_of(lambda y: y[:, 1], white[None])
    assert gradient.isfinite().all() and gradient.any()


def test_queries_recover_the_slopes_behind_a_threshold():
    weight = torch.cat([torch.tensor([3.0, -2.0, 1.5]), torch.zeros(47)])
    features = torch.randn(100, 50) * torch.linspace(1, 2, 50)
    estimated = slopes(lambda f: (f @ weight).sign(), features, torch.Generator().manual_seed(0))
    assert torch.cosine_similarity(estimated, weight, 0) > 0.97


def test_a_forest_is_asked_about_features_far_more_than_about_scans(planted):
    train, batch_sizes = planted[0], []

    def pearson(scans):
        batch_sizes.append(len(scans))
        return np.array([np.corrcoef(x.T)[np.triu_indices(20, 1)] for x in scans])

    pipeline = make_pipeline(
        FunctionTransformer(pearson), RandomForestClassifier(10, random_state=0)
    )
    pipeline.fit([scan.array for scan in train], train.labels)
    cb.explainer().fit(train, cb.Classifier(pipeline))
    assert sum(batch_sizes) < 800
