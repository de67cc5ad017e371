"""Controls: do the edits come from the classifier, and do the top regions decide for it?"""

import numpy as np
import torch
from scipy.special import stdtr

from counterbold.analysis.fields import Fields, correlation
from counterbold.analysis.summary import Changes
from counterbold.classifiers.adapter import Model
from counterbold.controls.retraining import randomised as with_random_weights
from counterbold.controls.retraining import recipe_of, shuffled
from counterbold.controls.trial import Trial, Verdict
from counterbold.explain.attempts import reached

TOP_SHARE, RANDOM_SETS = 0.1, 3
ALIKE = 0.5  # correlation of two edits


def _scores(trial: Trial, arrays: list[np.ndarray]) -> torch.Tensor:
    return trial.model.scores([e.after for e in trial.with_arrays(arrays)])


def guidance_off(trial: Trial) -> Verdict:
    unguided = trial.edits(factor=None)
    if all(
        np.allclose(x, e.original, atol=1e-5) for x, e in zip(unguided, trial.sample, strict=True)
    ):
        return Verdict.of(
            True, "Without guidance the method returns the scan as it is, so no change is noise.", 0
        )
    scores = _scores(trial, unguided)
    flips = float(
        np.mean([reached(own, job.goal) for own, job in zip(scores, trial.jobs, strict=True)])
    )
    beyond = sum(
        np.square(e.counterfactual - x).sum() for x, e in zip(unguided, trial.sample, strict=True)
    )
    beyond /= sum(np.square(e.difference).sum() for e in trial.sample)
    return Verdict.of(
        flips < 0.5,
        f"With the same noise and no guidance, {flips:.0%} of the scans flip; the change beyond "
        f"that reconstruction is {beyond:.0%} of the whole, in squares.",
        flips,
    )


def _like_those_for(trial: Trial, other: Model, name: str) -> Verdict:
    """Compare what guidance adds to the reconstruction, for the same scans, targets and noise."""
    twin = trial.result.explainer.refitted(trial.fold, other)
    ours, theirs = (
        [(x - y).ravel() for x, y in zip(trial.edits(own), trial.edits(own, None), strict=True)]
        for own in (None, twin)
    )
    r = float(np.median([correlation(a, b) for a, b in zip(ours, theirs, strict=True)]))
    sentence = f"The edits correlate at {r:.2f} with those for {name}"
    scores = [model.scores(trial.scans).numpy() for model in (trial.model, other)]
    if r >= ALIKE and correlation(*((own - own.mean(0)).ravel() for own in scores)) > 0.8:
        return Verdict.of(None, f"{sentence}, but that one happens to decide alike.", r)
    return Verdict.of(
        r < ALIKE, sentence + (", so they do not depend on it." if r >= ALIKE else "."), r
    )


def randomised(trial: Trial) -> Verdict:
    other = with_random_weights(trial.model, trial.scans, trial.rng("randomised"))
    return _like_those_for(trial, other, "a randomised classifier")


def shuffled_labels(trial: Trial) -> Verdict:
    retrain = recipe_of(trial.model, trial.retrain)
    other = retrain(shuffled(trial.fit.scans, trial.model, trial.rng("labels")))
    return _like_those_for(trial, other, "a classifier of shuffled labels")


def top_regions(trial: Trial) -> Verdict:
    """Keep only the top tenth's changes, or undo only those; and the same for random tenths."""
    changes, rng = trial.summary.changes, trial.rng("regions")
    if trial.result.source_regions:
        changes = Changes(trial.flipped, Fields.of(trial.flipped))
    shared = {
        d: changes.shared(changes.mean(d, changes.main_family))
        for d in {e.direction for e in trial.sample}
    }
    count = max(1, round(TOP_SHARE * changes.fields.regions))
    goals = torch.tensor([job.goal for job in trial.jobs])

    def margins(arrays: list[np.ndarray]) -> np.ndarray:
        return trial.model.margin(_scores(trial, arrays), goals).numpy()

    def kept_and_lost(ranks: list[np.ndarray]) -> np.ndarray:
        top = [
            (np.argsort(np.argsort(-own)) < count).reshape(trial.sample[0].missing.shape)
            for own in ranks
        ]
        pairs = list(zip(top, trial.sample, strict=True))
        kept = margins([np.where(own, e.counterfactual, e.original) for own, e in pairs]) - before
        return np.stack(
            [
                kept,
                after - margins([np.where(own, e.original, e.counterfactual) for own, e in pairs]),
            ]
        )

    def at_random() -> list[np.ndarray]:
        return [
            np.where(e.missing.ravel(), np.nan, rng.random(e.missing.size)) for e in trial.sample
        ]

    before = trial.model.margin(torch.stack([job.logits for job in trial.jobs]), goals).numpy()
    after = margins([e.counterfactual for e in trial.sample])
    top = kept_and_lost([shared[e.direction] for e in trial.sample])
    random = np.mean([kept_and_lost(at_random()) for _ in range(RANDOM_SETS)], 0)
    gain, whole = (top - random).sum(0), (after - before).mean()
    t = gain.mean() / max(gain.std(), 1e-30) * (len(gain) - 1) ** 0.5
    (kept, lost), (kept_anyway, lost_anyway) = top.mean(1) / whole, random.mean(1) / whole
    return Verdict.of(
        bool(stdtr(len(gain) - 1, -t) < 0.05) if len(gain) > 3 else None,
        f"The top tenth of the regions give {kept:.0%} of the change in score and random ones "
        f"{kept_anyway:.0%}; undoing them takes back {lost:.0%}, against {lost_anyway:.0%}.",
        kept - kept_anyway,
    )
