"""Maps as 3D images, for convolutional networks."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.inputs.forms import Form
from counterbold.data.cohort import Cohort
from counterbold.data.kinds import Kind
from counterbold.errors import InputError


class Volume(Form):
    """(batch, 1, x, y, z) on the grid of the source's images, with zeros outside the mask."""

    shape: tuple[int, ...] = ()
    voxels: Tensor  # (elements,): their flat positions in the grid

    def prepare(self, cohort: Cohort) -> None:
        cohort.require_kind("map", "A model with input='volume'")
        space = cohort.space
        if space is None and self.shape and len(cohort.regions) == len(self.voxels):
            return  # scans gathered from a result have no grid, and keep the one that is known
        if space is None or not space.volume_mask.all():
            raise InputError(
                "A model with input='volume' takes maps of voxels, and these maps have no voxel "
                "grid. Load them from 3D images, without an atlas."
            )
        self.shape = tuple(int(size) for size in space.volume_shape)
        self.voxels = torch.from_numpy(np.ravel_multi_index(tuple(space.voxel.T), self.shape))

    def __call__(self, x: Tensor) -> Tensor:
        if not self.shape:
            raise InputError("A model with input='volume' needs a cohort first, for its grid.")
        flat = x.new_zeros(len(x), int(np.prod(self.shape)))
        return flat.index_copy(1, self.voxels.to(x.device), x).view(len(x), 1, *self.shape)

    def state(self) -> dict[str, Tensor]:
        """Return what `prepare` took from the cohort, to be stored with an explainer."""
        return {"shape": torch.tensor(self.shape), "voxels": self.voxels}

    def restore(self, kind: Kind, state: Mapping[str, Tensor]) -> None:
        """Take up a stored `state`, in place of `prepare`."""
        if not state:
            return
        self.shape = tuple(state["shape"].tolist())
        self.voxels = state["voxels"]
