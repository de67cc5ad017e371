"""That CheXplain stays near a scan, flips it and fits in minutes, on two small studies.

python -m benchmarks.models.chexplain [FOLDS] [NAME=VALUE ...]

Each fold trains a BolT, fits CheXplain at its defaults or with these options, and explains the
fold's test people. `noise_channels=0` gives the generator without its noise input.
"""

import sys
import time

import pandas as pd

import counterbold as cb
from benchmarks.support.cases import multitask
from benchmarks.support.timing import BRIEF, Verdicts, require_data, sized
from counterbold.cli.parse import method_option
from counterbold.evaluation import intervals
from counterbold.study.compare.protocol import protocol_folds

SIMULATED = sized({}, {"people": 30, "regions": 10, "frames": 16})
SHORTCUTS = sized({}, {"max_steps": 2, "directions": 2, "kept": 2, "tune": 0, "retries": 0})


def explain_fold(split, options):
    """Return a row for each test scan."""
    classifier = cb.train_classifier(split.train, "bolt", **BRIEF)
    started = time.process_time()
    explainer = cb.explainer("chexplain", **SHORTCUTS | options).fit(split.train, classifier)
    result = explainer.explain(split.test)
    seconds = time.process_time() - started
    explainer.fits[0].info.strength = 0.0  # no shift, so none of these should flip
    reconstructions = explainer.explain(split.test)
    return [
        {
            "person": edit.participant,
            "proximity": edit.size.proximity,
            "flipped": edit.status == "flipped",
            "reconstruction": reconstruction.size.proximity,
            "seconds": seconds,
        }
        for edit, reconstruction in zip(result, reconstructions, strict=True)
    ]


def judge(name, scans, verdicts):
    """Print one study's figures beside their targets."""
    proximity = intervals.mean(scans.proximity, scans.person)
    flipped = intervals.share(scans.flipped, scans.person)
    print(f"{name}: {len(scans)} scans of {scans.person.nunique()} held-out people")
    print(f"Proximity of the reconstructions, without a shift: {scans.reconstruction.mean():.1f}")
    verdicts.check(f"{name}: proximity", proximity.value, 100, note=proximity.interval(".1f"))
    verdicts.check(f"{name}: flipped", flipped.value, at_least=0.9, note=flipped.count)
    verdicts.check(f"{name}: CPU seconds of the slowest fold", scans.seconds.max(), 180)


def main():
    require_data()
    words = sys.argv[1:]
    folds = int(words.pop(0)) if words and words[0].isdigit() else 5
    options = dict(map(method_option, words))
    verdicts = Verdicts()
    for name in ("planted", "multitask"):
        cohort = cb.simulate("connectivity", **SIMULATED)[0] if name == "planted" else multitask()
        splits = protocol_folds(cohort, folds, seed=0)
        rows = [row for split in splits for row in explain_fold(split, options)]
        judge(name, pd.DataFrame(rows), verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
