"""Controls: did the model learn anything, and is the edit more than a trick on it?

The *judge* is a second model, fitted to the true labels of other people. It *follows* an edit if
the edit also takes the judge's answer to the target.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from counterbold.controls.context import ControlContext
from counterbold.controls.verdict import NotApplicable, Verdict, decide
from counterbold.data.explanation import Explanation
from counterbold.evaluation import metrics
from counterbold.evaluation.intervals import Estimate
from counterbold.evaluation.people import follows_users_split
from counterbold.methods.attack import Attack
from counterbold.runtime.trainer import Trainer

NEAR_CHANCE = 0.1  # a balanced accuracy within this of chance fails, unless it is clearly above
WEAK_CORRELATION = 0.2  # likewise, for a regressor
LEAST_GAIN = 0.1  # over an attack: in transfer, or as a share of what real scans show
LEAST_SIZE = 1.5  # the edits' squared size, relative to an attack's


@dataclass(frozen=True)
class _JudgeResponse:
    """How far the judge follows the edits, beside what it does on real scans.

    For a classifier both are shares, and for a regressor changes in the label's units.
    """

    to_edits: Estimate
    to_real_scans: float
    beats_chance: bool
    is_share: bool

    @classmethod
    def of(cls, table: pd.DataFrame) -> "_JudgeResponse":
        scans = metrics.labelled_scans(table).dropna(subset="judged")
        estimates = metrics.edit_estimates(table)
        is_share = not metrics.is_of_regressor(table)
        to_edits = estimates["transfer" if is_share else "judge_change"]
        if scans.label.nunique() < 2:
            return cls(to_edits, np.nan, beats_chance=False, is_share=is_share)
        if is_share:
            recalls = {name: recall.value for name, recall in metrics.judge_recalls(table).items()}
            to_real_scans = table.target[table.transfer.notna()].map(recalls).mean()
        else:
            predicted = scans.predicted.astype(float)
            slope = predicted.cov(scans.judged) / (predicted.var() or 1)
            to_real_scans = slope * estimates["change"].value
        return cls(to_edits, to_real_scans, metrics.beats_chance(scans, "judged"), is_share)

    @property
    def is_informative(self) -> bool:
        return self.beats_chance and self.to_edits.is_known and self.to_real_scans > 0

    @property
    def falls_short(self) -> bool:
        """Whether the response to edits is clearly less than half of that to real scans."""
        half = self.to_real_scans / 2
        could_reach_half = self.to_edits.high >= half
        return self.is_informative and self.to_edits.value < half and not could_reach_half

    @property
    def clause(self) -> str:
        """The response to edits, in words that follow "the judge"."""
        if self.is_share:
            return f"follows {self.to_edits.count_text('edits')}"
        return f"moves by {self.to_edits.text('.3g')} with {self.to_edits.scans} edits"


def accuracy(context: ControlContext) -> Verdict:
    """Check that the model predicts the explained people's labels better than chance."""
    scans = metrics.labelled_scans(context.table)
    estimates = metrics.accuracy_estimates(context.table)
    if scans.label.nunique() < 2:
        raise NotApplicable("It needs true labels: two of the model's classes, or numbers.")
    noun = "held-out scans" if context.is_held_out else "scans"
    opening = f"On {len(scans)} {noun}"
    if n_unanswered := scans.predicted.isna().sum():
        opening += f", of which it gives no answer for {n_unanswered},"
    beats_chance = metrics.beats_chance(scans)
    if metrics.is_of_regressor(scans):
        verdict = _regressor_verdict(opening, beats_chance, **estimates)
    else:
        chance = 1 / scans.label.nunique()
        verdict = _classifier_verdict(opening, beats_chance, estimates["balanced_accuracy"], chance)
    return _doubt_unless_held_out(context, verdict)


def _classifier_verdict(
    opening: str, beats_chance: bool, accuracy: Estimate, chance: float
) -> Verdict:
    sentence = (
        f"{opening} its balanced accuracy is {accuracy.text()}, where chance gives {chance:.2f}."
    )
    passed = decide(passes=beats_chance, fails=accuracy.value < chance + NEAR_CHANCE)
    return Verdict.of(passed, sentence, accuracy.value)


