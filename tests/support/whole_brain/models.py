"""nilearn's decoders with settings that fit quickly, and a small 3D convolutional network."""

from functools import partial

import nibabel as nib
import numpy as np
import torch
from nilearn import decoding
from torch import nn

from tests.support.whole_brain import maps

QUICK_SPACE_NET = {"cv": 2, "n_alphas": 2, "max_iter": 30, "verbose": 0}
CLASSIFIERS = {
    "Decoder": partial(decoding.Decoder, cv=2),
    "FREM": partial(decoding.FREMClassifier, cv=3),
    "SpaceNet": partial(decoding.SpaceNetClassifier, **QUICK_SPACE_NET),
}
REGRESSORS = {
    "Decoder": partial(decoding.DecoderRegressor, "ridge", cv=2),
    "FREM": partial(decoding.FREMRegressor, "ridge", cv=3),
    "SpaceNet": partial(decoding.SpaceNetRegressor, **QUICK_SPACE_NET),
}


def trained_network(volumes, classes, steps=80):
    """Train a network with strides on (scans, x, y, z) and the positions of their classes."""
    x, y = torch.tensor(volumes).float()[:, None], torch.tensor(classes).long()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Conv3d(1, 4, 3, 2), nn.ReLU(), nn.Conv3d(4, 8, 3, 2), nn.ReLU(), nn.Flatten()]
        width = nn.Sequential(*layers)(x[:1]).shape[1]
        network = nn.Sequential(*layers, nn.Linear(width, 2))
        optimizer = torch.optim.AdamW(network.parameters(), 3e-3, weight_decay=0.1)
        for _ in range(steps):
            rows = torch.randperm(len(x))[:16]
            noisy = x[rows] + 0.5 * torch.randn_like(x[rows])
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(noisy), y[rows]).backward()
            optimizer.step()
    return network.eval()


def write_with_network(root):
    """Write the maps that the manual takes for granted, and the weights of a network for them."""
    maps.write(root)
    volumes = [nib.load(path).get_fdata() for path in sorted((root / "contrasts").iterdir())]
    network = trained_network(np.stack(volumes), np.arange(len(volumes)) % 2, steps=40)
    torch.save(network.state_dict(), root / "volume_weights.pt")
