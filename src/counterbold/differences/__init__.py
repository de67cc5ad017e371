"""Permutation tests of where the real classes differ, beyond the nuisances."""
