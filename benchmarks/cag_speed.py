"""The compact CAG at the paper's image size, beside the same networks in plain float32 PyTorch.

python -m benchmarks.cag_speed
"""

import copy

import numpy as np
import torch

import counterbold as cb
from benchmarks.support.timing import Verdicts, seconds, sized
from counterbold.methods.generative.cag import Cag, CagSettings
from counterbold.methods.generative.cag_losses import Weights
from counterbold.runtime.trainer import Trainer, Training
from tests.support.literal import gan as literal_gan


def our_round(cohort, classifier, precision):
    """Return the method, its stage, and a function that takes one round of training steps."""
    trainer = Trainer(Training(preset="compact", device="cpu", precision=precision))
    method = Cag(CagSettings())
    stage = method.prepare(cohort, classifier, trainer)
    optimizer = stage.optimizer(stage.model.parameters())
    turns = range(len(stage.turns))
    return method, stage, lambda: [trainer.step(stage, optimizer, turn, 100) for turn in turns]


def plain_round(method, stage, cohort):
    """Return a function that takes the same round in plain PyTorch."""
    generator, critic = copy.deepcopy(stage.model).to(memory_format=torch.contiguous_format)
    adams = [
        torch.optim.Adam(network.parameters(), 1e-3, (0.5, 0.999))
        for network in (critic, generator)
    ]
    turns = [(literal_gan.critic_loss, adams[0])] * (len(stage.turns) - 1)
    turns += [(literal_gan.generator_loss, adams[1])]
    classes = torch.tensor([cohort.classes.index(label) for label in cohort.labels])

    def work():
        for loss, adam in turns:
            adam.zero_grad()
            loss(generator, critic, method.batch(cohort, classes), Weights(10, 1, 10, 1)).backward()
            adam.step()

    return work


def main():
    verdicts = Verdicts()
    maps = np.random.default_rng(0).standard_normal(sized((280, 50, 140), (28, 16, 16)))
    cohort = cb.Cohort.from_arrays(maps, np.arange(len(maps)) % 7, kind="map")
    classifier = cb.train_classifier(cohort, "cnn", max_steps=0, device="cpu")
    explainer = cb.explainer("cag", preset="compact", max_steps=0, device="cpu").fit(
        cohort, classifier
    )
    rate = len(cohort) / seconds(lambda: explainer.edit(cohort, "0"))
    verdicts.check("Maps a second, through `edit`", rate, at_least=500)

    for precision in ("float32", "auto"):
        method, stage, ours = our_round(cohort, classifier, precision)
        plain, fast = seconds(plain_round(method, stage, cohort), 15), seconds(ours, 15)
        used = method.hardware.precision_for(stage.width)
        note = f"{1000 * fast:.0f} ms in {used}; plain {1000 * plain:.0f} ms"
        if precision == "auto":
            verdicts.check("A round of training, plain ÷ ours", plain / fast, at_least=2, note=note)
        else:
            print(f"A round of training: {note}")
    verdicts.exit()


if __name__ == "__main__":
    main()
