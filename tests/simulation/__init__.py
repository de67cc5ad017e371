"""Tests of the simulated studies and their scores."""
