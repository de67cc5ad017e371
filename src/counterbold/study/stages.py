"""The stages of a study. Each stores what it finishes, and skips what is already stored."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from counterbold.classifiers.builtin.catalogue import is_network, require_classes
from counterbold.classifiers.builtin.labels import require_numbers
from counterbold.classifiers.files.loading import is_factory
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.controls.context import ControlContext
from counterbold.data.cohort import Cohort
from counterbold.data.splits import are_continuous
from counterbold.differences.nuisances import Nuisances, as_adjust
from counterbold.errors import InputError, counted
from counterbold.evaluation.inventory import as_text, inventory
from counterbold.explain.explainer import Explainer
from counterbold.io.guesses import before_inventory
from counterbold.report.brains.drawing import Brains
from counterbold.runtime.jobs import jobs
from counterbold.runtime.progress import say
from counterbold.study import folder, models
from counterbold.study.analysing import run_analyses, stored_findings
from counterbold.study.checking import check, report, require_checks
from counterbold.study.facts import refresh_facts, require_same_groups, table_facts
from counterbold.study.folder import FIXED_FACTS
from counterbold.study.labels import require_label_type, with_label_type
from counterbold.study.layout import COUNTERFACTUALS, SETTINGS
from counterbold.study.locking import locked
from counterbold.study.model_checks import check_user_model
from counterbold.study.partition import (
    HeldOut,
    held_out_scans,
    is_sound,
    partition,
    scan_names,
    training_scans,
    without_scans,
)
from counterbold.study.reading import read_cohort, require_labels
from counterbold.study.reference import save_reference, with_chosen_reference
from counterbold.study.settings import Checks, Machine, Settings
from counterbold.study.targets import check_explain_args, regressor_arguments, with_target_value


def run(
    settings: Settings,
    out: Path,
    machine: Machine,
    checks: Checks,
    trust: bool = False,
    reference_atlas: Sequence[str] | None = None,
    **facts: Any,
) -> dict[str, Any]:
    """Fit, explain and report, and return the content of metrics.json."""
    require_checks(checks)
    with locked(out):
        cohort, explainer = fit(
            settings, out, machine, trust, checks.adjust, reference_atlas, **facts
        )
        context = _explain(out, cohort, explainer, checks)
        if settings.method == "cag" and cohort.classes and not stored_findings(out):
            with jobs(1):  # they edit a few maps at a time
                run_analyses(out, cohort, explainer, machine)
        return report(out, context=context)


def fit(
    settings: Settings,
    out: Path,
    machine: Machine,
    trust: bool = False,
    adjust: str | Iterable[str] | None = None,
    reference_atlas: Sequence[str] | None = None,
    **facts: Any,
) -> tuple[Cohort, Explainer]:
    """Read the data and check every option, then train the models.

    adjust: the nuisances of the later tests, so that a wrong name is refused before any training.
    reference_atlas: the files of the user's atlas of anatomical names, which the study remembers.
    facts: anything more to store with the study, such as the demo's planted regions.
    """
    explainer = models.new_explainer(settings, machine)
    require_label_type(settings)
    is_builtin = models.is_builtin(settings)
    if is_builtin:
        _check_builtin_options(settings)
    else:
        models.require_user_model(settings)
    with before_inventory():
        cohort = read_cohort(settings)
    settings = with_label_type(settings, cohort, out, trust)
    if settings.is_regression:
        settings = with_target_value(settings)
        _check_regression(settings, explainer)
    if is_builtin:
        _require_learnable(settings, cohort, _label_origin(settings), fewest=3)
    _, prior_people = explainer.start(cohort)
    held_out = _choose_held_out(settings, cohort, set(prior_people), out)
    say(as_text(inventory(cohort, settings.is_regression)))

    user_model = _check_classifier(settings, cohort, held_out, explainer, trust)
    classes = cohort.classes if user_model is None else user_model.classes
    check_explain_args(settings, cohort, classes)
    if adjust:
        Nuisances.of(cohort, as_adjust(adjust))
    Brains.of(cohort.anatomy, (), settings.flatten_args.get("surfaces"))  # refuses bad meshes
    named = with_chosen_reference(cohort.anatomy, reference_atlas) if reference_atlas else None

    verb = "Holding out" if is_builtin or settings.split else "Choosing"
    in_turn = f", in {len(held_out)} folds, one at a time" if len(held_out) > 1 else ""
    say(f"{verb} {counted(sum(map(len, held_out.values())), 'scan')}{in_turn}.")
    facts |= {
        "digest": cohort.digest,
        "label": settings.source.get("label"),
        "held_out": held_out,
        "prior": explainer.prior_digest,
        **table_facts(settings, cohort, held_out),
    }
    with locked(out):
        require_same_groups(out, cohort)
        folder.claim(out, settings, facts)
        try:
            explainer = models.fit_all(settings, cohort, held_out, user_model, out, machine)
        except InputError:
            folder.release_if_empty(out)
            raise
        if named:
            save_reference(out, named.reference)
    return cohort, explainer


def explain(out: Path, machine: Machine, checks: Checks, trust: bool = False) -> ControlContext:
    """Explain the held-out people of a fitted study, and test what changed."""
    require_checks(checks)
    with locked(out):
        cohort, explainer = _reopen(out, machine, trust)
        return _explain(out, cohort, explainer, checks)


def analyse(
    out: Path, machine: Machine, trust: bool, only: list[str] | None, replicates: int
) -> dict[str, Any]:
    """Run the CAG paper's analyses on a fitted study, and report them."""
    with locked(out):
        cohort, explainer = _reopen(out, machine, trust)
        run_analyses(out, cohort, explainer, machine, only, replicates)
        return report(out, context=_explain(out, cohort, explainer, Checks()))


