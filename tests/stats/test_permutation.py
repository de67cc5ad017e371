"""The permutation test's statistics do not depend on how its work is divided."""

import numpy as np
import pytest
import torch

from counterbold.differences import permutation


@pytest.mark.parametrize("pass_values", [1, 200, 1 << 24])
def test_each_batch_gets_its_own_differences_and_t(pass_values, monkeypatch):
    monkeypatch.setattr(permutation, "PASS_VALUES", pass_values)
    monkeypatch.setattr(permutation, "CHUNK_VALUES", 60)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 23)).astype(np.float32)
    x[:, 7] = 0
    labellings = [torch.tensor(rng.normal(size=(n, 12))).float() for n in (1, 4, 4, 4, 2)]
    inflation = torch.linspace(1, 2, 12)
    statistics = permutation._differences_and_t(x, labellings, inflation, rests_on_few=False)
    for y, (difference, t) in zip(labellings, statistics, strict=True):
        error = np.sqrt(x.T**2 @ (y**2 * inflation).numpy().T).clip(min=1e-9)
        np.testing.assert_allclose(difference, x.T @ y.numpy().T, atol=1e-5)
        np.testing.assert_allclose(t, difference / error, atol=1e-5)
