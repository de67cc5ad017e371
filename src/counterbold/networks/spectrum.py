"""A network that reads from a noisy scan how its spectrum differs from the cohort's."""

import math

import torch
from torch import Tensor, nn

WIDTH = 32
GROUPS = 3  # of spatial modes, by their rank; each gets a spectrum of its own
LOG_FACTOR_RANGE = (-12.0, 5.0)  # a band-pass filter removes far more than any scan adds
SPECTRUM_GAIN = 4.0  # speeds up the learning of such large factors


def _mode_ranks(modes: int, device: torch.device) -> Tensor:
    """Place the modes, weakest first, on a log scale from 1 down to 0 for the strongest."""
    return torch.arange(modes, 0, -1, device=device).log() / math.log(max(modes, 2))


def _memberships(ranks: Tensor) -> Tensor:
    """Share each mode between the two nearest groups: (modes, GROUPS)."""
    centres = torch.arange(GROUPS, device=ranks.device)
    return (1 - (ranks[:, None] * (GROUPS - 1) - centres).abs()).clamp(min=0)


def _evidence(observed: Tensor, expected: Tensor) -> list[Tensor]:
    """Give the log ratio of observed to expected power, and how much it rests on."""
    return [((observed + 0.1) / (expected + 0.1)).log(), (expected + 0.01).log() / 3]


def _head(inputs: int, outputs: int) -> nn.Sequential:
    """Make an MLP that starts as the zero function."""
    last = nn.Linear(WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.GELU(), last)


class SpectrumNetwork(nn.Module):
    """Rescales a Gaussian's variances for one scan, by a factor per frequency and one per mode.

    Scans differ most in these: in their filter, repetition time and global signal. A network whose
    tokens are frames hardly learns that, since it would have to filter every region in time.
    """

    def __init__(self) -> None:
        super().__init__()
        self.along_frequency = nn.Sequential(
            nn.Conv1d(2 * GROUPS + 2, WIDTH, 5, padding=2),
            nn.GELU(),
            nn.Conv1d(WIDTH, WIDTH, 5, padding=4, dilation=2),
            nn.GELU(),
        )
        self.frequency_head = _head(2 * WIDTH, GROUPS)
        self.mode_head = _head(4, 1)

    def forward(self, power: Tensor, signal_share: Tensor, sigma: Tensor) -> Tensor:
        """Return the logarithms of the factors: (batch, frequencies, modes).

        power: of the noisy scan, in that shape, relative to what the Gaussian expects.
        signal_share: the part of that expectation that is signal, and not added noise.
        sigma: the noise level, (batch or 1, 1, 1).
        """
        observed = signal_share * power
        ranks = _mode_ranks(power.shape[2], power.device)
        by_frequency = self._by_frequency(observed, signal_share, sigma, _memberships(ranks))
        by_mode = self._by_mode(observed, signal_share, sigma, ranks)
        return (by_frequency + by_mode).clamp(*LOG_FACTOR_RANGE)

    def _by_frequency(
        self, observed: Tensor, expected: Tensor, sigma: Tensor, memberships: Tensor
    ) -> Tensor:
        batch, frequencies, _ = observed.shape
        position = torch.linspace(0, 1, frequencies, device=observed.device)[None, :, None]
        inputs = [*_evidence(observed @ memberships, expected @ memberships), sigma, position]
        features = torch.cat([x.expand(batch, frequencies, -1) for x in inputs], 2)
        local = self.along_frequency(features.mT).mT
        overall = local.mean(1, keepdim=True).expand_as(local)
        return SPECTRUM_GAIN * self.frequency_head(torch.cat([local, overall], 2)) @ memberships.T

    def _by_mode(self, observed: Tensor, expected: Tensor, sigma: Tensor, ranks: Tensor) -> Tensor:
        inputs = [*_evidence(observed.sum(1), expected.sum(1)), sigma[:, 0], ranks]
        return self.mode_head(torch.stack(torch.broadcast_tensors(*inputs), 2)).mT
