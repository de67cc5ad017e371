"""A regressor's results in words, and in the label's own units."""

import pandas as pd

from counterbold.errors import counted


def in_units(value: float, units: str | None) -> str:
    """Write a number to three digits, followed by the label's units if they are known."""
    return f"{float(f'{value:.3g}'):g} {units or ''}".strip()


def describe_changes(
    table: pd.DataFrame, label: str | None = None, units: str | None = None
) -> list[str]:
    """Say what change was asked for and what was reached, in a sentence for each direction."""
    attempted = table[(table.status != "already_target") & table.predicted.notna()]
    is_raised = attempted.target > attempted.predicted
    directions = {"higher": attempted[is_raised], "lower": attempted[~is_raised]}
    return [
        _describe_direction(rows, side, label, units)
        for side, rows in directions.items()
        if len(rows)
    ]


def _describe_direction(rows: pd.DataFrame, side: str, label: str | None, units: str | None) -> str:
    asked = (rows.target - rows.predicted.astype(float)).abs()
    amount = f"{in_units(asked.mean(), units)} {side} than predicted"
    if asked.max() - asked.min() <= 1e-3 * asked.mean():
        goal = f"to be {amount}"
    elif rows.target.nunique() == 1:
        goal = f"to be {in_units(rows.target.iloc[0], units)}, on average {amount}"
    else:
        goal = f"to be on average {amount}"
    reached = rows[rows.status == "flipped"]
    sentence = (
        f"Asked for {label or 'the label'} {goal}, {len(reached)} of {counted(len(rows), 'scan')}"
    )
    if not len(reached):
        return f"{sentence} got there."
    return f"{sentence} got there, with a mean change of {in_units(reached.change.mean(), units)}."
