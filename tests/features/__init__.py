"""Tests of the families of features."""
