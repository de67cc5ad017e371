"""Telling whether a cohort's arrays are connectivity, and which of them lie beside it."""

import re
from collections import defaultdict
from collections.abc import Sequence

from counterbold.data.splits import subsample
from counterbold.io.arrays.connectivity import connectivity_form
from counterbold.io.discovery.listing import Listing
from counterbold.io.names.bids import ending, stem
from counterbold.io.names.matrices import choose_measure
from counterbold.io.names.variants import Variants
from counterbold.io.parsing.formats import DENSE, PARCELS
from counterbold.io.recording import Recording

SAMPLED = 5  # arrays of each family, whose values are looked at
MOST_MEASURES = 4  # in which a folder may hold the matrices of each of its series
WIDEST_LIST = 4  # columns of a list of regions, such as their coordinates


def are_matrices(arrays: Sequence[Recording]) -> bool:
    """Tell whether the arrays are connectivity, with no series or maps of the same scans."""
    n_matrices = n_others = 0
    for family in _families(arrays):
        is_list = len(family) == 1 and min(family[0].shape, default=0) <= WIDEST_LIST
        if _share_of_matrices(family) > 0.5:
            n_matrices += len(family)
        elif not is_list or len(family[0].shape) > 2 or re.search(r"\d", family[0].name):
            n_others += len(family)
        if n_others * MOST_MEASURES >= len(arrays):
            return False
    return n_matrices > n_others * MOST_MEASURES


def keep_matrices(
    arrays: Sequence[Recording], measure: str | None, listing: Listing, variants: Variants
) -> list[Recording]:
    """Pass over series and lists beside the matrices, and the matrices of other measures.

    A file that is named like the matrices is kept whatever it holds, so that a fault in it is told.
    """
    families = _families(arrays)
    have_matrices = [_share_of_matrices(family) > 0 for family in families]
    paths = set()
    for family, has_matrices in zip(families, have_matrices, strict=True):
        may_be_a_person = len(family) == 1 and re.search(r"\d", family[0].name)
        if has_matrices or may_be_a_person or not any(have_matrices):
            paths |= {array.path for array in family}
    others = {array.path for array in arrays} - paths
    listing.keep(set(listing.files) - others, "no connectivity matrix")
    addresses = {
        array.path: variants.address(array.path) for array in arrays if array.path in paths
    }
    chosen = set(choose_measure(addresses, measure, variants.source))
    listing.keep(set(listing.files) - (paths - chosen), "of another measure")
    return [array for array in arrays if array.path in chosen]


def _families(arrays: Sequence[Recording]) -> list[list[Recording]]:
    """Group the arrays whose paths differ only in their numbers or their person."""
    families = defaultdict(list)
    for array in arrays:
        address = f"{array.path.parent}/{stem(array.path)}"
        families[re.sub(r"sub-[^\W_]+|\d+", "#", address)].append(array)
    return list(families.values())


def _share_of_matrices(family: list[Recording]) -> float:
    sample = subsample(family, SAMPLED)
    return sum(map(_is_connectivity, sample)) / len(sample)


def _is_connectivity(array: Recording) -> bool:
    if array.kind:
        return array.kind == "matrix"
    return ending(array.path) not in (*DENSE, *PARCELS) and bool(connectivity_form(array))
