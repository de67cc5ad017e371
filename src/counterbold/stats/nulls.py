"""`summarize`: choosing the null distribution, and the people on whom it is drawn."""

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
    count_labelled_people,
    distinct_scans,
    ignores_time,
)
from counterbold.differences.views import Pair
from counterbold.errors import InputError, require_choice
from counterbold.evaluation.crossfit import as_cohorts
from counterbold.explain.explainer import Explainer, Result
from counterbold.features.feature_set import FeatureSet
from counterbold.io.atlases.loading import AtlasLike
from counterbold.io.atlases.reference import with_reference
from counterbold.stats.accounts import describe_test
from counterbold.stats.refit import refit_null
from counterbold.stats.retraining import Retrain
from counterbold.stats.significance import Null, pair_of
from counterbold.stats.subtypes.of_result import subtypes_of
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
    reference_atlas: AtlasLike | None = None,
) -> Summary:
    """Average the changes of the flipped scans over people, and test where they are significant.

    docs/findings.md explains the tables and the test.

    Args:
        result: What `explain` returned. Images are summarized on the maps that they were drawn
            from. A result from `load_result` keeps its study's options unless you give others.
        null: What is fitted to shuffled labels. "surrogate" fits a nearest-mean classifier, which
            takes seconds. "refit" trains the model and the method again for every permutation.
        permutations: How often the labels are shuffled, from 19 to 100,000.
        contrast: The weight of each condition of the events, for the measure `activation`, such
            as {"faces": 1, "houses": -1}. By default it is the task against the baseline.
        retrain: A function that takes a cohort and returns a newly trained model. "refit" needs
            it for a model that is neither built in nor from scikit-learn.
        adjust: The nuisance variables that the test allows for. By default they are "site",
            "motion", "length", "censoring" and "coverage", as far as they are known. Naming any
            of these chooses among them; "age", "sex" and other columns are added; [] means none.
        reference_atlas: An atlas with named regions, as for `load_atlas`, to take anatomical names
            from in place of AAL3.

    Returns:
        A `Summary` with the tables `regions`, `connections`, `networks`, `clusters`, `time`,
        `ranking`, `hubs`, `factors`, `subtypes` and `places`, each computed when it is first read.
        Its `null.description` says who was tested and what was allowed for.

    Examples:
        >>> train, test = cb.simulate(people=40, regions=8, frames=40)[0].split()
        >>> result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
        >>> summary = cb.summarize(result, permutations=99)
        >>> findings = summary.regions.query("significant")
        >>> summary.null.name
        'surrogate'
    """
    has_default_options = (null, permutations, contrast, adjust) == (
        "surrogate",
        PERMUTATIONS,
        None,
        None,
    )
    if has_default_options:
        stored = result.tested_with
        null = stored.get("null", null)
        permutations = stored.get("permutations", permutations)
        contrast = stored.get("contrast")
        adjust = stored.get("adjust")
    require_null(null, permutations)
    nuisance_names = as_adjust(adjust)
    if nuisance_names and result.cohort:
        Nuisances.of(known_scans(result), nuisance_names)  # to refuse an unknown name now
    anatomy = result.anatomy
    if reference_atlas is not None:
        anatomy = with_reference(anatomy, reference_atlas)
    in_source = result.in_source()
    features = FeatureSet.of(in_source, result.anatomy.networks, _contrast(result, contrast))
    changes = Changes(in_source, features, result.checks)
    key = fingerprint(permutations, features.contrast, *nuisance_names or ())
    # No key can tell what a function does, so nothing that `retrain` made is used again.
    refit_cache = RecordCache() if retrain else result.checks

    def cached(cache: RecordCache, name: str, make: Callable[[], Null]) -> Null:
        return Null.from_record(cache.get(f"null-{name}-{key}", lambda: make().to_record()))

    def surrogate() -> Null:
        make = partial(_surrogate_null, result, changes, permutations, nuisance_names)
        return cached(result.checks, "surrogate", make)

    def refit() -> Null:
        def make() -> Null:
            return refit_null(result, features, surrogate(), nuisance_names, retrain, refit_cache)

        return cached(refit_cache, "refit", make)

    make_null = refit if null == "refit" else surrogate
    summary = Summary(changes, in_source.regions, anatomy, make_null)
    summary.made_from = result.explanations
    summary.adjust = nuisance_names
    summary.find_subtypes = partial(subtypes_of, result, changes.directions, nuisance_names)
    return summary


