"""Predicting from the nuisances, with few people and perhaps nearly as many sites."""

import numpy as np
import pandas as pd

PENALTIES = np.logspace(-2, 4, 13)


def nuisance_terms(table: pd.DataFrame) -> pd.DataFrame:
    """Code each category as an indicator, and each measurement as its standard score and rank."""
    numbers = table.select_dtypes("number")
    numbers = pd.concat([numbers, numbers.rank()], axis=1, ignore_index=True)
    scores = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    categories = table.select_dtypes("category")
    indicators = [pd.get_dummies(column, dtype=float) for _, column in categories.items()]
    return pd.concat([scores, *indicators], axis=1, ignore_index=True)


class Adjuster:
    """Ridge regression on the nuisances' (people, terms), which predicts each person from the rest.

    Least squares would take the mean of a site with few people for its effect, and blur them.
    """

    def __init__(self, terms: np.ndarray) -> None:
        self.basis, singular_values, _ = np.linalg.svd(terms - terms.mean(0), full_matrices=False)
        self.gains = [singular_values**2 / (singular_values**2 + p) for p in PENALTIES]
        self.leverages = [1 / len(terms) + self.basis**2 @ gain for gain in self.gains]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Give the leave-one-out errors of (people, columns), each column at its best penalty."""
        centred = values - values.mean(0)
        coordinates = self.basis.T @ centred
        errors = np.stack(
            [
                (centred - (self.basis * gain) @ coordinates) / (1 - leverage[:, None])
                for gain, leverage in zip(self.gains, self.leverages, strict=True)
            ]
        )
        best = np.square(errors).sum(1).argmin(0)
        return np.take_along_axis(errors, best[None, None], 0)[0]

    def explained(self, values: np.ndarray) -> np.ndarray:
        """(columns,): the share of each column's variance that the nuisances predict."""
        return 1 - np.square(self.residuals(values)).mean(0) / values.var(0)
