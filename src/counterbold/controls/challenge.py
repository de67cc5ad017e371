"""List the controls by name, run them, and store their verdicts with the result."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from counterbold.controls import model_dependence, stability, validity
from counterbold.controls.confounds import confounds
from counterbold.controls.context import ControlContext
from counterbold.controls.identity import copies, identity
from counterbold.controls.model_dependence import TRAIN_NETWORKS
from counterbold.controls.nuisance_shift import nuisance_shift
from counterbold.controls.planted import planted
from counterbold.controls.realism import realism
from counterbold.controls.simpler_maps import OCCLUSION, simpler
from counterbold.controls.top_regions import top_regions
from counterbold.controls.verdict import Verdict
from counterbold.errors import InputError, chosen_from
from counterbold.explain.explainer import Result
from counterbold.runtime.jobs import jobs
from counterbold.runtime.progress import progress, quietly
from counterbold.stats.nulls import summarize
from counterbold.stats.retraining import Retrain
from counterbold.store import fingerprint

ControlOptions = str | Iterable[str] | None


@dataclass(frozen=True)
class Control:
    """A reviewer's question, and the function that answers it."""

    question: str
    run: Callable[[ControlContext], Verdict]
    cheap: bool = True  # it trains no model, and no network


CONTROLS = {
    "accuracy": Control("Did the model learn anything?", validity.accuracy),
    "judge": Control("Does another model agree?", validity.judge),
    "attack": Control("Is it more than an adversarial trick?", validity.attack),
    "realism": Control("Does it look like a real scan?", realism),
    "confounds": Control("Is the score free of known confounds?", confounds),
    "nuisance_shift": Control("Do the edits leave confounds alone?", nuisance_shift),
    "guidance_off": Control("Is it more than generator noise?", model_dependence.guidance_off),
    "randomised": Control("Does it depend on the model?", model_dependence.randomised),
    "shuffled_labels": Control(
        "Does it depend on the labels?", model_dependence.shuffled_labels, cheap=False
    ),
    "top_regions": Control("Do the top regions matter?", top_regions),
    "identity": Control("Is it still closest to its own scan?", identity),
    "copies": Control("Is it free of copied training scans?", copies),
    "halves": Control("Is it stable over training people?", stability.halves, cheap=False),
    "folds": Control("Is it stable over folds?", stability.folds),
    "seeds": Control("Is it stable over seeds?", stability.seeds, cheap=False),
    "strengths": Control("Is it stable over strengths?", stability.strengths, cheap=False),
    "simpler": Control("Does something simpler agree?", simpler),
    "planted": Control("Can the method find a known effect?", planted, cheap=False),
}
DEPEND_ON_ARGUMENTS = {"shuffled_labels", "halves", "simpler"}  # on `retrain` or OCCLUSION
NOT_REQUESTED = Verdict("not_run", "It runs when all controls are asked for.")


def challenge(
    result: Result, controls: ControlOptions = "cheap", retrain: Retrain | None = None
) -> pd.DataFrame:
    """Run the checks that a sceptical reviewer would ask for.

    The result remembers the verdicts, so its report shows them too.

    Args:
        result: The explanations to check, from `Explainer.explain`.
        controls: "cheap" for those that train no model, "all", "none", or the names of controls,
            as a list or separated by commas.
        retrain: A function that takes a cohort and returns a model newly trained on it. "halves"
            and "shuffled_labels" need it, unless the model is built in or from scikit-learn.

    Returns:
        A table with a row for each control. Its columns are `control` (the name), `question`,
        `outcome` ("passed", "failed", "inconclusive" or "not_run"), `verdict` (one sentence) and
        `value` (the figure that decided the outcome).

    Example:
        >>> cohort, _ = cb.simulate(people=80, regions=12, frames=64, size=1.0)
        >>> train, test = cohort.split()
        >>> result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
        >>> cb.challenge(result, "accuracy,copies")[["control", "outcome"]]
            control outcome
        0  accuracy  passed
        1    copies  passed
    """
    names = control_names(controls)
    can_run_again = result.cohort is not None or retrain is not None
    if can_run_again:
        for name in DEPEND_ON_ARGUMENTS.intersection(names):
            result.checks.records.pop(f"control-{name}", None)
    run_controls(ControlContext(result, summarize(result), retrain, names))
    table = verdict_table(verdicts_of(result))
    return table[table.control.isin(names)].reset_index(drop=True)


def control_names(controls: ControlOptions) -> list[str]:
    """Expand a user's choice into names of controls, and the switches that it implies."""
    groups = {
        "cheap": [name for name, control in CONTROLS.items() if control.cheap],
        "none": [],
        "all": [*CONTROLS, OCCLUSION, TRAIN_NETWORKS],
        OCCLUSION: ["simpler", OCCLUSION],
    }
    choices = chosen_from("control", controls, [*groups, *CONTROLS])
    expansions = groups | {"randomised": ["randomised", TRAIN_NETWORKS]}
    names = [name for choice in choices for name in expansions.get(choice, [choice])]
    return list(dict.fromkeys(names))


def run_controls(context: ControlContext) -> None:
    """Run the controls that are due, and store their verdicts with the result."""
    if context.result.cohort is not None:
        context.people.store_in(context.result)
    names = _due_controls(context)
    with progress("Running the controls", len(names)) as advance:
        for name in names:
            context.result.checks.put(f"control-{name}", _run_control(name, context).to_record())
            advance(1)


def _due_controls(context: ControlContext) -> list[str]:
    """Name the requested controls without a verdict, and any whose verdict no longer holds."""
    verdicts = verdicts_of(context.result)
    answered = {name for name, verdict in verdicts.items() if verdict.outcome != "not_run"}
    due = set(context.requested) - answered
    if context.result.cohort is not None:
        due |= {
            name for name in answered.intersection(context.requested) if verdicts[name].is_outdated
        }
    if "simpler" in answered and _is_simpler_outdated(verdicts["simpler"], context):
        due.add("simpler")
    return [name for name in CONTROLS if name in due]


def _run_control(name: str, context: ControlContext) -> Verdict:
    try:
        with quietly(), jobs(1):  # too little work to run in parallel
            verdict = CONTROLS[name].run(context)
    except InputError as error:
        return Verdict.of_error(error)
    if name == "simpler":
        return replace(verdict, null_key=_null_key(context))
    return verdict


def _is_simpler_outdated(verdict: Verdict, context: ControlContext) -> bool:
    """Whether `simpler` lacks a map that is requested now, or used another permutation test."""
    if OCCLUSION in context.requested and OCCLUSION not in verdict.details:  # type: ignore[operator]
        return True
    has_scans = context.result.cohort is not None
    return has_scans and verdict.null_key != _null_key(context)


def _null_key(context: ControlContext) -> str:
    return fingerprint([context.summary.features.contrast, context.summary.null.description])


def verdicts_of(result: Result) -> dict[str, Verdict]:
    """Read the verdicts that are stored with a result, by the names of their controls."""
    records = {name: result.checks.records.get(f"control-{name}") for name in CONTROLS}
    return {name: Verdict.from_record(record) for name, record in records.items() if record}


def verdict_table(verdicts: Mapping[str, Verdict]) -> pd.DataFrame:
    """Make a row for every control. One without a verdict is listed as not run."""
    rows = []
    for name, control in CONTROLS.items():
        verdict = verdicts.get(name, NOT_REQUESTED)
        rows.append((name, control.question, verdict.outcome, verdict.sentence, verdict.value))
    return pd.DataFrame(rows, columns=["control", "question", "outcome", "verdict", "value"])
