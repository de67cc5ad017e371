"""What a study takes from the participants table and the readers, beyond its scans and labels."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from counterbold import store
from counterbold.data.cohort import Cohort
from counterbold.evaluation.site import site_only_accuracy
from counterbold.study import folder, models
from counterbold.study.partition import partition
from counterbold.study.settings import Settings


def table_facts(settings: Settings, cohort: Cohort, held_out: models.HeldOut) -> dict[str, Any]:
    folds = [models.held(cohort, {fold: names}) for fold, names in held_out.items()]
    is_regression = "tolerance" in settings.asked
    return {
        "groups": _groups_key(cohort),
        "site_only_balanced_accuracy": None if is_regression else site_only_accuracy(cohort, folds),
        "excluded": [asdict(exclusion) for exclusion in cohort.excluded],
    }


def require_same_groups(out: Path, cohort: Cohort) -> None:
    """The stored models were trained and validated with the groups of that time."""
    if not (out / folder.SETTINGS).exists():
        return
    _, facts = folder.read(out)
    if "groups" in facts and facts["digest"] == cohort.digest:  # format 1 did not store them
        what = "runs, relatives or removed frames"
        folder.require_same(out, what, facts["groups"], _groups_key(cohort))


def refresh(out: Path, cohort: Cohort) -> None:
    """Bring a study's facts up to date with its tables, unless they now ask for other models."""
    settings, facts = folder.read(out)
    require_same_groups(out, cohort)
    if settings.split:
        folds = partition(cohort, settings, seen=set())
        held_out = {fold: [scan.name for scan in scans] for fold, scans in folds.items()}
        folder.require_same(out, folder.FIXED["held_out"], facts["held_out"], held_out)
    folder.claim(out, settings, facts | table_facts(settings, cohort, facts["held_out"]))


def _groups_key(cohort: Cohort) -> str:
    """Of which scans belong together, whatever they are called."""
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(group, len(numbers)) for group in cohort.independent_groups]
    return store.fingerprint([groups, [scan.removed_frames for scan in cohort]])
