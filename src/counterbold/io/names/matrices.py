"""What names say about matrices: which files hold them, and which measure they are."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from counterbold.data.kinds.matrices.recognition import ANY_CORRELATION
from counterbold.errors import InputError, format_names

Item = TypeVar("Item")

MATRIX_FILE = re.compile(
    r"_(relmat|conmat)\.|_feature-.*_matrix\.|^roicorrelation|^resultsroi_|\.pconn\.nii",
    re.IGNORECASE,
)
MEASURE_WORDS = {  # the first that matches applies
    "fisher_z": r"fisher|r2z|rtoz|atanh|arctanh|^resultsroi_|(?<![^_/.])z(mat|corr|fc)?(?![^_/.])",
    "tangent": r"tangent",
    "partial": r"partial|(?<![a-z])pcorr?(?![a-z])",
    "covariance": r"covariance|(?<![^_/.])cov(?![^_/.])",
    "correlation": r"pearson|^roicorrelation|desc-correlation_matrix",
    ANY_CORRELATION: r"correlation|(?<![a-z])corr|(?<![^_/.])r(?![^_/.])",
}


def is_named_as_matrix(path: Path) -> bool:
    """Tell whether a file is named as a pipeline names its connectivity matrices."""
    return bool(MATRIX_FILE.search(path.name))


def measure_named_by(address: str) -> str | None:
    """Return the key of `MEASURE_WORDS` that a name gives, or else its nearest folder."""
    for part in reversed(address.lower().split("/")):
        part = re.sub(r"feature-[^_]*", "", part)  # HALFpipe's users call theirs corrMatrix
        for measure, pattern in MEASURE_WORDS.items():
            if re.search(pattern, part):
                return measure
    return None


def choose_measure(addresses: Mapping[Item, str], measure: str | None, source: str) -> list[Item]:
    """Keep the items of one measure, if their addresses show each run in several."""
    named = {item: measure_named_by(address) for item, address in addresses.items()}
    measures_by_run = defaultdict(set)
    for item, address in addresses.items():
        numbers = re.findall(r"sub-[^\W_]+|\d+", address.lower().replace("r2z", ""))
        measures_by_run[*numbers].add(named[item])
    if all(len(measures) == 1 for measures in measures_by_run.values()):
        return list(addresses)
    acceptable: list[str | None] = [measure, None] if measure else []
    if measure == "correlation":
        acceptable.insert(1, ANY_CORRELATION)
    for name in acceptable:
        if chosen := [item for item in addresses if named[item] == name]:
            return chosen
    examples = {name: addresses[item] for item, name in reversed(named.items())}
    words = {"correlation" if name in (None, ANY_CORRELATION) else name for name in examples}
    raise InputError(
        f"{source} has the same scans in several measures, as in "
        f"{format_names(sorted(examples.values()))}. Choose one with --measure (measure=): "
        f"{' or '.join(sorted(filter(None, words)))}."
    )
