"""Files that are laid over one another must share a space and a mesh."""

from collections.abc import Collection
from dataclasses import dataclass

from counterbold.data.brain.atlas import Atlas, Volume
from counterbold.data.brain.spaces import (
    BY_HEADER,
    STATED,
    Grid,
    Space,
    fit_in_mni_brain,
    is_cut_from,
    is_same_grid,
)
from counterbold.errors import InputError

SHARED_VERTEX_COUNT = 163_842  # of fsaverage and of fsLR at 164k, whose vertices lie apart
NAME_IT = "put it in the file's name, as in _space-MNI152"


@dataclass(frozen=True)
class Placed:
    """A volume, as far as its position goes."""

    name: str  # for messages
    space: Space
    grid: Grid
    may_be_cropped_mni: bool = False  # of labels: they all lie where MNI's brain is

    @classmethod
    def of_labels(cls, name: str, space: Space, volume: Volume) -> "Placed":
        return cls(name, space, volume.grid, not space and fit_in_mni_brain(volume.points))


def volumes_of(atlas: Atlas) -> list[Placed]:
    volumes = [part for part in atlas.parts if isinstance(part, Volume)]
    return [Placed.of_labels(atlas.source, atlas.space, volume) for volume in volumes]


def require_same_space(first: Placed, second: Placed) -> list[str]:
    """Returns a note if the two are only assumed to share one."""
    pair = first, second
    if first.space and second.space and not first.space.contradicts(second.space):
        return []
    if is_same_grid(first.grid, second.grid) and not all(map(_is_firm, pair)):
        return []
    if not first.space.contradicts(second.space):
        unplaced, other = (second, first) if first.space else pair
        if is_cut_from(unplaced.grid, other.grid):
            return []
        on_template = other.space and not other.space.is_personal
        if not on_template or (other.space.is_mni and unplaced.may_be_cropped_mni):
            return [f"{second.name} is taken to share the space of what it is laid over."]
    raise InputError(
        f"{first.name} is in {first.space.describe()}, and {second.name} in "
        f"{second.space.describe()}. Resample one into the other's space or, if they already "
        f"share one, {NAME_IT}"
    )


def _is_firm(placed: Placed) -> bool:
    """Any header may say "scanner" by default; that yields to a grid shared with another file."""
    space = placed.space
    return bool(space) and (space.is_mni or space.evidence != BY_HEADER)


def require_same_mesh(name: str, mesh: Space, other_name: str, other_mesh: Space) -> None:
    """Their numbers of vertices are compared where they are read."""
    if mesh.contradicts(other_mesh):
        both_stated = mesh.evidence == other_mesh.evidence == STATED
        rename = "" if both_stated else ", or name each file's mesh, as in _space-fsaverage"
        raise InputError(
            f"{name} is in {mesh.describe()}, and {other_name} in {other_mesh.describe()}, whose "
            f"vertices lie elsewhere. Resample one to the other's mesh{rename}"
        )


def require_atlases_agree(first: Atlas, second: Atlas) -> list[str]:
    """Of two that are joined, or laid over one another. Returns notes on what is assumed."""
    try:
        require_same_mesh(first.source, first.mesh, second.source, second.mesh)
        return [
            note
            for volume in volumes_of(first)
            for other in volumes_of(second)
            for note in require_same_space(volume, other)
        ]
    except InputError as error:
        raise InputError(f"{error}.") from None


def space_notes(name: str, space: Space) -> list[str]:
    """For the volume on which results are drawn."""
    if space.is_mni:
        guess = f"{name} is taken to be in MNI space, by {space.evidence}."
        return [guess] if space.is_guess else []
    note = f"{name} is in {space.describe()}, so results are drawn on its own grid."
    return [note if space.evidence == STATED else f"{note} If its space is MNI, {NAME_IT}."]


def mesh_notes(name: str, mesh: Space, vertex_counts: Collection[int]) -> list[str]:
    if mesh.is_guess:
        return [f"{name} is taken to lie on {mesh.name}, by {mesh.evidence}."]
    if not mesh and SHARED_VERTEX_COUNT in vertex_counts:
        return [
            f"{name} may lie on fsaverage or on fsLR, and is taken to fit the other files and "
            "surfaces; to have that checked, put _space-fsaverage or _space-fsLR in its name."
        ]
    return []
