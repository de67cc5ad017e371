"""Asking the method what its edits did to each factor."""

from collections.abc import Sequence

import numpy as np
import torch

from counterbold.data.explanation import Explanation
from counterbold.data.factors import FactorChange
from counterbold.errors import ModelFailure
from counterbold.explain.attempts import Editor, EditTask
from counterbold.runtime.memory import halving_on_oom


def with_factors(
    editor: Editor, tasks: Sequence[EditTask], explanations: Sequence[Explanation]
) -> list[Explanation]:
    """Add the factors to those of one batch's explanations that were edited."""

    def describe(rows: Sequence[int]) -> list[list[FactorChange]]:
        chosen = [tasks[i] for i in rows]
        arrays = np.stack([explanations[i].counterfactual for i in rows])
        edited = torch.from_numpy(arrays).to(editor.hardware.device)
        try:
            with torch.no_grad():
                return editor.method.factors_of(editor.space(chosen), edited, editor.target(chosen))
        except ModelFailure:
            if len(rows) > 1:
                raise
            return [[]]  # the counterfactual itself still holds

    described = list(explanations)
    if rows := [i for i, e in enumerate(explanations) if e.difference.any()]:
        for i, changes in zip(rows, halving_on_oom(describe, rows), strict=True):
            described[i] = explanations[i].altered(factor_changes=tuple(changes))
    return described
