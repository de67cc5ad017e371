"""What the counterfactual adds: the mean edit beside three simpler maps, in numbers and words."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from counterbold.data.brain.places import is_of_voxels, places_in_words
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.errors import counted, listed
from counterbold.features.means import pearson
from counterbold.stats.simpler.disagreement import disagreements
from counterbold.stats.simpler.maps import Estimate, SimplerMaps
from counterbold.stats.summary import Direction, Summary

NAMED_REGIONS = 12
CLOSE = "is close to"
LIKENESS = {CLOSE: 0.8, "resembles": 0.5, "is only loosely like": 0.2, "is unlike": -1}  # least r
LEAST_RELIABILITY = 0.5  # the share of the group difference's variance that is not sampling noise


@dataclass(frozen=True)
class Comparison:
    """The maps "edit", "weights", "haufe" and "difference", for any of a summary's directions.

    Each is signed so that a positive value goes with the target, and has NaN where it is unknown.
    """

    summary: Summary
    simpler: SimplerMaps
    activation_unit: str

    @property
    def measure(self) -> str:
        """What the maps are of: "connectivity" or "activation"."""
        return "connectivity" if self.simpler.family == "connections" else "activation"

    @property
    def names(self) -> dict[str, str]:
        """The name of each map that the study has, for a heading."""
        names = {"edit": "Mean edit", "weights": "Model's weights", "haufe": "Haufe's pattern"}
        names["difference"] = self._difference_name.capitalize()
        return {key: name for key, name in names.items() if key not in self.left_out}

    @property
    def left_out(self) -> dict[str, str]:
        """For each map that the study lacks, a sentence that says why."""
        simpler, fewest_people = self.simpler, self.summary.changes.fewest_people
        reasons = {}
        if simpler.why_no_weights or simpler.weights_people < fewest_people:
            reason = simpler.why_no_weights or "They would rest on too few people."
            reasons["weights"] = f"The model's weights are not shown. {reason}"
        if not simpler.score_covariances.any():
            reasons["haufe"] = "Haufe's pattern is not shown. It needs scans whose scores differ."
        has_enough = simpler.counts.max(1) >= max(2, fewest_people)
        if has_enough.sum() < min(2, len(has_enough)):
            reasons["difference"] = (
                f"The {self._difference_name} is not shown. Too few scans have a known label."
            )
        return reasons

    @property
    def units(self) -> dict[str, str]:
        """The unit of each map in `names`."""
        unit = self.summary.unit if self.measure == "connectivity" else self.activation_unit
        score = "prediction" if self.simpler.is_of_regressor else "score"
        kind = self.summary.features.kind
        takes_z = getattr(kind, "measure", "") == "fisher_z"
        weighted = "correlation" if unit == "Fisher z" and not takes_z else self.measure
        units = {
            "edit": unit,
            "weights": f"{score} per unit of {weighted}",
            "haufe": f"{unit} per SD of the {score}",
            "difference": "SD per SD of the label" if self.simpler.is_of_regressor else "Cohen's d",
        }
        return {key: units[key] for key in self.names}

    @property
    def definitions(self) -> dict[str, str]:
        """What each map in `names` is, in a line."""
        simpler, place = self.simpler, self._place
        if simpler.is_of_regressor:
            score = "the model's prediction"
            difference = f"How each {place} rises or falls with the true label"
        else:
            score = "the model's score for the target class against the source"
            difference = f"How far the true classes differ in each {place}, target minus source"
        weights = f"How {score} responds to each {place} alone: its mean gradient."
        if simpler.weights_fit is not None:
            weights += (
                " The model reads time series, so these weights were fitted to its gradient; they "
                f"reproduce its answers at r = {simpler.weights_fit:.2f}."
            )
        definitions = {
            "edit": f"How far the counterfactuals change each {place}, on average over people.",
            "weights": weights,
            "haufe": f"How each {place} varies together with {score}, in {self._sample}.",
            "difference": f"{difference}, in {self._sample}. It is not adjusted for nuisances.",
        }
        return {key: definitions[key] for key in self.names}

    @property
    def kinds(self) -> dict[str, str]:
        """The phrase for each kind of disagreement, as it stands in `table`."""
        if self.simpler.is_of_regressor:
            return {
                "opposite": "edited against its slope on the label",
                "only_edit": "edited, but hardly related to the label",
                "only_difference": "related to the label, but edited little",
                "only_weights": "weighted by the model, but edited little",
            }
        return {
            "opposite": "edited against the group difference",
            "only_edit": "edited, but the classes hardly differ",
            "only_difference": "the classes differ, but edited little",
            "only_weights": "weighted by the model, but edited little",
        }

    @property
    def rule(self) -> str:
        """What counts as a disagreement, in words."""
        return (
            f"Two maps disagree at a {self._place} that is strong in one and weak in the other, or "
            f"where a strong edit runs against the {self._difference_name}. Strong is at least "
            "half of the map's largest value, in standard deviations, and weak is under a fifth. "
            "Both must hold beyond noise, by 95% intervals that are corrected for the number of "
            f"{self._places}."
        )

    def maps(self, direction: Direction) -> dict[str, np.ndarray]:
        """Give each map in `names` as (features,), in the order of the summary's rows."""
        fewest_people = self.summary.changes.fewest_people
        maps = {
            "edit": self._edit(direction).value,
            "weights": self.simpler.weights(direction, fewest_people),
            "haufe": self.simpler.haufe(direction, fewest_people),
            "difference": self._difference(direction).value,
        }
        return {key: maps[key] for key in self.names}

    def table(self, direction: Direction) -> pd.DataFrame:
        """List `region`, or `region_a` and `region_b`, the maps, and any `disagreement` or ""."""
        names = self.summary.names
        columns = {"region": names}
        if self.measure == "connectivity":
            first, second = edge_regions(len(names))
            columns = {"region_a": names[first], "region_b": names[second]}
        phrases = np.full(len(self.simpler.people), "", object)
        for kind, is_of_kind in self._disagreements(direction).items():
            phrases[is_of_kind] = self.kinds[kind]
        return pd.DataFrame(columns | self.maps(direction) | {"disagreement": phrases})

    def whole_table(self) -> pd.DataFrame:
        """Stack the tables of all directions, with the columns `source` and `target` in front."""
        directions = self.summary.changes.directions
        tables = {direction: self.table(direction) for direction in directions}
        stacked = pd.concat(tables, names=["source", "target"])
        return stacked.reset_index(["source", "target"]).reset_index(drop=True)

    def correlations(self, direction: Direction) -> dict[str, float]:
        """Correlate the edit with each other map that has three or more values beside it."""
        maps = self.maps(direction)
        edit = maps.pop("edit")
        return {
            key: pearson(edit, values)
            for key, values in maps.items()
            if np.isfinite(edit + values).sum() >= 3
        }

    def sentences(self, direction: Direction) -> list[str]:
        """Say how like the simpler maps the edit is, and where they disagree."""
        correlations = self.correlations(direction)
        if not correlations:
            return ["There is too little to compare the edit with."]
        sentences = [self._likeness(correlations)]
        if "difference" in correlations and self._is_mostly_noise(direction):
            sentences.append(
                f"In {self._sample}, the {self._difference_name} at a single {self._place} is "
                "mostly sampling noise."
            )
        return [*sentences, self._disagreements_in_words(direction)]

    def _likeness(self, correlations: dict[str, float]) -> str:
        names = {
            "weights": "the model's weights",
            "haufe": "Haufe's pattern",
            "difference": f"the {self._difference_name}",
        }

        by_verb = defaultdict(list)
        for key in sorted(correlations, key=lambda key: -correlations[key]):
            by_verb[_verb(correlations[key])].append(f"{names[key]} (r = {correlations[key]:.2f})")
        clauses = [f"{verb} {listed(phrases)}" for verb, phrases in by_verb.items()]
        sentence = f"The mean edit {'; it '.join(clauses)}."
        if _verb(correlations.get("difference", 0)) == CLOSE:
            sentence += f" So on average it adds little to the {self._difference_name}."
        return sentence

    def _disagreements_in_words(self, direction: Direction) -> str:
        if self._edit(direction).freedom.max() < 1:
            return "The edit of one person is too little to tell disagreements from noise."
        counts = {kind: int(marks.sum()) for kind, marks in self._disagreements(direction).items()}
        n_places = int(np.isfinite(self._edit(direction).value).sum())
        places = counted(n_places, self._place, self._places)
        if not any(counts.values()):
            return f"No disagreement stands out from noise among the {places}."
        kinds = [f"{self.kinds[kind]} ({count:,})" for kind, count in counts.items() if count]
        sentence = f"The maps disagree at {sum(counts.values()):,} of {places}: {'; '.join(kinds)}."
        return f"{sentence} That is mostly in {self.where_they_disagree(direction)}."

    def where_they_disagree(self, direction: Direction) -> str:
        """Name the areas in which most disagreements lie, or in which most of their ends do."""
        disagrees = np.any(list(self._disagreements(direction).values()), axis=0)
        shares = self.summary.features[self.simpler.family].by_region(disagrees.astype(float))
        sizes = np.nan_to_num(shares)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > sizes.max() / 2)]
        names = self.summary.names[order[:NAMED_REGIONS]]
        return places_in_words(names, self.summary.anatomy, count_others=False)

    def _is_mostly_noise(self, direction: Direction) -> bool:
        if self.simpler.is_within_person:  # the standard errors are then too large
            return False
        difference = self._difference(direction)
        is_known = np.isfinite(difference.value)
        noise = np.square(difference.error[is_known]).mean()
        return bool(noise > (1 - LEAST_RELIABILITY) * np.square(difference.value[is_known]).mean())

    def _disagreements(self, direction: Direction) -> dict[str, np.ndarray]:
        weights = self.simpler.weights(direction, self.summary.changes.fewest_people)
        edit, difference = self._edit(direction), self._difference(direction)
        return disagreements(edit, difference, weights, self.simpler.deviations)

    def _edit(self, direction: Direction) -> Estimate:
        mean = self.summary.changes.mean(direction, self.simpler.family)
        with np.errstate(divide="ignore", invalid="ignore"):
            return Estimate(mean.effect, mean.deviation / np.sqrt(mean.count - 1), mean.count - 1)

    def _difference(self, direction: Direction) -> Estimate:
        return self.simpler.difference(direction, self.summary.changes.fewest_people)

    @property
    def _difference_name(self) -> str:
        return "slope on the label" if self.simpler.is_of_regressor else "group difference"

    @property
    def _sample(self) -> str:
        simpler = self.simpler
        noun = "training or explained scan" if simpler.has_training_scans else "explained scan"
        return (
            f"{counted(simpler.n_scans, noun)} of {counted(simpler.n_people, 'person', 'people')}"
        )

    @property
    def _place(self) -> str:
        anatomy = self.summary.anatomy
        if self.measure == "connectivity":
            return "connection"
        if is_of_voxels(anatomy):
            return "voxel"
        return "vertex or voxel" if anatomy.is_dense else "region"

    @property
    def _places(self) -> str:
        return "vertices or voxels" if self._place == "vertex or voxel" else f"{self._place}s"


def _verb(correlation: float) -> str:
    return next(verb for verb, least in LIKENESS.items() if round(correlation, 2) >= least)
