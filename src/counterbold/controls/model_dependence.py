"""Controls: do the edits come from the model, or would the method make them anyway?"""

from functools import partial

import numpy as np

from counterbold.classifiers.model import Model
from counterbold.controls.context import SAMPLE_IN_WORDS, ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.errors import InputError, counted
from counterbold.explain.attempts import reached
from counterbold.explain.fitting import count_forks_for_fits
from counterbold.features.means import pearson
from counterbold.runtime.forks import map_in_forks
from counterbold.stats.retraining import as_black_box, retrainer_for, shuffle_labels_for
from counterbold.stats.retraining import with_random_weights as with_random_weights

UNGUIDED_FLIPS = 0.5  # the share of scans from which `guidance_off` fails
EDITS_ALIKE = 0.5  # the correlation from which two edits count as alike
MODELS_ALIKE = 0.8  # the same, for two models' scores
NULL_MODELS = 2  # among few regions, one such model may use the real ones by chance
SCANS_PER_CLASS = 24  # to fit a method to, only to see whether it depends on the model
TRAIN_NETWORKS = "networks"  # a switch among the requested controls: `randomised` may train one


def guidance_off(context: ControlContext) -> Verdict:
    """Check that the method's reconstruction alone, without guidance, flips few scans."""
    pairs = list(zip(context.sample, context.reconstructions, strict=True))
    if all(np.allclose(x, e.original, atol=1e-5, equal_nan=True) for e, x in pairs):
        sentence = (
            f"Without guidance, {len(pairs)} of {counted(len(pairs), 'scan')} came back unchanged."
        )
        return Verdict.of(True, sentence, 0)
    scores = zip(context.scores(context.reconstructions), context.tasks, strict=True)
    flips = context.share([reached(logits, task.goal) for logits, task in scores])
    guided_size = sum(np.square(e.kind.difference(e.counterfactual, x)).sum() for e, x in pairs)
    whole_size = sum(np.square(e.difference).sum() for e in context.sample)
    sentence = (
        f"Without guidance, {flips.count_text('scan')} flipped; what guidance adds makes up "
        f"{guided_size / whole_size:.0%} of the edits' squared change."
    )
    return Verdict.of(flips.value < UNGUIDED_FLIPS, sentence, flips.value)


def randomised(context: ControlContext) -> Verdict:
    """Check that the method makes other edits for a model with shuffled weights and inputs."""
    method = context.fit.method
    trains_network = method.learns_the_model and method.parts > 0
    if trains_network and TRAIN_NETWORKS not in context.requested:
        raise NotApplicable(
            "It would train the method's network again, so it runs only on request."
        )
    small_train = None
    if method.learns_the_model and not trains_network:
        small_train = _small_training_set(context)
    rng = context.rng("randomised")
    for _ in range(1 if trains_network else NULL_MODELS):
        null_model = _randomised_model(context, rng)
        verdict = _compare_edits(context, null_model, "a randomised model", small_train)
        if verdict.outcome == "passed":
            break
    return verdict


def shuffled_labels(context: ControlContext) -> Verdict:
    """Check that the method makes other edits for a model retrained on shuffled labels."""
    retrain = retrainer_for(context.model, context.retrain)
    rng = context.rng("labels")
    for _ in range(NULL_MODELS):
        shuffled = shuffle_labels_for(context.fit.scans, context.model, rng, context.summary.adjust)
        null_model = retrain(shuffled)
        verdict = _compare_edits(context, null_model, "a model trained on shuffled labels")
        if verdict.outcome == "passed":
            break
    return verdict


