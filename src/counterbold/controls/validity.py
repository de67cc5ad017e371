"""Controls: did the model learn anything, and is the edit more than a trick on it?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from counterbold.controls.context import ControlContext
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.evaluation import metrics
from counterbold.evaluation.intervals import Estimate
from counterbold.evaluation.people import follows_users_split
from counterbold.methods.attack import Attack
from counterbold.runtime.trainer import Trainer

NEAR_CHANCE, WEAK_CORRELATION = 0.1, 0.2
LEAST_GAIN = 0.1  # over an attack: in transfer, or as a share of what real scans show
LEAST_SIZE = 1.5  # of the edits' squares, relative to an attack's


def accuracy(trial: ControlContext) -> Verdict:
    scans, estimates = metrics.labelled_scans(trial.table), metrics.accuracy_estimates(trial.table)
    if scans.label.nunique() < 2:
        raise NotApplicable("It needs true labels: two of the model's classes, or numbers.")
    whose = "held-out scans" if trial.is_held_out else "scans"
    where = f"On {len(scans)} {whose}"
    if unanswered := scans.predicted.isna().sum():
        where += f", of which it gives no answer for {unanswered},"
    beats_chance = metrics.beats_chance(scans)
    if metrics.is_of_regressor(scans):
        verdict = _of_regressor(where, beats_chance, **estimates)
    else:
        chance = 1 / scans.label.nunique()
        verdict = _of_classifier(where, beats_chance, estimates["balanced_accuracy"], chance)
    return _unless_trained_on(trial, verdict)


def _of_classifier(where: str, beats_chance: bool, accuracy: Estimate, chance: float) -> Verdict:
    sentence = (
        f"{where} its balanced accuracy is {accuracy.text()}, where chance gives {chance:.2f}."
    )
    passed = _decided(beats_chance, accuracy.value < chance + NEAR_CHANCE)
    return Verdict.of(passed, sentence, accuracy.value)


def _of_regressor(
    where: str,
    beats_chance: bool,
    mean_absolute_error: Estimate,
    baseline_error: Estimate,
    correlation: Estimate,
) -> Verdict:
    sentence = (
        f"{where} its mean absolute error is {mean_absolute_error.text('.3g')}, against "
        f"{baseline_error.value:.3g} for always giving the median label"
    )
    if correlation.is_known:
        sentence += f", and it correlates with the labels at {correlation.text()}"
    is_nearer = mean_absolute_error.value < baseline_error.value
    is_useless = not beats_chance and (correlation.value < WEAK_CORRELATION or not is_nearer)
    passed = _decided(beats_chance and is_nearer, is_useless)
    return Verdict.of(passed, f"{sentence}.", mean_absolute_error.value)


def _decided(passes: bool, fails: bool) -> bool | None:
    if passes:
        return True
    return False if fails else None


def _unless_trained_on(trial: ControlContext, verdict: Verdict) -> Verdict:
    """A model knows its training people's labels, and passes them on to a judge in its edits."""
    if trial.is_held_out:
        return verdict
    if not trial.table.trained_on.isna().any():
        return verdict.doubted("the model was trained on some of these people, or on relatives")
    # A model that only memorised these people would leave a judge of their own at chance.
    if follows_users_split(trial.result) and Judging.of(trial.table).beats_chance:
        return verdict.assuming("the model, like the explainer, was not trained on these people")
    return verdict.doubted("the model may have been trained on these people")


