"""Speed targets, each beside its baseline."""
