"""Fit, explain and report. Each stage stores what it finishes, and skips what is stored."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from counterbold.classifiers.builtin.catalogue import require_classes
from counterbold.classifiers.files.loading import is_factory
from counterbold.controls.context import ControlContext
from counterbold.data.cohort import Cohort
from counterbold.differences.nuisances import Nuisances, as_adjust
from counterbold.errors import InputError, require_choice
from counterbold.evaluation.inventory import as_text, inventory
from counterbold.explain.explainer import Explainer
from counterbold.explain.targets import frozen_in
from counterbold.io.guesses import before_inventory
from counterbold.report.brains import Brains
from counterbold.runtime.jobs import jobs
from counterbold.runtime.progress import say
from counterbold.study import folder, models
from counterbold.study.analysing import run_analyses, stored_findings
from counterbold.study.checking import check, report, require_checks
from counterbold.study.facts import refresh, require_same_groups, table_facts
from counterbold.study.folder import COUNTERFACTUALS, FIXED
from counterbold.study.partition import partition
from counterbold.study.reading import read_cohort, require_labels
from counterbold.study.settings import Checks, Machine, Settings


def run(
    settings: Settings,
    out: Path,
    machine: Machine,
    checks: Checks,
    trust: bool = False,
    **facts: Any,
) -> dict[str, Any]:
    require_checks(checks)
    with folder.locked(out):
        cohort, explainer = fit(settings, out, machine, trust, checks.adjust, **facts)
        trial = _explain(out, cohort, explainer, checks)
        if settings.method == "cag" and cohort.classes and not stored_findings(out):
            with jobs(1):  # they edit a few maps at a time
                run_analyses(out, cohort, explainer, machine)
        return report(out, trial=trial)


def fit(
    settings: Settings,
    out: Path,
    machine: Machine,
    trust: bool = False,
    adjust: str | Iterable[str] | None = None,
    **facts: Any,
) -> tuple[Cohort, Explainer]:
    """Check everything, also the `adjust` of the tests to come, then train the models."""
    explainer, classifier = models.new_explainer(settings, machine), None
    if models.is_builtin(settings):
        _check_builtin(settings)
    with before_inventory():
        cohort = read_cohort(settings)
    if models.is_builtin(settings):
        require_classes(cohort, _label_origin(settings), fewest=3)
    groups = partition(cohort, settings, seen=set(explainer.start(cohort)[1]))
    held_out = {fold: [scan.name for scan in scans] for fold, scans in groups.items()}
    say(as_text(inventory(cohort)))
    if models.is_builtin(settings):
        classes, origin = cohort.classes, f"{_label_origin(settings)}, without the held-out people,"
        for names in held_out.values():
            require_classes(models.without(cohort, names), origin)
    else:
        classifier = models.load_own(settings, cohort, held_out, trust)
        models.try_own(settings, classifier, cohort, held_out)
        explainer.check(cohort, classifier)
        classes = classifier.classes
    _check_asked(settings.asked, cohort, classes)
    if adjust:
        Nuisances.of(cohort, as_adjust(adjust))
    Brains.of(cohort.anatomy, (), settings.drawing.get("surfaces"))
    is_held_out = models.is_builtin(settings) or settings.split
    say(f"{'Holding out' if is_held_out else 'Choosing'} {sum(map(len, groups.values()))} scans.")
    facts |= {
        "digest": cohort.digest,
        "label": settings.source.get("label"),
        "held_out": held_out,
        "prior": explainer.prior_digest,
        **table_facts(settings, cohort, held_out),
    }
    with folder.locked(out):
        require_same_groups(out, cohort)
        folder.claim(out, settings, facts)
        return cohort, models.fit_all(settings, cohort, held_out, classifier, out, machine)


def explain(out: Path, machine: Machine, checks: Checks, trust: bool = False) -> ControlContext:
    """Explain the held-out people of a fitted study, and test what changed."""
    require_checks(checks)
    with folder.locked(out):
        return _explain(out, *_reopen(out, machine, trust), checks)


def analyse(
    out: Path, machine: Machine, trust: bool, only: list[str] | None, replicates: int
) -> dict[str, Any]:
    """Run the CAG paper's analyses on a fitted study, and report them."""
    with folder.locked(out):
        cohort, explainer = _reopen(out, machine, trust)
        run_analyses(out, cohort, explainer, machine, only, replicates)
        return report(out, trial=_explain(out, cohort, explainer, Checks()))


def _reopen(out: Path, machine: Machine, trust: bool) -> tuple[Cohort, Explainer]:
    settings, facts = folder.read(out)
    if is_factory(settings.classifier) and not trust:
        raise InputError(
            f"The study in {out} runs {settings.classifier}; if you trust it, add --trust."
        )
    cohort = read_cohort(settings)
    named = set().union(*facts["held_out"].values())
    folder.require_same(out, FIXED["digest"], facts["digest"], cohort.digest)
    folder.require_same(out, FIXED["held_out"], named, named & {scan.name for scan in cohort})
    refresh(out, cohort)
    if models.is_builtin(settings):
        classifier = models.load_builtin(facts["held_out"], out, machine)
    else:
        classifier = models.load_own(settings, cohort, facts["held_out"], trust)
    train = models.without(cohort, facts["held_out"].get("", []))
    return cohort, models.load_fitted(out, classifier, train, machine)


def _explain(out: Path, cohort: Cohort, explainer: Explainer, checks: Checks) -> ControlContext:
    settings, facts = folder.read(out)
    test = models.held(cohort, facts["held_out"])
    say(f"Explaining {len(test)} scans at strength {explainer.describe()['strength']:g}.")
    result = explainer.explain(test, **settings.asked, folder=out / COUNTERFACTUALS)
    return check(out, result, checks)


def _label_origin(settings: Settings) -> str:
    origin = next(filter(None, map(settings.source.get, ("events", "participants", "data"))))
    return f"The label {settings.source.get('label', 'trial_type')!r} of {origin}"


def _check_builtin(settings: Settings) -> None:
    require_labels(settings.source)
    own = [name for name in settings.model if (name, settings.classifier) != ("weights", "vgg16")]
    for what in own + ["tolerance"] * ("tolerance" in settings.asked):
        raise InputError(f"The option for {what} goes with a --classifier of your own.")


def _check_asked(asked: dict[str, Any], cohort: Cohort, classes: list[str]) -> None:
    frozen_in(cohort, *map(asked.get, ("freeze_regions", "freeze_frames", "only_network")))
    if classes:
        require_choice("target", asked.get("target", "all"), [*classes, "all"])
