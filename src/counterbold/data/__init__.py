"""Scans, cohorts, explanations and the measures on them."""
