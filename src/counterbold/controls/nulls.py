"""`summarize`: the tables of mean changes, tested against a null."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from counterbold.analysis.fields import Fields
from counterbold.analysis.significance import Draws, Null, Pair, View, pair_of, views
from counterbold.analysis.summary import Changes, Summary
from counterbold.classifiers.folds import Folds
from counterbold.controls.crossfit import as_cohorts
from counterbold.controls.refit import refit_null
from counterbold.controls.retraining import Retrain
from counterbold.controls.shuffling import Units
from counterbold.controls.surrogate import surrogate_draws, units_for
from counterbold.data.cohort import Cohort
from counterbold.data.splits import at_most
from counterbold.data.task import Contrast, default_contrast
from counterbold.errors import InputError, require_choice
from counterbold.explain.result import Result
from counterbold.runtime.jobs import spread
from counterbold.runtime.seeds import derive, generator
from counterbold.store import Shelf, fingerprint

NULLS = ("surrogate", "refit")


def summarize(
    result: Result,
    null: str = "surrogate",
    permutations: int = 199,
    contrast: Mapping[str, float] | None = None,
    retrain: Retrain | None = None,
) -> Summary:
    """The tables `regions`, `connections`, `networks` and `time`; of the maps behind any images.

    null: "surrogate" refits a linear stand-in to shuffled labels; "refit" the model and the method.
    contrast: weights of the events' conditions, for `activation`; by default task against baseline.
    retrain: for "refit", a function from a cohort to a new model, if it is your own PyTorch one.
    """
    require_null(null, permutations)
    source = result.in_source()
    fields = Fields.of(source, result.anatomy.networks, _contrast(result, contrast))
    changes, key = Changes(source, fields), fingerprint(permutations, fields.contrast)
    # No key can tell what a function does, so nothing that `retrain` made is used again.
    refit_shelf = Shelf() if retrain else result.checks

    def kept(shelf: Shelf, name: str, make: Callable[[], Null]) -> Null:
        return Null.from_record(shelf.get(f"null-{name}-{key}", lambda: make().to_record()))

    def surrogate() -> Null:
        return kept(result.checks, "surrogate", partial(_surrogate, result, changes, permutations))

    def refit() -> Null:
        return kept(
            refit_shelf,
            "refit",
            lambda: refit_null(result, fields, surrogate(), retrain, refit_shelf),
        )

    summary = Summary(changes, source.regions, refit if null == "refit" else surrogate)
    summary.made_from = result.explanations
    return summary


def require_null(null: str, permutations: int) -> None:
    require_choice("null", null, NULLS)
    if not 19 <= permutations <= 100_000:
        raise InputError(f"permutations must lie between 19 and 100,000, not {permutations}.")


def _contrast(result: Result, given: Mapping[str, float] | None) -> Contrast:
    designs = {e.events for e in result}
    for name in given or ():
        require_choice("condition", name, sorted({e.label for own in designs for e in own}))
    return (
        tuple((k, float(v)) for k, v in sorted(given.items()))
        if given
        else default_contrast(designs)
    )


def known_scans(result: Result) -> Cohort:
    """The explained scans and, if they are at hand, the training scans; each once."""
    explained = result.cohort or as_cohorts(result.in_source())[0]
    trained = [scan for fit in result.explainer.fits for scan in fit.cohort or ()]
    scans = {scan.digest: scan.drawn_from or scan for scan in (*trained, *explained)}
    return explained.subset(scans.values())


def ignores_time(result: Result) -> bool | None:
    if result.explainer.classifier is None or result[0].is_map:
        return None
    model = Folds.of(result.explainer.classifier).models[0]
    scans = [e.before for e in at_most(result, 6)]
    orders = (torch.randperm(scan.frames, generator=generator("frames")).numpy() for scan in scans)
    mixed = [
        replace(scan, source=scan.array[order]) for scan, order in zip(scans, orders, strict=True)
    ]
    before, after = model.scores(scans), model.scores(mixed)
    scale = (before - before.mean(0)).abs().max() + 0.01 * before.abs().max()
    return bool((after - before).abs().max() <= 0.01 * scale)


def _surrogate(result: Result, changes: Changes, count: int) -> Null:
    if not changes.directions:
        return Null("none", "Nothing is tested, since no scan flipped.", None, {})
    fields, regressor = changes.fields, not isinstance(result[0].target, str)
    known, timeless, seed = (
        known_scans(result),
        ignores_time(result),
        result.explainer.training.seed,
    )
    pairs = sorted({pair_of(direction) for direction in changes.directions})
    units = {pair: units_for(known, pair, regressor, fields, not timeless) for pair in pairs}
    movable = [(pair, own) for pair, own in units.items() if own.can_move]

    def drawn(item: tuple[Pair, Units]) -> dict[tuple[Pair, View], Draws]:
        (pair, own), shown = item, views(fields, not timeless)
        rng = np.random.default_rng(derive(seed, "null", pair))
        found = surrogate_draws(own, pair, regressor, fields, shown, count, rng)
        return {(pair, view): draws for view, draws in found}

    by_pair = spread("Shuffling the labels", drawn, movable, size=lambda _: 1)
    draws = {key: own for found in by_pair for key, own in found.items()}
    people = {scans[0].participant for _, own in movable for scans in own.scans}
    within = next((own.within for own in reversed(units.values()) if own.within), "")
    if not draws:
        cause = (
            "no site has both classes"
            if within == "site"
            else "the scans lack true labels of the model's classes"
        )
        return Null("none", f"Nothing is tested, since {cause}.", timeless, {})
    whose = f"{len(people)} people" if len(people) > 1 else "one person"
    where = f", within each {within}" * bool(within)
    how = f"The labels of {whose} were shuffled {count} times{where}."
    return Null("surrogate", how, timeless, draws)
