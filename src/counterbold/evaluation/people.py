"""Who is related to whom among the explained, and whom the model was trained on.

Both need the data. A study stores them beside its controls, so that its report does not.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

import pandas as pd

from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.evaluation.crossfit import as_cohorts
from counterbold.evaluation.site import guesses_by_site
from counterbold.explain.explainer import Result
from counterbold.store import Record


@dataclass(frozen=True)
class People:
    """What is known of the person behind each explained scan. Each field goes by scan name."""

    unit: dict[str, str]  # what every fold keeps together: a family, a person or a person's run
    trained_on: dict[str, bool | None] = field(default_factory=dict)  # None where unknown
    by_site: dict[str, str] = field(default_factory=dict)  # the class that its site suggests

    @classmethod
    def of(cls, result: Iterable[Explanation]) -> "People":
        """Work it out from the scans or, if a stored study lacks them, read what it stored."""
        if not isinstance(result, Result):
            explanations = list(result)
            return cls(_units(as_cohorts(explanations)[0]) if explanations else {})
        if not result:
            return cls({})
        stored = result.checks.records.get("people")
        if stored and result.cohort is None:
            return cls(**stored.settings)
        return _from_scans(result)

    def store_in(self, result: Result) -> None:
        """Store it among the result's checks, for use when the scans are not at hand."""
        result.checks.put("people", Record(asdict(self)))

    def annotate(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the columns `unit` and `trained_on` to a table of scans, where they say something.

        `unit` is left out if it is always the person, and `trained_on` if everyone was held out.
        """
        unit = table.scan.map(self.unit)
        if (unit != table.participant).any():
            table = table.assign(unit=unit)
        if any(seen is not False for seen in self.trained_on.values()):
            table = table.assign(trained_on=table.scan.map(self.trained_on).astype(float))
        return table


def explained_and_training_scans(result: Result) -> Cohort:
    """Collect the explained and any training scans at hand, each once and as the model sees it."""
    explained = result.cohort or as_cohorts(result)[0]
    trained = [scan for fit in result.explainer.fits for scan in fit.cohort or ()]
    scans = {(scan.participant, scan.digest): scan for scan in (*trained, *explained)}
    return explained.subset(scans.values())


def follows_users_split(result: Result) -> bool:
    """Tell whether the user gave `fit` and `explain` different people, as in a model's split."""
    fit = result.explainer.fits[0]
    classifier = result.explainer.classifier
    if result.cohort is None or not isinstance(classifier, Model) or classifier.is_split_random:
        return False
    return not any(_were_trained_on(result.cohort, fit.cohort, fit.info.people))


def _units(cohort: Cohort) -> dict[str, str]:
    return {scan.name: unit for scan, unit in zip(cohort, cohort.independent_groups, strict=True)}


def _from_scans(result: Result) -> People:
    explained = result.cohort or as_cohorts(result)[0]
    trained_on: dict[str, bool | None] = {}
    by_site: dict[str, str] = {}
    for fold, fit in enumerate(result.explainer.fits):
        names = {e.scan for e in result if e.fold == fold}
        scans = explained.where(scan.name in names for scan in explained)
        seen = _were_trained_on(scans, fit.cohort, _training_people(result, fold))
        trained_on |= {scan.name: was_seen for scan, was_seen in zip(scans, seen, strict=True)}
        if fit.cohort and fit.cohort.classes and any(scans.sites) and any(fit.cohort.sites):
            guesses = guesses_by_site(fit.cohort, scans)
            by_site |= {scan.name: guess for scan, guess in zip(scans, guesses, strict=True)}
    return People(_units(explained), trained_on, by_site)


def _training_people(result: Result, fold: int) -> Sequence[str] | None:
    """Whom a fold's model was trained on. If it does not say, all who are not in that fold."""
    explainer = result.explainer
    fitted = explainer.fits[fold].info
    classifier = explainer.classifier
    model: Model | None = Folds.of(classifier).models[fold] if classifier else None
    people = fitted.model_people if model is None else model.people
    has_folds = isinstance(classifier, Folds) or len(explainer.fits) > 1
    if people is None and has_folds:
        explained = {e.participant for e in result if e.fold == fold}
        return [person for person in fitted.people if person not in explained]
    return people


def _were_trained_on(
    scans: Cohort, train: Cohort | None, people: Sequence[str] | None
) -> list[bool | None]:
    """Whether the model saw each scan's person, a relative or a copy; for one person, its run."""
    if people is None:
        return [None] * len(scans)
    training_people = set(map(str, people))
    trained = [scan for scan in train or () if scan.participant in training_people]
    groups = scans.subset([*scans, *trained]).independent_groups
    explained_groups = groups[: len(scans)]
    seen = set(groups[len(scans) :])
    if len(training_people | set(scans.people)) > 1:
        pairs = zip(scans.participants, explained_groups, strict=True)
        seen |= {group for person, group in pairs if person in training_people}
    return [group in seen for group in explained_groups]
