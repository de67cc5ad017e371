"""Tests of whole studies, from files to the report."""
