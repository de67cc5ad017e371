"""`compare`: run the protocol in a folder, and write its tables and its page."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from itertools import product
from pathlib import Path
from typing import Any

from counterbold.classifiers.builtin.catalogue import CLASSIFIERS, is_network, require_classes
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, chosen_from, format_names, require_choice, require_types
from counterbold.evaluation.frechet import INCEPTION, Fid, inception
from counterbold.explain.explainer import Explainer
from counterbold.io.writing.rewriting import replace_export
from counterbold.methods.attribution import ATTRIBUTIONS
from counterbold.report.record import versions
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.jobs import current_jobs
from counterbold.runtime.trainer import Training
from counterbold.store import PRIVATE_FOLDER
from counterbold.study.compare.comparison import Comparison
from counterbold.study.compare.entries import entries
from counterbold.study.compare.method_runs import Fold
from counterbold.study.compare.page import comparison_files
from counterbold.study.compare.protocol import protocol_folds
from counterbold.study.folder import WORK, locked
from counterbold.study.partition import require_unseen


def compare(
    cohort: Cohort | Mapping[str, Cohort],
    out: str | Path,
    methods: str | Iterable[str] = "all",
    *,
    classifier: str | None = None,
    folds: int = 5,
    attributions: Iterable[str] = (),
    planted: Iterable[str] = (),
    fid: bool | str | Path = False,
    **options: Any,
) -> Comparison:
    """Methods on the same folds, with an independent judge. Given again, it continues or adds.

    cohort: labelled scans, or the same people's under several atlases, by name.
    methods: "all", "ablations", or such as "dime:tau=30,scans=4 dreamr:fractions=1|2|8".
    classifier: a built-in one; BolT for series and the CNN for maps by default.
    planted: the names of the regions that carry a known effect, to score the maps against.
    fid: whether to compute it, or the folder of Inception's weights.
    options: those of `Training`, where `minutes` is per method and fold; and any of the methods'.
    """
    cohorts = {cohort.anatomy.source or "–": cohort} if isinstance(cohort, Cohort) else dict(cohort)
    shared = {f.name: options.pop(f.name) for f in fields(Training) if f.name in options}
    require_types(Training, shared)
    first, training, out = next(iter(cohorts.values())), Training(**shared), Path(out)
    classifier = classifier or ("bolt" if first.kind == "series" else "cnn")
    require_choice("classifier", classifier, CLASSIFIERS)
    rows, maps, truth = (
        entries(methods, first.kind, options),
        _attributions(attributions, classifier),
        list(planted),
    )
    for own in cohorts.values():
        _check(own, first, truth)
    splits = {name: protocol_folds(own, folds, training.seed) for name, own in cohorts.items()}
    for name, row in product(cohorts, rows):
        _, seen = Explainer(row.method, **asdict(training) | row.options).start(cohorts[name])
        for split in splits[name]:
            require_unseen(split.test, cohorts[name], set(seen))
            require_unseen(split.independent, cohorts[name], set(seen))
    if not (out / WORK).exists() and (other := next(out.glob("[!.]*"), None)):
        raise InputError(f"{out} holds {other.name} and is no comparison; give another --out.")
    if (asked := current_jobs()).devices * asked.nodes > 1:
        raise InputError("A comparison times each method on one device; spread it with jobs alone.")
    device = "cuda" if asked.gpu else Hardware.choose(training.device).device.type
    scorer = Fid(inception(None if fid is True else fid)) if fid else None

    preferred = [row.name for row in rows if row.name == "ablation"] + [
        row.name for row in rows if row.method == "dreamr"
    ]
    comparison = Comparison([*preferred, rows[0].name][0])
    with locked(out):
        (out / WORK).mkdir(PRIVATE_FOLDER, exist_ok=True)  # it holds scans
        for name in cohorts:
            parts = [
                Fold(k, split.train, split.test, classifier, training, out / WORK, device)
                for k, split in enumerate(splits[name])
            ]
            independent = [split.independent for split in splits[name]]
            comparison.add(name, parts, independent, rows, truth, scorer)
            comparison.add_attributions(name, parts, maps, truth)
        known = {
            "kind": first.kind,
            "folds": folds,
            "classifier": classifier,
            "fid_weights": INCEPTION if fid else None,
        }
        comparison.facts |= known | _facts(comparison, training, first)
        replace_export(out, comparison_files(comparison))
    return comparison


def _attributions(given: Iterable[str], classifier: str) -> list[str]:
    possible = [name for name in ATTRIBUTIONS if is_network(classifier) or name != "grad_cam"]
    names = chosen_from(f"attribution for the {classifier} classifier:", given, ["all", *possible])
    return list(possible if "all" in names else dict.fromkeys(names))


def _check(cohort: Cohort, first: Cohort, planted: list[str]) -> None:
    require_classes(cohort, "The cohort", fewest=3)
    if differing := set(cohort.people) ^ set(first.people):
        raise InputError(
            f"The atlases need the same people; one lacks {format_names(sorted(differing))}."
        )
    if unknown := set(planted) - set((cohort.projection or cohort).regions):
        raise InputError(
            f"There is no region {format_names(sorted(map(str, unknown)))} to be planted."
        )


def _facts(comparison: Comparison, training: Training, cohort: Cohort) -> dict[str, Any]:
    scans = comparison.scans.drop_duplicates(["atlas", "scan"])
    return asdict(training) | {
        "balanced_accuracy": balanced_accuracy(list(scans.label), list(scans.predicted)),
        "judge's_balanced_accuracy": balanced_accuracy(list(scans.label), list(scans.judged)),
        "versions": versions(),
        "hash_of_the_scans_and_labels": cohort.digest,
    }
