"""The two kinds of model that users wrap: classifiers and regressors."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from counterbold.classifiers.classes import (
    NAMING_ADVICE,
    class_name,
    find_class,
    match_spelling,
)
from counterbold.classifiers.estimators import has_two_kinds_of_score
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.inputs import Inputs
from counterbold.classifiers.inputs.covariates import GivenCovariates
from counterbold.classifiers.model import Model
from counterbold.classifiers.outputs import OUTPUT_TYPES, Output, OutputFormat
from counterbold.classifiers.probing import detect_output_format
from counterbold.data.cohort import Cohort
from counterbold.errors import (
    InputError,
    counted,
    did_you_mean,
    format_names,
    require_choice,
)


class _Wrapper(Model):
    """A model that users construct, singly or one for each fold."""

    @classmethod
    def from_folds(
        cls, folds: Iterable[tuple[Any, Iterable[object]]], *args: Any, **options: Any
    ) -> Folds:
        """Wrap the models of a cross-validation, one for each fold.

        Each person is then explained by the model that never saw them.

        Args:
            folds: Pairs of a fitted model and the identifiers of the people whom it holds out (in
                a study of one person, the runs). Each fold needs a separate model object.
            *args: Passed on to `Classifier` or `Regressor`, after each model.
            **options: Passed on likewise, such as `classes`, `input` or `covariates`. A model that
                is wrapped already is used as it is.

        Returns:
            The models together. Give this wherever a classifier is taken, with the whole cohort.

        Examples:
            >>> cohort, _ = cb.simulate(people=40, regions=6, frames=40)
            >>> first, second = cohort.split(test=0.5)
            >>> folds = cb.Classifier.from_folds([
            ...     (cb.train_classifier(first, "connectivity"), second.people),
            ...     (cb.train_classifier(second, "connectivity"), first.people),
            ... ])
            >>> len(folds.predict(cohort))
            40
        """
        folds = list(folds)
        if len({id(model) for model, _ in folds}) < len(folds):
            raise InputError("Several folds hold the same model object; fit a clone in each.")

        def wrap(model: Any) -> Model:
            return model if isinstance(model, Model) else cls(model, *args, **options)

        return Folds([(wrap(model), held_out) for model, held_out in folds])


class Classifier(_Wrapper):
    """Wrap a trained classifier, so that it can be explained. The model is never changed.

    Its device, its dtype and whether it takes tensors or NumPy arrays are found by trying it.
    Set `people` to the identifiers of those whom it was trained on, which the controls need.

    Args:
        model: A PyTorch module, a function or a fitted scikit-learn estimator. It takes a batch of
            series, (batch, frames, regions), of maps or of matrices.
        classes: The classes' names, in the order of the model's outputs. By default an estimator's
            `classes_`.
        layout: "frames,regions", or "regions,frames" if the model takes (batch, regions, frames).
        window: The number of frames that the model takes, if that is fixed. Its logits are then
            averaged over windows that lie half a window apart.
        output: What the model returns: "logits", "probabilities", "log_probabilities" or "labels".
            By default this is found by trying it.
        input: What the model takes in place of the cohort's arrays: a measure of connectivity
            ("correlation", "fisher_z", "partial", "covariance" or "tangent"), as (batch, regions,
            regions), or "volume" for maps as (batch, 1, x, y, z).
        covariates: Columns of the participants table. The model is then called as `model(x, c)`,
            with c of (batch, columns), unscaled. Text is coded from 0 in sorted order; for another
            order, give the levels, as in {"age": None, "sex": ["M", "F"]}.

    Examples:
        >>> cohort, _ = cb.simulate(people=40, regions=6, frames=40)
        >>> def coupling(x):  # one number for each scan: the logit of the second class
        ...     return 10 * (x[:, :, 0] * x[:, :, 1]).mean(1)
        >>> classifier = cb.Classifier(coupling, classes=["control", "case"])
        >>> len(classifier.predict(cohort))
        40
    """

    def __init__(
        self,
        model: Any,
        classes: Iterable[object] | None = None,
        layout: str = "frames,regions",
        window: int | None = None,
        output: str | None = None,
        *,
        input: str | None = None,
        covariates: GivenCovariates = None,
    ) -> None:
        super().__init__(model, Inputs(input, layout, window, covariates))
        require_choice("output", output or OUTPUT_TYPES[0], OUTPUT_TYPES)
        self.output = output
        fitted_classes = [class_name(name) for name in getattr(model, "classes_", ())]
        self.classes = fitted_classes if classes is None else [class_name(name) for name in classes]
        self.given_classes = self.classes
        in_fitted_order = match_spelling(fitted_classes, self.classes)
        if set(in_fitted_order) == set(self.classes):
            self.classes = in_fitted_order  # an estimator knows its order best
        if len(set(self.classes)) < max(2, len(self.classes)):
            raise InputError(
                f"Expected a fitted model and two or more classes, not {self.classes}."
            )
        if fitted_classes and len(fitted_classes) != len(self.classes):
            raise InputError(
                f"The model has {counted(len(fitted_classes), 'class', 'classes')} "
                f"({format_names(fitted_classes)}); {NAMING_ADVICE}."
            )

    def exact_margin(self, logits: Tensor, target: Tensor) -> Tensor:
        """Subtract the best other logit from the target's. target: (batch,) class positions."""
        column = target.clone()[:, None]
        best_rival = logits.scatter(1, column, -math.inf).amax(1)
        return logits.gather(1, column)[:, 0] - best_rival

    def decision(self, logits: Tensor) -> str | None:
        return None if logits.isnan().any() else self.classes[int(logits.argmax())]

    def index(self, name: object) -> int:
        """Find the position of a class among the outputs, however its name is spelt."""
        match = find_class(name, self.classes)
        if match is None:
            raise InputError(
                f"Unknown class {name!r}; the classifier has {format_names(self.classes)}."
                + did_you_mean(name, self.classes)
            )
        return self.classes.index(match)

    def prepare(self, cohort: Cohort, thorough: bool = False) -> None:
        if not self.is_internal:
            self.classes = match_spelling(self.classes, cohort.classes)
        super().prepare(cohort, thorough)

    def by_predict_proba(self) -> Model | None:
        steps = self._tensor_model.steps
        if not steps or not has_two_kinds_of_score(steps[-1]):
            return None
        return Classifier(self._tensor_model.probabilities, self.classes).with_inputs(self.inputs)

    def _output_converter(self, x: Tensor) -> Callable[[Output], Tensor]:
        if self.is_internal:
            return OutputFormat("logits").to_logits
        if self.setup.output_format is None:
            probe = self._probe_of(x)
            self.setup.output_format = detect_output_format(self._tensor_model, probe, self.output)
        return self.setup.output_format.to_logits


