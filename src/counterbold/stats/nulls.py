"""`summarize`: the tables of mean changes, tested against a null."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from counterbold.classifiers.folds import Folds
from counterbold.data.cohort import Cohort
from counterbold.data.keys import unordered_key
from counterbold.data.task import Contrast, default_contrast
from counterbold.differences.nuisances import Adjust, Nuisances, as_adjust
from counterbold.differences.record import (
    PERMUTATIONS,
    Differences,
    PermutationOptions,
    each_once,
    ignores_time,
    labelled_people,
)
from counterbold.differences.views import Pair
from counterbold.errors import InputError, require_choice
from counterbold.evaluation.crossfit import as_cohorts
from counterbold.explain.explainer import Explainer
from counterbold.explain.result import Result
from counterbold.features.feature_set import FeatureSet
from counterbold.stats.accounts import description
from counterbold.stats.refit import refit_null
from counterbold.stats.retraining import Retrain
from counterbold.stats.significance import Null, pair_of
from counterbold.stats.summary import Changes, Summary
from counterbold.store import RecordCache, fingerprint

NULLS = ("surrogate", "refit")
NEEDS_DATA = (
    "The study holds no test with these options. Run `counterbold check` with them, or explain "
    "again after load_explainer(train=)."
)


def summarize(
    result: Result,
    null: str = "surrogate",
    permutations: int = PERMUTATIONS,
    contrast: Mapping[str, float] | None = None,
    retrain: Retrain | None = None,
    *,
    adjust: str | Iterable[str] | None = None,
) -> Summary:
    """The flipped scans' mean changes, with their tests. docs/findings.md has the rules in full.

    Args:
        result: From `explain`. Images are summarized on the maps that they were drawn from. One
            from `load_result` keeps its study's options unless others are given.
        null: "surrogate" refits a linear stand-in to shuffled labels; "refit" the model and the
            method.
        permutations: How often the labels are shuffled.
        contrast: Weights of the events' conditions, for `activation`; by default the task against
            the baseline.
        retrain: For "refit", a function from a cohort to a new model, for your own PyTorch one.
        adjust: What the classes must differ beyond. By default "site", "motion", "length",
            "censoring" and "coverage", as far as they are known. Naming any of these chooses among
            them; "age", "sex" and other columns are added; [] turns it off.

    Returns:
        The tables `regions`, `connections`, `networks` and `time`, each computed when it is first
        read. `null.description` says who was tested and what was allowed for.

    Example:
        >>> summarize(result, adjust=["age", "sex"]).regions.query("significant")
    """
    if (null, permutations, contrast, adjust) == (NULLS[0], PERMUTATIONS, None, None):
        stored = result.tested_with
        null, permutations = stored.get("null", null), stored.get("permutations", permutations)
        contrast, adjust = stored.get("contrast"), stored.get("adjust")
    require_null(null, permutations)
    names = as_adjust(adjust)
    if names and result.cohort:
        Nuisances.of(known_scans(result), names)  # to refuse an unknown name now
    source = result.in_source()
    fields = FeatureSet.of(source, result.anatomy.networks, _contrast(result, contrast))
    changes = Changes(source, fields)
    key = fingerprint(permutations, fields.contrast, *names or ())
    # No key can tell what a function does, so nothing that `retrain` made is used again.
    refit_shelf = RecordCache() if retrain else result.checks

    def kept(shelf: RecordCache, name: str, make: Callable[[], Null]) -> Null:
        return Null.from_record(shelf.get(f"null-{name}-{key}", lambda: make().to_record()))

    def surrogate() -> Null:
        make = partial(_surrogate, result, changes, permutations, names)
        return kept(result.checks, "surrogate", make)

    def refit() -> Null:
        return kept(
            refit_shelf,
            "refit",
            lambda: refit_null(result, fields, surrogate(), names, retrain, refit_shelf),
        )

    summary = Summary(changes, source.regions, refit if null == "refit" else surrogate)
    summary.made_from, summary.adjust = result.explanations, names
    return summary


def require_null(null: str, permutations: int) -> None:
    require_choice("null", null, NULLS)
    if not 19 <= permutations <= 100_000:
        raise InputError(f"permutations must lie between 19 and 100,000, not {permutations}.")


def _contrast(result: Result, given: Mapping[str, float] | None) -> Contrast:
    designs = {e.events for e in result}
    if not given:
        return default_contrast(designs)
    conditions = sorted({event.label for events in designs for event in events})
    for name in given:
        require_choice("condition", name, conditions)
    return tuple((name, float(weight)) for name, weight in sorted(given.items()))


def known_scans(result: Result) -> Cohort:
    """The explained scans and, if they are at hand, the training scans; each once."""
    trained = [fit.cohort for fit in result.explainer.fits if fit.cohort]
    return each_once([*trained, _explained_scans(result)])


def _explained_scans(result: Result) -> Cohort:
    return each_once([result.cohort or as_cohorts(result.in_source())[0]])


def _surrogate(result: Result, changes: Changes, permutations: int, adjust: Adjust) -> Null:
    if not changes.directions:
        return Null("none", "Nothing is tested, since no scan flipped.", None, {})
    pairs = sorted({pair_of(direction) for direction in changes.directions})
    explainer = result.explainer
    if explainer.fits:
        classes = explainer.fits[0].fitted.classes
    else:
        classes = sorted({name for pair in pairs for name in pair})
    seed, timeless = explainer.training.seed, _ignores_time(result)
    options = PermutationOptions(changes.fields, timeless, classes, seed, permutations, adjust)
    differences, whose = _differences(result, options, pairs)
    comparisons = {pair: differences.comparisons[pair] for pair in pairs}
    accounts = {pair: comparison.account for pair, comparison in comparisons.items()}
    draws = {
        (pair, view): drawn
        for pair, comparison in comparisons.items()
        for view, drawn in comparison.draws.items()
    }
    adjusted = dict.fromkeys(name for account in accounts.values() for name in account.adjusted)
    how = description(accounts, permutations, whose)
    return Null("surrogate" if draws else "none", how, timeless, draws, tuple(adjusted))


def _ignores_time(result: Result) -> bool | None:
    explainer = result.explainer
    if explainer.classifier is not None:
        model = Folds.of(explainer.classifier).models[0]
        return ignores_time(model, [e.before for e in result])
    saved = explainer.fits and explainer.saved_differences
    return saved.ignores_time if saved else None


def _differences(
    result: Result, options: PermutationOptions, pairs: Sequence[Pair]
) -> tuple[Differences, str]:
    """Of the training people, or of the explained ones if they are more; and which it is.

    Never of both: an explainer can save a finished test of its people, but a test that others could
    join later would have to hold each person's features.
    """
    explainer, explained = result.explainer, _explained_scans(result)
    if not explainer.fits:
        return Differences.of(explained, options, pairs), "explained"
    if labelled_people(explained, options.classes) > _training_people(explainer, options.classes):
        if not result.cohort:
            raise InputError(NEEDS_DATA)
        return Differences.of(explained, options, pairs), "explained"

    saved, scans = explainer.saved_differences, explainer.training_scans
    if saved and not scans and saved.scans_key == unordered_key(explained):
        scans = explained  # folds explain everyone whom they were fitted to
    is_current = saved and (not scans or saved.scans_key == unordered_key(scans))
    if saved and is_current and saved.answers(options, pairs):
        return saved, "training"
    if scans:
        return Differences.of(scans, options, pairs), "training"
    if not result.cohort:
        raise InputError(NEEDS_DATA)
    holds = "their test for the default options only" if saved else "no test of them"
    raise InputError(
        f"Findings are tested on the training people, and the loaded explainer holds {holds}. "
        "Give their scans to load_explainer(train=)."
    )


def _training_people(explainer: Explainer, classes: Sequence[str]) -> float:
    """Those with a label, or else an upper bound. In a one-person study, the runs."""
    if scans := explainer.training_scans:
        return labelled_people(scans, classes)
    if saved := explainer.saved_differences:
        return saved.people
    people = {person for fit in explainer.fits for person in fit.fitted.people}
    return len(people) if len(people) > 1 else math.inf
