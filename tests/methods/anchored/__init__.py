"""Tests of the methods, and of the explainer that drives them."""