def _compare_edits(
    context: ControlContext, null_model: Model, description: str, small_train: Cohort | None = None
) -> Verdict:
    """Compare what guidance adds for the real model and for one that should know nothing.

    The scans, the targets and the noise are the same. With `small_train`, the method is fitted
    for both models to those scans only.
    """
    refit = partial(context.result.explainer.refitted, context.fold, cohort=small_train)

    def changes_for(model: Model) -> list[np.ndarray]:
        return context.guided_changes(refit(model))

    if small_train:
        may_fork = context.fit.method.may_fork(context.model)
        n_forks = count_forks_for_fits([small_train] * 2) if may_fork else 0
        real_changes, null_changes = map_in_forks(changes_for, [context.model, null_model], n_forks)
    else:
        edits = zip(context.sample, context.reconstructions, strict=True)
        real_changes = [e.kind.difference(e.counterfactual, x) for e, x in edits]
        null_changes = changes_for(null_model)
    encode = context.originals.scan_kind.encode
    pairs = zip(real_changes, null_changes, strict=True)
    correlations = [
        pearson(encode(real[None]).ravel(), encode(null[None]).ravel()) for real, null in pairs
    ]
    r_edits = float(np.median(correlations))
    clause = (
        f"In {counted(len(real_changes), 'scan')}, the edits had a median correlation of "
        f"{r_edits:.2f} with those for {description}"
    )
    if r_edits < EDITS_ALIKE:
        return Verdict.of(True, f"{clause}.", r_edits)
    # Models that decide alike, as when an effect is widespread, deserve edits that are alike.
    r_scores = pearson(
        _centred_scores(context.model, context), _centred_scores(null_model, context)
    )
    if r_scores > MODELS_ALIKE or r_edits < EDITS_ALIKE + (1 - EDITS_ALIKE) * r_scores:
        reason = f"but the two models also scored these scans alike (r = {r_scores:.2f})"
        return Verdict.of(None, f"{clause}, {reason}.", r_edits)
    return Verdict.of(False, f"{clause}, so they say little about the real model.", r_edits)


def _centred_scores(model: Model, context: ControlContext) -> np.ndarray:
    scores = model.scores(context.originals).numpy()
    return (scores - scores.mean(0)).ravel()


def _randomised_model(context: ControlContext, rng: np.random.Generator) -> Model:
    """Shuffle the model's weights and input regions or, failing that, its input regions alone.

    Not every module can be copied, or still answers with shuffled weights.
    """
    model = context.model
    try:
        return with_random_weights(model, context.originals, rng)
    except (InputError, RuntimeError, TypeError):
        return with_random_weights(as_black_box(model), context.originals, rng)


def _small_training_set(context: ControlContext) -> Cohort | None:
    """Take as many scans of each class, or None if two small fits cost as much as a whole one."""
    train = context.fit.scans
    n_scans = SCANS_PER_CLASS * max(2, len(context.model.classes))
    if len(train) <= 3 * n_scans:
        return None
    if set(train.labels) <= set(context.model.classes):
        by_class = [train.where(label == name for label in train.labels) for name in train.classes]
        chosen = [scan for scans in by_class for scan in subsample(scans, SCANS_PER_CLASS)]
    else:
        chosen = subsample(train, n_scans)
    return train.subset(scan.in_memory() for scan in chosen)


def describe_guidance_off(terms: StudyTerms) -> Description:
    """Put `guidance_off` into words."""
    done = (
        f"The method was run again on {SAMPLE_IN_WORDS}, with any random noise as before but "
        "without guidance, the part that steers a scan towards the target."
    )
    return Description(done, f"Fewer than {UNGUIDED_FLIPS:.0%} of the scans may flip.")


def describe_randomised(terms: StudyTerms) -> Description:
    """Put `randomised` into words."""
    return _describe_comparison(
        f"a copy of the model whose input {terms.model_element}s and, where possible, weights were "
        "shuffled"
    )


def describe_shuffled_labels(terms: StudyTerms) -> Description:
    """Put `shuffled_labels` into words."""
    return _describe_comparison("a model that was trained again on shuffled labels")


def _describe_comparison(null_model: str) -> Description:
    done = (
        f"The method edited {SAMPLE_IN_WORDS} again, for {null_model}. A method that follows the "
        "model makes other edits then."
    )
    passes = (
        f"The median correlation between the two edits of a scan must be below {EDITS_ALIKE}, for "
        f"one of up to {NULL_MODELS} such models. A higher one fails, unless the models score the "
        "scans so alike that similar edits are to be expected."
    )
    return Description(done, passes)
