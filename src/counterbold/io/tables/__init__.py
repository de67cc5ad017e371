"""Delimited text and spreadsheets, as cells under a header."""
