"""A strided encoder along time and its mirror, with regions as channels. They take any length."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STRIDE = 4


class Coder(nn.Module):
    """A linear path, which learns fast what a Gaussian can, beside a nonlinear one."""

    def __init__(self, inputs: int, width: int, outputs: int, kind: type) -> None:
        super().__init__()
        self.direct = kind(inputs, outputs, 2 * STRIDE, STRIDE, STRIDE // 2)
        self.layers = nn.Sequential(
            kind(inputs, width, 4, 2, 1),
            nn.SiLU(),
            kind(width, width, 4, 2, 1),
            nn.SiLU(),
            nn.Conv1d(width, outputs, 1),
        )

    def forward(self, h: Tensor) -> Tensor:
        return (self.direct(h) + self.layers(h)).float()


class Autoencoder(nn.Module):
    """With `classes`, both halves also see a label, as constant channels."""

    def __init__(
        self, regions: int, width: int, latent: int, variational: bool = False, classes: int = 0
    ) -> None:
        super().__init__()
        self.classes = classes
        self.encoder = Coder(regions + classes, width, latent * (1 + variational), nn.Conv1d)
        self.decoder = Coder(latent + classes, width, regions, nn.ConvTranspose1d)

    @torch.no_grad()
    def start_from(self, x: Tensor) -> None:
        """Begin as the best linear code of blocks of four frames in x (batch, frames, regions)."""
        regions, into, out = x.shape[2], self.encoder.direct, self.decoder.direct
        blocks = F.pad(x, (0, 0, 0, -x.shape[1] % STRIDE)).reshape(-1, STRIDE * regions).cpu()
        count = min(out.in_channels - self.classes, STRIDE * regions)
        modes = torch.linalg.eigh(blocks.T @ blocks).eigenvectors[:, -count:].T
        for coder in (self.encoder, self.decoder):
            for weight in (*coder.direct.parameters(), *coder.layers[-1].parameters()):
                weight.zero_()
        for weight in (into.weight, out.weight):
            middle = weight[:count, :regions, STRIDE // 2 : -STRIDE // 2]
            middle.copy_(modes.view(count, STRIDE, regions).mT)

    def encode(self, x: Tensor, label: Tensor | None = None) -> Tensor:
        """(batch, frames, regions) -> (batch, latent, ⌈frames / 4⌉); then log σ², if any."""
        return self.encoder(self._with(F.pad(x.mT, (0, -x.shape[1] % STRIDE)), label))

    def decode(self, z: Tensor, frames: int, label: Tensor | None = None) -> Tensor:
        return self.decoder(self._with(z, label))[..., :frames].mT

    def _with(self, h: Tensor, label: Tensor | None) -> Tensor:
        if label is None:
            return h
        planes = F.one_hot(label, self.classes).to(h)[..., None].expand(-1, -1, h.shape[2])
        return torch.cat([h, planes], 1)
