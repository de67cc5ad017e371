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
from counterbold.explain.result import Result
from counterbold.store import Record


@dataclass(frozen=True)
class People:
    """Each field has an entry for each explained scan, by its name."""

    unit: dict[str, str]  # what every fold keeps together: a family, a person or a person's run
    trained_on: dict[str, bool | None] = field(default_factory=dict)  # None where unknown
    by_site: dict[str, str] = field(default_factory=dict)  # the class that its site suggests

    @classmethod
    def of(cls, result: Iterable[Explanation]) -> "People":
        if not isinstance(result, Result):
            return cls(_units(as_cohorts(listed)[0]) if (listed := list(result)) else {})
        if not result:
            return cls({})
        stored = result.checks.records.get("people")
        return cls(**stored.settings) if stored and result.cohort is None else _found_in(result)

    def keep_with(self, result: Result) -> None:
        result.checks.put("people", Record(asdict(self)))

    def annotated(self, table: pd.DataFrame) -> pd.DataFrame:
        """With `unit` unless everyone is their own, and `trained_on` unless nobody was."""
        unit = table.scan.map(self.unit)
        if (unit != table.participant).any():
            table = table.assign(unit=unit)
        if any(seen is not False for seen in self.trained_on.values()):
            table = table.assign(trained_on=table.scan.map(self.trained_on).astype(float))
        return table


def everyone(result: Result) -> Cohort:
    """The explained scans and, if at hand, the training scans; each once, as the model sees it."""
    explained = result.cohort or as_cohorts(result)[0]
    trained = [scan for fit in result.explainer.fits for scan in fit.cohort or ()]
    scans = {(scan.participant, scan.digest): scan for scan in (*trained, *explained)}
    return explained.subset(scans.values())


def follows_users_split(result: Result) -> bool:
    """Whether the user gave `fit` and `explain` different people, as with a model's own split."""
    fit, classifier = result.explainer.fits[0], result.explainer.classifier
    if result.cohort is None or not isinstance(classifier, Model) or classifier.is_split_random:
        return False
    return not any(_were_trained_on(result.cohort, fit.cohort, fit.fitted.people))


def _units(cohort: Cohort) -> dict[str, str]:
    return {scan.name: unit for scan, unit in zip(cohort, cohort.independent_groups, strict=True)}


def _found_in(result: Result) -> People:
    explained = result.cohort or as_cohorts(result)[0]
    trained_on, by_site = dict[str, bool | None](), dict[str, str]()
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
    """A model of a fold is taken to have seen all whom it does not hold out."""
    explainer = result.explainer
    fitted, classifier = explainer.fits[fold].fitted, explainer.classifier
    model: Model | None = Folds.of(classifier).models[fold] if classifier else None
    people = fitted.model_people if model is None else model.people
    if people is None and (isinstance(classifier, Folds) or explainer.fits[1:]):
        explained = {e.participant for e in result if e.fold == fold}
        return [person for person in fitted.people if person not in explained]
    return people


def _were_trained_on(
    scans: Cohort, train: Cohort | None, people: Sequence[str] | None
) -> list[bool | None]:
    """Themselves, a relative or a copy; in a one-person study, their run."""
    if people is None:
        return [None] * len(scans)
    named = set(map(str, people))
    trained = [scan for scan in train or () if scan.participant in named]
    groups = scans.subset([*scans, *trained]).independent_groups
    explained_groups, seen = groups[: len(scans)], set(groups[len(scans) :])
    if len(named | set(scans.people)) > 1:
        pairs = zip(scans.participants, explained_groups, strict=True)
        seen |= {group for person, group in pairs if person in named}
    return [group in seen for group in explained_groups]