class Regressor(_Wrapper):
    """Wrap a trained model of one number, such as age. The model is never changed.

    Explain it with a `target` value and a `tolerance` around that.

    Args:
        model: A PyTorch module, a function or a fitted scikit-learn estimator. It takes a batch of
            series, (batch, frames, regions), of maps or of matrices, and returns a number for each.
        layout: "frames,regions", or "regions,frames" if the model takes (batch, regions, frames).
        window: The number of frames that the model takes, if that is fixed. Its predictions are
            then averaged over windows that lie half a window apart.
        input: What the model takes in place of the cohort's arrays, as for `Classifier`.
        covariates: Columns of the participants table that it also takes, as for `Classifier`.

    Examples:
        >>> cohort, _ = cb.simulate(people=40, regions=6, frames=40)
        >>> regressor = cb.Regressor(lambda x: 20 + 10 * (x[:, :, 0] * x[:, :, 1]).mean(1))
        >>> all(10 <= age <= 30 for age in regressor.predict(cohort))
        True
    """

    def __init__(
        self,
        model: Any,
        layout: str = "frames,regions",
        window: int | None = None,
        *,
        input: str | None = None,
        covariates: GivenCovariates = None,
    ) -> None:
        super().__init__(model, Inputs(input, layout, window, covariates))
        self.classes = []

    def exact_margin(self, logits: Tensor, target: Tensor) -> Tensor:
        """Subtract the error from the tolerance. target: (batch, 2), a value and a tolerance."""
        return target[:, 1] - (logits[:, 0] - target[:, 0]).abs()

    def decision(self, logits: Tensor) -> float | None:
        return float(logits[0]) if logits[0].isfinite() else None

    def _output_converter(self, x: Tensor) -> Callable[[Output], Tensor]:
        return lambda output: output.values
