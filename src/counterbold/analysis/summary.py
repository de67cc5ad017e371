"""Which regions changed, for each direction of change. The person is the unit."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from counterbold.data.explanation import Explanation
from counterbold.data.measures import connectivity, fisher_z
from counterbold.explain.explainer import Result

MEASURES = ("magnitude", "connectivity")
COLUMNS = ["source", "target", "region", "measure", "effect", "ci_low", "ci_high", "n_people"]


@dataclass(frozen=True)
class Summary:
    regions: pd.DataFrame


def region_changes(explanation: Explanation) -> np.ndarray:
    """(measures, regions): the RMS change, and the mean change in Fisher z with the others."""
    original, counterfactual = explanation.measured()
    change = (counterfactual - original) / original.std(0, correction=0)
    coupling = fisher_z(connectivity(counterfactual)) - fisher_z(connectivity(original))
    changes = np.full((len(MEASURES), len(explanation.missing)), np.nan)
    changes[0, ~explanation.missing] = change.square().mean(0).sqrt().numpy()
    changes[1, ~explanation.missing] = (coupling.sum(0) / max(1, len(coupling) - 1)).numpy()
    return changes


def summarize(result: Result) -> Summary:
    """Mean changes of the flipped scans, with 95% t intervals over people."""
    directions = defaultdict(list)
    for explanation in result:
        if explanation.status == "flipped":
            directions[explanation.predicted, explanation.target].append(explanation)
    tables = [
        _over_people(members).assign(
            source=source,
            target=target,
            region=list(result.regions) * len(MEASURES),
            measure=np.repeat(MEASURES, len(result.regions)),
        )
        for (source, target), members in sorted(directions.items())
    ]
    return Summary(
        pd.concat(tables, ignore_index=True)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)
    )


def _over_people(explanations: list[Explanation]) -> pd.DataFrame:
    scans = pd.DataFrame(np.stack([region_changes(e).ravel() for e in explanations]))
    people = scans.groupby(np.array([e.participant for e in explanations])).mean()
    effect, count = people.mean(), people.count()
    margin = stdtrit(count - 1, 0.975) * people.sem()
    return pd.DataFrame(
        {"effect": effect, "ci_low": effect - margin, "ci_high": effect + margin, "n_people": count}
    )
