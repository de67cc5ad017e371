"""One fold of a comparison: its classifier, and each method's explanations, stored as they end."""

import shutil
import time
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from counterbold import store
from counterbold.classifiers.builtin.catalogue import load_classifier, train_classifier
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation, load_explanations
from counterbold.data.keys import cohort_key
from counterbold.data.splits import round_robin
from counterbold.explain.explainer import FILE, Explainer, load_explainer
from counterbold.explain.targets import frozen_in, plan_edits
from counterbold.methods import METHODS
from counterbold.methods.attribution import attribute
from counterbold.methods.diffusion.base import Chain, PriorSettings
from counterbold.runtime.memory import TensorMemory
from counterbold.runtime.progress import say
from counterbold.runtime.trainer import Trainer, Training
from counterbold.study.compare.entries import Entry

ATTRIBUTED_SCANS = 2  # of a fold


@dataclass(frozen=True)
class MethodRun:
    explanations: list[Explanation]
    figures: dict[str, Any]  # strength, training_seconds and, in the first fold, megabytes
    hardware: str


@dataclass
class Fold:
    """All names derive from what their content depends on, so nothing stale is found."""

    number: int
    train: Cohort
    test: Cohort
    classifier_name: str
    training: Training
    root: Path
    device: str  # its kind, where the work runs

    @cached_property
    def folder(self) -> Path:
        training = replace(self.training, device=self.device, minutes=None)
        data = cohort_key(self.train), cohort_key(self.test)
        key = store.fingerprint([store.release(), data, training, self.classifier_name])
        return self.root / f"fold-{self.number + 1}_{key}"

    @cached_property
    def classifier(self) -> Model:
        """It trains to its end; `minutes` is each method's budget."""
        folder = self.folder / "classifier"
        if not (folder / "classifier.json").exists():
            say(f"Fold {self.number + 1}: training the classifier.")
            options = asdict(self.training) | {"minutes": None}
            train_classifier(
                self.train, self.classifier_name, checkpoints=folder / "checkpoints", **options
            ).save(folder)
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        return load_classifier(folder, self.training.device, self.training.precision)

    def sample(self, count: int | None) -> Cohort:
        """A smaller sample lies within a larger one, and the classes take turns in it."""
        shuffled = sorted(self.test, key=lambda scan: scan.digest)
        classes = ([scan for scan in shuffled if scan.label == k] for k in self.test.classes)
        chosen = set(round_robin(classes)[:count])
        return self.test.where(scan in chosen for scan in self.test)

    def run(self, entry: Entry) -> Path:
        """Fit and explain, unless that is done. Returns the record of it."""
        new = Explainer(entry.method, **asdict(self.training) | entry.options)
        machine = new.training.device, new.training.precision
        key = store.fingerprint([new.options(), self._machine_key(new), new.prior_digest])
        folder = self.folder / f"{store.safe_name(entry.method)}_{key}"
        done = folder / f"explained-{entry.scans or 'all'}.json"
        stored = store.find(done, "bout")
        if not stored or not all(
            (folder / "counterfactuals" / name).exists() for name in stored.settings["files"]
        ):
            say(f"Fold {self.number + 1}: {entry.name}.")
            if not (folder / FILE).exists():
                self._fit(new, folder)
            explainer = load_explainer(folder, self.classifier, *machine)
            seconds = store.load(folder / "time.json", "time").settings["seconds"]
            result = explainer.explain(self.sample(entry.scans), folder=folder / "counterfactuals")
            figures = {"strength": explainer.fits[0].fitted.strength, "training_seconds": seconds}
            figures |= {} if self.number else {"megabytes": self._megabytes(explainer)}
            files = [path.name for path in result.files]
            store.save(
                done,
                "bout",
                store.Record(
                    {"files": files, "figures": figures, "hardware": explainer.hardware.name}
                ),
            )
        return done

    def bout(self, entry: Entry) -> MethodRun:
        done = self.run(entry)
        known = store.load(done, "bout").settings
        files = [done.parent / "counterfactuals" / name for name in known["files"]]
        return MethodRun(load_explanations(files), known["figures"], known["hardware"])

    def _fit(self, new: Explainer, folder: Path) -> None:
        """Store it, with the time that it and its prior took. Methods that can share a prior do."""
        shared, seconds = self._prior_record(new), 0.0
        if shared and shared.exists():
            earlier = store.load(shared, "prior").settings
            new.prior, seconds = self.folder / earlier["folder"], earlier["seconds"]
        classifier, started = self.classifier, time.perf_counter()
        new.fit(self.train, classifier, folder / "checkpoints")
        seconds += time.perf_counter() - started - new.fits[0].tuning_seconds
        store.save(folder / "time.json", "time", store.Record({"seconds": seconds}))
        new.save(folder, with_test=False)
        if shared and not new.prior and not getattr(new.fits[0].method, "second", None):
            store.save(shared, "prior", store.Record({"folder": folder.name, "seconds": seconds}))
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)

    def _machine_key(self, new: Explainer) -> tuple[str, str]:
        """A row may have a device or a precision of its own."""
        has_own_device = new.training.device != self.training.device
        return new.hardware.device.type if has_own_device else self.device, new.training.precision

    def _prior_record(self, new: Explainer) -> Path | None:
        """The same for all rows that would train the same prior."""
        settings, method = new.settings, METHODS[new.name]
        if not isinstance(settings, PriorSettings) or new.prior:
            return None
        design = settings.design, settings.highest_time, settings.gaussian_start, settings.window
        training = replace(new.training, device=self._machine_key(new)[0])
        train, _ = self.train.set_aside_validation(training.seed)
        recipe = None
        if (
            issubclass(method, Chain)
            and Trainer(new.training).preset(train.total_frames) == "paper"
        ):
            recipe = method.epochs, method.rate  # the compact recipe is the same for all
        return self.folder / f"prior_{store.fingerprint([design, training, recipe])}.json"

    def _megabytes(self, explainer: Explainer) -> float:
        """What the method stores, and its peak for one pass over one scan."""
        fit, scan = explainer.fits[0], self.sample(1)
        (jobs,) = plan_edits(scan, self.classifier, [None], None, frozen_in(scan))
        with TensorMemory() as memory:
            explainer.editor(fit.method, scan).once(jobs, fit.fitted.strength)
        return (memory.peak + sum(x.nbytes for x in fit.to_record().tensors.values())) / 1e6

    def attributions(self, name: str) -> tuple[Cohort, list[np.ndarray], float]:
        """A few scans, their maps, and the seconds for each."""
        scans, path = self.sample(ATTRIBUTED_SCANS), self.folder / f"{name}.json"
        if not path.exists():
            say(f"Fold {self.number + 1}: {name}.")
            import captum.attr  # noqa: F401  (not on the clock)

            classifier, started = self.classifier, time.perf_counter()
            maps = attribute(name, classifier, scans, seed=self.training.seed)
            seconds = (time.perf_counter() - started) / len(scans)
            arrays = {str(i): torch.from_numpy(own) for i, own in enumerate(maps)}
            store.save(path, "attributions", store.Record({"seconds": seconds}, arrays))
        record = store.load(path, "attributions")
        return scans, [record.arrays[str(i)] for i in range(len(scans))], record.settings["seconds"]
