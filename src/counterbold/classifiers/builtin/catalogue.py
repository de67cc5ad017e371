"""The reference classifiers, by name."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch

from counterbold import store
from counterbold.classifiers.builtin.bolt import Bolt
from counterbold.classifiers.builtin.convolutional import Convolutional
from counterbold.classifiers.builtin.reference import LINEAR_MODELS, Builtin, Reference
from counterbold.data.cohort import Cohort
from counterbold.data.keys import cohort_key
from counterbold.errors import InputError, format_names, require_choice
from counterbold.runtime.checkpoints import Checkpoints
from counterbold.runtime.jobs import run_jobs
from counterbold.runtime.trainer import Trainer, Training

CLASSIFIERS: dict[str, Any] = {
    "auto": Reference,
    **dict.fromkeys(LINEAR_MODELS, Reference),
    "bolt": Bolt,
    "cnn": Convolutional,
    "vgg16": Convolutional,
}


@torch.inference_mode(False)
def train_classifier(
    cohort: Cohort,
    name: str = "auto",
    *,
    checkpoints: str | Path | None = None,
    weights: str | Path | None = None,
    **options: Any,
) -> Builtin:
    """Train on the cohort's labels. Takes the options of `Training`.

    The validation tenth is left out, so that an explainer with the same seed tunes its strength
    on scans that the classifier has not seen.
    weights: for "vgg16", a folder or file with ImageNet's, or "none"; the hub's by default.
    """
    require_choice("classifier", name, CLASSIFIERS)
    if weights and name != "vgg16":
        raise InputError(f"Only vgg16 starts from weights; {name} does not.")
    require_classes(cohort, "The cohort")
    training, given = Training(**options), [weights] if weights else []

    def train(kept: Checkpoints) -> Builtin:
        trained = CLASSIFIERS[name].train(cohort, name, Trainer(training, kept), *given)
        trained.machine = training.device, training.precision
        return trained

    with Checkpoints.at(checkpoints) as kept:
        own = kept.of(name, cohort_key(cohort), str(weights))
        return run_jobs("Training the classifier", train, [own], trains=is_network(name))[0]


def is_network(name: str) -> bool:
    return CLASSIFIERS.get(name, Reference) is not Reference


def load_classifier(folder: str | Path, device: str = "auto", precision: str = "auto") -> Builtin:
    record = store.load(Path(folder) / "classifier.json", "classifier")
    return CLASSIFIERS[record.settings["name"]].restored(record, device, precision)


def require_classes(cohort: Cohort, source: str, fewest: int = 2) -> None:
    """Refuse labels that no classifier could learn, naming their `source`."""
    if unlabelled := [scan.name for scan in cohort if scan.label is None]:
        raise InputError(f"{source} has no label for {format_names(unlabelled)}.")
    if len(cohort.classes) < 2:
        raise InputError(
            f"{source} has one class only ({format_names(cohort.classes)}); two are needed."
        )
    if rare := [label for label, count in Counter(cohort.labels).items() if count < fewest]:
        raise InputError(
            f"{source} has classes with fewer than {fewest} scans ({format_names(rare)}); it must "
            "hold categories, not measurements."
        )
