"""Turning a network into a denoiser, alone or on top of a Gaussian prior."""

from functools import lru_cache

import torch
from torch import Tensor

from counterbold.networks.bolt import BoltDenoiser
from counterbold.networks.unet import UnetDenoiser
from counterbold.priors.gaussian import GaussianPrior
from counterbold.priors.schedule import Time, noise_levels
from counterbold.runtime.cuda_graphs import CudaGraph
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.reduced import in_precision

Network = BoltDenoiser | UnetDenoiser


class NetworkDenoiser:
    """Estimates x₀ from x_t (batch, frames, regions), for DDIM steps of size `step`.

    The network predicts the velocity v = αε − σx₀ or, with a Gaussian, what that leaves of it.
    """

    def __init__(self, network: Network, gaussian: GaussianPrior | None, step: int) -> None:
        self.network, self.gaussian, self.step = network, gaussian, step

    def __call__(self, x: Tensor, t: Time) -> Tensor:
        _, sigma = noise_levels(t, x)
        return self.start(x, t) - sigma * self.velocity(x, t).float()

    def start(self, x: Tensor, t: Time) -> Tensor:
        """Return the estimate that the velocity corrects."""
        if self.gaussian is None:
            alpha, _ = noise_levels(t, x)
            return alpha * x
        if self.network.spectrum is None:
            return self.gaussian.denoise(x, t, self.step)
        return self.gaussian.denoise_rescaled(x, t, self.step, self.network.spectrum)

    def velocity(self, x: Tensor, t: Time) -> Tensor:
        """Return the network's output for x_t, in the same shape."""
        return self.network(x, self.modulations(t))

    def modulations(self, t: Time) -> Tensor:
        """Return what the network's layers need to know of the time."""
        return self.network.modulations(torch.as_tensor(t).view(-1).to(self.network.head.weight))


class FrozenDenoiser(NetworkDenoiser):
    """A trained denoiser made fast for sampling. It gives no gradients through the network.

    It runs in the hardware's precision, caches each time's modulations and uses CUDA graphs.
    """

    def __init__(self, trained: NetworkDenoiser, hardware: Hardware) -> None:
        network = trained.network
        network = in_precision(network, network.layers, hardware.precision_for(network.shape.width))
        super().__init__(network, trained.gaussian, trained.step)
        self.hardware = hardware
        self._modulations = lru_cache(maxsize=256)(trained.modulations)
        self._forward = CudaGraph(self._in_precision, network.cached_for)

    def velocity(self, x: Tensor, t: Time) -> Tensor:
        with torch.no_grad():
            return self._forward(x, self._modulations(t))

    def _in_precision(self, x: Tensor, modulations: Tensor) -> Tensor:
        with self.hardware.autocast(self.network.shape.width):
            return self.network(x, modulations)
