"""A batch in shards gives the gradient of the whole batch."""

import pytest
import torch

import counterbold as cb
from counterbold.runtime import sharding
from counterbold.runtime.trainer import Stage, Trainer, Training


def gradients(monkeypatch, train, pieces):
    """Return the gradients of each stage's first steps, with every batch in so many pieces."""
    recorded = []
    backward = Trainer._backward

    def recording_backward(trainer, stage, step):
        trainer._pieces = pieces
        terms = backward(trainer, stage, step)
        flat = [
            weight.grad.flatten() for weight in stage.model.parameters() if weight.grad is not None
        ]
        recorded.append(torch.cat(flat))
        stage.model.zero_grad()  # so that both runs keep the same weights
        return terms

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_backward", recording_backward)
        train()
    return recorded


@pytest.mark.parametrize("name", ["bolt", "cnn", "dreamr", "dvce", "cag", "dive"])
def test_the_pieces_of_a_batch_add_up(monkeypatch, planted, name):
    train, _, _, classifier = planted
    options = {"max_steps": 2, "device": "cpu", "precision": "float32"}
    maps = cb.simulate("blob", people=20, shape=(8, 8))[0]

    def fit():
        if name in ("bolt", "cnn"):
            return cb.train_classifier(maps if name == "cnn" else train, name, **options)
        extra = {"phases": 1, "delta_t": 256, "gaussian_start": False} if name == "dreamr" else {}
        return cb.explainer(name, strength=1.0, **options | extra).fit(train, classifier)

    whole, split = gradients(monkeypatch, fit, 1), gradients(monkeypatch, fit, 3)
    assert len(whole) == len(split) >= 2 and whole[0].norm() > 0
    for a, b in zip(whole, split, strict=True):
        assert (a - b).norm() <= 1e-4 * a.norm()


@pytest.mark.parametrize("count", [1, 2, 3, 8, 11])
def test_each_row_has_its_weight_in_one_shard(count):
    weights = torch.zeros(8)
    for number in range(count):
        with sharding.using_shard(shard := sharding.Shard(number, count)):
            (rows,) = sharding.shard(torch.arange(8))
        weights[rows] += shard.weight / len(rows)
    torch.testing.assert_close(weights, torch.full((8,), 1 / 8))


def train_line(most_rows):
    torch.manual_seed(0)
    model = torch.nn.Sequential(sharding.Dropout(0.2), torch.nn.Linear(3, 1))

    def loss():
        (x,) = sharding.shard(torch.randn(16, 3))
        if len(x) > most_rows:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return (model(x) - x.sum(1, keepdim=True)).square().mean()

    Trainer(Training(device="cpu")).run(Stage("Line", model, 3, loss, 20, lambda _: 0.1))
    return model[1].weight


def test_a_batch_too_large_for_memory_is_split_and_trains_the_same():
    torch.testing.assert_close(train_line(most_rows=3), train_line(most_rows=16))
    with pytest.raises(cb.InputError, match="Line does not fit into the memory"):
        train_line(most_rows=0)
