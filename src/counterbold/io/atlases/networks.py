"""The networks of an atlas's regions: from Schaefer's names, or by overlap with another atlas."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from counterbold.data.brain.atlas import Atlas, Region, Surface, Volume
from counterbold.errors import InputError, format_names
from counterbold.io.images.placement import require_atlases_agree

# Of a region. Cortical parcels reach into the white matter, which a cortical atlas leaves out;
# a cerebellar or subcortical one only grazes the cortex.
LEAST_OVERLAP = 1 / 3


def with_schaefer_network(region: Region) -> Region:
    match = re.search(r"(?:^|Networks_)[LR]H_([A-Za-z]+)_.*\d$", region.name)
    return replace(region, network=match[1]) if match and not region.network else region


def with_networks(atlas: Atlas, donor: Atlas) -> Atlas:
    """A region without a network takes the commonest one in it, if networks cover enough of it."""
    if not any(donor.networks):
        raise InputError(f"{donor.source} has no networks to give.")
    notes = require_atlases_agree(atlas, donor)
    overlaps = _overlaps(atlas, donor)
    if not overlaps:
        raise InputError(
            f"{donor.source} and {atlas.source} do not overlap; they need one space or mesh."
        )
    sizes: Counter[int | None] = Counter()
    for part in atlas.parts:
        sizes.update(part.labels[part.labels > 0].tolist())
    networks = {
        label: overlap.most_common(1)[0][0]
        for label, overlap in overlaps.items()
        if overlap.total() >= LEAST_OVERLAP * sizes[label]
    }
    regions = tuple(replace(r, network=r.network or networks.get(r.label)) for r in atlas.regions)
    if outside := [region.name for region in regions if not region.network]:
        notes.append(
            f"Regions join no network where those of {donor.source} cover under "
            f"{LEAST_OVERLAP:.0%} of them: {format_names(outside)}."
        )
    return replace(atlas, regions=regions, notes=(*atlas.notes, *donor.notes, *notes))


def _overlaps(atlas: Atlas, donor: Atlas) -> dict[int | None, Counter[str]]:
    """By label, the number of its voxels or vertices in each of the donor's networks."""
    overlaps: dict[int | None, Counter[str]] = defaultdict(Counter)
    network_of = dict(zip(donor.labels, donor.networks, strict=True))
    for part in atlas.parts:
        for donor_part in donor.parts:
            donor_labels = _laid_over(donor_part, part)
            both = (part.labels > 0) & (donor_labels > 0)
            pairs = zip(part.labels[both].tolist(), donor_labels[both].tolist(), strict=True)
            for (label, donor_label), count in Counter(pairs).items():
                if network := network_of.get(donor_label):
                    overlaps[label][network] += count
    return overlaps


def _laid_over(upper: Volume | Surface, lower: Volume | Surface) -> np.ndarray:
    """The labels of `upper` at each voxel or vertex of `lower`."""
    from counterbold.io.images.dense import on_grid

    if isinstance(upper, Volume) and isinstance(lower, Volume):
        return on_grid(upper, *lower.grid)
    if isinstance(upper, Surface) and isinstance(lower, Surface):
        same_mesh = len(upper.labels) == len(lower.labels)
        if same_mesh and upper.structure == lower.structure:
            return upper.labels
    return np.zeros_like(lower.labels)
