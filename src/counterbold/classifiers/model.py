"""The interface to every model that is explained. It never moves, converts or changes one."""

import random
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.calling import as_model_failure
from counterbold.classifiers.classes import (
    CLEAR_T,
    match_spelling,
    require_near_boundary,
    require_no_partial_match,
    verify_class_order,
)
from counterbold.classifiers.estimators import run_estimator
from counterbold.classifiers.gradients import Agreement, compare_with_differences
from counterbold.classifiers.masker import Masking
from counterbold.classifiers.probing import (
    is_random,
    require_independent_answers,
    require_independent_draws,
)
from counterbold.classifiers.randomness import FOR_CLASSES, FOR_NUMBERS, SURE_ERRORS, Draws
from counterbold.classifiers.scoring import Scorer
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.data.kinds import Kind
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.errors import (
    InputError,
    ModelFailure,
    is_out_of_memory,
)
from counterbold.runtime.progress import say

ACCURACY_SCANS = 200  # scans, to estimate an accuracy from
PROBED_SCANS = 6

Function = Callable[[Tensor], Tensor]


class Model(Scorer):
    """What classifiers and regressors share: their decisions, and the checks before each use."""

    given_classes: Sequence[str] = ()  # in the user's order, which an estimator may overrule
    people: Sequence[str] | None = None  # whom it was trained on, if known
    regions: Sequence[str] | None = None
    is_internal = False  # made by this package, so it returns logits and needs no probing
    is_split_random = False  # the explained people were drawn without regard to its training
    may_contradict_labels = False  # as a control's model does, which learnt shuffled labels
    _are_labels_checked = False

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

        Example:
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

        Example:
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

    def prepare(self, cohort: Cohort, thorough: bool = False) -> None:
        """Set the model up for a cohort, and try it on some of the scans. Call before each use.

        The first call is thorough. Later ones try only two scans, unless `thorough` is set.
        """
        self.check_regions(cohort)
        if self.is_internal or not cohort:
            return
        self.inputs.prepare(cohort)
        self._tensor_model.prepare(cohort)
        shuffled = random.Random(0).sample(cohort.scans, len(cohort))  # it may be sorted by class
        by_length = sorted(shuffled, key=lambda scan: scan.frames)
        if thorough or not self._was_probed:
            self._probe(by_length, PROBED_SCANS, thorough=True)
            if by_length[-1].frames > by_length[0].frames:
                self._probe(by_length[-1:], 2, thorough=False)
        else:
            self._probe(by_length, 2, thorough=False)
        self._was_probed = True

    def _probe(self, scans: Sequence[Scan], size: int, thorough: bool) -> None:
        """Try a batch, or two scans if it does not fit in memory. If two do not, none is needed."""
        try:
            model, x = self._bound_batch(scans, size)
            model._probe_batch(scans[0].name, x, thorough)
            return
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if size > 2:
            self._probe(scans, 2, thorough)

    def _probe_batch(self, name: str, x: Tensor, thorough: bool) -> None:
        tensor_model, probe = self._tensor_model, self._probe_of(x)
        with self.explaining_errors(name, x), torch.no_grad(), tensor_model.seeded(0):
            if is_random(tensor_model, probe):
                require_independent_draws(tensor_model, probe)
                self._choose_draws(x, thorough)
            else:
                require_independent_answers(tensor_model, probe, thorough)
                self._output_converter(x)  # detects the output's format, or refuses it
                if thorough:  # two scans may both be far from the boundary, and so never waver
                    self.setup.draws = None
        self.setup.min_batch = tensor_model.caller.min_batch

    def _choose_draws(self, x: Tensor, thorough: bool) -> None:
        earlier = self.setup.draws
        if earlier and (self.setup.are_draws_settled or not thorough):
            return
        precision = FOR_CLASSES if self.classes else FOR_NUMBERS
        values = self.inputs(x[:1]).numel()
        self.setup.draws = Draws.measure(self._seeded_calls(x), values, precision)
        if earlier is None or earlier.count != self.setup.draws.count:
            say(self.setup.draws.note)

    def check(self, cohort: Cohort, gradients: bool = False) -> None:
        """Try the model on the shortest and the longest scans, before any long work.

        gradients: also refuse a model without a gradient of any use, and say if it misleads.
        """
        self.prepare(cohort, thorough=True)
        self.setup.gradient_note = ""
        if not (gradients and cohort):
            return
        if not self.gives_gradients(cohort):
            raise InputError(
                "The model gives no gradient, which this method needs; use 'anchored'."
            )
        agreement = self._agreement(cohort)
        if agreement.is_useless:
            raise InputError(f"{agreement.note} This method needs it; use 'anchored'.")
        if agreement.misleads:
            self._note_gradient(
                f"{agreement.note} This method follows it all the same, and may miss what the "
                "model uses; 'anchored' does not."
            )

    def has_slope(self, cohort: Cohort) -> bool:
        """Whether the model has a gradient to follow, which is neither zero nor misleading."""
        gradient = self._gradient_if_any(cohort, 4)
        if gradient is None or not gradient.nan_to_num(0, 0, 0).any():
            return False
        agreement = self._agreement(cohort)
        if agreement.misleads:
            self._note_gradient(f"{agreement.note} The model was queried instead.")
        return not agreement.misleads

    def _agreement(self, cohort: Cohort) -> Agreement:
        """Our own models and our translations of estimators are known to have true gradients."""
        if self.is_internal or self._tensor_model.steps:
            return Agreement()
        try:
            return compare_with_differences(self, cohort)
        except ModelFailure:  # on a blend of two scans, which says nothing about its gradient
            return Agreement()

    def _note_gradient(self, note: str) -> None:
        self.setup.gradient_note = note
        say(note)

    def check_labels(self, cohort: Cohort, least_t: float = CLEAR_T) -> None:
        """Refuse the model if the labels contradict its classes or their order.

        Call after `prepare`. Only the first cohort with labels of two or more classes is checked.
        least_t: by how many standard errors another order must do better to count.
        """
        if self.is_internal or self.may_contradict_labels or self._are_labels_checked:
            return
        if set(self.classes).isdisjoint(cohort.classes):
            return
        require_no_partial_match(self.classes, cohort.classes)
        sample = cohort.subset(subsample([scan for scan in cohort if scan.label], ACCURACY_SCANS))
        if len(sample.classes) < 2:
            return
        logits = self.scores(sample)
        if self._is_scaling_in_doubt(sample):
            require_near_boundary(self.classes, logits)
        self.classes = verify_class_order(self.classes, self.given_classes, sample, logits, least_t)
        self._are_labels_checked = True

    def _is_scaling_in_doubt(self, cohort: Cohort) -> bool:
        """Whether the model may get its scans in other units than it was trained on.

        That is so if its masker is hidden in a function, and therefore skipped, or if the scans are
        z-scored and its answer changes with their scale.
        """
        if self._tensor_model.hides_masker:
            return True
        if not cohort.standardized:
            return False
        x = torch.tensor(cohort[0].array)[None]
        model = self.bind(cohort[:1])
        try:
            return not model.logits(x).allclose(model.logits(3 * x + 1), rtol=0.01, atol=0.01)
        except InputError:
            return False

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

    def check_regions(self, cohort: Cohort) -> None:
        """Refuse a cohort with other regions than the model was trained on, if those are known."""
        if self.regions:
            cohort.require_regions(self.regions, "classifier")
