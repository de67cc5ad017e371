"""List the controls by name, run them, and store their verdicts with the result."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace

import pandas as pd

from counterbold.controls import (
    confounds,
    identity,
    model_dependence,
    nuisance_shift,
    planted,
    realism,
    simpler_maps,
    stability,
    top_regions,
    validity,
)
from counterbold.controls.context import ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.model_dependence import TRAIN_NETWORKS
from counterbold.controls.simpler_maps import OCCLUSION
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
    """A reviewer's question, the function that answers it, and the one that puts it into words."""

    title: str  # for prose
    question: str
    run: Callable[[ControlContext], Verdict]
    describe: Callable[[StudyTerms], Description]
    cheap: bool = True  # it trains no model, and no network
    reads_every_scan: bool = False  # the others have too little work for jobs


CONTROLS = {
    "accuracy": Control(
        "accuracy",
        "Did the model learn anything?",
        validity.accuracy,
        validity.describe_accuracy,
        reads_every_scan=True,
    ),
    "judge": Control("judge", "Does another model agree?", validity.judge, validity.describe_judge),
    "attack": Control(
        "attack",
        "Are the edits more than an adversarial trick?",
        validity.attack,
        validity.describe_attack,
    ),
    "realism": Control(
        "realism",
        "Do the counterfactuals look like real scans?",
        realism.realism,
        realism.describe_realism,
    ),
    "confounds": Control(
        "confounds",
        "Is the model's score free of known confounds?",
        confounds.confounds,
        confounds.describe_confounds,
    ),
    "nuisance_shift": Control(
        "moved nuisances",
        "Do the edits leave confounds alone?",
        nuisance_shift.nuisance_shift,
        nuisance_shift.describe_nuisance_shift,
    ),
    "guidance_off": Control(
        "no guidance",
        "Are the edits more than the method's own noise?",
        model_dependence.guidance_off,
        model_dependence.describe_guidance_off,
    ),
    "randomised": Control(
        "randomised model",
        "Do the edits depend on the model?",
        model_dependence.randomised,
        model_dependence.describe_randomised,
    ),
    "shuffled_labels": Control(
        "shuffled labels",
        "Do the edits depend on the labels?",
        model_dependence.shuffled_labels,
        model_dependence.describe_shuffled_labels,
        cheap=False,
    ),
    "top_regions": Control(
        "top regions",
        "Do the most changed regions matter?",
        top_regions.top_regions,
        top_regions.describe_top_regions,
    ),
    "identity": Control(
        "identity",
        "Is each counterfactual still closest to its own scan?",
        identity.identity,
        identity.describe_identity,
    ),
    "copies": Control(
        "copying",
        "Are the counterfactuals free of copied training scans?",
        identity.copies,
        identity.describe_copies,
        reads_every_scan=True,
    ),
    "halves": Control(
        "split halves",
        "Do other training scans give the same edits?",
        stability.halves,
        stability.describe_halves,
        cheap=False,
    ),
    "folds": Control(
        "agreement of folds",
        "Do the folds give the same edits?",
        stability.folds,
        stability.describe_folds,
    ),
    "seeds": Control(
        "agreement of seeds",
        "Does another random seed give the same edits?",
        stability.seeds,
        stability.describe_seeds,
        cheap=False,
    ),
    "strengths": Control(
        "agreement of strengths",
        "Do weaker and stronger edits agree?",
        stability.strengths,
        stability.describe_strengths,
        cheap=False,
    ),
    "simpler": Control(
        "simpler maps",
        "Does a simpler map agree?",
        simpler_maps.simpler,
        simpler_maps.describe_simpler,
    ),
    "planted": Control(
        "planted effects",
        "Can the method find a known effect?",
        planted.planted,
        planted.describe_planted,
        cheap=False,
    ),
}
DEPEND_ON_ARGUMENTS = {"shuffled_labels", "halves", "simpler"}  # on `retrain` or OCCLUSION
# These hold the features of many scans, whose memory the later controls can then use.
LAST_TO_USE = {"attack": "judges", "nuisance_shift": "population"}
NOT_REQUESTED = Verdict("not_run", "It was not asked for.")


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

    Examples:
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
            if name in LAST_TO_USE:
                context.forget(LAST_TO_USE[name])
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
    control = CONTROLS[name]
    try:
        with quietly(), nullcontext() if control.reads_every_scan else jobs(1):
            verdict = control.run(context)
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


def describe_controls(terms: StudyTerms) -> dict[str, tuple[str, Description]]:
    """Give each control's title and description, by its name."""
    return {name: (control.title, control.describe(terms)) for name, control in CONTROLS.items()}
