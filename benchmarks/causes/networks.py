"""Trained networks on known causes: BolT, a convolutional network and a graph network.

    python -m benchmarks.causes.networks FOLDER [--only NETWORK:CAUSE...] [--seeds N...] [--scans N]

The trained networks are kept in FOLDER. `closed` is of the exact model's statistic, which a network
only approximates, so it has no target here.
"""

from pathlib import Path

import pandas as pd
import torch
from torch import nn

import counterbold as cb
from benchmarks.support.causes import anchored_figures, make_study, parser_for, show
from benchmarks.support.timing import Verdicts, sized
from counterbold.runtime.progress import quietly
from tests.support.published import RECIPES, Recipe, as_matrices

PARTS = (
    "bolt:one_of_three",
    "bolt:burst",
    "convolutional:one_of_three",
    "convolutional:lag",
    "convolutional:band_power",
    "convolutional:burst",
    "graph:one_of_three",
    "graph:graded",
)
BOLT_STEPS = sized(300, 2)
EPOCHS = sized(20, 1)


class Convolutional(nn.Sequential):
    """Two convolutions over time, whose first mixes the regions, and a mean over the frames."""

    def __init__(self, regions, width=32):
        super().__init__(
            nn.Conv1d(regions, width, 5),
            nn.GELU(),
            nn.Conv1d(width, width, 3, stride=2),
            nn.GELU(),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
            nn.Linear(width, 2),
        )

    def forward(self, x):
        return super().forward(x.mT)


def trained(name, study, folder):
    """Load a network as a classifier of the study's series, training it first if need be."""
    path = folder / f"{name}-{study.name}-{study.seed}"
    train = study.train
    if name == "bolt":
        if not path.exists():
            cb.train_classifier(train, "bolt", seed=study.seed, max_steps=BOLT_STEPS).save(path)
        return cb.load_classifier(path)
    recipe = RECIPES["GCN"] if name == "graph" else Recipe(Convolutional, 3e-3, takes_series=True)
    if not path.exists():
        scans = train if recipe.takes_series else as_matrices(train)
        torch.save(recipe.train(scans, EPOCHS, study.seed).state_dict(), path)
    network = recipe.build(len(train.regions)).eval()
    network.load_state_dict(torch.load(path, weights_only=True))
    form = None if recipe.takes_series else "correlation"
    return cb.Classifier(network, train.classes, input=form)


def main():
    parser = parser_for(__doc__, PARTS)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    verdicts = Verdicts()
    rows = []
    with quietly():
        for part in options.only:
            name, cause = part.split(":")
            for seed in options.seeds:
                study = make_study(cause, seed).with_fewer_scans(options.scans)
                classifier = trained(name, study, options.folder)
                rows.append({"part": part} | anchored_figures(study, classifier))
    means = pd.DataFrame(rows).groupby("part", sort=False).mean()
    show(means)
    for part, row in means.iterrows():
        verdicts.check(f"{part}: flipped", row.flipped, at_least=0.99)
        verdicts.check(f"{part}: inside", row.inside, at_least=0.8)
    verdicts.exit()


if __name__ == "__main__":
    main()
