"""The interface to every model that is explained. It never moves, converts or changes one."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.calling import as_model_failure
from counterbold.classifiers.checks import ACCURACY_SCANS, CheckedScorer
from counterbold.classifiers.classes import (
    match_spelling,
)
from counterbold.classifiers.estimators import run_estimator
from counterbold.classifiers.masker import Masking
from counterbold.classifiers.randomness import SURE_ERRORS, Draws
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.data.kinds import Kind
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample

Function = Callable[[Tensor], Tensor]


class Model(CheckedScorer):
    """What classifiers and regressors share: their decisions, and what is stored about them."""

    people: Sequence[str] | None = None  # whom it was trained on, if known
    is_split_random = False  # the explained people were drawn without regard to its training

    @abstractmethod
    def exact_margin(self, logits: Tensor, target: Tensor) -> Tensor:
        """Measure how far each row of logits is past its target: (batch,), negative if short."""

    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        """Give `exact_margin`, less what a random classifier's average may be off by.

        A method that stops at a positive margin has then also convinced the true average.
        """
        margin = self.exact_margin(logits, target)
        draws = self.setup.draws
        return margin - SURE_ERRORS * draws.error if draws and self.classes else margin

    def confirmed_logits(
        self, x: Tensor, target: Tensor | None = None
    ) -> tuple[Tensor, list[bool]]:
        """Compute logits to report, and say for each scan whether its side of the target is sure.

        A random model gets draws that no edit was fitted to. Without targets, each scan's is the
        model's decision.
        """
        draws = self.setup.draws
        if draws is None:
            return self.logits(x), [True] * len(x)

        def margin(row: int, logits: Tensor) -> Tensor:
            if target is not None:
                goal = target[row].to(logits.device)
            elif self.classes:
                goal = logits.mean(0).argmax()
            else:
                return torch.full_like(logits[:, 0], torch.inf)  # a number has no side to be on
            return self.exact_margin(logits, goal.expand(len(logits), *goal.shape))

        with torch.no_grad():
            calls = enumerate(self._seeded_calls(x))
            answers = [draws.confirm(call, partial(margin, row)) for row, call in calls]
        return torch.stack([logits for logits, _ in answers]), [is_sure for _, is_sure in answers]

    def confirmed_scores(self, scans: Sequence[Scan]) -> Tensor:
        """Do as `scores` does, with as many draws of a random model as each decision needs."""
        if self.setup.draws is None or not scans:
            return self.scores(scans)
        rows = []
        for scan in scans:
            x = torch.tensor(scan.array)[None]
            with self.explaining_errors(scan.name, x):
                rows.append(self.bind([scan]).confirmed_logits(x)[0])
        return torch.cat(rows)

    @abstractmethod
    def decision(self, logits: Tensor) -> str | float | None:
        """Turn one scan's logits into a class or a number, or None if they are NaN."""

    def split_at_features(self, x: Tensor) -> tuple[Function, Function] | None:
        """Split a pipeline after the last of its first steps that has a gradient.

        Returns a differentiable function from scans to (batch, features) and a function from those
        to the logits, or None if the model has no such steps. x: a few scans to check them on.
        """
        tensor_model = self._tensor_model
        lacks_covariates = self.inputs.covariates and self.context is None
        if not tensor_model.steps or self.inputs.window or lacks_covariates or self.setup.draws:
            return None
        to_logits = self._output_converter(x)
        translation = tensor_model.translation(self._arguments(x))

        def features(x: Tensor) -> Tensor:
            return translation.features(tensor_model.first_step_input(self._arguments(x)))

        def logits(features: Tensor) -> Tensor:
            with as_model_failure(), tensor_model.caller.components.keep_unchanged():
                output = run_estimator(translation.remaining, features.numpy(), self.classes)
                return to_logits(output)

        if not translation.transformers or features(x).ndim != 2:
            return None
        return features, logits

    def predict(self, cohort: Cohort) -> list[Any]:
        """Apply the model to each scan.

        Args:
            cohort: The scans, scaled as those that the model was trained on.

        Returns:
            For each scan, its class's name or a regressor's number; None where the model gives NaN.

        Examples:
            >>> cohort, _ = cb.simulate(people=40, regions=6, frames=40)
            >>> classifier = cb.train_classifier(cohort, "connectivity")
            >>> sorted(set(classifier.predict(cohort)))
            ['case', 'control']
        """
        self.prepare(cohort)
        return [self.decision(logits) for logits in self.confirmed_scores(cohort)]

    def accuracy(self, cohort: Cohort) -> float | None:
        """Estimate the balanced accuracy: the mean, over the classes, of the share decided rightly.

        Args:
            cohort: Labelled scans. Up to 200 are used, of those whose label is one of the classes.

        Returns:
            A number from 0 to 1. None if those scans have fewer than two classes, or for a
            regressor.

        Examples:
            >>> cohort, _ = cb.simulate(people=40, regions=6, frames=40)
            >>> train, test = cohort.split(test=0.25)
            >>> 0 <= cb.train_classifier(train, "connectivity").accuracy(test) <= 1
            True
        """
        self.prepare(cohort)
        labelled = [scan for scan in cohort if scan.label in self.classes]
        sample = cohort.subset(subsample(labelled, ACCURACY_SCANS))
        decisions = [self.decision(logits) for logits in self.scores(sample)]
        if len(sample.classes) < 2:
            return None
        return balanced_accuracy(sample.labels, decisions)

    def with_fixed_masking(self, masking: Masking | None = None) -> "Model":
        """Return a copy whose masker keeps one scaling, whatever cohort comes later.

        masking: that scaling; by default the present one. A model without a masker is not copied.
        """
        masking = masking or self.setup.masking
        if masking is None or self._tensor_model.masker is None:
            return self
        if masking is self.setup.masking and self.setup.maskings is None:
            return self
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), setup=replace(self.setup, masking=masking, maskings=None))
        copy.model = self.model
        return copy

    def by_predict_proba(self) -> "Model | None":
        """Return the model as scored by `predict_proba`, if that is not its scores' softmax."""
        return None

    def is_below_chance(self, accuracy: float | None) -> bool:
        """Whether a balanced accuracy is under 70% of what guessing would reach."""
        return accuracy is not None and accuracy < 0.7 / len(self.classes)

    def restore_setup(
        self, classes: list[str], regions: Sequence[str], masking: Masking | None
    ) -> None:
        """Restore what a fitted explainer recorded about its model, without needing any scan."""
        is_users_order = match_spelling(self.given_classes, classes) == classes
        self.classes = list(classes) if is_users_order else match_spelling(self.classes, classes)
        self.setup.regions = regions
        if masking and self.setup.maskings:
            self.setup.masking = masking
            self.setup.maskings.of_training = masking

    def learnt(self) -> store.Record:
        """Collect what scans have settled about how the model is asked, to store it."""
        record = self.inputs.to_record()
        draws = self.setup.draws
        if draws:
            record.settings["draws"] = asdict(draws)
        notes = [draws.note if draws else "", self.setup.gradient_note]
        if any(notes):
            record.settings["notes"] = [note for note in notes if note]
        return record

    def restore_learnt(self, kind: Kind, record: store.Record) -> None:
        """Take up what `learnt` gave, so that the model answers as it did then."""
        self.inputs.restore(kind, record)
        may_be_random = self.setup.draws or not (self._was_probed or self.is_internal)
        if may_be_random and "draws" in record.settings:
            self.setup.draws = Draws(**record.settings["draws"])
            self.setup.are_draws_settled = True
