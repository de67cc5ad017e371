"""Error rates and power, measured on many simulated cohorts."""
