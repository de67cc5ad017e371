"""Tests of the metrics, the mean changes and their significance."""
