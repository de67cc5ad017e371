"""From a result's explanations to the search for subtypes, whose outcome is stored."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.differences.nuisances import Adjust, Nuisances
from counterbold.errors import InputError
from counterbold.evaluation.people import People
from counterbold.explain.explainer import Result
from counterbold.runtime.seeds import derive_seed
from counterbold.stats.factors import CohortFactors, match_folds
from counterbold.stats.subtypes.adjusting import nuisance_terms
from counterbold.stats.subtypes.search import FEWEST_PEOPLE, Subtypes, find_subtypes
from counterbold.stats.subtypes.tables import Direction, Directions
from counterbold.store import Record, fingerprint

LEAST_SPREAD = 0.01  # of a factor's standard deviation, for a class in which it is constant
NEEDS_DATA = (
    "The study holds no subtypes for these scans and nuisances. Run `counterbold check` with that "
    "--adjust, or explain the scans again."
)


def subtypes_of(
    result: Result, directions: Directions, adjust: Adjust
) -> dict[Direction, Subtypes]:
    """Find the directions that have subtypes, unless the result's checks already hold them."""
    search = partial(_search, result, directions, adjust)
    record = result.checks.get(f"subtypes-{fingerprint(adjust)}", search)
    return {(source, target): Subtypes(**s) for source, target, s in record.settings["directions"]}


def _search(result: Result, directions: Directions, adjust: Adjust) -> Record:
    numbers = match_folds(result)
    rows = []
    for direction, explanations in directions.items():
        values, moves = _by_person(CohortFactors.of(explanations, numbers))
        if values.empty or len(values) < 2 * FEWEST_PEOPLE:
            continue
        nuisances, families = _about_people(result, explanations, adjust)
        rng = np.random.default_rng(derive_seed(result.explainer.training.seed, *direction))
        subtypes = find_subtypes(values.to_numpy(), moves.to_numpy(), nuisances, families, rng)
        if subtypes:
            rows.append([*direction, asdict(subtypes)])
    return Record({"directions": rows})


def _by_person(factors: CohortFactors) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(people, factors), in spreads: the originals' values, and how far the edits move them.

    The group factor is left out, being the same for everyone but for its degree, and so is any
    factor that changes in too few people to make a subtype. The people are in sorted order.
    """
    rows = factors.rows
    people = rows[rows.is_changed].groupby("factor").participant.nunique()
    measured = {
        n for n, factor in factors.examples.items() if factor.regions and not factor.is_group
    }
    numbers = [n for n in people.index[people >= FEWEST_PEOPLE] if n in measured]
    if not numbers:
        return pd.DataFrame(), pd.DataFrame()
    rows = rows[rows.factor.isin(numbers)]
    in_fold = rows.groupby(["fold", "factor"])
    spread = np.fmax(
        in_fold.spread.transform("median"), LEAST_SPREAD * in_fold.value.transform("std")
    )
    scaled = rows.assign(value=rows.value / spread, move=(rows.after - rows.value) / spread)
    means = scaled.groupby(["participant", "factor"])[["value", "move"]].mean().unstack()
    means = means.where(np.isfinite(means)).reindex(sorted(set(factors.people)))
    values = means["value"].dropna(axis=1, how="all")
    return values.fillna(values.median()), means["move"][values.columns].fillna(0)


def _about_people(
    result: Result, explanations: Sequence[Explanation], adjust: Adjust
) -> tuple[np.ndarray, np.ndarray]:
    """Each person's nuisances, among which is the fold, and family, in sorted order."""
    if result.cohort is None:
        raise InputError(NEEDS_DATA)
    by_name = {scan.name: scan.drawn_from or scan for scan in result.cohort}
    table = Nuisances.of(result.cohort, adjust).table([by_name[e.scan] for e in explanations])
    table["fitted in fold"] = pd.Categorical([e.fold for e in explanations])
    people = np.array([e.participant for e in explanations])
    family_of = People.of(result).unit
    families = pd.Series([family_of[e.scan] for e in explanations])
    nuisances = nuisance_terms(table).groupby(people).mean()
    return nuisances.to_numpy(), families.groupby(people).first().to_numpy()
