"""Tests of events and their frames."""
