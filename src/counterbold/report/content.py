"""Everything that a page or an export says about a result. Nothing here runs a test or a model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import Verdict
from counterbold.data.columns.roles import holds_labels
from counterbold.errors import InputError
from counterbold.evaluation import metrics
from counterbold.evaluation.findings import Findings
from counterbold.explain.explainer import Result
from counterbold.report.brains.drawing import Brains
from counterbold.report.comparison import Comparison
from counterbold.stats.simpler.maps import SimplerMaps
from counterbold.stats.subtypes import search
from counterbold.stats.summary import Direction, Summary

FEWEST_PEOPLE = 3  # behind any number that is shared


@dataclass
class Content:
    """A result, with the finished outcome of its tests and controls."""

    result: Result
    summary: Summary
    scans: pd.DataFrame  # a row per explanation, as `evaluate` returns it
    site_guesses: dict[str, str]  # by scan name, the class that its site alone suggests
    verdicts: dict[str, Verdict]  # of the controls that were tried
    controls: pd.DataFrame  # a row for every control, tried or not
    control_words: dict[str, tuple[str, Description]]  # each one's title and description
    brains: Brains
    family: str  # whose rises and falls are shown; "" in an export of the scans alone
    study: dict[str, Any] = field(default_factory=dict)  # the facts in a study's folder
    findings: Findings | None = None  # of `analyse`
    group_only: bool = False
    withheld: tuple[Direction, ...] = ()  # from a group-only page, for their few people
    simpler_maps: SimplerMaps | None = None

    @cached_property
    def comparison(self) -> Comparison | None:
        """The edit beside the simpler maps; None if no scan flipped."""
        if self.simpler_maps is None:
            return None
        return Comparison(self.summary, self.simpler_maps, self.activation_unit)

    @property
    def activation_unit(self) -> str:
        """The unit of a change in activation."""
        fitted = self.result.explainer.fits[0].info
        if fitted.is_scaled_by_run:
            return "SD of the run"
        return "SD" if fitted.standardized else "data units"

    @property
    def label(self) -> str | None:
        """The name of the column that the labels are from, if it is known."""
        cohort = self.result.cohort
        if self.study.get("label") or not cohort:
            return self.study.get("label")
        column = cohort.roles.label or ""  # the scans may have got other labels since
        rows = [scan.info for scan in cohort]
        return column if holds_labels(column, rows, cohort.labels) else None

    @cached_property
    def terms(self) -> StudyTerms:
        """What the wording depends on, such as whether the model is a regressor."""
        return StudyTerms.of(self.result)

    @property
    def label_units(self) -> str | None:
        """The units of a regressor's label, such as "years", if they are known."""
        return self.study.get("units")

    @cached_property
    def labels(self) -> list[str]:
        """The name that a reader sees for each region, voxel or vertex."""
        return self.summary.places.label.tolist()

    @property
    def has_people_for_subtypes(self) -> bool:
        """Whether any direction has enough people for two subtypes."""
        directions = self.summary.changes.directions.values()
        counts = [len({e.participant for e in flipped}) for flipped in directions]
        return max(counts, default=0) >= 2 * search.FEWEST_PEOPLE

    @cached_property
    def is_at_chance(self) -> bool:
        """Whether the true labels differ, and the model does not clearly predict them."""
        has_labels = metrics.labelled_scans(self.scans).label.nunique() > 1
        return has_labels and not metrics.beats_chance(self.scans)

    @cached_property
    def judge_beats_chance(self) -> bool:
        """Whether the second model does well enough on real scans to say anything of the edits."""
        return metrics.judge_beats_chance(self.scans)

    def for_sharing(self) -> "Content":
        """Leave out names, error messages, single scans, and means of fewer than three people."""
        summary = self.summary.of_at_least(FEWEST_PEOPLE)
        if not summary.changes.directions:
            raise InputError(
                f"There is no group to share: no direction has {FEWEST_PEOPLE} people who flipped."
            )
        anatomy = self.result.anatomy.without_file_names()
        verdicts = {name: verdict.for_sharing() for name, verdict in self.verdicts.items()}
        sentences = [
            verdicts[name].sentence if name in verdicts else sentence
            for name, sentence in zip(self.controls.control, self.controls.verdict, strict=True)
        ]
        return replace(
            self,
            result=replace(self.result, anatomy=anatomy),
            summary=summary.with_anatomy(anatomy),
            verdicts=verdicts,
            controls=self.controls.assign(verdict=sentences),
            findings=self.findings.for_sharing() if self.findings else None,
            group_only=True,
            withheld=tuple(
                d for d in self.summary.changes.directions if d not in summary.changes.directions
            ),
        )

    @cached_property
    def details(self) -> dict[str, pd.DataFrame]:
        """The table of each control that has one, by the control's name."""
        tables = {
            name: verdict.details
            for name, verdict in self.verdicts.items()
            if verdict.details is not None
        }
        if self.group_only and "simpler" in tables:
            shareable = self.summary.ranking.dropna(subset="shared").region
            tables["simpler"] = tables["simpler"][tables["simpler"].region.isin(shareable)]
        return tables
