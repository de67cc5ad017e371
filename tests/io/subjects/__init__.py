"""Tests of whose scan a file is."""
