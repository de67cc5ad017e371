"""From regions, vertices or voxels to the pixels of an image, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from counterbold.data.brain.anatomy import Anatomy

DAMPING = 1e-3  # keeps elements that barely show from growing on the way back


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    weights: sparse.csr_array  # (pixels, elements); a row sums to 1, or to 0 outside the brain
    shape: tuple[int, int]
    regions: tuple[str, ...]  # the elements' names
    anatomy: Anatomy

    @classmethod
    def from_areas(
        cls, areas: Any, shape: tuple[int, int], regions: tuple[str, ...], anatomy: Anatomy
    ) -> "Projection":
        """areas: sparse (pixels, elements), how much of each pixel an element covers."""
        total = areas.sum(1)
        weights = sparse.diags_array(1 / np.where(total > 0, total, 1)) @ areas
        return cls(sparse.csr_array(weights), shape, regions, anatomy)

    def draw(self, values: np.ndarray) -> np.ndarray:
        """(elements,) -> (height, width): area means, NaN where no element has a value."""
        with np.errstate(invalid="ignore"):
            pixels = self.weights @ np.nan_to_num(values) / (self.weights @ np.isfinite(values))
        return pixels.reshape(self.shape)

    def touched(self, elements: np.ndarray) -> np.ndarray:
        """(pixels,): those that any of the elements in a mask reaches."""
        return self.weights @ elements > 0

    def back(self, change: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The elements' change whose image is closest to `change`; of several, the smallest.

        An element that lies in no free pixel stays as it is.
        """
        spread, solver = self._inverse
        movable = self.weights.T @ free.ravel() > 0
        return spread @ solver.solve(change.ravel().astype(float)) * movable

    @cached_property
    def _inverse(self) -> tuple[Any, Any]:
        """A⁻¹Pᵀ and the factors of P A⁻¹Pᵀ + εI, with A the elements' areas."""
        areas = self.weights.sum(0)
        spread = sparse.diags_array(1 / np.where(areas > 0, areas, 1)) @ self.weights.T
        system = self.weights @ spread + DAMPING * sparse.eye_array(self.weights.shape[0])
        return spread, splu(sparse.csc_array(system))
