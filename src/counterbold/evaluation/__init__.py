"""How good the counterfactuals are: flips, distances, transfer and the CAG paper's analyses."""
