"""A network as a denoiser: it predicts v = αε − σx₀, or what the Gaussian leaves of it."""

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
    """x̂₀ for DDIM steps of `step`."""

    def __init__(self, network: Network, gaussian: GaussianPrior | None, step: int) -> None:
        self.network, self.gaussian, self.step = network, gaussian, step

    def __call__(self, x: Tensor, t: Time) -> Tensor:
        alpha, sigma = noise_levels(t, x)
        start = self.gaussian.denoise(x, t, self.step) if self.gaussian else alpha * x
        return start - sigma * self.velocity(x, t).float()

    def velocity(self, x: Tensor, t: Time) -> Tensor:
        return self.network(x, self.modulations(t))

    def modulations(self, t: Time) -> Tensor:
        return self.network.modulations(torch.as_tensor(t).view(-1).to(self.network.head.weight))


class FrozenDenoiser(NetworkDenoiser):
    """The same for sampling: in the hardware's precision, with each time's modulations cached."""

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
