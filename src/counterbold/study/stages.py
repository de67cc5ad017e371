"""Fit, explain and report. Each stage stores what it finishes, and skips what is stored."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from counterbold import store
from counterbold.analysis.inventory import as_text, inventory
from counterbold.analysis.metrics import balanced_accuracy, cohort_figures, evaluate
from counterbold.classifiers.builtin import (
    CLASSIFIERS,
    load_classifier,
    require_classes,
    train_classifier,
)
from counterbold.controls.site import site_only_accuracy
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError, require_choice
from counterbold.explain.explainer import Explainer, Result, load_explainer
from counterbold.io.export import write_table
from counterbold.io.load import load
from counterbold.report import report as write_report
from counterbold.runtime.progress import say
from counterbold.study import folder
from counterbold.study.folder import CHECKPOINTS, COUNTERFACTUALS, INDEX, MODELS
from counterbold.study.settings import Machine, Settings

CLASSIFIER_BUDGET = 0.3  # its share of `minutes`


def run(settings: Settings, out: Path, machine: Machine, **facts: Any) -> dict[str, Any]:
    explain(out, machine, fit(settings, out, machine, **facts))
    return report(out)


def fit(settings: Settings, out: Path, machine: Machine, **facts: Any) -> Cohort:
    """Check everything, then train the classifier and the explainer. Returns the cohort."""
    require_choice("classifier", settings.classifier, CLASSIFIERS)
    options = settings.options | _training(settings, 1 - CLASSIFIER_BUDGET) | asdict(machine)
    explainer = Explainer(settings.method, **options)
    cohort = load(**settings.source)
    label = settings.source.get("label", "trial_type")
    origin = next(filter(None, map(settings.source.get, ("events", "participants", "data"))))
    column = f"The label {label!r} of {origin}"
    require_classes(cohort, column, fewest=3)
    require_choice("target", settings.target or "all", [*cohort.classes, "all"])
    train, test = _split(cohort, settings, seen=set(explainer.start(cohort)[1]))
    require_classes(train, f"{column}, without the held-out people,")
    say(
        f"{as_text(inventory(cohort))}\nHolding out {len(test)} scans of {len(test.people)} people."
    )
    facts |= {
        "digest": cohort.digest,
        "label": label,
        "held_out": [scan.name for scan in test],
        "site_only_balanced_accuracy": site_only_accuracy(train, test),
        "excluded": [asdict(exclusion) for exclusion in cohort.excluded],
    }
    with folder.locked(out):
        folder.claim(out, settings, facts)
        models, checkpoints = out / MODELS, out / CHECKPOINTS
        if not (models / "classifier.json").exists():
            say("Training the classifier.")
            options = _training(settings, CLASSIFIER_BUDGET) | asdict(machine)
            trained = train_classifier(
                train, settings.classifier, checkpoints=checkpoints, **options
            )
            trained.save(models)
        if not (models / "explainer.json").exists():
            say("Fitting the explainer.")
            classifier = load_classifier(models, **asdict(machine))
            explainer.fit(train, classifier, checkpoints).save(models)
        shutil.rmtree(checkpoints, ignore_errors=True)
    return cohort


def explain(out: Path, machine: Machine, cohort: Cohort | None = None) -> None:
    """Explain the held-out people of a fitted study."""
    settings, facts = folder.read(out)
    explainer = _load_models(out, machine)
    cohort = cohort or load(**settings.source)
    folder.require_same_data(out, facts, cohort.digest)
    held_out = set(facts["held_out"])
    test = cohort.subset(scan for scan in cohort if scan.name in held_out)
    say(f"Explaining {len(test)} scans at strength {explainer.fitted.strength:g}.")
    with folder.locked(out):
        result = explainer.explain(test, settings.target, folder=out / COUNTERFACTUALS)
        files = [path.name for path in result.files]
        store.save(out / INDEX, "result", store.Record({"files": files, "regions": result.regions}))


def report(out: Path) -> dict[str, Any]:
    """Write the tables and the page of an explained study. Returns its cohort figures."""
    _, facts = folder.read(out)
    result = load_result(out)
    table = evaluate(result)
    scans = table.drop_duplicates("scan")
    metrics = {
        "balanced_accuracy": balanced_accuracy(list(scans.label), list(scans.predicted)),
        "site_only_balanced_accuracy": facts["site_only_balanced_accuracy"],
        **cohort_figures(table),
        "method": result.explainer.describe(),
    }
    with folder.locked(out):
        write_table(table, out / folder.SCANS)
        store.write_atomically(out / folder.METRICS, json.dumps(metrics, indent=1))
        write_report(result, out / folder.REPORT, facts)
    return metrics


def load_result(out: str | Path) -> Result:
    """The explanations that `counterbold run` left in a folder."""
    out = Path(out)
    if (out / folder.SETTINGS).exists() and not (out / INDEX).exists():
        raise InputError(f"The study in {out} is not explained yet; run `counterbold explain`.")
    index = store.load(out / INDEX, "result").settings
    files = [out / COUNTERFACTUALS / name for name in index["files"]]
    explanations = [Explanation.load(path) for path in files]
    return Result(explanations, _load_models(out, Machine()), index["regions"], files)


def _load_models(out: Path, machine: Machine) -> Explainer:
    classifier = load_classifier(out / MODELS, **asdict(machine))
    return load_explainer(out / MODELS, classifier, **asdict(machine))


def _training(settings: Settings, share: float) -> dict[str, Any]:
    minutes = settings.training.get("minutes")
    return settings.training | {"minutes": minutes and share * minutes}


def _split(cohort: Cohort, settings: Settings, seen: set[str]) -> tuple[Cohort, Cohort]:
    """Hold out only people who are not among those `seen` by a saved prior."""
    seed, by = settings.training.get("seed", 0), "person" if len(cohort.people) > 1 else "run"
    _, test = cohort.split(settings.test, seed, by)
    if seen.intersection(test.people):
        unseen = cohort.subset(scan for scan in cohort if scan.participant not in seen)
        if not unseen:
            prior = settings.options["prior"]
            raise InputError(f"The prior in {prior} was trained on all of these people.")
        share = len(test.people) / len(unseen.people)
        test = unseen.split(share, seed)[1] if share < 1 else unseen
    held_out = set(test)
    return cohort.subset(scan for scan in cohort if scan not in held_out), test
