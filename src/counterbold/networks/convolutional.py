"""Classifiers of maps: VGG16 and a compact network. Both ignore a map's offset and scale."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.data.moments import unit_range
from counterbold.networks.stargan import convolution
from counterbold.runtime.sharding import Dropout

VGG_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # each colour's mean and spread


class Vgg16(nn.Module):
    """The trunk has torchvision's parameter names."""

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        layers, inputs = list[nn.Module](), 3
        for width, count in VGG_BLOCKS:
            for _ in range(count):
                layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(inplace=True)]
                nn.init.kaiming_normal_(layers[-2].weight)  # type: ignore[arg-type]
                inputs = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)
        self.zoom = math.ceil(32 / min(shape))  # five poolings need 32 pixels
        positions = math.prod(n * self.zoom // 32 for n in shape)
        hidden = nn.Linear(512 * positions, 256), nn.ReLU(), Dropout(0.5)
        self.head = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, classes))

    def forward(self, x: Tensor) -> Tensor:
        low, span = unit_range(x, x != 0)
        grey = F.interpolate(((x - low) / span * (x != 0))[:, None], scale_factor=self.zoom)
        mean, spread = (x.new_tensor(values).view(3, 1, 1) for values in IMAGENET)
        colour = ((grey - mean) / spread).contiguous(memory_format=torch.channels_last)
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
        halvings = min(3, int(math.log2(min(shape))) - 1) if self.is_image else 0
        widths = (1, 16, 32, 32)[: halvings + 1] if self.is_image else (math.prod(shape), 256, 256)
        spatial = (self.is_image, self.is_image)
        convolutions = (convolution(a, b, 4, spatial, bias=True) for a, b in pairwise(widths))
        self.trunk = nn.Sequential(*(part for conv in convolutions for part in (conv, nn.GELU())))
        positions = math.prod(n >> halvings for n in shape) if self.is_image else 1
        self.head = nn.Sequential(
            nn.Flatten(), Dropout(0.5), nn.Linear(widths[-1] * positions, classes)
        )

    def standardize(self, x: Tensor) -> Tensor:
        """Z-score each map, then take away what the training maps share."""
        return (z_scored(x) - self.mean) / self.spread * (x != 0)

    def classify(self, z: Tensor) -> Tensor:
        z = z[:, None] if self.is_image else z.reshape(len(z), -1, 1, 1)
        return self.head(self.trunk(z))

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.standardize(x))


def z_scored(x: Tensor) -> Tensor:
    """Each map over its measured entries, which are those that are not zero."""
    axes, measured = tuple(range(1, x.ndim)), x != 0
    count = measured.sum(axes, keepdim=True).clamp(min=1)
    centred = (x - x.sum(axes, keepdim=True) / count) * measured
    return centred * (centred.square().sum(axes, keepdim=True) / count).clamp(min=1e-30).rsqrt()
