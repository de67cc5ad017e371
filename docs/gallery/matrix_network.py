"""What does a network of connectivity matrices go by, once it is told the age and the sex?

python matrix_network.py SERIES PARTICIPANTS [ATLAS]
"""

import sys

import numpy as np
import torch
from nilearn.connectome import ConnectivityMeasure
from torch import nn

import counterbold as cb

series_folder, participants, *atlas = sys.argv[1:]
series = cb.load(series_folder, participants, "diagnosis", atlas=atlas or None)
train, test = series.split(test=0.3)


class EdgeToNode(nn.Module):
    """Each region weighs its own connections. The head also gets the age and the sex."""

    def __init__(self, regions, channels=4):
        super().__init__()
        self.filters = nn.Parameter(torch.zeros(regions, regions, channels))
        self.head = nn.Linear(regions * channels + 2, 2)

    def forward(self, matrices, covariates):  # (batch, regions, regions), (batch, 2)
        centred = matrices - matrices.mean((1, 2), keepdim=True)
        nodes = torch.einsum("brs,rsc->brc", centred, self.filters).tanh()
        age, is_male = covariates.T
        return self.head(torch.column_stack([nodes.flatten(1), (age - 17) / 8, is_male]))


correlation = ConnectivityMeasure(kind="correlation")
matrices = torch.tensor(np.float32(correlation.fit_transform([scan.array for scan in train])))
covariates = torch.tensor([[float(scan.info["age"]), scan.info["sex"] == "M"] for scan in train])
labels = torch.tensor([series.classes.index(label) for label in train.labels])

torch.manual_seed(0)
network = EdgeToNode(len(series.regions))
optimizer = torch.optim.Adam(network.parameters(), 3e-3, weight_decay=0.02)
for _ in range(100):
    optimizer.zero_grad()
    nn.functional.cross_entropy(network(matrices, covariates), labels).backward()
    optimizer.step()

# The network gets each scan's correlation matrix, and two columns of the table: F is 0, M is 1.
classifier = cb.Classifier(network, series.classes, input="correlation", covariates=["age", "sex"])
classifier.people = train.people
result = cb.explainer().fit(train, classifier).explain(test)

summary = cb.summarize(result, adjust=["default", "age", "sex"])
print(summary)
cb.export(result, "matrix_network", "report,png", summary=summary)
