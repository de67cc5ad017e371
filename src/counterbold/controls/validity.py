"""Controls: did the model learn anything, and is the edit more than a trick on it?

The *judge* is a second model, fitted to the true labels of other people. It *follows* an edit if
the edit also takes the judge's answer to the target.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from counterbold.controls.context import SAMPLE_IN_WORDS, ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import NotApplicable, Verdict, decide
from counterbold.data.explanation import Explanation
from counterbold.errors import counted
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
        return cls(to_edits, to_real_scans, metrics.judge_beats_chance(table), is_share)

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
            return f"changed to the target class after {self.to_edits.count_text('edit')}"
        edits = counted(self.to_edits.scans, "edit")
        return f"moved towards the target by {self.to_edits.text('.3g')} after {edits}"


def accuracy(context: ControlContext) -> Verdict:
    """Check that the model predicts the explained people's labels better than chance."""
    scans = metrics.labelled_scans(context.table)
    estimates = metrics.accuracy_estimates(context.table)
    if scans.label.nunique() < 2:
        raise NotApplicable("It needs explained scans whose true labels are known, and differ.")
    noun = "held-out scan" if context.is_held_out else "scan"
    opening = f"On {counted(len(scans), noun)},"
    if n_unanswered := scans.predicted.isna().sum():
        opening += f" {n_unanswered:,} of which got no answer,"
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
        f"{opening} the model's balanced accuracy was {accuracy.text()}, where chance gives "
        f"{chance:.2f}."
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
        f"{opening} the model's mean absolute error was {mean_absolute_error.text('.3g')}, against "
        f"{baseline_error.value:.3g} for always giving the median label"
    )
    if correlation.is_known:
        sentence += f", and its predictions correlated with the labels at {correlation.text()}"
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
        raise NotApplicable("It needs edits, and true labels to fit a second model to.")
    if not response.is_informative:
        sentence = (
            "The judge, a second model, was not clearly better than chance on real scans, so it "
            f"says nothing about the edits; explaining more {context.terms.people} may help."
        )
        return Verdict.of(None, sentence, to_edits.value)
    if response.is_share:
        comparison = f"and it recognised {to_real_scans:.0%} of the real scans of that class"
    else:
        change = metrics.edit_estimates(context.table)["change"].value
        comparison = (
            f"against {to_real_scans:.3g} between real scans that the model puts as far apart as "
            f"an edit does ({change:.3g})"
        )
    passed = decide(passes=to_edits.low >= to_real_scans / 2, fails=response.falls_short)
    sentence = f"The judge, a second model, {response.clause}, {comparison}"
    if not passed:
        relation = "not clearly above" if passed is None else "clearly below"
        sentence += f"; the first figure is {relation} half of the second"
    return _doubt_unless_held_out(context, Verdict.of(passed, f"{sentence}.", to_edits.value))


def attack(context: ControlContext) -> Verdict:
    """Check that the judge follows the edits more than it follows a plain gradient attack."""
    attack_estimates = metrics.edit_estimates(context.evaluate(_attack_sample(context)))
    edit_size = np.mean([e.size.proximity for e in context.sample])
    ratio = edit_size / attack_estimates["proximity"].value
    is_meant_to_be_least = context.result.request.fewest_connections
    is_small = ratio < LEAST_SIZE and not is_meant_to_be_least
    scans = counted(len(context.sample), "scan")
    opening = f"In {scans}, the edits' mean squared change was {ratio:,.1f} times an attack's"
    response = _JudgeResponse.of(context.table)
    to_attacks = attack_estimates["transfer" if response.is_share else "judge_change"]
    if not (response.is_informative and to_attacks.is_known):
        sentence = f"{opening}, and the judge was not accurate enough to compare the two."
        return Verdict.of(decide(passes=False, fails=is_small), sentence, ratio)
    if response.is_share:
        least_gain = LEAST_GAIN
        comparison = f"and after {to_attacks.count_text('attack')}"
    else:
        least_gain = LEAST_GAIN * response.to_real_scans
        comparison = f"and by {to_attacks.value:.3g} after the attacks"
    gain = response.to_edits.value - to_attacks.value
    is_ahead = gain >= least_gain and response.to_edits.low > to_attacks.value
    is_unconvincing = gain < least_gain and response.falls_short
    passed = decide(passes=is_ahead, fails=is_small or is_unconvincing)
    sentence = f"{opening}; the judge {response.clause}, {comparison}."
    verdict = Verdict.of(passed, sentence, gain)
    if passed and response.falls_short:
        verdict = verdict.with_doubt("that beats the attacks, but is far less than for real scans")
    return _doubt_unless_held_out(context, verdict)


