"""Fitting the factors: search the training scans, ask the model, and find the subgroups."""
