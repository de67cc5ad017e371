"""One fold of a comparison: its classifier, and each method's explanations, stored as they end."""

import shutil
import time
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from counterbold import store
from counterbold.classifiers.builtin.catalogue import load_classifier, train_classifier
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation, load_explanations
from counterbold.data.keys import cohort_key
from counterbold.data.splits import round_robin
from counterbold.explain.configuration import FILE
from counterbold.explain.explainer import Explainer, load_explainer
from counterbold.explain.targets import frozen_in, plan_edits
from counterbold.methods import METHODS
from counterbold.methods.attribution import attribute
from counterbold.methods.diffusion.base import Chain, PriorSettings
from counterbold.runtime.memory import TensorMemory
from counterbold.runtime.progress import say
from counterbold.runtime.trainer import Trainer, Training
from counterbold.simulation.truth import Truth
from counterbold.study.compare.entries import Entry

ATTRIBUTED_SCANS = 2  # of a fold
EXACT = "exact"  # in place of a classifier's name: the exact model of a simulation


@dataclass(frozen=True)
class MethodRun:
    """One method's explanations of one fold, and what they cost."""

    explanations: list[Explanation]
    measurements: dict[str, Any]  # strength, training_seconds and, in the first fold, megabytes
    hardware: str


@dataclass(frozen=True)
class AttributionRun:
    """One attribution method's maps of a few of a fold's scans."""

    scans: Cohort
    maps: list[np.ndarray]  # each has the shape of its scan
    seconds_per_scan: float


