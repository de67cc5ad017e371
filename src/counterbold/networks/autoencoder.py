"""A convolutional autoencoder along time, with regions as channels. It takes any length."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STRIDE = 4  # frames for each position of the code


class _Coder(nn.Module):
    """An encoder or a decoder: the sum of a linear path, which learns fast, and a deep one."""

    def __init__(self, inputs: int, width: int, outputs: int, conv_type: type) -> None:
        super().__init__()
        self.direct = conv_type(inputs, outputs, 2 * STRIDE, STRIDE, STRIDE // 2)
        self.layers = nn.Sequential(
            conv_type(inputs, width, 4, 2, 1),
            nn.SiLU(),
            conv_type(width, width, 4, 2, 1),
            nn.SiLU(),
            nn.Conv1d(width, outputs, 1),
        )

    def forward(self, h: Tensor) -> Tensor:
        return (self.direct(h) + self.layers(h)).float()


class Autoencoder(nn.Module):
    """Encodes a series into `latent` channels at a quarter of its rate, and decodes it again.

    If `variational`, the encoder also gives log σ². With `classes`, both halves also see a label.
    """

    def __init__(
        self, regions: int, width: int, latent: int, variational: bool = False, classes: int = 0
    ) -> None:
        super().__init__()
        self.classes = classes
        code_channels = 2 * latent if variational else latent
        self.encoder = _Coder(regions + classes, width, code_channels, nn.Conv1d)
        self.decoder = _Coder(latent + classes, width, regions, nn.ConvTranspose1d)

    @torch.no_grad()
    def start_from(self, x: Tensor) -> None:
        """Initialise as the PCA of blocks of four frames in x (batch, frames, regions)."""
        regions = x.shape[2]
        blocks = F.pad(x, (0, 0, 0, -x.shape[1] % STRIDE)).reshape(-1, STRIDE * regions).cpu()
        count = min(self.decoder.direct.in_channels - self.classes, STRIDE * regions)
        modes = torch.linalg.eigh(blocks.T @ blocks).eigenvectors[:, -count:].T
        for coder in (self.encoder, self.decoder):
            for weight in (*coder.direct.parameters(), *coder.layers[-1].parameters()):
                weight.zero_()
        for weight in (self.encoder.direct.weight, self.decoder.direct.weight):
            middle = weight[:count, :regions, STRIDE // 2 : -STRIDE // 2]
            middle.copy_(modes.view(count, STRIDE, regions).mT)

    def encode(self, x: Tensor, label: Tensor | None = None) -> Tensor:
        """(batch, frames, regions) -> (batch, latent, ⌈frames / 4⌉).

        A variational encoder appends as many channels of log σ². label: (batch,) class numbers.
        """
        return self.encoder(self._append_label(F.pad(x.mT, (0, -x.shape[1] % STRIDE)), label))

    def decode(self, z: Tensor, frames: int, label: Tensor | None = None) -> Tensor:
        """(batch, latent, ⌈frames / 4⌉) -> (batch, frames, regions)."""
        return self.decoder(self._append_label(z, label))[..., :frames].mT

    def _append_label(self, h: Tensor, label: Tensor | None) -> Tensor:
        """Append the one-hot label as channels that are constant in time."""
        if label is None:
            return h
        planes = F.one_hot(label, self.classes).to(h)[..., None].expand(-1, -1, h.shape[2])
        return torch.cat([h, planes], 1)
