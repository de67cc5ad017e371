"""`compare`: run the protocol in a folder, and write its tables and its page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from counterbold.classifiers.builtin.catalogue import CLASSIFIERS, is_network, require_classes
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, chosen_from, format_names, require_choice, require_types
from counterbold.evaluation.frechet import INCEPTION, Fid, inception
from counterbold.explain.explainer import Explainer
from counterbold.io.writing.rewriting import replace_export
from counterbold.methods.attribution import ATTRIBUTIONS, require_attribution
from counterbold.report.text.record import versions
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.jobs import current_jobs
from counterbold.runtime.trainer import Training
from counterbold.simulation.truth import Truth
from counterbold.store import PRIVATE_FOLDER
from counterbold.study.compare.comparison import Comparison
from counterbold.study.compare.entries import Entry, parse_entries
from counterbold.study.compare.method_runs import EXACT, Fold
from counterbold.study.compare.page import comparison_files
from counterbold.study.compare.protocol import Split, protocol_folds
from counterbold.study.compare.scoring import Scores
from counterbold.study.layout import WORK
from counterbold.study.locking import locked
from counterbold.study.partition import require_unseen


def compare(
    cohort: Cohort | Mapping[str, Cohort],
    out: str | Path,
    methods: str | Iterable[str] = "all",
    *,
    classifier: str | None = None,
    folds: int = 5,
    rotate: bool = False,
    attributions: Iterable[str] = (),
    planted: Iterable[str] = (),
    truth: Truth | None = None,
    fid: bool | str | Path = False,
    **options: Any,
) -> Comparison:
    """Compare counterfactual methods on the same folds, classifiers and scans.

    In each fold, one classifier is trained and every method explains it. A second model, the
    judge, is fitted to people whom neither saw, and says whether the edits carry over to it.

    Args:
        cohort: Labelled scans, or a dictionary of the same people's cohorts by atlas name.
        out: The folder for the tables, the page and the stored work. Given the same folder again,
            the comparison continues, and runs only the methods and folds that it lacks.
        methods: "all", "ablations" (of DreaMR), or methods with options, in a list or separated
            by spaces: "dime:tau=30,scans=4 dreamr:fractions=1|2|8". A|B gives a row for each value.
        classifier: A built-in classifier's name. The default is "bolt" for series, "cnn" for maps
            and "connectivity" for matrices; with `truth`, it is "exact", the simulation's model.
        folds: How many of the five folds to run.
        rotate: Explain the judge's people too, each part under a judge of the other three. One
            training then serves four times as many test people.
        attributions: Attribution methods to time and score too, by name, or "all".
        planted: The names of the regions that carry a known effect, to score every map against.
        truth: What `simulate` returned with the cohort, to score each edit as `score` does.
        fid: True to compute the Fréchet Inception distance, or the folder of Inception's weights.
        **options: The training options `seed`, `preset`, `max_steps`, `device`, `precision` and
            `minutes` (for each method in each fold). Any other goes to every method that has it.

    Returns:
        A `Comparison`, with a row per method in `table`, and the paired tests in `tests`.

    Examples:
        >>> cohort, _ = cb.simulate(people=30, regions=8, frames=32)
        >>> options = {"classifier": "connectivity", "folds": 1}
        >>> list(cb.compare(cohort, "compared", "attack swap", **options).table.method)
        ['attack', 'swap']
    """
    out = Path(out)
    cohorts = {cohort.anatomy.source or "–": cohort} if isinstance(cohort, Cohort) else dict(cohort)
    first = next(iter(cohorts.values()))
    training_options = {f.name: options.pop(f.name) for f in fields(Training) if f.name in options}
    require_types(Training, training_options)
    training = Training(**training_options)
    classifier = classifier or (EXACT if truth else _default_classifier(first))
    require_choice("classifier", classifier, [*CLASSIFIERS, EXACT] if truth else CLASSIFIERS)
    entries = parse_entries(methods, first.kind, options)
    attributions = _attribution_names(attributions, classifier)
    planted = list(planted)
    splits = {}
    for atlas, scans in cohorts.items():
        _check_cohort(scans, first, planted)
        if truth:
            _require_simulated(scans, truth)
        splits[atlas] = protocol_folds(scans, folds, training.seed, rotate)
        _check_entries(entries, training, scans, splits[atlas])
    _check_folder(out)
    device = _device_type(training)
    fid_metric = None
    if fid:
        fid_metric = Fid(inception(None if fid is True else fid))

    scores = Scores()
    with locked(out):
        (out / WORK).mkdir(PRIVATE_FOLDER, exist_ok=True)  # it holds scans
        for atlas in cohorts:
            atlas_folds = [
                Fold(number, train, test, classifier, training, out / WORK, device, truth)
                for number, (train, test, _) in enumerate(splits[atlas])
            ]
            turns = [split.turns for split in splits[atlas]]
            scores.add_methods(atlas, atlas_folds, turns, entries, planted, fid_metric)
            scores.add_attributions(atlas, atlas_folds, attributions, planted)
        comparison = scores.to_comparison(_reference(entries))
        comparison.facts.update(
            kind=first.kind,
            folds=folds,
            rotate=rotate,
            classifier=classifier,
            known_cause=truth.effect if truth else None,
            fid_weights=INCEPTION if fid else None,
            **_facts(comparison, training, first),
        )
        replace_export(out, comparison_files(comparison))
    return comparison


def _default_classifier(cohort: Cohort) -> str:
    if cohort.scan_kind.has_time:
        return "bolt"
    return "connectivity" if cohort.scan_kind.has_connections else "cnn"


def _reference(entries: Sequence[Entry]) -> str:
    """The row to test the others against: the plain ablation, else DreaMR, else the first."""
    if any(entry.name == "ablation" for entry in entries):
        return "ablation"
    return next((entry.name for entry in entries if entry.method == "dreamr"), entries[0].name)


def _device_type(training: Training) -> str:
    jobs = current_jobs()
    if jobs.devices * jobs.nodes > 1:
        raise InputError("A comparison times each method on one device; spread it with jobs alone.")
    return "cuda" if jobs.gpu else Hardware.choose(training.device).device.type


def _check_folder(out: Path) -> None:
    visible_file = next(out.glob("[!.]*"), None)
    if visible_file and not (out / WORK).exists():
        raise InputError(
            f"{out} holds {visible_file.name} and is no comparison; give another --out."
        )


def _check_entries(
    entries: Sequence[Entry], training: Training, cohort: Cohort, splits: Sequence[Split]
) -> None:
    """Refuse bad options, and a saved prior that saw any test people or the judge's."""
    for entry in entries:
        _, prior_people = Explainer(entry.method, **asdict(training) | entry.options).start(cohort)
        for split in splits:
            require_unseen(split.test, cohort, set(prior_people))
            require_unseen(split.turns[0].independent, cohort, set(prior_people))