def _regressor_verdict(
    opening: str,
    beats_chance: bool,
    mean_absolute_error: Estimate,
    baseline_error: Estimate,
    correlation: Estimate,
) -> Verdict:
    sentence = (
        f"{opening} its mean absolute error is {mean_absolute_error.text('.3g')}, against "
        f"{baseline_error.value:.3g} for always giving the median label"
    )
    if correlation.is_known:
        sentence += f", and it correlates with the labels at {correlation.text()}"
    beats_baseline = mean_absolute_error.value < baseline_error.value
    is_weak = correlation.value < WEAK_CORRELATION or not beats_baseline
    passed = decide(passes=beats_chance and beats_baseline, fails=is_weak and not beats_chance)
    return Verdict.of(passed, f"{sentence}.", mean_absolute_error.value)


def judge(context: ControlContext) -> Verdict:
    """Check that the judge responds to the edits at least half as much as to real scans."""
    response = _JudgeResponse.of(context.table)
    to_edits = response.to_edits
    to_real_scans = response.to_real_scans
    if np.isnan(to_real_scans) and not to_edits.is_known:
        raise NotApplicable("It needs edits, and true labels to fit a judge to.")
    if not response.is_informative:
        sentence = (
            "A second model is not clearly better than chance on real scans, so it cannot judge "
            "the edits; explain more people."
        )
        return Verdict.of(None, sentence, to_edits.value)
    if response.is_share:
        comparison = f"and recognises {to_real_scans:.0%} of real scans of the target class"
    else:
        change = metrics.edit_estimates(context.table)["change"].value
        comparison = (
            f"and by {to_real_scans:.3g} between real scans whose predictions differ as much as "
            f"an edit changes them ({change:.3g})"
        )
    passed = decide(passes=to_edits.low >= to_real_scans / 2, fails=response.falls_short)
    sentence = f"A second model {response.clause}, {comparison}"
    if not passed:
        sentence += "; to pass, the edits must clearly reach half of what real scans do"
    return _doubt_unless_held_out(context, Verdict.of(passed, f"{sentence}.", to_edits.value))


def attack(context: ControlContext) -> Verdict:
    """Check that the judge follows the edits more than it follows a plain gradient attack."""
    attack_estimates = metrics.edit_estimates(context.evaluate(_attack_sample(context)))
    edit_size = np.mean([e.size.proximity for e in context.sample])
    ratio = edit_size / attack_estimates["proximity"].value
    is_small = ratio < LEAST_SIZE
    opening = (
        f"On {len(context.sample)} scans, the edits' squared size is {ratio:,.1f} times an attack's"
    )
    response = _JudgeResponse.of(context.table)
    to_attacks = attack_estimates["transfer" if response.is_share else "judge_change"]
    if not (response.is_informative and to_attacks.is_known):
        sentence = f"{opening}, and no second model is accurate enough to compare the two."
        return Verdict.of(decide(passes=False, fails=is_small), sentence, ratio)
    if response.is_share:
        least_gain = LEAST_GAIN
        comparison = f"{to_attacks.count} attacks"
    else:
        least_gain = LEAST_GAIN * response.to_real_scans
        comparison = f"{to_attacks.value:.3g} with the attacks"
    gain = response.to_edits.value - to_attacks.value
    is_ahead = gain >= least_gain and response.to_edits.low > to_attacks.value
    is_unconvincing = gain < least_gain and response.falls_short
    passed = decide(passes=is_ahead, fails=is_small or is_unconvincing)
    sentence = f"{opening}; the judge {response.clause}, against {comparison}."
    verdict = Verdict.of(passed, sentence, gain)
    if passed and response.falls_short:
        verdict = verdict.with_doubt("that beats the attacks, but is far less than for real scans")
    return _doubt_unless_held_out(context, verdict)


def _attack_sample(context: ControlContext) -> list[Explanation]:
    """Edit the sample with a plain gradient attack."""
    explainer = context.result.explainer
    scans = context.originals
    if not context.model.gives_gradients(scans[:1]):
        raise NotApplicable("The model gives no gradient to attack it with.")
    method = Attack(Attack.Settings())
    method.fit(scans, scans, context.model, Trainer(explainer.training))
    return context.with_arrays(explainer.editor(method, scans).once(context.tasks, 1.0))


def _doubt_unless_held_out(context: ControlContext, verdict: Verdict) -> Verdict:
    """Withhold a pass if the model may have been trained on the explained people.

    It would know their labels, and could pass them on to the judge in its edits.
    """
    if context.is_held_out:
        return verdict
    if context.table.trained_on.notna().all():
        return verdict.with_doubt("the model was trained on some of these people, or on relatives")
    # If the model had only memorised these people's labels, the judge would be at chance.
    if follows_users_split(context.result) and _JudgeResponse.of(context.table).beats_chance:
        return verdict.with_assumption(
            "the model, like the explainer, was not trained on these people"
        )
    return verdict.with_doubt("the model may have been trained on these people")
