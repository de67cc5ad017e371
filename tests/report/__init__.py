"""Tests of the report: its words, figures, pages and exports."""
