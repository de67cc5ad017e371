"""Whole-brain maps with a planted blob, and the models that researchers fit to such maps."""
