"""Keys for stored work, which must change whenever the data behind it do.

`Cohort.digest` names only the arrays, people and labels. These keys take every field that they do
not leave out by name, so a new field is covered from the start.
"""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.store import fingerprint

if TYPE_CHECKING:
    from counterbold.data.brain.projection import Projection


def scan_key(scan: Scan) -> str:
    """All of a scan but its row of the participants table, or any covariates from that."""
    values = _values(scan, without=("info", "source", "drawn_from"))
    return fingerprint([values, scan.digest, scan.drawn_from and scan_key(scan.drawn_from)])


def cohort_key(cohort: Cohort) -> str:
    """All that training, fitting and explaining can depend on, with who is split together."""
    for_display = ("atlas", "space", "excluded", "notes", "simulation")
    values = _values(cohort, without=(*for_display, "scans", "projection", "settled_roles"))
    projection = cohort.projection and _projection_key(cohort.projection)
    scans = [scan_key(scan) for scan in cohort]
    return fingerprint([values, projection, scans, cohort.independent_groups])


def annotated_key(cohort: Cohort) -> str:
    """With the participants table and the anatomy, which the nulls and the controls use too."""
    table = [scan.info for scan in cohort], cohort.roles
    return fingerprint([cohort_key(cohort), table, cohort.anatomy])


def unordered_key(cohort: Cohort) -> str:
    """The scans, their rows of the table and their relatives, in whatever order they stand."""
    groups = zip(cohort, cohort.independent_groups, strict=True)
    scans = sorted(fingerprint([scan_key(scan), scan.info, group]) for scan, group in groups)
    return fingerprint([scans, cohort.standardized, cohort.roles])


def _projection_key(projection: "Projection") -> str:
    weights = projection.weights
    entries = weights.data, weights.indices, weights.indptr
    return fingerprint([entries, projection.shape, projection.regions])


def _values(instance: Scan | Cohort, without: tuple[str, ...]) -> dict[str, Any]:
    names = (field.name for field in fields(instance) if field.name not in without)
    return {name: getattr(instance, name) for name in names}
