"""All that a page or an export says about a result."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from counterbold.controls.challenge import (
    ControlOptions,
    control_names,
    run_controls,
    verdict_table,
    verdicts_of,
)
from counterbold.controls.context import ControlContext
from counterbold.controls.verdict import Verdict
from counterbold.errors import InputError
from counterbold.evaluation.findings import Findings
from counterbold.explain.result import Result
from counterbold.io.parsing.sources import Source
from counterbold.report.brains import Brains
from counterbold.report.group import Key, group_figures
from counterbold.stats.nulls import summarize
from counterbold.stats.summary import Summary

FEWEST_PEOPLE = 3  # behind any figure that is shared


@dataclass
class Content:
    result: Result
    summary: Summary
    scans: pd.DataFrame  # of `evaluate`
    brains: Brains
    verdicts: dict[str, Verdict]
    study: dict[str, Any] = field(default_factory=dict)  # what a study's folder knows
    findings: Findings | None = None
    group_only: bool = False

    @classmethod
    def of(
        cls,
        result: Result,
        summary: Summary | None,
        controls: ControlOptions,
        surfaces: Iterable[Source] | None,
    ) -> "Content":
        if summary and summary.made_from is not result.explanations:
            raise InputError("This summary is of another result.")
        trial = ControlContext(result, summary or summarize(result), asked=control_names(controls))
        content = cls.after(trial, surfaces)  # which refuses bad surfaces before the long work
        run_controls(trial)
        return replace(content, verdicts=verdicts_of(result))

    @classmethod
    def after(cls, trial: ControlContext, surfaces: Iterable[Source] | None) -> "Content":
        if not len(result := trial.result):
            raise InputError("The result has no explanations.")
        brains = Brains.of(result.anatomy, result[0].in_source().missing.shape, surfaces)
        return cls(result, trial.summary, trial.table, brains, verdicts_of(result))

    def for_sharing(self) -> "Content":
        """Without names, errors' texts, single scans, and means of fewer than three people."""
        summary = self.summary.of_at_least(FEWEST_PEOPLE)
        if not summary.changes.directions:
            raise InputError(
                f"There is no group to share: no direction has {FEWEST_PEOPLE} people who flipped."
            )
        anatomy = replace(self.result.anatomy, source="")  # its files may be named after someone
        result = replace(self.result, anatomy=anatomy)
        result.checks.records = self.result.checks.records
        return replace(
            self,
            result=result,
            summary=summary,
            verdicts={name: verdict.for_sharing() for name, verdict in self.verdicts.items()},
            findings=self.findings and self.findings.for_sharing(),
            group_only=True,
        )

    @cached_property
    def figures(self) -> dict[Key, Figure]:
        simpler = self.details.get("simpler")
        return group_figures(self.summary, self.brains, simpler, self.study.get("planted", ()))

    @property
    def controls(self) -> pd.DataFrame:
        return verdict_table(self.verdicts)

    @cached_property
    def details(self) -> dict[str, pd.DataFrame]:
        """The tables of the controls that have one."""
        found = {k: own.details for k, own in self.verdicts.items() if own.details is not None}
        if self.group_only and "simpler" in found:
            known = self.summary.ranking.dropna(subset="shared").region
            found["simpler"] = found["simpler"][found["simpler"].region.isin(known)]
        return found