def _attack_sample(context: ControlContext) -> list[Explanation]:
    """Edit the sample with a plain gradient attack."""
    explainer = context.result.explainer
    scans = context.originals
    if not context.model.gives_gradients(scans[:1]):
        raise NotApplicable("An attack follows the model's gradient, and this model gives none.")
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
            "the model, like the method that made the edits, was not trained on these people"
        )
    return verdict.with_doubt("the model may have been trained on these people")


def describe_accuracy(terms: StudyTerms) -> Description:
    """Put `accuracy` into words."""
    done = "The model's answers for the explained scans were compared with their true labels."
    if terms.is_regressor:
        criteria = (
            "The model must err less than always giving the median label does, and the 95% "
            "interval of its correlation with the labels must lie above 0. It fails if that "
            f"interval reaches 0 and either the correlation is below {WEAK_CORRELATION} or the "
            "error is no smaller."
        )
    else:
        criteria = (
            "The 95% interval of the balanced accuracy must lie above chance. Short of that, it "
            f"fails if the accuracy is less than {NEAR_CHANCE} above chance."
        )
    return Description(done, f"{criteria} {_held_out_condition(terms)}")


def describe_judge(terms: StudyTerms) -> Description:
    """Put `judge` into words."""
    done = (
        "Each counterfactual was shown to the judge, a second model that was fitted to the real "
        f"scans and true labels of other {terms.people}. An edit that only tricks the first model "
        "leaves the judge unmoved."
    )
    if terms.is_regressor:
        criterion = (
            "The edits must move the judge at least half as far as real differences of the same "
            "size do, over the whole 95% interval."
        )
    else:
        criterion = (
            "Transfer must reach half of the judge's recall on real scans of the target class, "
            "over its whole 95% interval."
        )
    passes = (
        f"{criterion} It fails if the whole interval falls short, and is inconclusive if the judge "
        f"is no better than chance. {_held_out_condition(terms)}"
    )
    return Description(done, passes)


def describe_attack(terms: StudyTerms) -> Description:
    """Put `attack` into words."""
    done = (
        f"An attack, the least change that takes the model to the target, was made on "
        f"{SAMPLE_IN_WORDS}. The edits were compared with these attacks in their size, and in how "
        "they move the judge."
    )
    if terms.is_regressor:
        criterion = (
            "The edits must move the judge further than the attacks do, over the whole 95% "
            f"interval, and by a margin of {LEAST_GAIN:.0%} of what real differences do."
        )
    else:
        criterion = (
            f"The edits' transfer must lead the attacks' by a margin of {100 * LEAST_GAIN:.0f} "
            "percentage points, and its whole 95% interval must lie above theirs."
        )
    passes = (
        f"{criterion} Edits that do not achieve this fail if their mean squared change is under "
        f"{LEAST_SIZE} times the attacks', unless the fewest connections were asked for. If the "
        "judge control failed, this one cannot pass, and "
        f"edits that miss the margin fail. {_held_out_condition(terms)}"
    )
    return Description(done, passes)


def _held_out_condition(terms: StudyTerms) -> str:
    return f"The explained {terms.people} must have been held out."
