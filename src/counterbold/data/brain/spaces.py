"""Which template, or whose own head, the voxels or vertices of a file belong to."""

import re
from dataclasses import dataclass

import numpy as np

Grid = tuple[tuple[int, ...], np.ndarray]  # the shape and the affine of a volume

MNI, NATIVE, FSAVERAGE, FSLR = "MNI", "native", "fsaverage", "fsLR"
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
MNI_GRID_CENTRES = np.array([[-5, -24, 2], [5, -12, 28]])
SMALLEST_MNI_GRID = np.array([130, 165, 115])
MARGIN = 15

STATED, BY_HEADER = "its name", "its header"
BY_GRID, BY_WORD, BY_FORMAT = "its voxel grid", "a word in its name", "its format"


@dataclass(frozen=True)
class Space:
    name: str = ""  # as BIDS calls it, such as MNIInfant+2; empty if it is unknown
    evidence: str = ""
    person: str = ""  # whose file it is

    def __bool__(self) -> bool:
        return bool(self.name)

    @property
    def family(self) -> str:
        for family, pattern in FAMILIES.items():
            if re.fullmatch(pattern, self.name, re.IGNORECASE):
                return family
        return self.name.partition("+")[0].casefold()

    @property
    def is_mni(self) -> bool:
        return self.family == MNI

    @property
    def is_personal(self) -> bool:
        return self.family in (NATIVE, "T1w", "fsnative")

    @property
    def is_guess(self) -> bool:
        return self.evidence in (BY_GRID, BY_WORD, BY_FORMAT)

    def describe(self) -> str:
        if not self:
            return "no known space"
        owner = f" of sub-{self.person}" if self.is_personal and self.person else ""
        return f"space {self.name}{owner} (by {self.evidence})"

    def contradicts(self, other: "Space") -> bool:
        """Whether both are known, and are not the same."""
        if not self or not other:
            return False
        if self.family != other.family:
            return True
        if self.is_personal:
            return len({self.person, other.person} - {""}) > 1
        age_groups = {space.name.partition("+")[2] for space in (self, other)}
        return len(age_groups - {""}) > 1


def volume_space(file_name: str, grid: Grid | None = None, in_header: str = "") -> Space:
    """By the best evidence: a BIDS name, the header, the grid, or a word in the name.

    in_header: the space that the header gives. Tools leave "native" there after normalising, and
    write "Talairach" for MNI, so the grid overrules those.
    """
    stated, person = _stated_name(file_name), _entity(file_name, "sub")
    if stated and not re.fullmatch(MESH_NAMES, stated, re.IGNORECASE):
        return Space(stated, STATED, person)
    if "_desc-preproc" in file_name and not _entity(file_name, "space"):
        return Space(NATIVE, STATED, person)  # fMRIPrep names every other space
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
    stated = _stated_name(file_name)
    if stated and not Space(stated).is_mni:
        return Space(stated, STATED, _entity(file_name, "sub"))
    if re.search(r"fs[-_]?lr", file_name, re.IGNORECASE):
        return Space(FSLR, STATED)
    if re.search(r"fsaverage|fsavg|fsa\d", file_name, re.IGNORECASE):
        return Space(FSAVERAGE, STATED)
    return Space()


def _stated_name(file_name: str) -> str:
    name = _entity(file_name, "space") or _entity(file_name, "tpl")
    if not name or re.fullmatch(VAGUE_NAMES, name, re.IGNORECASE):
        return ""
    age_group = _entity(file_name, "cohort")
    return f"{name}+{age_group}" if age_group and not Space(name).is_mni else name


def _entity(file_name: str, key: str) -> str:
    match = re.search(rf"(?:^|_){key}-([a-zA-Z0-9+]+)", file_name)
    return match[1] if match else ""


def is_mni_grid(grid: Grid) -> bool:
    """Whether it is upright, and frames the brain as the MNI templates do."""
    axes = grid[1][:3, :3]
    if np.count_nonzero(np.abs(axes) > 1e-3) != 3:
        return False
    low, high = bounds(grid)
    centre, voxel = (low + high) / 2, np.abs(axes).sum(1)
    nearest = centre.clip(*MNI_GRID_CENTRES)
    is_centred = (np.abs(centre - nearest) <= voxel / 2).all()
    return bool(is_centred and (high - low + voxel >= SMALLEST_MNI_GRID).all())


def bounds(grid: Grid) -> np.ndarray:
    """(2, 3): the least and the greatest coordinates of its voxels' centres."""
    shape, affine = grid
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(shape) - 1)
    points = transformed(corners, affine)
    return np.array([points.min(0), points.max(0)])


def fit_in_mni_brain(points: np.ndarray) -> bool:
    """Whether these (n, 3) coordinates could be MNI's. NaN is passed over."""
    low, high = MNI_BRAIN
    return not ((points < low - MARGIN) | (points > high + MARGIN)).any()


def is_same_grid(first: Grid, second: Grid) -> bool:
    return tuple(first[0]) == tuple(second[0]) and np.allclose(first[1], second[1], atol=1e-3)


def is_cut_from(part: Grid, whole: Grid) -> bool:
    """Whether its voxels are some of the other's. An affine without an offset places nothing."""
    to_whole = np.linalg.inv(whole[1]) @ part[1]
    low, high = bounds((part[0], to_whole)).round()
    on_voxels = np.allclose(to_whole, to_whole.round(), atol=1e-3)
    is_inside = (low >= 0).all() and (high < whole[0]).all()
    return bool(on_voxels and is_inside and part[1][:3, 3].any())


def transformed(points: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """(..., 3), as from voxels to millimetres."""
    return points @ affine[:3, :3].T + affine[:3, 3]
