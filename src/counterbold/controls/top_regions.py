"""Control: is it the most changed regions that move the model's score?"""

from collections.abc import Sequence

import numpy as np
import torch

from counterbold.controls.context import SAMPLE_IN_WORDS, ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import Verdict, decide
from counterbold.data.explanation import Explanation
from counterbold.errors import counted
from counterbold.evaluation import intervals
from counterbold.features.feature_set import FeatureSet
from counterbold.stats.changes import Changes

TOP_SHARE = 0.1  # of the regions
RANDOM_SETS = 3  # of as many regions, to compare with
FEWEST_UNITS = 4  # people, families or runs
LEAST_GAIN = 0.1  # of the change in score; a larger gain that is uncertain does not fail


def top_regions(context: ControlContext) -> Verdict:
    """Edit only the top tenth of the regions, or undo only those, and do so for random tenths."""
    sample = context.sample
    goals = torch.tensor([task.goal for task in context.tasks])

    def margins(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return context.model.margin(context.scores(arrays), goals).numpy()

    before = context.model.margin(torch.stack([t.logits for t in context.tasks]), goals).numpy()
    after = margins([e.counterfactual for e in sample])

    def effects(importances: Sequence[np.ndarray]) -> np.ndarray:
        """Compute (2, scans): the margin that the top regions gain alone, and lose if undone."""
        tops = [(e, _top_entries(e, values)) for e, values in zip(sample, importances, strict=True)]
        only_top = [np.where(top, e.counterfactual, e.original) for e, top in tops]
        without_top = [np.where(top, e.original, e.counterfactual) for e, top in tops]
        gained = margins(context.made_valid(only_top)) - before
        lost = after - margins(context.made_valid(without_top))
        return np.stack([gained, lost])

    rng = context.rng("regions")
    of_top = effects(_shared_changes(context))
    of_random = np.mean([effects(_random_importances(sample, rng)) for _ in range(RANDOM_SETS)], 0)
    gain = intervals.mean((of_top - of_random).sum(0), context.sample_units)
    whole_change = (after - before).mean()
    passed = None
    if gain.units >= FEWEST_UNITS:
        is_large = gain.value > LEAST_GAIN * whole_change
        passed = decide(passes=gain.low > 0, fails=not is_large)
    top_gained, top_lost = of_top.mean(1) / whole_change
    random_gained, random_lost = of_random.mean(1) / whole_change
    elements = f"{context.terms.model_element}s"
    sentence = (
        f"In {counted(gain.scans, 'scan')}, editing only the most changed {TOP_SHARE:.0%} of the "
        f"{elements} gave {top_gained:.0%} of the change in the model's score (random {elements}: "
        f"{random_gained:.0%}), and undoing only those took back {top_lost:.0%} (random "
        f"{elements}: {random_lost:.0%})."
    )
    verdict = Verdict.of(passed, sentence, top_gained - random_gained)
    if gain.units < FEWEST_UNITS:
        people = context.terms.people
        return verdict.with_doubt(f"these come from fewer than {FEWEST_UNITS} {people}")
    if passed is None:
        return verdict.with_doubt("the 95% interval of that lead includes zero")
    return verdict


def _shared_changes(context: ControlContext) -> list[np.ndarray]:
    """Give (regions,) for each scan in the sample: the shared change of edits in its direction."""
    changes = context.summary.changes
    if context.result.source_regions:  # the summary is of regions, but the model sees pixels
        changes = Changes(context.flipped, FeatureSet.of(context.flipped))
    by_direction = {
        direction: changes.shared(changes.mean(direction, changes.main_family))
        for direction in {e.direction for e in context.sample}
    }
    return [by_direction[e.direction] for e in context.sample]


def _random_importances(sample: list[Explanation], rng: np.random.Generator) -> list[np.ndarray]:
    return [np.where(e.missing.ravel(), np.nan, rng.random(e.missing.size)) for e in sample]


def _top_entries(explanation: Explanation, importance: np.ndarray) -> np.ndarray:
    """Mark the entries of a scan's array that involve one of its most important regions."""
    n_top = max(1, round(TOP_SHARE * len(importance)))
    ranks = np.argsort(np.argsort(-importance))
    is_top = (ranks < n_top).reshape(explanation.missing.shape)
    return ~explanation.kind.entries(~is_top, np.ones(explanation.before.frames, bool))


def describe_top_regions(terms: StudyTerms) -> Description:
    """Put `top_regions` into words."""
    elements = f"{terms.model_element}s"
    done = (
        f"In {SAMPLE_IN_WORDS}, the edit was kept only in the {TOP_SHARE:.0%} of the {elements} "
        "that changed most, and was then undone only there. The same was done for as many random "
        f"{elements}."
    )
    passes = (
        f"The most changed {elements} must move the model's score more than the random ones, over "
        f"the whole 95% interval. Short of that, it fails if their lead is at most "
        f"{LEAST_GAIN:.0%} of the whole change in score. It needs {FEWEST_UNITS} {terms.people}."
    )
    return Description(done, passes)
