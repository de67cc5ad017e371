"""Benchmarks on studies in which each case has a known cause of its own."""
