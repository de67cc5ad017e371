"""The controls for a reader: what each did, what counts as passing, and what it found."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from counterbold.controls.covariates import list_covariates, look_of
from counterbold.controls.description import StudyTerms
from counterbold.differences.nuisances import plain_name
from counterbold.errors import listed
from counterbold.report.content import Content
from counterbold.stats.significance import ALPHA

IN_LABEL_UNITS = {  # for a regressor
    "accuracy": "Errors",
    "judge": "The judge's movements",
    "attack": "The judge's movements",
}
OUTDATED = "An earlier release ran this control, under more lenient rules than those given here."
NEVER_JUDGED = "Age is listed but never fails the control, since it may be what the study is about."
PLANTED_HEADINGS = {
    "effect": "Planted effect",
    "accuracy": "Classifier's accuracy",
    "planted": "Planted",
    "found": "Found",
    "false": "Found without an effect",
    "peak_inside": "Peak inside the sphere",
    "connections_found": "Fraction of connections found",
    "time_correlation": "Correlation in time",
}


@dataclass(frozen=True)
class ControlEntry:
    """All that a report says of one control."""

    name: str
    title: str  # in lower case, for prose
    question: str
    outcome: str  # passed, failed, inconclusive or not_run
    done: str
    passes: str
    found: str  # or why it was not run


class ControlTable(NamedTuple):
    """The figures behind a control's verdict, and a note on how to read them."""

    name: str  # of the control
    title: str
    note: str
    table: pd.DataFrame


def control_entries(content: Content) -> list[ControlEntry]:
    """Describe every control, whether it was run or not."""
    entries = []
    for row in content.controls.to_dict("records"):
        name = row["control"]
        title, description = content.control_words[name]
        done = description.done
        if content.terms.is_regressor and name in IN_LABEL_UNITS:
            units = content.label_units or f"the units of {content.label or 'the label'}"
            done += f" {IN_LABEL_UNITS[name]} are in {units}."
        found = row["verdict"]
        if row["outcome"] != "not_run" and content.verdicts[name].is_outdated:
            found += f" {OUTDATED}"
        entries.append(
            ControlEntry(
                name, title, row["question"], row["outcome"], done, description.passes, found
            )
        )
    return entries


def control_tables(content: Content) -> list[ControlTable]:
    """Give the details of the controls of confounds and of planted effects, if they were run."""
    makers = {"confounds": _confounds, "nuisance_shift": _shifts, "planted": _planted}
    return [
        make(content.details[name], content.terms)
        for name, make in makers.items()
        if name in content.details
    ]


def _confounds(details: pd.DataFrame, terms: StudyTerms) -> ControlTable:
    groups = "two true classes apart"
    if terms.is_regressor:
        groups = "the upper from the lower half of the labels"
    note = (
        "Each row is a nuisance, tested on the explained and the training people, or on the "
        "explained ones alone if that showed more. Separation says how well the nuisance alone "
        f"tells {groups}, from 0 (not at all) to 1 (perfectly). Variance explained is the part of "
        f"the variance in the model's score, {terms.given_label}, that it explains beyond chance. "
        "The p value tests that part, and is corrected for the number of tests."
    )
    columns = {
        "Nuisance": details.covariate.map(plain_name),
        "People": details.n,
        "Separation": details.label,
        "Variance explained (%)": 100 * details.score,
        "p": details.p_score,
    }
    title = "Does the model's score follow a nuisance?"
    return ControlTable("confounds", title, _with_age(note, details), pd.DataFrame(columns))


def _shifts(details: pd.DataFrame, terms: StudyTerms) -> ControlTable:
    note = (
        f"A ridge regression, fitted to other {terms.people}, predicts each nuisance from the "
        f"scans; r is its correlation with the true values {terms.given_label}. The shift is how "
        "far the edits move that prediction, in standard deviations (SD) of the nuisance. Edits in "
        "the opposite direction count with the opposite sign. Each row shows the nuisance's "
        "clearest shift, over all directions and any sites, and its 95% interval and p value are "
        "corrected for that choice. One regression moves alike with all edits, so the number that "
        "agree proves nothing alone."
    )
    columns = {
        "Nuisance": details.marker.map(plain_name),
        "Direction": details.direction,
        "Shift (SD)": details["shift"],
        "Interval from": details.ci_low,
        "Interval to": details.ci_high,
        "p": details.p,
        "Edits that agree": details.agreeing,
        "Edits": details.edits,
        "r": details.predictor_r,
        "People": details.n,
    }
    title = "Do the edits move a nuisance?"
    return ControlTable("nuisance_shift", title, _with_age(note, details), pd.DataFrame(columns))


def _with_age(note: str, details: pd.DataFrame) -> str:
    return note if details.judged.all() else f"{note} {NEVER_JUDGED}"


def _planted(details: pd.DataFrame, terms: StudyTerms) -> ControlTable:
    sentences = [
        "Each row is a simulated study on the training scans.",
        f"It counts the {terms.model_element}s in which an effect was planted, those of them that "
        "came out significant, and those that did so without an effect.",
    ]
    if "time_correlation" in details:
        sentences.append(
            "The correlation in time is between the mean edit and the planted time course."
        )
    table = details.rename(columns=PLANTED_HEADINGS)
    return ControlTable("planted", "Planted effects", " ".join(sentences), table)


def nuisances_moved(content: Content) -> str:
    """Say in a sentence which nuisances the edits move, and which way; "" if none was tested."""
    shifts = content.details.get("nuisance_shift")
    if shifts is None:
        return ""
    moved = shifts[shifts.p <= ALPHA].sort_values("p")
    if moved.empty:
        nuisances = list_covariates(shifts.covariate, "or")
        return f"The edits do not clearly change the {nuisances} that the scans suggest."
    clauses = []
    for direction, rows in moved.groupby("direction", sort=False):
        looks = (f"{look_of(row)} ({abs(row['shift']):.2f} SD)" for row in rows.to_dict("records"))
        clauses.append(f"edits {direction} make scans look {listed(looks)}")
    return f"The {'; the '.join(clauses)}."
