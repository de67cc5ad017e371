"""The test of an explainer's training people under the default options, saved beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from counterbold import store
from counterbold.data.cohort import Cohort
from counterbold.data.task import default_contrast
from counterbold.differences.record import Differences, PermutationOptions, ignores_time
from counterbold.differences.views import REGRESSION
from counterbold.explain.fit import FittedMethod
from counterbold.features.feature_set import FeatureSet

FILE = "differences.json"
MOST_VALUES = 1 << 24  # pairs of classes × features


@dataclass(frozen=True)
class SavedPermutationTest:
    """Where the training classes differ, so that findings do not need the training scans."""

    differences: Differences
    digests: list[str]  # of each fold's training scans

    @classmethod
    def of(cls, fits: Sequence[FittedMethod], scans: Cohort, seed: int) -> "SavedPermutationTest":
        """Test every pair of classes, or none if they are too many."""
        contrast = default_contrast({scan.events for scan in scans})
        features = FeatureSet.of_scans(scans, scans.anatomy.networks, contrast)
        classes = fits[0].info.classes
        options = PermutationOptions(
            features, ignores_time(fits[0].method.classifier, scans), classes, seed
        )
        pairs = list(combinations(sorted(classes), 2)) if classes else [REGRESSION]
        if len(pairs) * options.set_up(scans).width > MOST_VALUES and len(classes) > 2:
            pairs = []
        return cls(Differences.of(scans, options, pairs), [fit.info.digest for fit in fits])

    def is_of(self, fits: Sequence[FittedMethod]) -> bool:
        """Whether these methods were fitted to the scans that were tested."""
        return self.digests == [fit.info.digest for fit in fits]

    def save(self, folder: Path) -> None:
        record = self.differences.to_record()
        settings = {"differences": record.settings, "digests": self.digests}
        store.save(folder / FILE, "test", replace(record, settings=settings))

    @classmethod
    def find(cls, folder: Path) -> "SavedPermutationTest | None":
        record = store.find(folder / FILE, "test")
        if record is None:
            return None
        differences = replace(record, settings=record.settings["differences"])
        return cls(Differences.from_record(differences), record.settings["digests"])
