"""Five studies, each with a BolT classifier, its DreaMR counterfactuals and a neural judge.

These take over an hour, so they are kept in a work folder.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import counterbold as cb
from benchmarks.support.timing import BRIEF, DATA, sized

PLANTED = ("activation", "connectivity")
REAL = ("age_group", "diagnosis", "multitask")
SEEDS = sized((0, 1, 2), (0,))
DELTA_TS = sized((512, 384, 256, 128), (512,))
SIMULATED = sized({"people": 300}, {"people": 40, "regions": 10, "frames": 32})
HELD_OUT = 0.3


def abide(label):
    """Load ABIDE's time series with this column as the label."""
    return cb.load(DATA / "abide/timeseries", DATA / "abide/participants.tsv", label=label)


def multitask():
    """Load the multitask data, cut into a scan for each block."""
    return cb.load(DATA / "multitask", events=DATA / "multitask/events.tsv", tr=1.5)


def pain():
    """Load the pain task, cut into a scan for each block of heat or rating."""
    return cb.load(DATA / "pain", events=DATA / "pain", tr=2)


@dataclass
class Case:
    """One study under one seed.

    Real data hold out the same people under every seed. The defaults were chosen on the others.
    """

    name: str
    seed: int
    work: Path

    def __post_init__(self):
        self.folder = self.work / self.name / str(self.seed)
        self.truth = None
        if self.name in PLANTED:
            cohort, self.truth = cb.simulate(self.name, **SIMULATED, seed=self.seed)
        elif self.name == "multitask":
            cohort = multitask()
        else:
            cohort = abide(self.name)
        strata = abide("age_group") if self.name == "diagnosis" else cohort
        held_out = set(strata.split(HELD_OUT)[1].people)
        self.train = cohort.subset(s for s in cohort if s.participant not in held_out)
        self.test = cohort.subset(s for s in cohort if s.participant in held_out)

    def bolt(self, cohort, name):
        """Load the BolT of this name, training it on `cohort` first if it is not stored."""
        folder = self.folder / name
        if not folder.exists():
            cb.train_classifier(cohort, "bolt", seed=self.seed, **BRIEF).save(folder)
        return cb.load_classifier(folder)

    @cached_property
    def classifier(self):
        return self.bolt(self.train, "classifier")

    @cached_property
    def neural_judge(self):
        """Two more BolTs, each trained on the half of the held-out people that the other judges."""
        halves = self.test.split(0.5, self.seed)
        folds = [(self.bolt(halves[i], f"judge-{i}"), halves[1 - i].people) for i in range(2)]
        return cb.Classifier.from_folds(folds)

    def prior(self):
        """Return the folder of the trained prior. ABIDE's two labels share one."""
        if self.name == "diagnosis":
            return Case("age_group", self.seed, self.work).prior()
        folder = self.folder / "prior"
        if not folder.exists():
            dreamr = cb.explainer("dreamr", strength=1.0, seed=self.seed, **BRIEF)
            dreamr.fit(self.train, self.classifier).save(folder)
        return folder

    def dreamr(self, delta_t):
        """Return DreaMR's explanations of the test scans, making them unless they are stored."""
        files = [self.folder / f"dreamr-{delta_t}" / f"{i}.json" for i in range(len(self.test))]
        if not files[-1].exists():
            dreamr = cb.explainer(
                "dreamr",
                delta_t=delta_t,
                prior=self.prior(),
                seed=self.seed,
                **sized({}, {"strength": 1e3}),
            )
            result = dreamr.fit(self.train, self.classifier).explain(self.test)
            for explanation, file in zip(result, files, strict=True):
                explanation.save(file)
        return [cb.Explanation.load(file) for file in files]


def cases(work):
    """Yield each study under each seed, stored in the folder `work`."""
    return (Case(name, seed, Path(work)) for seed in SEEDS for name in PLANTED + REAL)
