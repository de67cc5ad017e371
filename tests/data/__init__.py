"""Tests of scans, cohorts, columns and splits."""
