"""Which template, or whose own head, the voxels or vertices of a file belong to."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MNI = "MNI"
NATIVE = "native"
FSAVERAGE = "fsaverage"
FSLR = "fsLR"
FAMILIES = {  # the spaces of one family lie within a few millimetres of one another
    MNI: r"(fsl)?mni(?!infant|pediatric).*|icbm.*|ixi549.*",
    NATIVE: r"native|func|bold(ref)?|orig|individual",
    "T1w": r"t1w?|anat",
    FSAVERAGE: r"fsaverage(\d|std)?",
    FSLR: r"fslr(\d+k)?",
}
MESH_NAMES = r"fs(average|lr|native).*|onavg.*|civet.*|dhcp(a?sym)"
VAGUE_NAMES = r"standard|std|template"
MNI_IN_A_NAME = r"(mni|icbm)[-_]?152|(?<![a-z])(?<!sub-)(?<!site-)mni(?![a-z\d])"

# In millimetres. The grids of FSL's, SPM's, AFNI's and TemplateFlow's MNI templates all hold the
# brain, and have their centres near (0, -18, 15). A scanner's have theirs near the origin.
MNI_BRAIN = np.array([[-72, -107, -72], [72, 73, 82]])
MNI_BRAIN_MARGIN = 15
MNI_GRID_CENTRES = np.array([[-5, -24, 2], [5, -12, 28]])
SMALLEST_MNI_GRID = np.array([130, 165, 115])

# The evidence for a space, as messages word it. The last three are only guesses.
BY_NAME = "its name"
BY_HEADER = "its header"
BY_GRID = "its voxel grid"
BY_WORD = "a word in its name"
BY_FORMAT = "its format"


class Grid(NamedTuple):
    """Where the voxels of a volume lie."""

    shape: tuple[int, ...]
    affine: np.ndarray  # from voxels to millimetres


@dataclass(frozen=True)
class Space:
    """The space of a volume, or the mesh of a surface. An unknown one is false."""

    name: str = ""  # as BIDS calls it, such as MNIInfant+2; empty if it is unknown
    evidence: str = ""  # one of the BY_ constants
    person: str = ""  # whose file it is

    def __bool__(self) -> bool:
        return bool(self.name)

    @property
    def family(self) -> str:
        """The name that all versions of a template share, such as MNI."""
        for family, pattern in FAMILIES.items():
            if re.fullmatch(pattern, self.name, re.IGNORECASE):
                return family
        return self.name.partition("+")[0].casefold()

    @property
    def is_mni(self) -> bool:
        """Whether it is any version of the adult MNI template."""
        return self.family == MNI

    @property
    def is_personal(self) -> bool:
        """Whether it is one person's own head, and not a template."""
        return self.family in (NATIVE, "T1w", "fsnative")

    @property
    def is_guess(self) -> bool:
        """Whether it was inferred, since neither a BIDS name nor a header states it."""
        return self.evidence in (BY_GRID, BY_WORD, BY_FORMAT)

    def describe(self) -> str:
        """Word it for a message, such as "space MNI (by its header)"."""
        if not self:
            return "no known space"
        owner = f" of sub-{self.person}" if self.is_personal and self.person else ""
        return f"space {self.name}{owner} (by {self.evidence})"

    def contradicts(self, other: "Space") -> bool:
        """Whether both spaces are known, and are not the same."""
        if not self or not other:
            return False
        if self.family != other.family:
            return True
        if self.is_personal:
            return len({self.person, other.person} - {""}) > 1
        age_groups = {space.name.partition("+")[2] for space in (self, other)}
        return len(age_groups - {""}) > 1