def _attribution_names(choice: Iterable[str], classifier: str) -> list[str]:
    possible = [name for name in ATTRIBUTIONS if is_network(classifier) or name != "grad_cam"]
    names = chosen_from(f"attribution for the {classifier} classifier:", choice, ["all", *possible])
    chosen = list(possible if "all" in names else dict.fromkeys(names))
    for name in chosen:
        require_attribution(name)
    return chosen


def _check_cohort(cohort: Cohort, first: Cohort, planted: list[str]) -> None:
    require_classes(cohort, "The cohort", fewest=3)
    if differing := set(cohort.people) ^ set(first.people):
        raise InputError(
            f"The atlases need the same people; one lacks {format_names(sorted(differing))}."
        )
    if unknown := set(planted) - set((cohort.projection or cohort).regions):
        raise InputError(
            f"There is no region {format_names(sorted(map(str, unknown)))} to be planted."
        )


def _require_simulated(cohort: Cohort, truth: Truth) -> None:
    simulated = {(scan.name, scan.digest) for scan in truth.planted_cohort}
    if others := [scan.name for scan in cohort if (scan.name, scan.digest) not in simulated]:
        raise InputError(f"The truth is of another simulation than {format_names(others)}.")


def _facts(comparison: Comparison, training: Training, cohort: Cohort) -> dict[str, Any]:
    scans = comparison.scans.drop_duplicates(["atlas", "scan"])
    return asdict(training) | {
        "balanced_accuracy": balanced_accuracy(list(scans.label), list(scans.predicted)),
        "judge's_balanced_accuracy": balanced_accuracy(list(scans.label), list(scans.judged)),
        "versions": versions(),
        "hash_of_the_scans_and_labels": cohort.digest,
    }