def _reopen(out: Path, machine: Machine, trust: bool) -> tuple[Cohort, Explainer]:
    """Read a fitted study's data and models again, and make sure that the data are the same."""
    settings, facts = folder.read(out)
    if is_factory(settings.classifier) and not trust:
        raise InputError(
            f"The study in {out} runs {settings.classifier}; if you trust it, add --trust."
        )
    cohort = read_cohort(settings)
    held_out = facts["held_out"]
    names = set().union(*held_out.values())
    folder.require_same(out, FIXED_FACTS["digest"], facts["digest"], cohort.digest)
    folder.require_same(out, FIXED_FACTS["held_out"], names, names & {scan.name for scan in cohort})
    refresh_facts(out, cohort)
    if models.is_builtin(settings):
        classifier = models.load_builtin(held_out, out, machine)
    else:
        classifier = models.load_user_model(settings, cohort, held_out, trust)
    return cohort, models.load_fitted(out, classifier, training_scans(cohort, held_out), machine)


def _explain(out: Path, cohort: Cohort, explainer: Explainer, checks: Checks) -> ControlContext:
    settings, facts = folder.read(out)
    test = held_out_scans(cohort, facts["held_out"])
    arguments = settings.explain_args
    if settings.is_regression:
        arguments = regressor_arguments(
            settings, Folds.of(explainer.classifier), test, facts.get("units")
        )
    say(
        f"Explaining {counted(len(test), 'scan')} at strength {explainer.describe()['strength']:g}."
    )
    result = explainer.explain(test, **arguments, folder=out / COUNTERFACTUALS)
    return check(out, result, checks)


def _label_origin(settings: Settings) -> str:
    """The subject of a message about the labels: their column and their file."""
    source = settings.source
    file = source.get("events") or source.get("participants") or source["data"]
    return f"The label {source.get('label', 'trial_type')!r} of {file}"


def _check_builtin_options(settings: Settings) -> None:
    require_labels(settings.source)
    allowed = ["weights"] if settings.classifier == "vgg16" else []
    misplaced = [name for name in settings.model if name not in allowed]
    if misplaced:
        raise InputError(f"The option for {misplaced[0]} goes with a --classifier of your own.")


def _check_regression(settings: Settings, explainer: Explainer) -> None:
    remedy = "or give --label-type categorical if the labels are classes"
    if is_network(settings.classifier):
        raise InputError(
            f"{settings.classifier} learns only classes. For a regressor leave out --classifier, "
            f"{remedy}."
        )
    explainer.check_for_regressor(f", {remedy}")


def _require_learnable(settings: Settings, cohort: Cohort, origin: str, fewest: int = 2) -> None:
    """Refuse labels that no built-in model could learn. fewest: the scans that a class needs."""
    if settings.is_regression:
        require_numbers(cohort, origin)
    else:
        require_classes(cohort, origin, fewest)


def _choose_held_out(
    settings: Settings, cohort: Cohort, prior_people: set[str], out: Path
) -> HeldOut:
    """A study of continuous labels keeps a sound split, since format 1 drew it another way."""
    if are_continuous(cohort.labels) and not settings.split and (out / SETTINGS).exists():
        held_out = folder.read(out)[1]["held_out"]
        if is_sound(held_out, cohort):
            return held_out
    return scan_names(partition(cohort, settings, prior_people))


def _check_classifier(
    settings: Settings, cohort: Cohort, held_out: HeldOut, explainer: Explainer, trust: bool
) -> Model | Folds | None:
    """Make sure that a built-in classifier can be trained, or try the user's and return it."""
    if models.is_builtin(settings):
        origin = f"{_label_origin(settings)}, without the held-out people,"
        for names in held_out.values():
            _require_learnable(settings, without_scans(cohort, names), origin)
        return None
    user_model = models.load_user_model(settings, cohort, held_out, trust)
    check_user_model(settings, user_model, cohort, held_out)
    explainer.check(cohort, user_model)
    return user_model
