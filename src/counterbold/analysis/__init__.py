"""Metrics and group statistics."""
