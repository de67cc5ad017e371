"""Published networks of connectivity, unmodified, and the wrappers that their users would write."""

import copy
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import counterbold as cb

BATCH = 16
DRAWS = 64  # of a network that stays random, to average its answer over


def correlate(x):
    """(batch, frames, regions) -> (batch, regions, regions). A constant region gets zeros."""
    unit = F.normalize(x - x.mean(1, keepdim=True), dim=1)
    return unit.mT @ unit


def as_matrices(series):
    """Make the cohort of the series' correlation matrices, with the same table."""
    arrays = [correlate(torch.tensor(scan.array)[None].double())[0].numpy() for scan in series]
    for array in arrays:
        np.fill_diagonal(array, 1)
    columns = {name for scan in series for name in scan.info}
    info = {name: [scan.info.get(name) for scan in series] for name in sorted(columns)}
    return cb.Cohort.from_arrays(
        arrays, series.labels, series.participants, kind="matrix", regions=series.regions, info=info
    )


def planted(seed, **shape):
    """Simulate series with coupled regions in the cases, who are also five years older."""
    cohort, truth = cb.simulate(seed=seed, **shape)
    rng = np.random.default_rng(seed)
    age = rng.normal([45 if label == "case" else 40 for label in cohort.labels], 10).round()
    info = {"age": age, "sex": rng.integers(2, size=len(cohort))}
    arrays = [scan.array for scan in cohort]
    return cb.Cohort.from_arrays(arrays, cohort.labels, cohort.participants, info=info), truth


class SeriesAndMatrix(nn.Module):
    """Gives FBNetGen its two inputs, computing the second from the first so that they agree."""

    def __init__(self, regions):
        super().__init__()
        self.network = _from_ml4fmri("FBNetGen", regions)

    def forward(self, x):
        return self.network(x, correlate(x))


class GraphNetwork(nn.Module):
    """Graph convolutions on the strongest tenth of the connections, ending in a log-softmax."""

    def __init__(self, regions, width=32):
        from torch_geometric.nn import GCNConv

        super().__init__()
        self.first, self.second = GCNConv(regions, width), GCNConv(width, width)
        self.head = nn.Sequential(nn.BatchNorm1d(2 * width), nn.Linear(2 * width, 2))

    def forward(self, matrices):
        from torch_geometric.nn import global_mean_pool

        graphs = cb.as_graph(matrices, keep=0.1)
        first = self.first(graphs.x, graphs.edge_index).tanh()
        second = self.second(first, graphs.edge_index).tanh()
        pooled = global_mean_pool(torch.cat([first, second], 1), graphs.batch)
        return self.head(pooled).log_softmax(1)


class WithAgeAndSex(nn.Module):
    """A perceptron of the connections, the age in years and the sex."""

    def __init__(self, regions, width=32):
        super().__init__()
        self.of_matrix, self.of_covariates = nn.Linear(regions**2, width), nn.Linear(2, width)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(width, 2))

    def forward(self, matrices, covariates):
        centred = (covariates - torch.tensor([40, 0.5])) / torch.tensor([10, 0.5])
        return self.head(self.of_matrix(matrices.flatten(1)) + self.of_covariates(centred))


def _from_ml4fmri(name, regions):
    from ml4fmri import models

    return getattr(models, name)(regions, 2)


@dataclass(frozen=True)
class Recipe:
    """How to build, feed and train one network."""

    build: object  # from the number of regions
    learning_rate: float
    takes_series: bool = False
    is_random: bool = False
    options: dict = field(default_factory=dict)  # of cb.Classifier

    def logits(self, network, arrays, infos):
        """Call the network directly, without counterbold's wrapper."""
        inputs = [torch.tensor(np.stack(arrays))]
        if columns := self.options.get("covariates"):
            inputs.append(torch.tensor([[float(info[name]) for name in columns] for info in infos]))
        output = network(*inputs)
        return output[0] if isinstance(output, tuple) else output

    @torch.no_grad()
    def answers(self, network, arrays, infos):
        """Give the network's own logits, averaged over fresh draws if it is random."""
        batches = [slice(start, start + BATCH) for start in range(0, len(arrays), BATCH)]
        draws = [
            torch.cat([self.logits(network, arrays[rows], infos[rows]) for rows in batches])
            for _ in range(DRAWS if self.is_random else 1)
        ]
        return torch.stack(draws).mean(0)

    def train(self, cohort, epochs, seed=0):
        """Train on nine tenths of a cohort, and keep the epoch that does best on the rest."""
        torch.manual_seed(seed)
        network = self.build(len(cohort.regions))
        train, validation = cohort.set_aside_validation(0)
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate, weight_decay=1e-4)

        def loss_on(scans):
            logits = self.logits(network, [s.array for s in scans], [s.info for s in scans])
            labels = torch.tensor([cohort.classes.index(scan.label) for scan in scans])
            return F.cross_entropy(logits, labels)

        least_loss, best_state = np.inf, None
        for _ in range(epochs):
            network.train()
            for rows in torch.randperm(len(train)).tensor_split(max(1, len(train) // BATCH)):
                optimizer.zero_grad()
                loss_on([train[row] for row in rows.tolist()]).backward()
                optimizer.step()
            network.eval()
            with torch.no_grad():
                loss = float(loss_on(validation))
            if loss < least_loss:
                least_loss, best_state = loss, copy.deepcopy(network.state_dict())
        network.load_state_dict(best_state)
        return network


RECIPES = {
    "BNT": Recipe(lambda regions: _from_ml4fmri("BNT", regions), 1e-4),
    "BrainNetCNN": Recipe(lambda n: _from_ml4fmri("BrainNetCNN", n), 1e-3, is_random=True),
    "FBNetGen": Recipe(SeriesAndMatrix, 1e-3, takes_series=True),
    "GCN": Recipe(GraphNetwork, 3e-3),
    "covariates": Recipe(WithAgeAndSex, 1e-3, options={"covariates": ["age", "sex"]}),
}
