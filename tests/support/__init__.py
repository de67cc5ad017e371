"""Cohorts, models and files with known answers, which several tests share."""
