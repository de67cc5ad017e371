"""Classifiers of maps: VGG16 and a compact network. Both ignore a map's offset and scale."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.data.units import unit_range
from counterbold.networks.stargan import convolution
from counterbold.runtime.sharding import Dropout

VGG_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels, convolutions
IMAGENET_MEAN = (0.485, 0.456, 0.406)  # of red, green and blue
IMAGENET_STD = (0.229, 0.224, 0.225)


class Vgg16(nn.Module):
    """VGG16 for grey maps. Its trunk has torchvision's parameter names, to take those weights."""

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 3
        for width, count in VGG_BLOCKS:
            for _ in range(count):
                conv = nn.Conv2d(inputs, width, 3, padding=1)
                nn.init.kaiming_normal_(conv.weight)
                layers += [conv, nn.ReLU(inplace=True)]
                inputs = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)
        self.classes = classes
        self.zoom = math.ceil(32 / min(shape))  # five poolings need 32 pixels
        positions = math.prod(n * self.zoom // 32 for n in shape)
        hidden = nn.Linear(512 * positions, 256), nn.ReLU(), Dropout(0.5)
        self.head = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, classes))

    def forward(self, x: Tensor) -> Tensor:
        """(batch, height, width) -> logits (batch, classes). Zeros lie outside the brain."""
        measured = x != 0
        low, span = unit_range(x, measured)
        grey = F.interpolate(((x - low) / span * measured)[:, None], scale_factor=self.zoom)
        mean = x.new_tensor(IMAGENET_MEAN).view(3, 1, 1)
        std = x.new_tensor(IMAGENET_STD).view(3, 1, 1)
        colour = ((grey - mean) / std).contiguous(memory_format=torch.channels_last)
        return self.head(self.features(colour))


class CompactCnn(nn.Module):
    """Up to three strided convolutions and a linear head; for a vector, two hidden layers."""

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(()))
        self.classes = classes
        self.is_image = len(shape) == 2 and min(shape) >= 4
        if self.is_image:
            halvings = min(3, int(math.log2(min(shape))) - 1)
            widths = [1, 16, 32, 32][: halvings + 1]
            positions = math.prod(n >> halvings for n in shape)
        else:
            widths = [math.prod(shape), 256, 256]
            positions = 1
        spatial = (self.is_image, self.is_image)
        convolutions = (convolution(a, b, 4, spatial, bias=True) for a, b in pairwise(widths))
        self.trunk = nn.Sequential(*(part for conv in convolutions for part in (conv, nn.GELU())))
        self.head = nn.Sequential(
            nn.Flatten(), Dropout(0.5), nn.Linear(widths[-1] * positions, classes)
        )

    def standardize(self, x: Tensor) -> Tensor:
        """Z-score each map in (batch, ...), then standardise by the training maps' statistics."""
        return (z_score_maps(x) - self.mean) / self.spread * (x != 0)

    def classify(self, z: Tensor) -> Tensor:
        """Standardised maps (batch, ...) -> logits (batch, classes)."""
        z = z[:, None] if self.is_image else z.reshape(len(z), -1, 1, 1)
        return self.head(self.trunk(z))

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.standardize(x))


def z_score_maps(x: Tensor) -> Tensor:
    """Z-score each map in (batch, ...) over its measured entries: those that are not zero."""
    axes = tuple(range(1, x.ndim))
    measured = x != 0
    count = measured.sum(axes, keepdim=True).clamp(min=1)
    centred = (x - x.sum(axes, keepdim=True) / count) * measured
    return centred * (centred.square().sum(axes, keepdim=True) / count).clamp(min=1e-30).rsqrt()
