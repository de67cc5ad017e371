"""Checking that files which are laid over one another share a space and a mesh."""

from collections.abc import Collection
from dataclasses import dataclass

from counterbold.data.brain.atlas import Atlas, Volume
from counterbold.data.brain.spaces import (
    BY_HEADER,
    BY_NAME,
    Grid,
    Space,
    fit_in_mni_brain,
    is_cut_from,
    is_same_grid,
)
from counterbold.errors import InputError

AMBIGUOUS_VERTEX_COUNT = 163_842  # fsaverage and fsLR at 164k both have it, in other places
HOW_TO_NAME_SPACE = "put it in the file's name, as in _space-MNI152"


@dataclass(frozen=True)
class Placement:
    """Where a volume lies: its space and its grid."""

    name: str  # for messages
    space: Space
    grid: Grid
    may_be_cropped_mni: bool = False  # its space is unknown, and its labels lie in MNI's brain

    @classmethod
    def of_labels(cls, name: str, space: Space, volume: Volume) -> "Placement":
        """Describe a label image or a mask, whose labelled voxels are evidence of its space too."""
        may_be_cropped_mni = not space and fit_in_mni_brain(volume.points)
        return cls(name, space, volume.grid, may_be_cropped_mni)


def placements_of(atlas: Atlas) -> list[Placement]:
    """Describe where each of an atlas's volumes lies."""
    return [Placement.of_labels(atlas.source, atlas.space, volume) for volume in atlas.volumes]


def require_same_space(first: Placement, second: Placement) -> list[str]:
    """Refuse two volumes in different spaces. Return a note if one space is only assumed."""
    is_contradiction = first.space.contradicts(second.space)
    if first.space and second.space and not is_contradiction:
        return []
    both_are_reliable = _is_reliable(first.space) and _is_reliable(second.space)
    if is_same_grid(first.grid, second.grid) and not both_are_reliable:
        return []
    if not is_contradiction:  # so at least one space is unknown
        unknown, other = (second, first) if first.space else (first, second)
        if is_cut_from(unknown.grid, other.grid):
            return []
        other_is_template = other.space and not other.space.is_personal
        may_both_be_mni = other.space.is_mni and unknown.may_be_cropped_mni
        if not other_is_template or may_both_be_mni:
            return [f"{second.name} is taken to share the space of what it is laid over."]
    raise InputError(
        f"{first.name} is in {first.space.describe()}, and {second.name} in "
        f"{second.space.describe()}. Resample one into the other's space or, if they already "
        f"share one, {HOW_TO_NAME_SPACE}"
    )


def _is_reliable(space: Space) -> bool:
    """Any header may say "scanner" by default; that yields to a grid shared with another file."""
    return bool(space) and (space.is_mni or space.evidence != BY_HEADER)


def require_same_mesh(name: str, mesh: Space, other_name: str, other_mesh: Space) -> None:
    """Refuse two surfaces on different meshes. Their vertices are counted where they are read."""
    if mesh.contradicts(other_mesh):
        both_stated = mesh.evidence == other_mesh.evidence == BY_NAME
        advice = "" if both_stated else ", or name each file's mesh, as in _space-fsaverage"
        raise InputError(
            f"{name} is in {mesh.describe()}, and {other_name} in {other_mesh.describe()}, whose "
            f"vertices lie elsewhere. Resample one to the other's mesh{advice}"
        )


def require_atlases_agree(first: Atlas, second: Atlas) -> list[str]:
    """Refuse two atlases whose spaces or meshes differ. Return notes on assumptions."""
    try:
        require_same_mesh(first.source, first.mesh, second.source, second.mesh)
        return [
            note
            for volume in placements_of(first)
            for other in placements_of(second)
            for note in require_same_space(volume, other)
        ]
    except InputError as error:
        raise InputError(f"{error}.") from None


def space_notes(name: str, space: Space) -> list[str]:
    """Write a note if the volume that results are drawn on is not known to be in MNI space."""
    if space.is_mni:
        guess = f"{name} is taken to be in MNI space, by {space.evidence}."
        return [guess] if space.is_guess else []
    note = f"{name} is in {space.describe()}, so results are drawn on its own grid."
    if space.evidence != BY_NAME:
        note += f" If its space is MNI, {HOW_TO_NAME_SPACE}."
    return [note]


def mesh_notes(name: str, mesh: Space, vertex_counts: Collection[int]) -> list[str]:
    """Write a note if a file's mesh was guessed, or if its size fits two meshes."""
    if mesh.is_guess:
        return [f"{name} is taken to lie on {mesh.name}, by {mesh.evidence}."]
    if not mesh and AMBIGUOUS_VERTEX_COUNT in vertex_counts:
        return [
            f"{name} may lie on fsaverage or on fsLR, and is taken to fit the other files and "
            "surfaces; to have that checked, put _space-fsaverage or _space-fsLR in its name."
        ]
    return []
