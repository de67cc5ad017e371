"""Devices, precision, seeds, progress and the one training loop."""
