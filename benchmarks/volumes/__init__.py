"""Benchmarks on maps of voxels."""
