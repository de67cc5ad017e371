"""Whether a study's label holds classes or a quantity, and the quantity's units."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from counterbold.classifiers.files.loading import load_model
from counterbold.data.cohort import Cohort
from counterbold.data.splits import are_continuous
from counterbold.errors import InputError, format_names, require_choice
from counterbold.io.names.bids import read_sidecar, stem
from counterbold.io.tables.table import column_key
from counterbold.io.tables.text import number
from counterbold.runtime.progress import say
from counterbold.study import folder, models
from counterbold.study.layout import SETTINGS
from counterbold.study.settings import CATEGORICAL, CONTINUOUS, LABEL_TYPES, Settings

REGRESSOR_OPTIONS = ("change", "tolerance")
CLASSIFIER_OPTIONS = ("classes", "output")  # of a user's model


def require_label_type(settings: Settings) -> None:
    """Refuse an unknown --label-type, or one that another option contradicts."""
    if settings.label_type:
        require_choice("--label-type", settings.label_type, LABEL_TYPES)
    option = _regressor_option(settings)
    if option and settings.label_type == CATEGORICAL:
        raise InputError(f"{option} is for a regressor, and does not go with categorical labels.")


def with_label_type(settings: Settings, cohort: Cohort, out: Path, trust: bool) -> Settings:
    """Settle whether the study is of a classifier or a regressor, and say so if it is in doubt."""
    if settings.label_type:
        return settings
    if option := _regressor_option(settings):
        if models.is_builtin(settings):
            _require_quantity(settings, cohort, option)
        return replace(settings, label_type=CONTINUOUS)
    if earlier_type := _type_in_folder(settings, out):
        return replace(settings, label_type=earlier_type)
    label = settings.source.get("label")
    n_values = len(cohort.classes)
    if are_continuous(cohort.labels) and not _names_classes(settings, trust):
        say(
            f"The label {label} is continuous ({n_values} different numbers), so the model is a "
            "regressor. If they are codes for classes, give --label-type categorical."
        )
        return replace(settings, label_type=CONTINUOUS)
    if n_values > 2 and _are_numbers(cohort) and models.is_builtin(settings):
        say(
            f"The {n_values} numbers in {label} are read as codes for classes. If they are a "
            "quantity, give --label-type continuous."
        )
    return replace(settings, label_type=CATEGORICAL)


def label_units(settings: Settings) -> str | None:
    """Read the label's `Units` from the BIDS dictionary beside its table, if there is one."""
    table = settings.source.get("participants") or settings.source.get("events")
    if not (table and settings.is_regression):
        return None
    sidecar = Path(table).with_name(f"{stem(Path(table))}.json")
    label = column_key(settings.source.get("label", ""))
    with suppress(InputError, OSError):  # `load` has noted a dictionary that is not valid
        for column, entry in read_sidecar(sidecar).items():
            if column_key(column) == label and isinstance(entry, dict):
                return str(entry.get("Units") or "").strip() or None
    return None


def _regressor_option(settings: Settings) -> str | None:
    """The first of the given options that only a regressor takes."""
    return next((f"--{name}" for name in REGRESSOR_OPTIONS if name in settings.explain_args), None)


def _type_in_folder(settings: Settings, out: Path) -> str | None:
    """A study that continues keeps its type, whatever would be guessed today."""
    if not (out / SETTINGS).exists():
        return None
    stored, _ = folder.read(out)
    is_same_label = stored.source.get("label") == settings.source.get("label")
    return stored.label_type if is_same_label else None


def _names_classes(settings: Settings, trust: bool) -> bool:
    """Whether the options or the estimator itself show the user's model to be a classifier."""
    if any(name in settings.model for name in CLASSIFIER_OPTIONS):
        return True
    if models.is_builtin(settings) or settings.has_model_per_fold:
        return False
    model = load_model(settings.classifier, settings.model.get("weights"), trust)
    return hasattr(model, "classes_")


def _require_quantity(settings: Settings, cohort: Cohort, option: str) -> None:
    """Refuse to train a regressor on words, or unasked on two codes."""
    if len(cohort.classes) > 2 and _are_numbers(cohort):
        return
    advice = (
        ", or --label-type continuous to read them as a quantity" if _are_numbers(cohort) else ""
    )
    raise InputError(
        f"{option} is for a regressor, and {settings.source.get('label', 'the label')} holds the "
        f"classes {format_names(cohort.classes)}. Give --target to choose a class{advice}."
    )


def _are_numbers(cohort: Cohort) -> bool:
    return all(number(label) is not None for label in cohort.classes)
