"""Controls: did the classifier learn anything, and is the edit more than a trick on it?"""

import numpy as np
import pandas as pd
import torch
from scipy.special import bdtrc

from counterbold.controls.judge import judged
from counterbold.controls.trial import Trial, Verdict
from counterbold.data.measures import recalls
from counterbold.errors import InputError
from counterbold.methods.attack import Attack
from counterbold.runtime.trainer import Trainer


def _beyond_chance(real: pd.DataFrame, decided: str) -> tuple[dict[str, float], bool]:
    """Each class's recall, and a binomial test of their mean."""
    real = real[real[decided].notna() & real.label.isin([*real.predicted, *real.target])]
    real = real.drop_duplicates("scan")
    found = recalls(list(real.label), list(real[decided]))
    if len(found) < 2:
        raise InputError("It needs a classifier, and true labels of two of its classes.")
    hits = round(np.mean(list(found.values())) * len(real))
    return found, bool(bdtrc(hits - 1, len(real), 1 / len(found)) < 0.05)


def _recall(table: pd.DataFrame) -> tuple[float, bool]:
    """The judge's on real scans of the target classes, and whether it is beyond chance."""
    found, beats_chance = _beyond_chance(table, "judged")
    return table.target[table.transfer.notna()].map(found).mean(), beats_chance


def accuracy(trial: Trial) -> Verdict:
    found, beats_chance = _beyond_chance(trial.table, "predicted")
    mean, chance = float(np.mean(list(found.values()))), 1 / len(found)
    sentence = (
        f"Its balanced accuracy on these scans is {mean:.2f}, where chance gives {chance:.2f}."
    )
    return Verdict.of(
        True if beats_chance else False if mean < chance + 0.1 else None, sentence, mean
    )


def judge(trial: Trial) -> Verdict:
    (recall, beats_chance), transfer = _recall(trial.table), trial.table.transfer.mean()
    if not beats_chance or np.isnan(transfer):
        why = "The judge is at chance on the real scans, so it cannot say; explain more people."
        return Verdict.of(None, why, transfer)
    return Verdict.of(
        transfer >= recall / 2,
        f"An independent judge follows {transfer:.0%} of the edits, and recognises {recall:.0%} of "
        "real scans of the target class.",
        transfer,
    )


def attack(trial: Trial) -> Verdict:
    explainer, method = trial.result.explainer, Attack(Attack.Settings())
    if not trial.model.gives_gradients(torch.tensor(trial.scans[0].array)[None]):
        raise InputError("The model gives no gradient to attack it with.")
    method.fit(trial.scans, trial.scans, trial.model, Trainer(explainer.training))
    attacked = trial.with_arrays(explainer.editor(method, trial.scans).once(trial.jobs, 1.0))
    ours, theirs = (judged(own, trial.judges) for own in (trial.sample, attacked))
    ratio, gain = (
        ours.proximity.mean() / theirs.proximity.mean(),
        ours.transfer.mean() - theirs.transfer.mean(),
    )
    sentence = f"The edits' squared size is {ratio:,.1f} times a plain attack's"
    if np.isnan(gain):
        return Verdict.of(
            False if ratio < 1.5 else None, f"{sentence}, and no judge can compare them.", ratio
        )
    recall, beats_chance = _recall(trial.table)
    no_better = ratio < 1.5 or (beats_chance and ours.transfer.mean() < recall / 2)
    return Verdict.of(
        True if beats_chance and gain >= 0.1 else False if no_better else None,
        f"{sentence}, and the judge follows {ours.transfer.mean():.0%} of them against "
        f"{theirs.transfer.mean():.0%} of the attack's"
        + ("." if beats_chance else ", but it is at chance on real scans."),
        gain,
    )
