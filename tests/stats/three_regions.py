"""Maps whose cases have one of three regions raised, and a method whose factors are those."""

import numpy as np
import torch

import counterbold as cb
from counterbold.data.factors import FactorChange
from counterbold.methods.attack import Attack

RAISED = 8.0
NAMES = ["=cmd()", "<b>insula</b>", "thalamus", "d", "e", "f"]


def model():
    return lambda x: x[:, :3].amax(1) - RAISED / 2


def classifier():
    return cb.Classifier(model(), ["control", "case"], output="logits")


def maps(causes):
    """causes: each person's raised region, or -1 for a control."""
    values = np.random.default_rng(0).normal(size=(len(causes), len(NAMES))).astype(np.float32)
    cases = np.flatnonzero(causes >= 0)
    values[cases, causes[cases]] += RAISED
    return values


def cohort(causes, people=None, **info):
    labels = np.where(causes >= 0, "case", "control")
    people = [f"p{i:03}" for i in (range(len(causes)) if people is None else people)]
    return cb.Cohort.from_arrays(maps(causes), labels, people, kind="map", regions=NAMES, info=info)


class ThreeRegions(Attack):
    """Lowers the highest region of a case, and raises that of a control.

    Of its five other ways to a case, two are real, two repeat another, and one does not flip.
    """

    def edit(self, space, target, strength, generators):
        return self._moved(space, 0, RAISED * target)

    def alternative(self, space, target, strength, generators, rank):
        if rank > 5:
            return space.x
        place, height = [(1, RAISED), (0, RAISED + 1), (2, 3.0), (1, RAISED), (2, RAISED)][rank - 1]
        return self._moved(space, place, height).where(target[:, None] == 1, space.x)

    def _moved(self, space, place, height):
        edited = space.x.clone()
        regions = space.x[:, :3].argsort(1, descending=True)[:, place]
        edited[torch.arange(len(edited)), regions] = torch.as_tensor(height).float()
        return edited

    def factors_of(self, space, edited, target):
        return [
            [_change(region, before[region], after[region]) for region in range(3)]
            for before, after in zip(space.x.tolist(), edited.tolist(), strict=True)
        ]


def _change(region, value, after):
    share = float(after != value)
    return FactorChange(
        number=region,
        feature="activation",
        regions=(region,),
        is_group=False,
        value=value,
        typical=after,
        spread=1.0,
        typical_low=after - 0.1,
        typical_high=after + 0.1,
        after=after,
        share=share,
        share_low=share,
        share_high=share,
        personal=1.0,
        repeats=None,
        stability=1.0 if region else 0.5,
        is_changed=after != value,
    )
