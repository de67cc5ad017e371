"""The explainer: a method, the classifier that it explains, and a tuned strength."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import torch

from counterbold import store
from counterbold.classifiers.adapter import Classifier
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError, require_choice, require_types
from counterbold.explain.attempts import Editor, Job
from counterbold.explain.jobs import plan_jobs
from counterbold.explain.strength import MOST_TUNING_SCANS, retry_ladder, tune
from counterbold.methods import METHODS, Method
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import progress
from counterbold.runtime.seeds import generator
from counterbold.runtime.trainer import Trainer, Training

FILE = "explainer.json"


@dataclass
class Fitted:
    """What an explainer knows of its training."""

    regions: list[str]
    standardized: bool
    people: list[str]  # everyone whom the method trained or validated on
    strength: float
    trials: list[dict[str, float]]
    probe_frames: int
    probe: list[float]  # the classifier's logits on seeded noise, to recognise it by


class Explainer:
    """Make one with `counterbold.explainer`."""

    classifier: Classifier
    method: Method
    fitted: Fitted
    _answers: list[float]  # the present classifier's, to compare with `fitted.probe`

    def __init__(
        self,
        method: str = "dreamr",
        *,
        strength: float | None = None,
        retries: int = 3,
        prior: str | Path | None = None,
        **options: Any,
    ) -> None:
        require_choice("method", method, METHODS)
        if retries < 0 or not 0 <= (strength or 0) < math.inf:
            raise InputError(f"strength and retries must be 0 or more: {strength}, {retries}.")
        shared = [f.name for f in fields(Training)]
        own = [f.name for f in fields(METHODS[method].Settings)]
        for name in options:
            require_choice(
                f"{method} option", name, ["strength", "retries", "prior", *shared, *own]
            )
        require_types(Training, options)
        require_types(METHODS[method].Settings, options)
        self.name, self.strength, self.retries, self.prior = method, strength, retries, prior
        self.training = Training(**{k: v for k, v in options.items() if k in shared})
        self.settings = METHODS[method].Settings(**{k: v for k, v in options.items() if k in own})
        self.hardware = Hardware.choose(self.training.device, self.training.precision)

    def start(self, cohort: Cohort) -> tuple[Method, list[str]]:
        """The method before fitting, with the saved prior if one was given, and whom that saw."""
        method = METHODS[self.name](self.settings)
        cohort.require_kind(method.kind, f"The method {self.name}")
        if self.prior is None:
            return method, []
        record = read_explainer(self.prior)
        earlier = Fitted(**record.settings["fitted"])
        _require_same_units(cohort, earlier, f"prior in {self.prior}")
        method.restore(_method_record(record), self.hardware)
        return method, earlier.people

    def fit(
        self, cohort: Cohort, classifier: Classifier, checkpoints: str | Path | None = None
    ) -> Self:
        """Train on nine tenths of the people, and choose the strength on the rest.

        checkpoints: a folder in which training is stored as it goes, and from which it continues.
        """
        method, earlier_people = self.start(cohort)
        classifier.check(cohort, method.needs_gradients)
        train, validation = cohort.set_aside_validation(self.training.seed)
        job = store.fingerprint(self.name, asdict(self.settings), cohort.digest, str(self.prior))
        folder = None if checkpoints is None else Path(checkpoints)
        method.fit(train, validation, classifier, Trainer(self.training, folder, job))

        strength, trials = method.default_strength, list[dict[str, float]]()
        if self.strength is not None:
            strength = self.strength
        elif self.training.max_steps != 0:
            editor = Editor(
                method, classifier, self.hardware, self.training.seed, cohort.standardized
            )
            scans = validation[:: math.ceil(len(validation) / MOST_TUNING_SCANS)]
            strength, trials = tune(editor, plan_jobs(scans, classifier))
        frames = min(scan.frames for scan in cohort)
        self._answers = _probe(classifier, frames, len(cohort.regions))
        self.method, self.classifier = method, classifier
        self.fitted = Fitted(
            regions=list(cohort.regions),
            standardized=cohort.standardized,
            people=sorted({*cohort.people, *earlier_people}),
            strength=strength,
            trials=trials,
            probe_frames=frames,
            probe=self._answers,
        )
        return self

    def explain(
        self,
        cohort: Cohort,
        target: object = None,
        freeze_regions: Iterable[int | str] | None = None,
        freeze_frames: Iterable[int] | None = None,
        folder: str | Path | None = None,
    ) -> "Result":
        """A counterfactual for each scan.

        target: a class, one per scan, "all", or None for the runner-up to the prediction.
        folder: where each explanation is stored as it finishes, and found again.
        """
        self._require_fit()
        cohort.require_kind(self.method.kind, f"The method {self.name}")
        _require_same_units(cohort, self.fitted, "explainer")
        self.classifier.check_regions(cohort)
        jobs = plan_jobs(cohort, self.classifier, target, freeze_regions, freeze_frames)
        paths = [] if folder is None else self._paths(jobs, Path(folder))
        done = {i: Explanation.load(path) for i, path in enumerate(paths) if path.exists()}
        waiting = [i for i in range(len(jobs)) if i not in done]
        editor = Editor(
            self.method, self.classifier, self.hardware, self.training.seed, cohort.standardized
        )
        with progress("Explaining", len(jobs), len(done)) as advance:
            for place, explanation in editor.run([jobs[i] for i in waiting], self._strengths()):
                done[waiting[place]] = explanation
                if paths:
                    explanation.save(paths[waiting[place]])
                advance(1)
        return Result([done[i] for i in range(len(jobs))], self, cohort.regions, paths)

    def save(self, folder: str | Path) -> None:
        store.save(Path(folder) / FILE, "explainer", self._to_record())

    def describe(self) -> dict[str, Any]:
        """The resolved settings, and the outcome of training and tuning."""
        self._require_fit()
        tuning = {"strength": self.fitted.strength, "trials": self.fitted.trials}
        driver = {"method": self.name, "retries": self.retries, "seed": self.training.seed}
        return driver | tuning | self.method.describe()

    def _strengths(self) -> Sequence[float]:
        """A strength tuned for another classifier says nothing: climb the whole ladder then."""
        if self.retries and self.strength is None and self._answers != self.fitted.probe:
            return self.method.ladder
        return retry_ladder(self.fitted.strength, self.retries)

    def _paths(self, jobs: list[Job], folder: Path) -> list[Path]:
        """Named for all that an explanation depends on, so that a stale one is never found."""
        record = self._to_record()
        weights = [record.tensors[name].cpu().numpy() for name in sorted(record.tensors)]
        maker = store.fingerprint(record.settings, self.classifier.classes, self._answers, *weights)
        paths = []
        for job in jobs:
            scan, target = job.scan, self.classifier.classes[job.target]
            who = [scan.name, scan.participant, scan.label, target]
            key = store.fingerprint(maker, who, scan.digest, job.free)
            paths.append(folder / f"{store.safe_name(f'{scan.name}_to-{target}')}_{key}.json")
        return paths

    def _to_record(self) -> store.Record:
        self._require_fit()
        learnt = self.method.to_record()
        options = {"method": self.name, "strength": self.strength, "retries": self.retries}
        options |= asdict(self.settings) | asdict(self.training)
        del options["device"], options["precision"]  # they belong to the machine that loads it
        settings = {"options": options, "fitted": asdict(self.fitted), "learnt": learnt.settings}
        return store.Record(settings, learnt.tensors)

    def _require_fit(self) -> None:
        if not hasattr(self, "fitted"):
            raise InputError("This explainer is not fitted; call fit(cohort, classifier) first.")


@dataclass(frozen=True, repr=False)
class Result(Sequence[Explanation]):
    """Explanations, and the explainer that made them."""

    explanations: Sequence[Explanation]
    explainer: Explainer
    regions: Sequence[str]
    files: Sequence[Path] = field(default=())  # where they are stored, if they are

    def __len__(self) -> int:
        return len(self.explanations)

    @overload
    def __getitem__(self, index: int) -> Explanation: ...
    @overload
    def __getitem__(self, index: slice) -> "Result": ...
    def __getitem__(self, index: int | slice) -> "Explanation | Result":
        if isinstance(index, slice):
            return Result(self.explanations[index], self.explainer, self.regions, self.files[index])
        return self.explanations[index]

    def __repr__(self) -> str:
        flipped = sum(explanation.status == "flipped" for explanation in self)
        return f"Result({len(self)} explanations by {self.explainer.name}, {flipped} flipped)"


def explainer(method: str = "dreamr", **options: Any) -> Explainer:
    """An unfitted explainer.

    strength: of the edit; chosen on validation scans if left out.
    retries: how many other strengths a scan that did not flip is tried at.
    prior: the folder of a saved explainer, whose prior is used without training it again.
    Also the options of `Training`, and those of the method, such as `DreamrSettings`.
    """
    return Explainer(method, **options)


def load_explainer(
    folder: str | Path, classifier: Classifier, device: str = "auto", precision: str = "auto"
) -> Explainer:
    """A saved explainer, for the classifier that it was fitted with or for another."""
    record = read_explainer(folder)
    loaded = Explainer(
        **record.settings["options"], prior=folder, device=device, precision=precision
    )
    loaded.classifier = classifier
    loaded.fitted = fitted = Fitted(**record.settings["fitted"])
    loaded.method = METHODS[loaded.name](loaded.settings)
    loaded.method.restore(_method_record(record), loaded.hardware)
    loaded.method.classifier = classifier
    answers = _probe(classifier, fitted.probe_frames, len(fitted.regions))
    same = len(answers) == len(fitted.probe) and np.allclose(answers, fitted.probe, 1e-3, 1e-4)
    loaded._answers = fitted.probe if same else answers  # rounding differs between machines
    return loaded


def read_explainer(folder: str | Path) -> store.Record:
    return store.load(Path(folder) / FILE, "explainer")


def _method_record(record: store.Record) -> store.Record:
    return store.Record(record.settings["learnt"], record.tensors)


def _probe(classifier: Classifier, frames: int, regions: int) -> list[float]:
    noise = torch.randn(1, frames, regions, generator=generator("probe"))
    with classifier.explaining_errors("a scan like those of the explainer", noise):
        return classifier.logits(noise).nan_to_num().flatten().tolist()


def _require_same_units(cohort: Cohort, fitted: Fitted, owner: str) -> None:
    cohort.require_regions(fitted.regions, owner)
    if cohort.standardized != fitted.standardized:
        raise InputError(f"The {owner} needs scans loaded with standardize={fitted.standardized}.")
