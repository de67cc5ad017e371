"""Trying a model on real scans before each use, and refusing one that cannot be explained."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from counterbold.classifiers.classes import (
    CLEAR_T,
    require_near_boundary,
    require_no_partial_match,
    verify_class_order,
)
from counterbold.classifiers.gradients import Agreement, compare_with_differences
from counterbold.classifiers.probing import (
    is_random,
    require_independent_answers,
    require_independent_draws,
)
from counterbold.classifiers.randomness import FOR_CLASSES, FOR_NUMBERS, Draws
from counterbold.classifiers.scoring import Scorer
from counterbold.data.cohort import Cohort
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


class CheckedScorer(Scorer):
    """A scorer with the checks of its answers, its gradient and its classes."""

    given_classes: Sequence[str] = ()  # in the user's order, which an estimator may overrule
    regions: Sequence[str] | None = None
    is_internal = False  # made by this package, so it returns logits and needs no probing
    may_contradict_labels = False  # as a control's model does, which learnt shuffled labels
    _are_labels_checked = False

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
        """Try a batch, or two scans if that exceeds memory. If even two do, skip the check."""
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
        if not (self.is_internal or self.gives_gradients(cohort)):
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

    def check_regions(self, cohort: Cohort) -> None:
        """Refuse a cohort with other regions than the model was trained on, if those are known."""
        if self.regions:
            cohort.require_regions(self.regions, "classifier")
