"""The user's own reference atlas, from which anatomical names are taken."""

from dataclasses import replace

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.locating import locate
from counterbold.data.brain.spaces import BY_FORMAT, MNI, Space
from counterbold.errors import InputError
from counterbold.io.atlases.loading import AtlasLike, load_atlas


def with_reference(anatomy: Anatomy, reference_atlas: AtlasLike) -> Anatomy:
    """Name the elements from this atlas, or refuse it if it can name none of them."""
    atlas = load_atlas(reference_atlas)
    subject = f"The reference atlas {atlas.source}"
    if not atlas.parts:
        raise InputError(f"{subject} needs a label image. Give the image, and then its table.")
    if not any(region.is_named for region in atlas.regions):
        raise InputError(f"{subject} has no names. Give its table after the image.")
    has_volumes = any(isinstance(part, Volume) for part in anatomy.parts)
    space = (
        anatomy.space if has_volumes else Space(MNI, BY_FORMAT)
    )  # as a surface's coordinates are
    if atlas.volumes and atlas.space.contradicts(space):
        raise InputError(
            f"{subject} is in {atlas.space.describe()}, and the regions in {space.describe()}."
        )
    if atlas.mesh.contradicts(anatomy.mesh):
        raise InputError(
            f"{subject} lies on {atlas.mesh.name}, and the regions on {anatomy.mesh.name}."
        )
    named = replace(anatomy, reference=atlas)
    if not any(place.structures for place in locate(named).places):
        raise InputError(
            f"{subject} overlaps none of the regions. They need an atlas with a label image or "
            "coordinates, in its space or on its mesh."
        )
    return named
