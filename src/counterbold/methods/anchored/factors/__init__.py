"""Factors: a few regions and one kind of feature, which a scan has or lacks and the model uses."""
