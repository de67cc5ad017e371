"""Tests of devices, training, jobs and records."""
