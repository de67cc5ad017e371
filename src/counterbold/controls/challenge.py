"""The controls by name, and the questions that they answer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from counterbold.controls import (
    confounds,
    dependence,
    likeness,
    planted,
    shifts,
    simpler,
    stability,
)
from counterbold.controls import validity as trickery
from counterbold.controls.context import ControlContext
from counterbold.controls.dependence import AT_ANY_COST
from counterbold.controls.verdict import Verdict
from counterbold.errors import InputError, chosen_from
from counterbold.explain.result import Result
from counterbold.runtime.jobs import jobs
from counterbold.runtime.progress import progress, quietly
from counterbold.stats.nulls import summarize
from counterbold.stats.retraining import Retrain
from counterbold.store import fingerprint

ControlOptions = str | Iterable[str] | None


@dataclass(frozen=True)
class Control:
    question: str
    run: Callable[[ControlContext], Verdict]
    cheap: bool = True  # it trains no model, and no network


CONTROLS = {
    "accuracy": Control("Did the model learn anything?", trickery.accuracy),
    "judge": Control("Does another model agree?", trickery.judge),
    "attack": Control("Is it more than an adversarial trick?", trickery.attack),
    "realism": Control("Does it look like a real scan?", likeness.realism),
    "confounds": Control("Is the score free of known confounds?", confounds.confounds),
    "nuisance_shift": Control("Do the edits leave confounds alone?", shifts.nuisance_shift),
    "guidance_off": Control("Is it more than generator noise?", dependence.guidance_off),
    "randomised": Control("Does it depend on the model?", dependence.randomised),
    "shuffled_labels": Control("Does it depend on the labels?", dependence.shuffled_labels, False),
    "top_regions": Control("Do the top regions matter?", dependence.top_regions),
    "identity": Control("Is it still closest to its own scan?", likeness.identity),
    "copies": Control("Is it free of copied training scans?", likeness.copies),
    "halves": Control("Is it stable over training people?", stability.halves, False),
    "folds": Control("Is it stable over folds?", stability.folds),
    "seeds": Control("Is it stable over seeds?", stability.seeds, False),
    "strengths": Control("Is it stable over strengths?", stability.strengths, False),
    "simpler": Control("Does something simpler agree?", simpler.simpler),
    "planted": Control("Can the method find a known effect?", planted.planted, False),
}
OCCLUSION = "occlusion"  # a further map for `simpler`, at a forward pass per region and scan
DEPEND_ON_ARGUMENTS = {"shuffled_labels", "halves", "simpler"}  # on `retrain` or OCCLUSION
DEFAULT_CONTROL_OPTIONS = Verdict("not_run", "It runs when all controls are asked for.")


def challenge(
    result: Result, controls: ControlOptions = "cheap", retrain: Retrain | None = None
) -> pd.DataFrame:
    """Run controls. A row for each, with its `outcome` and its `verdict` in one sentence.

    controls: "cheap", "all", "none", or names. The result remembers them for its report.
    retrain: for "halves" and "shuffled_labels", a function from a cohort to a new model, if it is
    your own PyTorch one.
    """
    names = control_names(controls)
    if result.cohort is not None or retrain:  # else it was loaded, and could not run them again
        for name in DEPEND_ON_ARGUMENTS.intersection(names):
            result.checks.records.pop(f"control-{name}", None)
    run_controls(ControlContext(result, summarize(result), retrain, names))
    table = verdict_table(verdicts_of(result))
    return table[table.control.isin(names)].reset_index(drop=True)


def control_names(asked: ControlOptions) -> list[str]:
    groups = {"cheap": [name for name, own in CONTROLS.items() if own.cheap], "none": []}
    groups |= {"all": [*CONTROLS, OCCLUSION, AT_ANY_COST], OCCLUSION: ["simpler", OCCLUSION]}
    given = chosen_from("control", asked, [*groups, *CONTROLS])
    groups["randomised"] = ["randomised", AT_ANY_COST]
    return list(dict.fromkeys(own for name in given for own in groups.get(name, [name])))


def run_controls(trial: ControlContext) -> None:
    """Those asked for that have no verdict yet, and any whose verdict no longer holds."""
    verdicts = verdicts_of(trial.result)
    answered = {name for name, verdict in verdicts.items() if verdict.outcome != "not_run"}
    due = set(trial.asked) - answered
    if trial.result.cohort is not None:
        trial.people.keep_with(trial.result)
        due |= {
            name for name in trial.asked if verdicts.get(name, DEFAULT_CONTROL_OPTIONS).is_outdated
        }
    if "simpler" in answered and _is_outdated(verdicts["simpler"], trial):
        due.add("simpler")
    waiting = [name for name in CONTROLS if name in due]
    with progress("Running the controls", len(waiting)) as advance:
        for name in waiting:
            try:
                with quietly(), jobs(1):  # too small to be worth a job
                    verdict = CONTROLS[name].run(trial)
                if name == "simpler":
                    verdict = replace(verdict, null_key=_null_key(trial))
            except InputError as error:
                verdict = Verdict.of_error(error)
            trial.result.checks.put(f"control-{name}", verdict.to_record())
            advance(1)


def _is_outdated(verdict: Verdict, trial: ControlContext) -> bool:
    """Whether `simpler` lacks a map that is asked for now, or used another null."""
    if OCCLUSION in trial.asked and OCCLUSION not in verdict.details:  # type: ignore[operator]
        return True
    has_scans = trial.result.cohort is not None
    return has_scans and verdict.null_key != _null_key(trial)


def _null_key(trial: ControlContext) -> str:
    return fingerprint([trial.summary.fields.contrast, trial.summary.null.description])


def verdicts_of(result: Result) -> dict[str, Verdict]:
    stored = {name: result.checks.records.get(f"control-{name}") for name in CONTROLS}
    return {name: Verdict.from_record(record) for name, record in stored.items() if record}


def verdict_table(verdicts: Mapping[str, Verdict]) -> pd.DataFrame:
    rows = [
        (name, control.question, verdict.outcome, verdict.sentence, verdict.value)
        for name, control in CONTROLS.items()
        if (verdict := verdicts.get(name, DEFAULT_CONTROL_OPTIONS))
    ]
    return pd.DataFrame(rows, columns=["control", "question", "outcome", "verdict", "value"])
