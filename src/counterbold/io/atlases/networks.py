"""The networks of an atlas's regions: from Schaefer's names, or by overlap with another atlas."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from counterbold.data.brain.atlas import Atlas, Part, Region, Surface, Volume
from counterbold.errors import InputError, format_names
from counterbold.io.images.placement import require_atlases_agree

# The share of a region that networks must cover. Cortical parcels reach into the white matter,
# which a cortical atlas leaves out; a cerebellar or subcortical one only grazes the cortex.
MIN_OVERLAP = 1 / 3


def with_schaefer_network(region: Region) -> Region:
    """Give a region without a network the one in a name such as 7Networks_LH_Vis_1."""
    match = re.search(r"(?:^|Networks_)[LR]H_([A-Za-z]+)_.*\d$", region.name)
    return replace(region, network=match[1]) if match and not region.network else region


def with_networks(atlas: Atlas, donor: Atlas) -> Atlas:
    """Give each region without a network the network of `donor` that it overlaps most.

    A region gets none if the donor's networks together cover less than `MIN_OVERLAP` of it.
    """
    if not any(donor.networks):
        raise InputError(f"{donor.source} has no networks to give.")
    notes = require_atlases_agree(atlas, donor)
    overlaps = _count_overlaps(atlas, donor)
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
        if overlap.total() >= MIN_OVERLAP * sizes[label]
    }
    regions = tuple(
        replace(region, network=region.network or networks.get(region.label))
        for region in atlas.regions
    )
    if outside := [region.name for region in regions if not region.network]:
        notes.append(
            f"Regions join no network where those of {donor.source} cover under "
            f"{MIN_OVERLAP:.0%} of them: {format_names(outside)}."
        )
    return replace(atlas, regions=regions, notes=(*atlas.notes, *donor.notes, *notes))


def _count_overlaps(atlas: Atlas, donor: Atlas) -> dict[int | None, Counter[str]]:
    """For each label, count its voxels or vertices in each of the donor's networks."""
    overlaps: dict[int | None, Counter[str]] = defaultdict(Counter)
    network_of = dict(zip(donor.labels, donor.networks, strict=True))
    for part in atlas.parts:
        for donor_part in donor.parts:
            donor_labels = _labels_at(donor_part, part)
            in_both = (part.labels > 0) & (donor_labels > 0)
            pairs = zip(part.labels[in_both].tolist(), donor_labels[in_both].tolist(), strict=True)
            for (label, donor_label), count in Counter(pairs).items():
                if network := network_of.get(donor_label):
                    overlaps[label][network] += count
    return overlaps


def _labels_at(source: Part, target: Part) -> np.ndarray:
    """Return the labels of `source` at each voxel or vertex of `target`."""
    from counterbold.io.images.label_volumes import resample_labels

    if isinstance(source, Volume) and isinstance(target, Volume):
        return resample_labels(source, target.grid)
    if isinstance(source, Surface) and isinstance(target, Surface):
        same_mesh = len(source.labels) == len(target.labels)
        if same_mesh and source.structure == target.structure:
            return source.labels
    return np.zeros_like(target.labels)
