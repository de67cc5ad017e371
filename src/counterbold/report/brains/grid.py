"""Drawing a volume that is not in MNI space on its own grid: from the side, behind and above."""

from collections.abc import Sequence

import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.orientations import apply_orientation, io_orientation

from counterbold.report.brains.panes import BRAIN_LENGTH, Overlay, Pane, middle_of
from counterbold.report.layout import Box

SIDE_LABELS = (("P", "A"), ("L", "R"), ("L", "R"))  # at the sides of the views along x, y and z
BARE_GRID = (0.88, 0.89, 0.9, 1)


class GridPane(Pane):
    """A view along one axis of a grid. Each line of sight shows its value of the greatest size."""

    def __init__(
        self, elements: np.ndarray, size: Sequence[float], sides: tuple[str, str] = ("", "")
    ) -> None:
        self.elements = elements  # (height, width, depth), with −1 where there is none
        self.size = size[0], size[1]
        self.sides = sides

    def locate(self, element: int) -> np.ndarray | None:
        """Give the middle of an element's shadow."""
        return middle_of((self.elements == element).any(2))

    def draw(self, box: Box, overlay: Overlay) -> None:
        """Draw the grid's shadow in grey, and in colour wherever it has a value."""
        depth = overlay.heights[self.elements].argmax(2, keepdims=True)
        highest = np.take_along_axis(self.elements, depth, 2)[..., 0]
        picture = np.where(overlay.heights[:, None] > 0, overlay.colours, BARE_GRID)[highest]
        picture[(self.elements < 0).all(2)] = 0
        box.image(picture)


def grid_panes(elements: np.ndarray, affine: np.ndarray) -> list[Pane]:
    """Give the three views of (x, y, z) elements, −1 outside. A single slice is shown alone."""
    orientation = io_orientation(affine)
    elements = apply_orientation(elements, orientation)
    elements = elements[tuple(slice(i.min(), i.max() + 1) for i in np.nonzero(elements >= 0))]
    lengths = voxel_sizes(affine)[orientation[:, 0].argsort()] * elements.shape
    lengths *= BRAIN_LENGTH / lengths.max()
    view_axes = [elements.shape.index(1)] if 1 in elements.shape else [0, 1, 2]
    return [
        GridPane(
            np.moveaxis(elements, along, 0).T[::-1],
            list(np.delete(lengths, along)),
            SIDE_LABELS[along],
        )
        for along in view_axes
    ]
