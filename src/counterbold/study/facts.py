"""What a study takes from the participants table and the readers, beyond its scans and labels."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from counterbold import store
from counterbold.data.cohort import Cohort
from counterbold.evaluation.site import site_only_accuracy
from counterbold.study import folder
from counterbold.study.labels import label_units
from counterbold.study.layout import SETTINGS
from counterbold.study.partition import HeldOut, only_scans, partition, scan_names
from counterbold.study.settings import Settings


def table_facts(settings: Settings, cohort: Cohort, held_out: HeldOut) -> dict[str, Any]:
    """Return who belongs together, the label's units, the site's accuracy and what was left out."""
    folds = [only_scans(cohort, names) for names in held_out.values()]
    site_accuracy = None if settings.is_regression else site_only_accuracy(cohort, folds)
    return {
        "groups": _groups_key(cohort),
        "units": label_units(settings),
        "site_only_balanced_accuracy": site_accuracy,
        "excluded": [asdict(exclusion) for exclusion in cohort.excluded],
    }


def require_same_groups(out: Path, cohort: Cohort) -> None:
    """Refuse other runs, relatives or removed frames than the stored models were trained with."""
    if not (out / SETTINGS).exists():
        return
    _, facts = folder.read(out)
    if "groups" in facts and facts["digest"] == cohort.digest:  # format 1 did not store them
        description = "runs, relatives or removed frames"
        folder.require_same(out, description, facts["groups"], _groups_key(cohort))


def refresh_facts(out: Path, cohort: Cohort) -> None:
    """Update a study's facts from its tables. Refuse a change that would need other models."""
    settings, facts = folder.read(out)
    require_same_groups(out, cohort)
    if settings.split:
        held_out = scan_names(partition(cohort, settings, prior_people=set()))
        folder.require_same(out, folder.FIXED_FACTS["held_out"], facts["held_out"], held_out)
    folder.claim(out, settings, facts | table_facts(settings, cohort, facts["held_out"]))


def _groups_key(cohort: Cohort) -> str:
    """A hash of which scans belong together, whatever their groups are called."""
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(group, len(numbers)) for group in cohort.independent_groups]
    return store.fingerprint([groups, [scan.removed_frames for scan in cohort]])
