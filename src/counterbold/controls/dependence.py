"""Controls: do the edits come from the classifier, and do the top regions decide for it?"""

from functools import partial

import numpy as np
import torch

from counterbold.classifiers.adapter import Classifier, Regressor
from counterbold.classifiers.model import Model
from counterbold.controls.context import ControlContext
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.errors import InputError
from counterbold.evaluation import intervals
from counterbold.explain.attempts import reached
from counterbold.features.feature_set import FeatureSet
from counterbold.features.means import pearson
from counterbold.methods.generative.base import GenerativeMethod
from counterbold.methods.generative.cag import Cag
from counterbold.stats.retraining import randomised as with_random_weights
from counterbold.stats.retraining import recipe_of, shuffled
from counterbold.stats.summary import Changes

TOP_SHARE, RANDOM_SETS = 0.1, 3
LEAST_GAIN = 0.1  # of the change in score; a larger one that is not clear fails nothing
ALIKE = 0.5  # correlation of two edits
DRAWS = 2  # of a randomised model: among few regions, one may hit the real ones by chance
SCANS_PER_CLASS = 24  # to fit a method to, only to see whether it heeds the model
AT_ANY_COST = "networks"  # among the controls asked for: `randomised` may train a network


def _scores(trial: ControlContext, arrays: list[np.ndarray]) -> torch.Tensor:
    return trial.model.scores([e.after for e in trial.with_arrays(arrays)])


def guidance_off(trial: ControlContext) -> Verdict:
    pairs = list(zip(trial.unguided, trial.sample, strict=True))
    if all(np.allclose(x, e.original, atol=1e-5) for x, e in pairs):
        sentence = f"Without guidance all {len(pairs)} scans come back as they were."
        return Verdict.of(True, sentence, 0)
    scores = zip(_scores(trial, trial.unguided), trial.jobs, strict=True)
    flips = trial.share([reached(logits, job.goal) for logits, job in scores])
    beyond = sum(np.square(e.counterfactual - x).sum() for x, e in pairs)
    beyond /= sum(np.square(e.difference).sum() for e in trial.sample)
    return Verdict.of(
        flips.value < 0.5,
        f"With the same noise and no guidance, {flips.counted('scans flip')}; the change beyond "
        f"that reconstruction is {beyond:.0%} of the whole, in squares.",
        flips.value,
    )


def _like_those_for(
    trial: ControlContext, other: Model, name: str, few: Cohort | None = None
) -> Verdict:
    """Compare what guidance adds to the reconstruction, for the same scans, targets and noise.

    few: training scans, to which the method is fitted for both models in place of them all.
    """
    refitted = partial(trial.result.explainer.refitted, trial.fold, cohort=few)
    if few:
        ours = trial.guided_changes(refitted(trial.model))
    else:
        ours = [e.counterfactual - x for e, x in zip(trial.sample, trial.unguided, strict=True)]
    pairs = zip(ours, trial.guided_changes(refitted(other)), strict=True)
    r = float(np.median([pearson(a.ravel(), b.ravel()) for a, b in pairs]))
    sentence = (
        f"The edits of {len(ours)} scans typically correlate at {r:.2f} with those for {name}"
    )
    if r < ALIKE:
        return Verdict.of(True, f"{sentence}.", r)
    scores = [model.scores(trial.scans).numpy() for model in (trial.model, other)]
    agreement = pearson(*((logits - logits.mean(0)).ravel() for logits in scores))
    # Models that decide alike, as when an effect is widespread, deserve edits that are alike.
    if agreement > 0.8 or r < ALIKE + (1 - ALIKE) * agreement:
        return Verdict.of(None, f"{sentence}, but their scores do at {agreement:.2f}.", r)
    return Verdict.of(False, f"{sentence}, so they do not depend on it.", r)


def randomised(trial: ControlContext) -> Verdict:
    method = trial.fit.method
    trains_again = method.learns_the_model and isinstance(method, GenerativeMethod | Cag)
    if trains_again and AT_ANY_COST not in trial.asked:
        raise NotApplicable("It trains this method's network again, so ask for it by name.")
    few = _few_training_scans(trial) if method.learns_the_model and not trains_again else None
    rng = trial.rng("randomised")
    for _ in range(1 if trains_again else DRAWS):
        verdict = _like_those_for(trial, _randomised_model(trial, rng), "a randomised model", few)
        if verdict.outcome == "passed":
            break
    return verdict


def _randomised_model(trial: ControlContext, rng: np.random.Generator) -> Model:
    """Not every module can be copied, or still answers with shuffled weights. Its input can
    always be shuffled, which is all that is done to a plain function."""
    model = trial.model
    try:
        return with_random_weights(model, trial.scans, rng)
    except (InputError, RuntimeError, TypeError):
        function = (
            Classifier(model.forward, model.classes) if model.classes else Regressor(model.forward)
        )
        return with_random_weights(function, trial.scans, rng)


def _few_training_scans(trial: ControlContext) -> Cohort | None:
    """As many of each class. None where two small fits would save nothing over a whole one."""
    train, count = trial.fit.scans, SCANS_PER_CLASS * max(2, len(trial.model.classes))
    if len(train) <= 3 * count:
        return None
    if not set(train.labels) <= set(trial.model.classes):
        return train.subset(subsample(train, count))
    by_class = [train.where(label == name for label in train.labels) for name in train.classes]
    return train.subset(scan for scans in by_class for scan in subsample(scans, SCANS_PER_CLASS))


def shuffled_labels(trial: ControlContext) -> Verdict:
    retrain = recipe_of(trial.model, trial.retrain)
    other = retrain(
        shuffled(trial.fit.scans, trial.model, trial.rng("labels"), trial.summary.adjust)
    )
    return _like_those_for(trial, other, "a model of shuffled labels")


def top_regions(trial: ControlContext) -> Verdict:
    """Keep only the top tenth's changes, or undo only those; and the same for random tenths."""
    changes, rng = trial.summary.changes, trial.rng("regions")
    if trial.result.source_regions:
        changes = Changes(trial.flipped, FeatureSet.of(trial.flipped))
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
    gain, whole = intervals.mean((top - random).sum(0), trial.units), (after - before).mean()
    passed = None if gain.units < 4 else bool(gain.low > 0)
    if passed is False and gain.value > LEAST_GAIN * whole:
        passed = None
    (kept, lost), (kept_anyway, lost_anyway) = top.mean(1) / whole, random.mean(1) / whole
    return Verdict.of(
        passed,
        f"On {gain.scans} scans, the top tenth of the regions give {kept:.0%} of the change in "
        f"score and random ones {kept_anyway:.0%}; undoing them takes back {lost:.0%}, "
        f"against {lost_anyway:.0%}.",
        kept - kept_anyway,
    )