@dataclass
class Fold:
    """Trains and explains on one split, unless that work is stored under `root`.

    The name of each stored folder is a hash of all that its content depends on, so stale work is
    never found.
    """

    number: int  # from 0
    train: Cohort
    test: Cohort
    classifier_name: str
    training: Training
    root: Path
    device: str  # the type of device that the work runs on, such as "cuda"
    truth: Truth | None = None  # of a simulated cohort

    @cached_property
    def folder(self) -> Path:
        """Where this fold's work is stored.

        The release is in its name, so no earlier release's records are read, or need a migration.
        """
        training = replace(self.training, device=self.device, minutes=None)
        data = cohort_key(self.train), cohort_key(self.test)
        model: object = self.classifier_name
        if self.truth and model == EXACT:
            model = self.truth.effect, self.truth.planted_cohort.digest
        key = store.fingerprint([store.release(), data, training, model])
        return self.root / f"fold-{self.number + 1}_{key}"

    @cached_property
    def classifier(self) -> Model:
        """The classifier that all methods explain. The budget of `minutes` does not limit it."""
        if self.truth and self.classifier_name == EXACT:
            return self.truth.classifier()
        folder = self.folder / "classifier"
        if not (folder / "classifier.json").exists():
            say(f"Fold {self.number + 1}: training the classifier.")
            options = asdict(self.training) | {"minutes": None}
            train_classifier(
                self.train, self.classifier_name, checkpoints=folder / "checkpoints", **options
            ).save(folder)
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        return load_classifier(folder, self.training.device, self.training.precision)

    @property
    def example_scan(self) -> str:
        """The name of the scan that is in every sample."""
        return self.sample(1)[0].name

    def sample(self, count: int | None) -> Cohort:
        """Choose test scans, evenly from the classes. A smaller sample lies within a larger one."""
        shuffled = sorted(self.test, key=lambda scan: scan.digest)
        by_class = ([scan for scan in shuffled if scan.label == k] for k in self.test.classes)
        chosen = set(round_robin(by_class)[:count])
        return self.test.where(scan in chosen for scan in self.test)

    def run(self, entry: Entry) -> tuple[list[Path], store.Record]:
        """Fit and explain, unless that is stored. Return the explanations' files and the record."""
        explainer = Explainer(entry.method, **asdict(self.training) | entry.options)
        key = store.fingerprint(
            [explainer.options(), self._machine_key(explainer), explainer.prior_digest]
        )
        folder = self.folder / f"{store.safe_name(entry.method)}_{key}"

        def files(record: store.Record) -> list[Path]:
            return [folder / "counterfactuals" / name for name in record.settings["files"]]

        record = store.cached(
            folder / f"explained-{entry.scans or 'all'}-at-{entry.factor:g}.json",
            "method_run",
            lambda: self._explain(entry, explainer, folder),
            is_usable=lambda record: all(path.exists() for path in files(record)),
        )
        return files(record), record

    def method_run(self, entry: Entry) -> MethodRun:
        """Do as `run` does, and load the explanations."""
        files, record = self.run(entry)
        stored = record.settings
        return MethodRun(load_explanations(files), stored["measurements"], stored["hardware"])

    def attribution_run(self, name: str) -> AttributionRun:
        """Compute an attribution method's maps of a few scans, unless they are stored."""
        scans = self.sample(ATTRIBUTED_SCANS)
        path = self.folder / f"{name}.json"
        record = store.cached(path, "attributions", lambda: self._attribute(name, scans))
        maps = [record.arrays[str(i)] for i in range(len(scans))]
        return AttributionRun(scans, maps, record.settings["seconds"])

    def _explain(self, entry: Entry, unfitted: Explainer, folder: Path) -> store.Record:
        say(f"Fold {self.number + 1}: {entry.name}.")
        if not (folder / FILE).exists():  # a damaged one raises an error when it is loaded
            self._fit(unfitted, folder)
        training = unfitted.training
        explainer = load_explainer(folder, self.classifier, training.device, training.precision)
        explainer.fits[0].info.strength *= entry.factor
        measurements = {
            "strength": explainer.fits[0].info.strength,
            "training_seconds": store.load(folder / "time.json", "time").settings["seconds"],
        }
        result = explainer.explain(self.sample(entry.scans), folder=folder / "counterfactuals")
        if self.number == 0:
            measurements["megabytes"] = self._megabytes(explainer)
        files = [path.name for path in result.files]
        hardware = explainer.hardware.name
        return store.Record({"files": files, "measurements": measurements, "hardware": hardware})

    def _fit(self, explainer: Explainer, folder: Path) -> None:
        """Fit and store the explainer, with the time that it and its prior took to train."""
        prior_record = self._prior_record(explainer)
        seconds = 0.0
        if prior_record and prior_record.exists():
            shared_prior = store.load(prior_record, "prior").settings
            explainer.prior = self.folder / shared_prior["folder"]
            seconds = shared_prior["seconds"]
        classifier = self.classifier  # trained before the clock starts
        started = time.perf_counter()
        explainer.fit(self.train, classifier, folder / "checkpoints")
        seconds += time.perf_counter() - started - explainer.fits[0].tuning_seconds
        store.save(folder / "time.json", "time", store.Record({"seconds": seconds}))
        explainer.save(folder, with_test=False)
        has_second_classifier = bool(getattr(explainer.fits[0].method, "guidance_classifier", None))
        if prior_record and not explainer.prior and not has_second_classifier:
            record = store.Record({"folder": folder.name, "seconds": seconds})
            store.save(prior_record, "prior", record)
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)

    def _machine_key(self, explainer: Explainer) -> tuple[str, str]:
        """A row may have a device or a precision of its own."""
        has_own_device = explainer.training.device != self.training.device
        device = explainer.hardware.device.type if has_own_device else self.device
        return device, explainer.training.precision

    def _prior_record(self, explainer: Explainer) -> Path | None:
        """The file that points to a shared prior: the same for all rows that would train it."""
        settings = explainer.settings
        method = METHODS[explainer.name]
        if not isinstance(settings, PriorSettings) or explainer.prior:
            return None
        design = settings.design, settings.highest_time, settings.gaussian_start, settings.window
        training = replace(explainer.training, device=self._machine_key(explainer)[0])
        train, _ = self.train.set_aside_validation(training.seed)
        recipe = None
        preset = Trainer(explainer.training).preset(train.total_frames)
        if issubclass(method, Chain) and preset == "paper":
            recipe = method.epochs, method.rate  # the compact recipe is the same for all
        return self.folder / f"prior_{store.fingerprint([design, training, recipe])}.json"

    def _megabytes(self, explainer: Explainer) -> float:
        """What the method stores, and its peak for one pass over one scan."""
        fit = explainer.fits[0]
        scan = self.sample(1)
        (tasks,) = plan_edits(scan, self.classifier, [None], None, frozen_in(scan))
        with TensorMemory() as memory:
            explainer.editor(fit.method, scan).once(tasks, fit.info.strength)
        return (memory.peak + sum(x.nbytes for x in fit.to_record().tensors.values())) / 1e6

    def _attribute(self, name: str, scans: Cohort) -> store.Record:
        say(f"Fold {self.number + 1}: {name}.")
        if name != "rise":
            import captum.attr  # noqa: F401  (imported before the clock starts)

        classifier = self.classifier
        started = time.perf_counter()
        maps = attribute(name, classifier, scans, seed=self.training.seed)
        seconds = (time.perf_counter() - started) / len(scans)
        arrays = {str(i): values for i, values in enumerate(maps)}
        return store.Record.of_arrays({"seconds": seconds}, arrays)
