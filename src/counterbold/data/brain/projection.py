"""From regions, vertices or voxels to the pixels of an image, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from counterbold.data.brain.anatomy import Anatomy

DAMPING = 1e-3  # ε below; keeps elements that barely show from growing in back-projection


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """The linear map that draws a brain map as an image.

    A map's elements are its regions, vertices or voxels. Each pixel is the mean of the elements
    that cover it, weighted by area.
    """

    weights: sparse.csr_array  # (pixels, elements); a row sums to 1, or to 0 outside the brain
    shape: tuple[int, int]  # the image's height and width
    regions: tuple[str, ...]  # the elements' names
    anatomy: Anatomy

    @classmethod
    def from_areas(
        cls, areas: Any, shape: tuple[int, int], regions: tuple[str, ...], anatomy: Anatomy
    ) -> "Projection":
        """Build it from the sparse (pixels, elements) area of each pixel that an element covers."""
        weights = _inverse_diagonal(areas.sum(1)) @ areas
        return cls(sparse.csr_array(weights), shape, regions, anatomy)

    def draw(self, values: np.ndarray) -> np.ndarray:
        """Draw (elements,) values as a (height, width) image, NaN where no element has a value."""
        with np.errstate(invalid="ignore"):
            pixels = self.weights @ np.nan_to_num(values) / (self.weights @ np.isfinite(values))
        return pixels.reshape(self.shape)

    def pixels_covered_by(self, elements: np.ndarray) -> np.ndarray:
        """Convert an (elements,) mask to the (pixels,) mask of all that those elements cover."""
        return self.weights @ elements > 0

    def back_project(self, change: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Find the (elements,) change whose image is closest to a (height, width) `change`.

        Of several that are equally close, it is the smallest. `free` masks the pixels that may
        change, and an element that covers none of them stays as it is.
        """
        to_elements, factors = self._pseudoinverse
        is_free = self.weights.T @ free.ravel() > 0
        return np.where(is_free, to_elements @ factors.solve(change.ravel().astype(float)), 0)

    @cached_property
    def _pseudoinverse(self) -> tuple[Any, Any]:
        """A⁻¹Pᵀ and the LU factors of P A⁻¹Pᵀ + εI, for the weights P and the elements' areas A."""
        to_elements = _inverse_diagonal(self.weights.sum(0)) @ self.weights.T
        system = self.weights @ to_elements + DAMPING * sparse.eye_array(self.weights.shape[0])
        return to_elements, sparse.linalg.splu(sparse.csc_array(system))


def _inverse_diagonal(totals: np.ndarray) -> Any:
    """The sparse matrix that divides rows by their totals, and leaves empty rows alone."""
    return sparse.diags_array(1 / np.where(totals > 0, totals, 1))
