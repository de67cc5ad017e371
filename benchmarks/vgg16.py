"""VGG16 on the HCP's seven tasks as flat maps, with the split of `benchmarks.cag`.

python -m benchmarks.vgg16 [PRESET]

It downloads ImageNet's weights.
"""

import sys
import time

import counterbold as cb
from benchmarks.cag import hcp
from benchmarks.support.timing import BRIEF, Verdicts, require_data, sized
from counterbold.data.accuracy import balanced_accuracy


def main():
    require_data()
    verdicts = Verdicts()
    preset = sys.argv[1] if len(sys.argv) > 1 else "compact"
    train, test = hcp()
    started = time.process_time()
    weights = sized(None, "none")
    classifier = cb.train_classifier(train, "vgg16", weights=weights, preset=preset, **BRIEF)
    minutes = (time.process_time() - started) / 60
    accuracy = balanced_accuracy(test.labels, classifier.predict(test))
    note = f"{classifier.settings['steps']} steps in {minutes:.1f} CPU minutes"
    verdicts.check("Balanced accuracy", accuracy, at_least=0.9, note=note)
    verdicts.exit()


if __name__ == "__main__":
    main()
