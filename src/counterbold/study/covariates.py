"""A user's model's covariates: their option, and whether an explainer saw today's values."""

from pathlib import Path

from counterbold import store
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.study.layout import COVARIATES


def levels_by_column(items: list[str]) -> dict[str, list[str] | None]:
    """Read --covariates: ["age", "sex=M:F"] gives {"age": None, "sex": ["M", "F"]}."""
    parts = (item.partition("=") for item in items)
    return {name.strip(): levels.split(":") if levels else None for name, _, levels in parts}


def covariates_key(classifier: Model | Folds, train: Cohort) -> str | None:
    """Hash the training scans' covariates. None if the model takes none."""
    covariates = Folds.of(classifier).models[0].inputs.covariates
    return store.fingerprint([covariates.cells(scan) for scan in train]) if covariates else None


def fitted_key(out: Path) -> str | None:
    """Return the `covariates_key` that the study's explainer was fitted with."""
    record = store.find(out / COVARIATES, "covariates")
    return record.settings["key"] if record else None


def store_fitted_key(out: Path, key: str | None) -> None:
    """Remember the `covariates_key` for the explainer that is about to be stored."""
    if key:
        store.save(out / COVARIATES, "covariates", store.Record({"key": key}))