def volume_space(file_name: str, grid: Grid | None = None, in_header: str = "") -> Space:
    """Tell a volume's space by the best evidence: a BIDS name, the header, the grid, or a word.

    `in_header` is the space that the header gives. Tools leave "native" there after normalising,
    and write "Talairach" for MNI, so the grid overrules those.
    """
    name = _space_in_name(file_name)
    person = _entity(file_name, "sub")
    if name and not re.fullmatch(MESH_NAMES, name, re.IGNORECASE):
        return Space(name, BY_NAME, person)
    if "_desc-preproc" in file_name and not _entity(file_name, "space"):
        return Space(NATIVE, BY_NAME, person)  # fMRIPrep names every other space
    if in_header == MNI:
        return Space(MNI, BY_HEADER)
    if grid and is_mni_grid(grid):
        return Space(MNI, BY_GRID)
    if in_header:
        return Space(in_header, BY_HEADER, person)
    if re.search(MNI_IN_A_NAME, file_name, re.IGNORECASE):
        return Space(MNI, BY_WORD)
    return Space()


def surface_space(file_name: str) -> Space:
    """Tell a surface's mesh, such as fsaverage or fsLR, from the file's name."""
    name = _space_in_name(file_name)
    if name and not Space(name).is_mni:
        return Space(name, BY_NAME, _entity(file_name, "sub"))
    if re.search(r"fs[-_]?lr", file_name, re.IGNORECASE):
        return Space(FSLR, BY_NAME)
    if re.search(r"fsaverage|fsavg|fsa\d", file_name, re.IGNORECASE):
        return Space(FSAVERAGE, BY_NAME)
    return Space()


def is_mni_grid(grid: Grid) -> bool:
    """Whether a grid is upright, and frames the brain as the MNI templates do."""
    axes = grid.affine[:3, :3]
    is_upright = np.count_nonzero(np.abs(axes) > 1e-3) == 3
    if not is_upright:
        return False
    low, high = _bounds(grid)
    centre = (low + high) / 2
    voxel_size = np.abs(axes).sum(1)
    is_centred = (np.abs(centre - centre.clip(*MNI_GRID_CENTRES)) <= voxel_size / 2).all()
    holds_brain = (high - low + voxel_size >= SMALLEST_MNI_GRID).all()
    return bool(is_centred and holds_brain)


def fit_in_mni_brain(points: np.ndarray) -> bool:
    """Whether these (points, 3) coordinates could be in MNI space. NaN is ignored."""
    low, high = MNI_BRAIN
    return not ((points < low - MNI_BRAIN_MARGIN) | (points > high + MNI_BRAIN_MARGIN)).any()


def is_same_grid(first: Grid, second: Grid) -> bool:
    """Whether two grids have one shape and, up to rounding, one affine."""
    if tuple(first.shape) != tuple(second.shape):
        return False
    return np.allclose(first.affine, second.affine, atol=1e-3)


def is_cut_from(part: Grid, whole: Grid) -> bool:
    """Whether every voxel of one grid is a voxel of the other, as after cropping."""
    to_whole = np.linalg.inv(whole.affine) @ part.affine
    low, high = _bounds(Grid(part.shape, to_whole)).round()
    is_aligned = np.allclose(to_whole, to_whole.round(), atol=1e-3)
    is_inside = (low >= 0).all() and (high < whole.shape).all()
    has_origin = part.affine[:3, 3].any()  # an affine without one says nothing about position
    return bool(is_aligned and is_inside and has_origin)


def apply_affine(points: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Transform (..., 3) points, as from voxels to millimetres, without importing nibabel."""
    return points @ affine[:3, :3].T + affine[:3, 3]


def _bounds(grid: Grid) -> np.ndarray:
    """(2, 3): the least and the greatest coordinates of the voxels' centres."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(grid.shape) - 1)
    points = apply_affine(corners, grid.affine)
    return np.array([points.min(0), points.max(0)])


def _space_in_name(file_name: str) -> str:
    name = _entity(file_name, "space") or _entity(file_name, "tpl")
    if not name or re.fullmatch(VAGUE_NAMES, name, re.IGNORECASE):
        return ""
    age_group = _entity(file_name, "cohort")
    if age_group and not Space(name).is_mni:
        return f"{name}+{age_group}"
    return name


def _entity(file_name: str, key: str) -> str:
    match = re.search(rf"(?:^|_){key}-([a-zA-Z0-9+]+)", file_name)
    return match[1] if match else ""