@dataclass(frozen=True)
class Judging:
    """How far the judge follows some edits, beside what it does on real scans.

    For a classifier both are shares, and for a regressor changes in the label's units.
    """

    followed: Estimate
    expected: float
    beats_chance: bool
    is_share: bool

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Judging":
        scans = metrics.labelled_scans(table).dropna(subset="judged")
        estimates, is_share = metrics.edit_estimates(table), not metrics.is_of_regressor(table)
        followed = estimates["transfer" if is_share else "judge_change"]
        if scans.label.nunique() < 2:
            return cls(followed, np.nan, False, is_share)
        if is_share:
            recalls = {name: recall.value for name, recall in metrics.judge_recalls(table).items()}
            expected = table.target[table.transfer.notna()].map(recalls).mean()
        else:
            predicted = scans.predicted.astype(float)
            slope = predicted.cov(scans.judged) / (predicted.var() or 1)
            expected = slope * estimates["change"].value
        return cls(followed, expected, metrics.beats_chance(scans, "judged"), is_share)

    @property
    def can_say(self) -> bool:
        return self.beats_chance and self.followed.is_known and self.expected > 0

    @property
    def falls_short(self) -> bool:
        half = self.expected / 2
        return self.can_say and self.followed.value < half and not self.followed.high >= half

    @property
    def clause(self) -> str:
        if self.is_share:
            return f"follows {self.followed.counted('edits')}"
        return f"moves by {self.followed.text('.3g')} with {self.followed.scans} edits"


def judge(trial: ControlContext) -> Verdict:
    judging = Judging.of(trial.table)
    followed, expected = judging.followed, judging.expected
    if np.isnan(expected) and not followed.is_known:
        raise NotApplicable("It needs edits, and true labels to fit a judge to.")
    if not judging.can_say:
        why = "The judge is not beyond chance on real scans, so it cannot say; explain more people."
        return Verdict.of(None, why, followed.value)
    if judging.is_share:
        beside = f"and recognises {expected:.0%} of real scans of the target class"
    else:
        change = metrics.edit_estimates(trial.table)["change"].value
        beside = (
            f"and by {expected:.3g} between real scans whose predictions differ as much as before "
            f"and after an edit ({change:.3g})"
        )
    passed = _decided(followed.low >= expected / 2, judging.falls_short)
    needed = "." if passed else "; a pass needs clearly half of that."
    sentence = f"A second model {judging.clause}, {beside}{needed}"
    return _unless_trained_on(trial, Verdict.of(passed, sentence, followed.value))


def attack(trial: ControlContext) -> Verdict:
    explainer, method = trial.result.explainer, Attack(Attack.Settings())
    if not trial.model.gives_gradients(trial.scans[:1]):
        raise NotApplicable("The model gives no gradient to attack it with.")
    method.fit(trial.scans, trial.scans, trial.model, Trainer(explainer.training))
    attacked = trial.with_arrays(explainer.editor(method, trial.scans).once(trial.jobs, 1.0))
    attacks = metrics.edit_estimates(trial.judged(attacked))
    ratio = np.mean([e.size.proximity for e in trial.sample]) / attacks["proximity"].value
    sentence = (
        f"On {len(attacked)} scans, the edits' squared size is {ratio:,.1f} times an attack's"
    )
    ours = Judging.of(trial.table)
    theirs = attacks["transfer" if ours.is_share else "judge_change"]
    if not (ours.can_say and theirs.is_known):
        passed = _decided(False, ratio < LEAST_SIZE)
        return Verdict.of(
            passed, f"{sentence}, and no judge beyond chance can compare them.", ratio
        )
    gain = ours.followed.value - theirs.value
    least = LEAST_GAIN if ours.is_share else LEAST_GAIN * ours.expected
    is_ahead = gain >= least and ours.followed.low > theirs.value
    is_no_better = ratio < LEAST_SIZE or (gain < least and ours.falls_short)
    passed = _decided(is_ahead, is_no_better)
    against = f"{theirs.count} attacks" if ours.is_share else f"{theirs.value:.3g} with the attacks"
    verdict = Verdict.of(passed, f"{sentence}; the judge {ours.clause}, against {against}.", gain)
    if passed and ours.falls_short:
        verdict = verdict.doubted("that is more, but far less than real scans show")
    return _unless_trained_on(trial, verdict)
