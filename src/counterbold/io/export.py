"""Tables for other programs."""

from pathlib import Path

import pandas as pd

from counterbold.store import write_atomically


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Tab-separated. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    formula = r"^(?=[=@\t\r]|[+-](?![\d.]+$))"
    inert = table.replace(formula, "'", regex=True)
    inert.columns = table.columns.str.replace(formula, "'", regex=True)
    write_atomically(path, inert.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.6g"))
