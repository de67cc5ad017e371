"""Whole studies through the command line, from files to a report."""
