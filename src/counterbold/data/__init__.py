"""Scans, cohorts and explanations, as plain data."""