def require_null(null: str, permutations: int) -> None:
    """Refuse an unknown null, or a number of permutations that is out of range."""
    require_choice("null", null, NULLS)
    if not 19 <= permutations <= 100_000:
        raise InputError(f"permutations must lie between 19 and 100,000, not {permutations}.")


def _contrast(result: Result, weights: Mapping[str, float] | None) -> Contrast:
    designs = {e.events for e in result}
    if not weights:
        return default_contrast(designs)
    conditions = sorted({event.label for events in designs for event in events})
    for name in weights:
        require_choice("condition", name, conditions)
    return tuple((name, float(weight)) for name, weight in sorted(weights.items()))


def known_scans(result: Result) -> Cohort:
    """Collect the explained scans and, if they are at hand, the training scans, each once."""
    trained = [fit.cohort for fit in result.explainer.fits if fit.cohort]
    return distinct_scans([*trained, _explained_scans(result)])


def _explained_scans(result: Result) -> Cohort:
    return distinct_scans([result.cohort or as_cohorts(result.in_source())[0]])


def _surrogate_null(result: Result, changes: Changes, permutations: int, adjust: Adjust) -> Null:
    if not changes.directions:
        return Null("none", "Nothing is tested, since no scan flipped.", None, {})
    pairs = sorted({pair_of(direction) for direction in changes.directions})
    explainer = result.explainer
    if explainer.fits:
        classes = explainer.fits[0].info.classes
    else:
        classes = sorted({name for pair in pairs for name in pair})
    seed = explainer.training.seed
    ignores_order = _ignores_time(result)
    options = PermutationOptions(
        changes.features, ignores_order, classes, seed, permutations, adjust
    )
    differences, tested_scans = _differences(result, options, pairs)
    comparisons = {pair: differences.comparisons[pair] for pair in pairs}
    accounts = {pair: comparison.account for pair, comparison in comparisons.items()}
    draws = {
        (pair, view): view_draws
        for pair, comparison in comparisons.items()
        for view, view_draws in comparison.draws.items()
    }
    adjusted = dict.fromkeys(name for account in accounts.values() for name in account.adjusted)
    description = describe_test(accounts, permutations, tested_scans)
    return Null(
        "surrogate" if draws else "none", description, ignores_order, draws, tuple(adjusted)
    )


def _ignores_time(result: Result) -> bool | None:
    explainer = result.explainer
    if explainer.classifier is not None:
        model = Folds.of(explainer.classifier).models[0]
        return ignores_time(model, [e.before for e in result])
    if explainer.fits and explainer.saved_differences:
        return explainer.saved_differences.ignores_time
    return None


def _differences(
    result: Result, options: PermutationOptions, pairs: Sequence[Pair]
) -> tuple[Differences, str]:
    """Test the training people, or the explained ones if they are more, and say which it was.

    The two are never pooled. An explainer can save a finished test of its people, but a test that
    others could join later would have to hold each person's features.
    """
    explainer = result.explainer
    explained = _explained_scans(result)
    if not explainer.fits:
        return Differences.of(explained, options, pairs), "explained"
    n_explained = count_labelled_people(explained, options.classes)
    if n_explained > _count_training_people(explainer, options.classes):
        if not result.cohort:
            raise InputError(NEEDS_DATA)
        return Differences.of(explained, options, pairs), "explained"

    saved = explainer.saved_differences
    scans = explainer.training_scans
    if saved and not scans and saved.scans_key == unordered_key(explained):
        scans = explained  # folds explain everyone whom they were fitted to
    if saved and saved.covers(options, pairs):
        is_current = not scans or saved.scans_key == unordered_key(scans)
        if is_current:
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


def _count_training_people(explainer: Explainer, classes: Sequence[str]) -> float:
    """Count those with a label, or else give an upper bound. In a one-person study, count runs."""
    if scans := explainer.training_scans:
        return count_labelled_people(scans, classes)
    if saved := explainer.saved_differences:
        return saved.people
    people = {person for fit in explainer.fits for person in fit.info.people}
    return len(people) if len(people) > 1 else math.inf
